use super::message::short_head;
use super::{MessageType, ShortHead};

/// All but the body of an `RpcRequest` or an `RpcResponse`, to write or read one without a
/// [`Message`](super::Message).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RpcHead {
    pub(crate) is_request: bool,
    pub(crate) request_id: i64,
    pub(crate) body_len: usize,
}

impl RpcHead {
    pub(crate) const LEN: usize = size_of::<ShortHead>();

    /// `None` unless `input` starts with a valid head of one of the two.
    #[inline(always)]
    pub(super) fn read(input: &[u8]) -> Option<Self> {
        let (frame_len, rest) = input.first_chunk::<{ Self::LEN }>()?.split_first_chunk()?;
        let (&message_type, rest) = rest.split_first()?;
        let (request_id, rest) = rest.split_first_chunk()?;
        let head = Self {
            is_request: message_type == MessageType::RpcRequest as u8,
            request_id: i64::from_be_bytes(*request_id),
            body_len: i32::from_be_bytes(*rest.first_chunk()?).try_into().ok()?,
        };
        let is_valid = (head.is_request || message_type == MessageType::RpcResponse as u8)
            && u64::from_be_bytes(*frame_len) == head.frame_len() as u64;
        is_valid.then_some(head)
    }

    /// The frame must fit the wire.
    #[inline(always)]
    pub(crate) fn to_bytes(self) -> ShortHead {
        let fields = (self.request_id, self.body_len as i32);
        short_head(self.frame_len(), self.message_type(), fields)
    }

    #[inline(always)]
    pub(crate) fn message_type(self) -> MessageType {
        match self.is_request {
            true => MessageType::RpcRequest,
            false => MessageType::RpcResponse,
        }
    }

    #[inline(always)]
    pub(crate) fn frame_len(self) -> usize {
        Self::LEN + self.body_len
    }
}
