use bytes::{BufMut, Bytes};

use super::assembly::detach;
use super::message_type::PREFIX_LEN;
use super::{
    ChunkId, EncodeError, FieldError, FrameLimits, MergedBlockId, MessageType, Reader, WriteField,
};

/// One frame of Spark's transport.
///
/// The stream data that follows a `StreamResponse` or an `UploadStream` is not part of the frame:
/// write it after the encoded message, and read it as [`Decoded::Data`](super::Decoded::Data).
///
/// ```
/// use flintwire_protocol::wire::Message;
///
/// let mut frame = Vec::new();
/// Message::RpcRequest { request_id: 1, body: "hi".into() }.encode(&mut frame)?;
/// assert_eq!(frame, b"\0\0\0\0\0\0\0\x17\x03\0\0\0\0\0\0\0\x01\0\0\0\x02hi");
/// # Ok::<(), flintwire_protocol::wire::EncodeError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// Asks for one chunk of a chunk stream.
    ChunkFetchRequest {
        /// The chunk wanted.
        chunk: ChunkId,
    },
    /// Delivers a chunk.
    ChunkFetchSuccess {
        /// The chunk that was asked for.
        chunk: ChunkId,
        /// Its content.
        body: Bytes,
    },
    /// Refuses a chunk.
    ChunkFetchFailure {
        /// The chunk that was asked for.
        chunk: ChunkId,
        /// Why, as free text.
        error: String,
    },
    /// A request that expects one answer.
    RpcRequest {
        /// Chosen by the sender and echoed in the answer.
        request_id: i64,
        /// Opaque to this layer.
        body: Bytes,
    },
    /// Answers an `RpcRequest` or an `UploadStream`.
    RpcResponse {
        /// The request's id.
        request_id: i64,
        /// Opaque to this layer.
        body: Bytes,
    },
    /// Refuses an `RpcRequest`, an `UploadStream` or a `MergedBlockMetaRequest`.
    RpcFailure {
        /// The request's id.
        request_id: i64,
        /// Why, as free text.
        error: String,
    },
    /// Asks for a named stream. Answers come in request order.
    StreamRequest {
        /// The stream wanted.
        stream_name: String,
    },
    /// Announces the data of a stream.
    StreamResponse {
        /// The stream that was asked for.
        stream_name: String,
        /// How much stream data follows the frame.
        byte_count: u64,
    },
    /// Refuses a stream.
    StreamFailure {
        /// The stream that was asked for.
        stream_name: String,
        /// Why, as free text.
        error: String,
    },
    /// A message that is never answered.
    OneWayMessage {
        /// Opaque to this layer.
        body: Bytes,
    },
    /// A request that carries stream data.
    UploadStream {
        /// Chosen by the sender and echoed in the answer.
        request_id: i64,
        /// Says what the data is; opaque to this layer.
        meta: Bytes,
        /// How much stream data follows the frame.
        byte_count: u64,
    },
    /// Asks which chunks a push-merged shuffle block has.
    MergedBlockMetaRequest {
        /// Chosen by the sender and echoed in the answer.
        request_id: i64,
        /// The merged block.
        block: MergedBlockId,
    },
    /// Answers a `MergedBlockMetaRequest`.
    MergedBlockMetaSuccess {
        /// The request's id.
        request_id: i64,
        /// How many chunks the block has.
        num_chunks: i32,
        /// One bitmap of map indexes per chunk; opaque to this layer.
        body: Bytes,
    },
}

/// A frame's length and type, a 64-bit id and a 32-bit number.
pub(crate) type ShortHead = [u8; ChunkId::HEAD_LEN];

impl Message {
    /// Which of the 13 messages this is.
    #[inline]
    pub fn message_type(&self) -> MessageType {
        match self {
            Self::ChunkFetchRequest { .. } => MessageType::ChunkFetchRequest,
            Self::ChunkFetchSuccess { .. } => MessageType::ChunkFetchSuccess,
            Self::ChunkFetchFailure { .. } => MessageType::ChunkFetchFailure,
            Self::RpcRequest { .. } => MessageType::RpcRequest,
            Self::RpcResponse { .. } => MessageType::RpcResponse,
            Self::RpcFailure { .. } => MessageType::RpcFailure,
            Self::StreamRequest { .. } => MessageType::StreamRequest,
            Self::StreamResponse { .. } => MessageType::StreamResponse,
            Self::StreamFailure { .. } => MessageType::StreamFailure,
            Self::OneWayMessage { .. } => MessageType::OneWayMessage,
            Self::UploadStream { .. } => MessageType::UploadStream,
            Self::MergedBlockMetaRequest { .. } => MessageType::MergedBlockMetaRequest,
            Self::MergedBlockMetaSuccess { .. } => MessageType::MergedBlockMetaSuccess,
        }
    }

