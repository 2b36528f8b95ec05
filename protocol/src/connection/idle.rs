use std::time::{Duration, Instant};

use super::ConnectionError;

/// The time since a byte last moved, or since the connection began to wait.
pub(super) struct IdleTimer {
    timeout: Option<Duration>,
    since: Instant,
    watching: Watch,
}

/// What a silence would mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    Nothing,
    /// The peer owes bytes, or has to take some.
    Peer,
    /// The connection is unused, and should not stay so.
    Disuse,
}

impl IdleTimer {
    pub(super) fn new(timeout: Option<Duration>, now: Instant) -> Self {
        Self {
            timeout,
            since: now,
            watching: Watch::Nothing,
        }
    }

    pub(super) fn restart(&mut self, watching: Watch, now: Instant) {
        self.since = now;
        self.watching = watching;
    }

    /// A request after a long quiet spell gets the whole timeout, not what is left of it.
    pub(super) fn observe(&mut self, watching: Watch, now: Instant) {
        if watching != self.watching {
            self.restart(watching, now);
        }
    }

    pub(super) fn deadline(&self, watching: Watch) -> Option<Instant> {
        match watching {
            Watch::Nothing => None,
            Watch::Peer | Watch::Disuse => self.since.checked_add(self.timeout?),
        }
    }

    pub(super) fn expired(&mut self, watching: Watch, now: Instant) -> Option<ConnectionError> {
        self.observe(watching, now);
        if now < self.deadline(watching)? {
            return None;
        }
        Some(match watching {
            Watch::Disuse => ConnectionError::Idle,
            _ => ConnectionError::TimedOut(self.timeout?),
        })
    }
}
