use std::time::Duration;

use crate::wire::FrameLimits;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The limits and timers of a [`Session`](super::Session).
///
/// The defaults accept what a default Spark sends. A limit on bytes may be passed by one message,
/// so that it never rules out a message that [`FrameLimits`] allows. A limit of zero acts as one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConnectionConfig {
    pub(super) frame_limits: FrameLimits,
    pub(crate) idle_timeout: Option<Duration>,
    pub(super) close_when_idle: bool,
    pub(crate) handshake_timeout: Option<Duration>,
    pub(super) deadlock_timeout: Option<Duration>,
    pub(super) send_buffer: usize,
    pub(super) max_outstanding_requests: usize,
    pub(super) max_pending_requests: usize,
    pub(super) max_pending_bytes: usize,
    pub(super) max_parked_bytes: usize,
    pub(super) max_concurrent_chunks: usize,
}

impl ConnectionConfig {
    /// The largest frames to accept. Larger requests are not sent either, since a peer with the same
    /// limits would close the connection. This end's answers are sent whatever their size.
    #[must_use]
    pub fn frame_limits(mut self, limits: FrameLimits) -> Self {
        self.frame_limits = limits;
        self
    }

    /// How long no byte may move while something depends on the peer: a request awaits its answer,
    /// output is unsent, or a message is half received. It also ends a session on which one lookup
    /// holds up others for that long. The default is Spark's 120 seconds.
    #[must_use]
    pub fn idle_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// Whether the idle timeout also closes a connection on which nothing is going on. Off by
    /// default. A request that this end has yet to answer keeps the connection open.
    #[must_use]
    pub fn close_when_idle(mut self, close: bool) -> Self {
        self.close_when_idle = close;
        self
    }

    /// How long TLS and authentication may take together. The default is 30 seconds.
    #[must_use]
    pub fn handshake_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.handshake_timeout = timeout;
        self
    }

    /// How long no byte may move once this end, too, has stopped reading for lack of room; see
    /// [`max_parked_bytes`](Self::max_parked_bytes). The wait tells a deadlock from a peer that is
    /// only slow. The default is one second, and `None` leaves it to the idle timeout.
    #[must_use]
    pub fn deadlock_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.deadlock_timeout = timeout;
        self
    }

    /// How much output may queue up: this much for this end's own messages, which then wait, and as
    /// much for its answers, which then hold back the peer's requests. A session looks up chunks
    /// and streams in batches of half this much, each once the one before has been written.
    ///
    /// The default, 256 KiB, fills a batch for the socket. A payload counts as 16 KiB.
    #[must_use]
    pub fn send_buffer(mut self, bytes: usize) -> Self {
        self.send_buffer = bytes.max(1);
        self
    }

    /// How many of this end's requests may await their answers. Each costs about 100 bytes; the
    /// default is 65,536.
    #[must_use]
    pub fn max_outstanding_requests(mut self, count: usize) -> Self {
        self.max_outstanding_requests = count.max(1);
        self
    }

    /// How many of the peer's requests may be unanswered before the next ones wait. One-way
    /// messages count while they are being handled.
    ///
    /// Each costs about 100 bytes and whatever its handler holds; the default is 4,096.
    #[must_use]
    pub fn max_pending_requests(mut self, count: usize) -> Self {
        self.max_pending_requests = count.max(1);
        self
    }

    /// The same limit by the size of those requests, an upload counting as at most 1 MiB. The
    /// default is 16 MiB.
    #[must_use]
    pub fn max_pending_bytes(mut self, bytes: usize) -> Self {
        self.max_pending_bytes = bytes.max(1);
        self
    }

    /// How much of the peer's waiting requests to set aside in order to reach the answers behind
    /// them. The default is 16 MiB.
    ///
    /// A connection that cannot take more requests stops reading, unless it is owed answers itself:
    /// two such peers would deadlock. It then reads on up to this cap and two messages more, and
    /// lets its own answers queue up to the cap as well. Once the peer has made a request, this end
    /// keeps its own unanswered requests within the cap too, so give both ends the same value. Two
    /// ends that fill it all the same fail with [`Deadlock`](super::ConnectionError::Deadlock).
    #[must_use]
    pub fn max_parked_bytes(mut self, bytes: usize) -> Self {
        self.max_parked_bytes = bytes.max(1);
        self
    }

    /// How many of the peer's chunk and stream requests are handed out at once. The default is one.
    ///
    /// Raise it to look up pipelined requests together, as from a remote store. Their answers may
    /// all wait in memory for a peer that does not read.
    #[must_use]
    pub fn max_concurrent_chunks(mut self, count: usize) -> Self {
        self.max_concurrent_chunks = count.max(1);
        self
    }
}

impl Default for ConnectionConfig {
    fn default() -> Self {
        Self {
            frame_limits: FrameLimits::default(),
            idle_timeout: Some(Duration::from_secs(120)),
            close_when_idle: false,
            handshake_timeout: Some(Duration::from_secs(30)),
            deadlock_timeout: Some(Duration::from_secs(1)),
            send_buffer: 256 * KIB,
            max_outstanding_requests: 65_536,
            max_pending_requests: 4096,
            max_pending_bytes: 16 * MIB,
            max_parked_bytes: 16 * MIB,
            max_concurrent_chunks: 1,
        }
    }
}
