use bytes::BytesMut;

use super::Body;
use crate::wire::{EncodeError, FrameLimits, Message, ShortHead};

/// A message that is known to fit its frame.
pub(super) struct Outgoing<P> {
    head: Head,
    /// The in-frame body or the stream data: either way it follows the head.
    pub(super) body: Body<P>,
}

enum Head {
    /// Encoded at once, which makes a frequent message small to pass around.
    Short(ShortHead),
    /// With an empty body of its own, and the length of its frame.
    Long(Message, usize),
}

impl<P> Outgoing<P> {
    #[inline(always)]
    pub(super) fn new(
        head: Message,
        body: Body<P>,
        limits: &FrameLimits,
    ) -> Result<Self, EncodeError> {
        let in_frame = head.byte_count().map_or(body.len(), |_| 0);
        let frame_len = head.frame_len(in_frame, limits)?;
        let head = match head.short_head(frame_len) {
            Some(short) => Head::Short(short),
            None => Head::Long(head, frame_len),
        };
        Ok(Self { head, body })
    }

    /// For a head whose fields are short by construction.
    pub(super) fn bodiless(head: Message) -> Self {
        let frame_len = head.head_len();
        Self {
            head: Head::Long(head, frame_len),
            body: Body::EMPTY,
        }
    }

    #[inline]
    pub(super) fn encode_head(&self, out: &mut BytesMut) {
        match &self.head {
            Head::Short(head) => out.extend_from_slice(head),
            Head::Long(head, frame_len) => head.encode_head(*frame_len, out),
        }
    }

    /// The stream that it asks for, if it is such a request.
    pub(super) fn stream_name(&self) -> Option<&String> {
        match &self.head {
            Head::Long(Message::StreamRequest { stream_name }, _) => Some(stream_name),
            _ => None,
        }
    }

    /// Its length on the wire.
    pub(super) fn len(&self) -> u64 {
        self.body.len().saturating_add(self.head_len() as u64)
    }

    pub(super) fn weight(&self) -> usize {
        self.head_len() + self.body.weight()
    }

    fn head_len(&self) -> usize {
        match &self.head {
            Head::Short(head) => head.len(),
            Head::Long(head, _) => head.head_len(),
        }
    }
}
