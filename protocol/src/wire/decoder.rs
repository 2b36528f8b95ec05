use bytes::{Buf, Bytes};

use super::assembly::detach;
use super::message_type::{MAX_FRAME_LEN, PREFIX_LEN};
use super::{
    Assembly, ChunkId, DecodeError, Fault, ForeignProtocol, FrameLimits, Message, MessageType,
    Reader, RpcHead,
};

/// Turns one direction of a connection into messages and stream data.
///
/// The input may be cut anywhere: only the boundaries between [`Decoded::Data`] pieces depend on
/// it. Bodies and pieces of 16 KiB or more are slices of the input where they can be; smaller ones
/// are copies, so that keeping one does not keep the input alive. An error is final.
///
/// ```
/// use bytes::Bytes;
/// use flintwire_protocol::wire::{Decoded, Decoder, Message};
///
/// let mut input = Bytes::from_static(b"\0\0\0\0\0\0\0\x0f\x09\0\0\0\x02hi");
/// let mut decoder = Decoder::default();
/// while let Some(item) = decoder.decode(&mut input)? {
///     assert_eq!(item, Decoded::Message(Message::OneWayMessage { body: "hi".into() }));
/// }
/// decoder.finish()?;
/// # Ok::<(), flintwire_protocol::wire::DecodeError>(())
/// ```
#[derive(Debug, Default)]
pub struct Decoder {
    limits: FrameLimits,
    chunks_in_pieces: bool,
    skips_large_answers: bool,
    state: State,
    /// The start of a frame whose end is still to come.
    partial: Assembly,
    position: u64,
    frame_offset: u64,
}

/// What a [`Decoder`] found. A kind that a later release adds comes only if it is asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoded {
    /// A whole frame. After a `StreamResponse` or an `UploadStream` come its data and an `End`.
    Message(Message),
    /// The start of a `ChunkFetchSuccess`, under [`Decoder::chunks_in_pieces`]. Its body follows as
    /// data, then an `End`.
    ChunkStart {
        /// Which chunk.
        chunk: ChunkId,
        /// The size of its body.
        len: u64,
    },
    /// The start of an `RpcResponse` or a `MergedBlockMetaSuccess` that exceeds its limit, under
    /// [`Decoder::skipping_large_answers`]. The rest of its frame follows as data, then an `End`.
    LargeAnswer {
        /// The request that it answers.
        request_id: i64,
        /// The size of its frame.
        size: u64,
    },
    /// The next piece of data; never empty.
    Data(Bytes),
    /// All the data that was announced has been delivered.
    End,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Frame,
    Data {
        remaining: u64,
    },
    Failed(DecodeError),
}

