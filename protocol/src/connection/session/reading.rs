//! When to read the socket, and how to notice a dead peer while it is not being read.

use std::time::{Duration, Instant};

use super::Session;

/// # Reading
impl<T, P> Session<T, P> {
    /// Whether to read from the socket. While this is false, earlier input is waiting for its
    /// events to be polled or for room; reading on would make memory grow without bound.
    pub fn wants_read(&self) -> bool {
        // One event is decoded ahead; more pile up when timers fire and nobody polls.
        let has_room = !self.is_reading_paused && self.input.is_drained() && self.events.len() <= 1;
        self.is_open() && (has_room || self.peer_has_gone)
    }

    /// Stops or resumes reading, for a caller that has no room for more of a download or an upload.
    /// Everything behind that data waits too, and the idle timeout runs.
    pub fn pause_reading(&mut self, is_paused: bool) {
        self.is_reading_paused = is_paused;
    }

    /// Whether to ask the system now if the peer has closed or reset the socket (`POLLRDHUP`), which
    /// unread input would otherwise hide. While the session wants no read, this is true twice a
    /// second, after [`handle_timeout`](Self::handle_timeout).
    ///
    /// A loop that is told of such a close anyway, as by `epoll`, need not call this.
    pub fn poll_hangup_check(&mut self) -> bool {
        std::mem::take(&mut self.is_hangup_check_due)
    }

    /// The peer has closed or reset the socket, perhaps behind input that is still unread. The session
    /// now wants to read to the end whatever its limits, since the system holds all of that already.
    pub fn handle_hangup(&mut self) {
        self.peer_has_gone = true;
    }

    pub(super) fn next_hangup_check(&self) -> Option<Instant> {
        (self.is_open() && !self.wants_read())
            .then(|| self.last_heard.max(self.last_hangup_check) + HANGUP_CHECK_INTERVAL)
    }

    fn is_open(&self) -> bool {
        self.is_connected && self.closed.is_none()
    }
}

const HANGUP_CHECK_INTERVAL: Duration = Duration::from_millis(500);
