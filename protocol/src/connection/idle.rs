//! What a silence on the connection means, and when it has lasted too long.

use std::time::{Duration, Instant};

use super::{ConnectionConfig, ConnectionError};

/// How readily a listener that is short of room may close a connection. The least goes first: a peer
/// that has never sent a valid message, and then whichever has been silent longest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Idleness {
    pub(super) has_been_used: bool,
    pub(super) since: Instant,
}

impl Idleness {
    /// Whether the peer has completed the handshake, if there is one, and sent a whole message.
    pub fn has_been_used(&self) -> bool {
        self.has_been_used
    }

    /// When the silence is long enough to close the connection.
    pub fn closable_at(&self) -> Instant {
        match self.has_been_used {
            true => self.since + GRACE_IN_USE,
            false => self.since + GRACE_UNUSED,
        }
    }
}

/// The time since a byte last moved, or since the connection began to wait.
pub(super) struct IdleTimer {
    idle_timeout: Option<Duration>,
    deadlock_timeout: Option<Duration>,
    pub(super) since: Instant,
    pub(super) waiting_for: WaitingFor,
}

/// Why no byte is moving, which decides the timeout and the error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitingFor {
    Nothing,
    /// The peer owes bytes, or has to take some.
    Peer,
    /// Each end may be waiting for the other to read.
    Deadlock,
    /// A lookup of this end's hangs, and keeps the peer's other requests waiting.
    Lookup,
    /// Nothing is going on, and `close_when_idle` is set.
    AnyUse,
}

impl IdleTimer {
    pub(super) fn new(config: &ConnectionConfig, now: Instant) -> Self {
        let timeouts = [config.deadlock_timeout, config.idle_timeout];
        Self {
            idle_timeout: config.idle_timeout,
            deadlock_timeout: timeouts.into_iter().flatten().min(),
            since: now,
            waiting_for: WaitingFor::Nothing,
        }
    }

    pub(super) fn restart(&mut self, waiting_for: WaitingFor, now: Instant) {
        self.since = now;
        self.waiting_for = waiting_for;
    }

    /// A request after a long quiet spell gets the whole timeout, not what is left of it.
    pub(super) fn observe(&mut self, waiting_for: WaitingFor, now: Instant) {
        if waiting_for != self.waiting_for {
            self.restart(waiting_for, now);
        }
    }

    pub(super) fn deadline(&self, waiting_for: WaitingFor) -> Option<Instant> {
        self.since.checked_add(self.timeout(waiting_for)?)
    }

    pub(super) fn expired(
        &mut self,
        waiting_for: WaitingFor,
        now: Instant,
    ) -> Option<ConnectionError> {
        self.observe(waiting_for, now);
        if now < self.deadline(waiting_for)? {
            return None;
        }
        Some(match waiting_for {
            WaitingFor::AnyUse => ConnectionError::Idle,
            WaitingFor::Deadlock => ConnectionError::Deadlock,
            WaitingFor::Lookup => ConnectionError::Stalled(self.timeout(waiting_for)?),
            _ => ConnectionError::TimedOut(self.timeout(waiting_for)?),
        })
    }

    fn timeout(&self, waiting_for: WaitingFor) -> Option<Duration> {
        match waiting_for {
            WaitingFor::Nothing => None,
            WaitingFor::Deadlock => self.deadlock_timeout,
            WaitingFor::Peer | WaitingFor::Lookup | WaitingFor::AnyUse => self.idle_timeout,
        }
    }
}

/// Long enough for a client's first message to cross a network, and short enough that a full backlog
/// of silent connections drains within Spark's five seconds between retries.
const GRACE_UNUSED: Duration = Duration::from_millis(200);

/// Long enough that a client is not cut off between the requests of one fetch.
const GRACE_IN_USE: Duration = Duration::from_secs(1);
