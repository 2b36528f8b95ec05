//! What a session remembers about the two slow ways to end: a peer that goes while its socket is not
//! being read, and a graceful shutdown.

use std::time::Instant;

pub(super) struct HangupCheck {
    /// When a check last became due.
    pub(super) last_due: Instant,
    /// Whether the caller has yet to be told of that.
    pub(super) is_due: bool,
    pub(super) peer_has_gone: bool,
}

impl HangupCheck {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            last_due: now,
            is_due: false,
            peer_has_gone: false,
        }
    }
}

#[derive(Default)]
pub(super) struct Shutdown {
    pub(super) has_begun: bool,
    /// When to close, whatever is under way.
    pub(super) deadline: Option<Instant>,
    /// How many `hold_open` calls have not been released.
    pub(super) holds: usize,
    /// Whether the session closed with nothing under way.
    pub(super) was_graceful: bool,
    pub(super) has_sent_one_way: bool,
}

impl Shutdown {
    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}