    /// Appends the frame to `out`. A message too large for the wire appends nothing.
    pub fn encode(&self, out: &mut impl BufMut) -> Result<(), EncodeError> {
        let body = self.body();
        let frame_len = self.frame_len(body.len() as u64, &FrameLimits::MAX)?;
        self.encode_head(frame_len, out);
        out.put_slice(body);
        Ok(())
    }

    /// The length of this frame with a body of `body_len` bytes in place of its own.
    #[inline(always)]
    pub(crate) fn frame_len(
        &self,
        body_len: u64,
        limits: &FrameLimits,
    ) -> Result<usize, EncodeError> {
        let message_type = self.message_type();
        let within = |size: u64, limit: u64| match size <= limit {
            true => Ok(size),
            false => Err(EncodeError {
                message_type,
                size,
                limit,
            }),
        };
        within(self.byte_count().unwrap_or(0), i64::MAX as u64)?;
        let size = body_len.saturating_add(self.head_len() as u64);
        within(size, limits.of(message_type) as u64).map(|size| size as usize)
    }

    /// All but the body, for the frequent messages, whose fields have a fixed size. `frame_len` is
    /// what [`Self::frame_len`] gave.
    #[inline(always)]
    pub(crate) fn short_head(&self, frame_len: usize) -> Option<ShortHead> {
        let (id, number) = match *self {
            Self::ChunkFetchRequest { chunk } | Self::ChunkFetchSuccess { chunk, .. } => {
                (chunk.stream_id, chunk.chunk_index)
            }
            Self::RpcRequest { request_id, .. } | Self::RpcResponse { request_id, .. } => {
                (request_id, (frame_len - self.head_len()) as i32)
            }
            Self::MergedBlockMetaSuccess {
                request_id,
                num_chunks,
                ..
            } => (request_id, num_chunks),
            _ => return None,
        };
        Some(short_head(frame_len, self.message_type(), (id, number)))
    }

    /// Writes all but the body, for a length that [`Self::frame_len`] gave.
    pub(crate) fn encode_head(&self, frame_len: usize, out: &mut impl BufMut) {
        if let Some(head) = self.short_head(frame_len) {
            return out.put_slice(&head);
        }
        out.put_u64(frame_len as u64);
        out.put_u8(self.message_type() as u8);
        match self {
            Self::ChunkFetchFailure { chunk, error } => {
                chunk.write(out);
                out.put_counted(error);
            }
            Self::RpcFailure { request_id, error } => {
                out.put_i64(*request_id);
                out.put_counted(error);
            }
            Self::StreamRequest { stream_name } => out.put_counted(stream_name),
            Self::StreamResponse {
                stream_name,
                byte_count,
            } => {
                out.put_counted(stream_name);
                out.put_u64(*byte_count);
            }
            Self::StreamFailure { stream_name, error } => {
                out.put_counted(stream_name);
                out.put_counted(error);
            }
            Self::OneWayMessage { .. } => out.put_count(frame_len - self.head_len()),
            Self::UploadStream {
                request_id,
                meta,
                byte_count,
            } => {
                out.put_i64(*request_id);
                out.put_counted(meta);
                out.put_u64(*byte_count);
            }
            Self::MergedBlockMetaRequest { request_id, block } => {
                out.put_i64(*request_id);
                out.put_counted(&block.app_id);
                out.put_i32(block.shuffle_id);
                out.put_i32(block.shuffle_merge_id);
                out.put_i32(block.reduce_id);
            }
            _ => unreachable!("the others have short heads"),
        }
    }

