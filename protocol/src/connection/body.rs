use bytes::Bytes;

/// Outbound content: bytes, or a payload that the connection knows only by its length.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body<P> {
    /// Bytes in memory.
    Bytes(Bytes),
    /// Bytes that the caller produces when they are next to be written, as [`Transmit::Payload`].
    Payload {
        /// Tells the caller what to produce. It is dropped once it is no longer needed.
        token: P,
        /// How many bytes it stands for.
        len: u64,
    },
}

impl<P> Body<P> {
    pub(super) const EMPTY: Self = Self::Bytes(Bytes::new());

    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Payload { len, .. } => *len,
        }
    }

    /// What it counts for against a limit on memory. A payload holds none, but may hold a file
    /// descriptor, so their number must be bounded too.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Payload { .. } => PAYLOAD_WEIGHT,
        }
    }
}

impl<P, B: Into<Bytes>> From<B> for Body<P> {
    fn from(bytes: B) -> Self {
        Self::Bytes(bytes.into())
    }
}

/// What to write next.
#[derive(Debug)]
pub enum Transmit<'a, P> {
    /// Write any leading part of these, and report how much with
    /// [`handle_written`](super::Session::handle_written).
    #[non_exhaustive]
    Bytes {
        /// At least one buffer, and no empty one: the arguments of a vectored write.
        segments: &'a [Bytes],
        /// The payload that comes right after them, if any: `MSG_MORE` can then save a packet.
        next_payload: Option<&'a P>,
    },
    /// Produce the next part of a payload. Give it to
    /// [`feed_payload`](super::Session::feed_payload); or, if `direct`, write it to the socket
    /// and report how much with [`handle_written`](super::Session::handle_written).
    #[non_exhaustive]
    Payload {
        /// The caller's token.
        token: &'a mut P,
        /// How much of the payload has been produced so far.
        offset: u64,
        /// How much is left; never zero.
        remaining: u64,
        /// Whether the bytes go on the wire as they are, with no cipher.
        direct: bool,
    },
}

const PAYLOAD_WEIGHT: usize = 16 * 1024;
