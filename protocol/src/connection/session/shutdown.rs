//! Closing without losing anything.

use std::time::{Duration, Instant};

use super::Session;
use crate::connection::ConnectionError;
use crate::connection::deadlines::earlier;

/// # Shutting down
///
/// 1. Call [`shutdown`](Self::shutdown), and drive the session as usual.
/// 2. Whenever it [is ready to close](Self::is_ready_to_close), read without waiting, and report a
///    socket that has nothing with [`handle_empty_read`](Self::handle_empty_read).
/// 3. After the `Closed` event, [`linger`](Self::linger).
impl<T, P> Session<T, P> {
    /// Closes once nothing is under way in either direction, or at `deadline` regardless. Until then
    /// the session asks and answers as usual. Of several deadlines, the earliest holds.
    pub fn shutdown(&mut self, deadline: Option<Instant>, now: Instant) {
        self.shutdown.has_begun = true;
        self.shutdown.deadline = earlier(self.shutdown.deadline, deadline);
        if deadline.is_some_and(|at| at <= now) {
            self.close();
        }
    }

    /// Starts a [`shutdown`](Self::shutdown) if nothing is under way and no byte has moved for `time`.
    /// The longer the silence, the less likely it is that a request crosses the close.
    pub fn shutdown_if_idle(&mut self, time: Duration, now: Instant) {
        if self.is_quiet() && now.saturating_duration_since(self.idle.since) >= time {
            self.shutdown(None, now);
        }
    }

    /// When a shutdown gives up, lingering included.
    pub fn shutdown_deadline(&self) -> Option<Instant> {
        self.shutdown.deadline
    }

    /// Makes a shutdown wait until [`release_hold`](Self::release_hold), for messages that the caller
    /// has accepted and cannot submit yet. Holds add up.
    pub fn hold_open(&mut self) {
        self.shutdown.holds += 1;
    }

    /// Ends one [`hold_open`](Self::hold_open).
    pub fn release_hold(&mut self) {
        self.shutdown.holds = self.shutdown.holds.saturating_sub(1);
    }

    /// Whether nothing is under way in either direction, so that closing would lose nothing.
    pub fn is_quiet(&self) -> bool {
        !self.depends_on_peer()
            && !self.outstanding.has_waiting()
            && self.shutdown.holds == 0
            && self.inbound.is_empty()
            && self.input.is_drained()
            && self.events.is_empty()
    }

    /// Whether a shutdown waits only to hear that the socket has no more input.
    pub fn is_ready_to_close(&self) -> bool {
        self.shutdown.has_begun && self.closed.is_none() && self.is_quiet()
    }

    /// The latest read found the socket empty. A session that is ready to close now closes.
    pub fn handle_empty_read(&mut self) {
        if self.is_ready_to_close() {
            self.shutdown.was_graceful = true;
            self.close();
        }
    }

    /// How long a closed session's socket should stay open, if at all. Write what is left, close the
    /// writing side, and discard input until the peer closes too or this time has passed. Closing
    /// sooner could reset the socket, which destroys output that the peer has yet to read.
    ///
    /// Only the peer's close shows that it has read one-way messages, so a session that has sent any
    /// gives it the whole idle timeout. Otherwise it gets one second.
    pub fn linger(&self) -> Option<Duration> {
        match self.closed.as_ref()? {
            _ if self.totals.bytes_sent == 0 => None,
            ConnectionError::Security(_) => Some(SHORT_LINGER),
            _ if !self.shutdown.was_graceful => None,
            _ if !self.shutdown.has_sent_one_way => Some(SHORT_LINGER),
            _ => Some(self.config.idle_timeout.unwrap_or(Duration::MAX)),
        }
    }
}

const SHORT_LINGER: Duration = Duration::from_secs(1);
