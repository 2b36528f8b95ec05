use std::io;
use std::sync::Arc;
use std::time::Duration;

use thiserror::Error;

use super::SecurityError;
use crate::Printable;
use crate::wire::{ChunkId, DecodeError, EncodeError, MessageType};

/// Why a connection ended, and whose doing that was.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum ConnectionError {
    /// The peer closed between messages.
    #[error("the peer closed the connection")]
    PeerClosed,
    /// The peer closed in place of its first answer. That is how Spark meets most security settings
    /// that differ from its own, but a busy or dying peer does the same, so a retry may succeed.
    #[error("the peer closed the connection {hint}")]
    #[non_exhaustive]
    Unanswered {
        /// When it closed, and which settings to check.
        hint: &'static str,
    },
    /// The peer closed in the middle of a message.
    #[error("the peer closed the connection in the middle of a message")]
    Truncated,
    /// The peer sent bytes that are not valid frames.
    #[error("bad input from the peer: {0}")]
    Decode(DecodeError),
    /// The peer answered stream requests out of order, so no answer can be trusted.
    #[error("the peer answered stream '{}' when '{}' was next", Printable(.answered), Printable(.expected))]
    #[non_exhaustive]
    WrongStream {
        /// The stream that was due next.
        expected: Arc<str>,
        /// The stream that the answer named.
        answered: Arc<str>,
    },
    /// No byte moved for this long while something depended on the peer.
    #[error("timed out: no byte moved for {0:?} (spark.network.timeout)")]
    TimedOut(Duration),
    /// Each end had stopped reading until the other would, which the wire has no way to resolve.
    #[error(
        "deadlock: neither end is reading, because each holds too many of the other's requests; \
         give both ends the same, larger max_parked_bytes"
    )]
    Deadlock,
    /// This end took this long to look up a chunk or a stream, while more of them were waiting.
    #[error("this end could not look up a chunk or stream for {0:?} (spark.network.timeout)")]
    Stalled(Duration),
    /// Authentication or encryption failed.
    #[error(transparent)]
    Security(#[from] SecurityError),
    /// Reading or writing failed.
    #[error("the connection failed: {0}")]
    Io(IoCause),
    /// This end closed the connection.
    #[error("the connection was closed by this end")]
    LocallyClosed,
    /// This end closed the connection because nothing had used it for the idle timeout, or for a
    /// shorter time while its server was full.
    #[error("the connection was closed by this end as idle")]
    Idle,
    /// This end's server closed the connection to free the memory of its unfinished frame.
    #[error(
        "the connection was closed by this end: unfinished frames took more than \
         max_partial_frame_bytes, and this one had stalled longest"
    )]
    FrameMemory,
    /// This end could not produce data that it had announced, and the wire has no way to say so.
    #[error("could not read the data being sent: {0}")]
    Payload(IoCause),
    /// The caller reported or fed more bytes than were due.
    #[error("the caller reported or fed more bytes than were due")]
    Overrun,
}

impl ConnectionError {
    /// Whether a new connection might succeed. Refused credentials and a peer that breaks the
    /// protocol would only fail again.
    pub fn is_transient(&self) -> bool {
        !matches!(self, Self::Security(_) | Self::Decode(_))
    }
}

/// An [`io::Error`] in a form that can fail any number of requests.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{}", Printable(.message))]
pub struct IoCause {
    kind: io::ErrorKind,
    message: Arc<str>,
}

impl IoCause {
    /// The kind of the original error.
    pub fn kind(&self) -> io::ErrorKind {
        self.kind
    }
}

impl From<&io::Error> for IoCause {
    fn from(error: &io::Error) -> Self {
        Self {
            kind: error.kind(),
            message: error.to_string().into(),
        }
    }
}

/// Why a request failed. Only `Closed` affects other requests.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The peer answered with a failure.
    #[error(transparent)]
    Remote(RemoteError),
    /// Its deadline passed.
    #[error("the request timed out")]
    TimedOut,
    /// It was cancelled.
    #[error("the request was cancelled")]
    Cancelled,
    /// The chunk was asked for whole, and is larger than the limit for that.
    #[error("chunk of {size} bytes exceeds the limit of {limit}; take it in pieces")]
    #[non_exhaustive]
    ChunkTooLarge {
        /// The size of its frame.
        size: u64,
        /// The largest size accepted.
        limit: u64,
    },
    /// The answer is larger than [`max_rpc_size`](crate::wire::FrameLimits::max_rpc_size), and was
    /// skipped. The peer has acted on the request.
    #[error("an answer of {size} bytes exceeds the limit of {limit} (spark.rpc.message.maxSize)")]
    #[non_exhaustive]
    AnswerTooLarge {
        /// The size of its frame.
        size: u64,
        /// The largest size accepted.
        limit: u64,
    },
    /// The peer answered with a success of another kind.
    #[error("the peer answered with an unexpected {0}")]
    WrongResponse(MessageType),
    /// The connection ended first. The peer may or may not have acted on the request.
    #[error(transparent)]
    Closed(ConnectionError),
}

impl RequestError {
    /// Whether the request is worth a retry. As in Spark, a lost connection or a timeout is, and
    /// any answer is final. The peer may have acted on the request all the same.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Closed(cause) => cause.is_transient(),
            other => *other == Self::TimedOut,
        }
    }
}

/// The text of a failure that the peer sent. It displays as its first line: from Spark, the rest is
/// a stack trace.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("the peer answered: {}", Printable(.0.lines().next().unwrap_or_default()))]
pub struct RemoteError(pub(super) String);

impl RemoteError {
    /// The whole text, as it was sent.
    pub fn text(&self) -> &str {
        &self.0
    }
}

/// Why a message was not queued. It has no outcome besides this.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum SendError {
    /// There is no [room](super::Session::has_room) for now.
    #[error("the send queue is full")]
    Full,
    /// The message is too large.
    #[error(transparent)]
    TooLarge(#[from] EncodeError),
    /// The wire could not tell the answers to two such requests apart.
    #[error("chunk {0} has been requested already")]
    DuplicateChunk(ChunkId),
    /// The connection has ended.
    #[error(transparent)]
    Closed(ConnectionError),
}

/// Why an answer was not sent as given.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum AnswerError {
    /// The request was answered before, or the connection has ended.
    #[error("the request is not awaiting an answer")]
    NotPending,
    /// The request takes another kind of answer. The peer was sent a failure.
    #[error("the answer is of the wrong kind for the request")]
    WrongKind,
    /// The answer does not fit a frame, which ends at 2 GiB. The peer was sent a failure.
    #[error(transparent)]
    TooLarge(#[from] EncodeError),
}
