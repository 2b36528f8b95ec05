use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::jvm::JavaValue;
use flintwire_protocol::wire::{ChunkId, Message, MessageType};
use serde::{Serialize, Serializer};

/// A message as named fields, in wire order.
pub(super) struct Record<'a> {
    pub(super) message_type: MessageType,
    pub(super) fields: Vec<Field<'a>>,
    /// The name and length of a last field whose bytes are still to come.
    pub(super) data: Option<(&'static str, u64)>,
}

pub(super) type Field<'a> = (&'static str, Value<'a>);

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Value<'a> {
    /// A number, text or structure, shown as JSON in either listing.
    Json(serde_json::Value),
    Java(JavaValue),
    Block(BlockMessage),
    Typed(MessagePack<'a>),
    Bytes(&'a [u8]),
}

/// The message or reply of a typed Rust endpoint. It is converted while it is printed, since a tree
/// of its values would take up to 40 times its size.
pub(super) struct MessagePack<'a>(pub(super) &'a [u8]);

impl Serialize for MessagePack<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(self.0);
        // Each level takes stack. An endpoint accepts 128 by default.
        deserializer.set_max_depth(129);
        serde_transcode::transcode(&mut deserializer, serializer)
    }
}

impl<'a> Record<'a> {
    pub(super) fn of(message: &'a Message) -> Self {
        let record = Self::new(message.message_type());
        match message {
            Message::ChunkFetchRequest { chunk } => record.chunk(*chunk),
            Message::ChunkFetchSuccess { chunk, body } => record.chunk(*chunk).bytes("body", body),
            Message::ChunkFetchFailure { chunk, error } => {
                record.chunk(*chunk).field("error", &**error)
            }
            Message::RpcRequest { request_id, body }
            | Message::RpcResponse { request_id, body } => {
                record.field("request_id", *request_id).bytes("body", body)
            }
            Message::RpcFailure { request_id, error } => record
                .field("request_id", *request_id)
                .field("error", &**error),
            Message::StreamRequest { stream_name } => record.field("stream_name", &**stream_name),
            Message::StreamResponse {
                stream_name,
                byte_count,
            } => record
                .field("stream_name", &**stream_name)
                .stream_data(*byte_count),
            Message::StreamFailure { stream_name, error } => record
                .field("stream_name", &**stream_name)
                .field("error", &**error),
            Message::OneWayMessage { body } => record.bytes("body", body),
            Message::UploadStream {
                request_id,
                meta,
                byte_count,
            } => record
                .field("request_id", *request_id)
                .bytes("meta", meta)
                .stream_data(*byte_count),
            Message::MergedBlockMetaRequest { request_id, block } => record
                .field("request_id", *request_id)
                .field("app_id", &*block.app_id)
                .field("shuffle_id", block.shuffle_id)
                .field("shuffle_merge_id", block.shuffle_merge_id)
                .field("reduce_id", block.reduce_id),
            Message::MergedBlockMetaSuccess {
                request_id,
                num_chunks,
                body,
            } => record
                .field("request_id", *request_id)
                .field("num_chunks", *num_chunks)
                .bytes("body", body),
            _ => record,
        }
    }

    /// A `ChunkFetchSuccess` whose body comes in pieces.
    pub(super) fn of_chunk(chunk: ChunkId, len: u64) -> Self {
        Self {
            data: Some(("body", len)),
            ..Self::new(MessageType::ChunkFetchSuccess).chunk(chunk)
        }
    }

    fn new(message_type: MessageType) -> Self {
        Self {
            message_type,
            fields: Vec::new(),
            data: None,
        }
    }

    pub(super) fn field(mut self, name: &'static str, value: impl Into<serde_json::Value>) -> Self {
        self.fields.push((name, Value::Json(value.into())));
        self
    }

    fn bytes(mut self, name: &'static str, bytes: &'a [u8]) -> Self {
        self.fields.push((name, Value::Bytes(bytes)));
        self
    }

    fn chunk(self, chunk: ChunkId) -> Self {
        self.field("stream_id", chunk.stream_id)
            .field("chunk_index", chunk.chunk_index)
    }

    fn stream_data(mut self, byte_count: u64) -> Self {
        self.data = Some(("data", byte_count));
        self.field("byte_count", byte_count)
    }
}