impl Decoder {
    /// A decoder that refuses frames beyond `limits`.
    pub fn new(limits: FrameLimits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    /// Yields chunk bodies piece by piece, whatever their size, in place of whole messages.
    #[must_use]
    pub fn chunks_in_pieces(mut self) -> Self {
        self.chunks_in_pieces = true;
        self
    }

    /// Yields [`Decoded::LargeAnswer`] in place of an error, so that one request fails and not the
    /// whole connection.
    #[must_use]
    pub fn skipping_large_answers(mut self) -> Self {
        self.skips_large_answers = true;
        self
    }

    /// Takes the next item off the front of `input`. `None` means that all of `input` has been
    /// taken and more is needed.
    #[inline(always)]
    pub fn decode(&mut self, input: &mut Bytes) -> Result<Option<Decoded>, DecodeError> {
        let available = input.len();
        let result = match self.state {
            State::Frame => self.decode_frame(input),
            State::Data { remaining } => Ok(self.decode_data(remaining, input)),
            State::Failed(ref error) => return Err(error.clone()),
        };
        self.position += (available - input.len()) as u64;
        result.map_err(|fault| {
            let error = self.error(fault);
            self.partial = Assembly::default();
            self.state = State::Failed(error.clone());
            error
        })
    }

    /// Checks that the input may end here.
    pub fn finish(&self) -> Result<(), DecodeError> {
        match (&self.state, self.partial.bytes()) {
            (State::Failed(error), _) => Err(error.clone()),
            (State::Frame, []) | (State::Data { remaining: 0 }, _) => Ok(()),
            (State::Data { remaining }, _) => Err(self.error(Fault::TruncatedData(*remaining))),
            // A TLS alert is shorter than a frame's length.
            (State::Frame, head) => Err(self.error(
                ForeignProtocol::recognise(head).map_or(Fault::TruncatedFrame, Fault::Foreign),
            )),
        }
    }

    /// Where the latest frame starts, counted from the first byte decoded.
    pub fn frame_offset(&self) -> u64 {
        self.frame_offset
    }

    /// The head of the next item, if that is an RPC or its response, valid and wholly in `input`.
    #[inline(always)]
    pub(crate) fn peek_rpc(&self, input: &[u8]) -> Option<RpcHead> {
        let head = RpcHead::read(input)?;
        let limit = input.len().min(self.limits.of(head.message_type()));
        (head.frame_len() <= limit && self.is_between_messages()).then_some(head)
    }

    /// Notes that the caller has taken the frame that it [peeked](Self::peek_rpc) at.
    #[inline(always)]
    pub(crate) fn skip_rpc(&mut self, head: RpcHead) {
        self.frame_offset = self.position;
        self.position += head.frame_len() as u64;
    }

    #[inline]
    pub(crate) fn is_between_messages(&self) -> bool {
        matches!(self.state, State::Frame) && self.partial.bytes().is_empty()
    }

    pub(crate) fn partial_frame_len(&self) -> usize {
        self.partial.bytes().len()
    }

    pub(crate) fn set_limits(&mut self, limits: FrameLimits) {
        self.limits = limits;
    }

    #[inline(always)]
    fn decode_frame(&mut self, input: &mut Bytes) -> Result<Option<Decoded>, Fault> {
        if self.partial.bytes().is_empty() {
            if input.is_empty() {
                return Ok(None);
            }
            self.frame_offset = self.position;
            if let Need::Nothing(header) = self.inspect(input)? {
                return self.parse(header, input).map(Some);
            }
        }
        self.assemble_frame(input)
    }

    /// For a frame that the input has been cut in.
    #[cold]
    fn assemble_frame(&mut self, input: &mut Bytes) -> Result<Option<Decoded>, Fault> {
        loop {
            match self.inspect(self.partial.bytes())? {
                Need::Nothing(header) => {
                    let mut frame = self.partial.take();
                    return self.parse(header, &mut frame).map(Some);
                }
                Need::Bytes(_) if input.is_empty() => return Ok(None),
                Need::Bytes(total) => {
                    let len = input.len().min(total - self.partial.bytes().len());
                    self.partial.push(&input[..len], total);
                    input.advance(len);
                }
            }
        }
    }

    /// Judges the start of a frame as early as its bytes allow.
    #[inline]
    fn inspect(&self, head: &[u8]) -> Result<Need, Fault> {
        let Some(length) = head.first_chunk() else {
            return Ok(Need::Bytes(size_of::<i64>()));
        };
        let declared = i64::from_be_bytes(*length);
        let Ok(size @ PREFIX_LEN..=MAX_FRAME_LEN) = usize::try_from(declared) else {
            return Err(ForeignProtocol::recognise(length)
                .map_or(Fault::InvalidLength(declared), Fault::Foreign));
        };
        let Some(&type_byte) = head.get(length.len()) else {
            return Ok(Need::Bytes(PREFIX_LEN));
        };
        let message_type =
            MessageType::from_byte(type_byte).ok_or(Fault::UnknownType(type_byte))?;

        let limit = self.limits.of(message_type);
        let held = if self.comes_in_pieces(message_type) {
            size.min(ChunkId::HEAD_LEN)
        } else if size <= limit {
            size
        } else if self.may_skip(message_type) {
            size.min(PREFIX_LEN + size_of::<i64>())
        } else {
            return Err(Fault::TooLarge {
                message_type,
                size,
                limit,
            });
        };
        Ok(match head.len() >= held {
            true => Need::Nothing(Header {
                message_type,
                size,
                held,
            }),
            false => Need::Bytes(held),
        })
    }

    #[inline(always)]
    fn parse(&mut self, header: Header, buffer: &mut Bytes) -> Result<Decoded, Fault> {
        let Header {
            message_type,
            size,
            held,
        } = header;
        let malformed = |error| Fault::Malformed(message_type, error);
        let fields = &buffer[PREFIX_LEN..held];
        let (decoded, data_len) = if self.comes_in_pieces(message_type) {
            let chunk = ChunkId::read(&mut Reader::new(fields)).map_err(malformed)?;
            let len = (size - held) as u64;
            (Decoded::ChunkStart { chunk, len }, Some(len))
        } else if held < size {
            let request_id = Reader::new(fields).i64("request_id").map_err(malformed)?;
            let (rest, size) = ((size - held) as u64, size as u64);
            (Decoded::LargeAnswer { request_id, size }, Some(rest))
        } else {
            let message = Message::decode(message_type, fields, buffer).map_err(malformed)?;
            let byte_count = message.byte_count();
            (Decoded::Message(message), byte_count)
        };
        buffer.advance(held);
        if let Some(remaining) = data_len {
            self.state = State::Data { remaining };
        }
        Ok(decoded)
    }

    fn decode_data(&mut self, remaining: u64, input: &mut Bytes) -> Option<Decoded> {
        if remaining == 0 {
            self.state = State::Frame;
            return Some(Decoded::End);
        }
        if input.is_empty() {
            return None;
        }
        let len = remaining.min(input.len() as u64);
        let piece = detach(input, &input[..len as usize]);
        input.advance(piece.len());
        self.state = State::Data {
            remaining: remaining - len,
        };
        Some(Decoded::Data(piece))
    }

    fn comes_in_pieces(&self, message_type: MessageType) -> bool {
        self.chunks_in_pieces && message_type == MessageType::ChunkFetchSuccess
    }

    fn may_skip(&self, message_type: MessageType) -> bool {
        use MessageType::{MergedBlockMetaSuccess, RpcResponse};
        self.skips_large_answers && matches!(message_type, RpcResponse | MergedBlockMetaSuccess)
    }

    fn error(&self, fault: Fault) -> DecodeError {
        DecodeError {
            offset: self.frame_offset,
            fault,
        }
    }
}

/// What the start of a frame lacks before it can be parsed.
enum Need {
    Nothing(Header),
    /// This many bytes in all.
    Bytes(usize),
}

struct Header {
    message_type: MessageType,
    size: usize,
    /// How much of the frame is parsed as a unit: all of it, unless its body comes as data.
    held: usize,
}