    /// Reads `fields`, the part of a frame after its type byte, which lies within `buffer`.
    #[inline(always)]
    pub(super) fn decode(
        message_type: MessageType,
        fields: &[u8],
        buffer: &Bytes,
    ) -> Result<Self, FieldError> {
        let r = &mut Reader::new(fields);
        Ok(match message_type {
            MessageType::ChunkFetchRequest => Self::ChunkFetchRequest {
                chunk: ChunkId::read(r)?,
            },
            MessageType::ChunkFetchSuccess => Self::ChunkFetchSuccess {
                chunk: ChunkId::read(r)?,
                body: detach(buffer, r.rest()),
            },
            MessageType::ChunkFetchFailure => Self::ChunkFetchFailure {
                chunk: ChunkId::read(r)?,
                error: r.string("error")?,
            },
            MessageType::RpcRequest => Self::RpcRequest {
                request_id: r.i64("request_id")?,
                body: detach(buffer, sized_body(r)?),
            },
            MessageType::RpcResponse => Self::RpcResponse {
                request_id: r.i64("request_id")?,
                body: detach(buffer, sized_body(r)?),
            },
            MessageType::RpcFailure => Self::RpcFailure {
                request_id: r.i64("request_id")?,
                error: r.string("error")?,
            },
            MessageType::StreamRequest => Self::StreamRequest {
                stream_name: r.string("stream_name")?,
            },
            MessageType::StreamResponse => Self::StreamResponse {
                stream_name: r.string("stream_name")?,
                byte_count: byte_count(r)?,
            },
            MessageType::StreamFailure => Self::StreamFailure {
                stream_name: r.string("stream_name")?,
                error: r.string("error")?,
            },
            MessageType::OneWayMessage => Self::OneWayMessage {
                body: detach(buffer, sized_body(r)?),
            },
            MessageType::UploadStream => Self::UploadStream {
                request_id: r.i64("request_id")?,
                meta: detach(buffer, r.bytes("meta")?),
                byte_count: byte_count(r)?,
            },
            MessageType::MergedBlockMetaRequest => Self::MergedBlockMetaRequest {
                request_id: r.i64("request_id")?,
                block: MergedBlockId {
                    app_id: r.string("app_id")?,
                    shuffle_id: r.i32("shuffle_id")?,
                    shuffle_merge_id: r.i32("shuffle_merge_id")?,
                    reduce_id: r.i32("reduce_id")?,
                },
            },
            MessageType::MergedBlockMetaSuccess => Self::MergedBlockMetaSuccess {
                request_id: r.i64("request_id")?,
                num_chunks: r.i32("num_chunks")?,
                body: detach(buffer, r.rest()),
            },
        })
    }

    /// How much stream data follows, for the two messages that have any.
    #[inline]
    pub(crate) fn byte_count(&self) -> Option<u64> {
        match self {
            Self::StreamResponse { byte_count, .. } | Self::UploadStream { byte_count, .. } => {
                Some(*byte_count)
            }
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn head_len(&self) -> usize {
        PREFIX_LEN
            + match self {
                Self::ChunkFetchRequest { .. }
                | Self::ChunkFetchSuccess { .. }
                | Self::RpcRequest { .. }
                | Self::RpcResponse { .. }
                | Self::MergedBlockMetaSuccess { .. } => 12,
                Self::ChunkFetchFailure { error, .. } => 16 + error.len(),
                Self::RpcFailure { error, .. } => 12 + error.len(),
                Self::StreamRequest { stream_name } => 4 + stream_name.len(),
                Self::StreamResponse { stream_name, .. } => 12 + stream_name.len(),
                Self::StreamFailure { stream_name, error } => 8 + stream_name.len() + error.len(),
                Self::OneWayMessage { .. } => 4,
                Self::UploadStream { meta, .. } => 20 + meta.len(),
                Self::MergedBlockMetaRequest { block, .. } => 24 + block.app_id.len(),
            }
    }

    fn body(&self) -> &[u8] {
        match self {
            Self::ChunkFetchSuccess { body, .. }
            | Self::RpcRequest { body, .. }
            | Self::RpcResponse { body, .. }
            | Self::OneWayMessage { body }
            | Self::MergedBlockMetaSuccess { body, .. } => body,
            _ => &[],
        }
    }
}

#[inline(always)]
pub(super) fn short_head(
    frame_len: usize,
    message_type: MessageType,
    (id, number): (i64, i32),
) -> ShortHead {
    let mut head: ShortHead = [0; _];
    let mut fields = &mut head[..];
    fields.put_u64(frame_len as u64);
    fields.put_u8(message_type as u8);
    fields.put_i64(id);
    fields.put_i32(number);
    head
}

/// The rest of the frame, after a redundant size that must agree with it.
#[inline]
fn sized_body<'a>(r: &mut Reader<'a>) -> Result<&'a [u8], FieldError> {
    let count = r.i32("body_size")?;
    let available = r.rest().len();
    match usize::try_from(count) == Ok(available) {
        true => Ok(r.rest()),
        false => Err(FieldError::BadCount {
            field: "body_size",
            count,
            available,
        }),
    }
}

fn byte_count(r: &mut Reader<'_>) -> Result<u64, FieldError> {
    let field = "byte_count";
    let value = r.i64(field)?;
    u64::try_from(value).map_err(|_| FieldError::OutOfRange { field, value })
}
