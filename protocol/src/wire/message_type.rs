use std::fmt;

/// The type byte of a frame. Each variant stands for the [`Message`](super::Message) of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "described on `Message`")]
pub enum MessageType {
    ChunkFetchRequest = 0,
    ChunkFetchSuccess = 1,
    ChunkFetchFailure = 2,
    RpcRequest = 3,
    RpcResponse = 4,
    RpcFailure = 5,
    StreamRequest = 6,
    StreamResponse = 7,
    StreamFailure = 8,
    OneWayMessage = 9,
    UploadStream = 10,
    MergedBlockMetaRequest = 11,
    MergedBlockMetaSuccess = 12,
}

impl MessageType {
    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        Some(match byte {
            0 => Self::ChunkFetchRequest,
            1 => Self::ChunkFetchSuccess,
            2 => Self::ChunkFetchFailure,
            3 => Self::RpcRequest,
            4 => Self::RpcResponse,
            5 => Self::RpcFailure,
            6 => Self::StreamRequest,
            7 => Self::StreamResponse,
            8 => Self::StreamFailure,
            9 => Self::OneWayMessage,
            10 => Self::UploadStream,
            11 => Self::MergedBlockMetaRequest,
            12 => Self::MergedBlockMetaSuccess,
            _ => return None,
        })
    }
}

impl fmt::Display for MessageType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The length and the type byte.
pub(super) const PREFIX_LEN: usize = 9;

/// The largest frame that Spark accepts: the length field and 2^31 - 2 more bytes.
pub(super) const MAX_FRAME_LEN: usize = 2_147_483_654;
