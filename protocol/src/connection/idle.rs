//! What a silence on the connection means, and when it has lasted too long.

use std::time::{Duration, Instant};

use super::{ConnectionConfig, ConnectionError, Session};

/// How readily a listener that is short of room may close a connection. The least goes first: a peer
/// that has never sent a valid message, and then whichever has been silent longest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Idleness {
    has_been_used: bool,
    since: Instant,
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

impl<T, P> Session<T, P> {
    /// `None` if the connection is busy: this end is working on a message of the peer's, or awaits
    /// an answer. A peer that has stopped reading, or has stopped in mid-message, counts as idle.
    pub fn idleness(&self) -> Option<Idleness> {
        let holds_input_back = self.output.is_empty() && !self.input.is_drained();
        // The timer has yet to be restarted for an answer that has only just been given.
        let has_new_output = !self.output.is_empty() && self.watch() != self.idle.watching;
        let is_busy = self.inbound.is_being_handled()
            || has_new_output
            || holds_input_back
            || !self.events.is_empty()
            || !self.outstanding.is_empty();
        (self.closed.is_none() && !is_busy).then_some(Idleness {
            has_been_used: self.gate.releases_output() && self.totals.messages_received > 0,
            since: self.idle.since,
        })
    }

    pub(super) fn watch(&self) -> Watch {
        if !self.is_connected {
            Watch::Nothing
        } else if self.is_jammed() && self.config.deadlock_timeout.is_some() {
            Watch::Deadlock
        } else if self.depends_on_peer() {
            Watch::Peer
        } else if self.inbound.has_lookups_held_up() {
            Watch::Lookup
        } else if self.config.close_when_idle
            && !self.paused
            && self.inbound.is_empty()
            && self.input.is_drained()
        {
            Watch::Disuse
        } else {
            Watch::Nothing
        }
    }

    pub(super) fn depends_on_peer(&self) -> bool {
        !self.outstanding.is_empty() || !self.output.is_empty() || self.awaits_rest_of_message()
    }

    /// Input that this end holds back does not count.
    fn awaits_rest_of_message(&self) -> bool {
        let is_mid_record = (self.cipher.as_ref()).is_some_and(|cipher| cipher.is_mid_record());
        (is_mid_record || !self.input.is_between_messages())
            && self.input.is_drained()
            && self.inbound.parked_weight() == 0
    }
}

/// The time since a byte last moved, or since the connection began to wait.
pub(super) struct IdleTimer {
    idle_timeout: Option<Duration>,
    deadlock_timeout: Option<Duration>,
    since: Instant,
    watching: Watch,
}

/// What a silence would mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Watch {
    Nothing,
    /// The peer owes bytes, or has to take some.
    Peer,
    /// Each end may be waiting for the other to read.
    Deadlock,
    /// A lookup of this end's hangs, and keeps the peer's other requests waiting.
    Lookup,
    /// The connection is unused, and should not stay so.
    Disuse,
}

impl IdleTimer {
    pub(super) fn new(config: &ConnectionConfig, now: Instant) -> Self {
        let timeouts = [config.deadlock_timeout, config.idle_timeout];
        Self {
            idle_timeout: config.idle_timeout,
            deadlock_timeout: timeouts.into_iter().flatten().min(),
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
        self.since.checked_add(self.timeout(watching)?)
    }

    pub(super) fn expired(&mut self, watching: Watch, now: Instant) -> Option<ConnectionError> {
        self.observe(watching, now);
        if now < self.deadline(watching)? {
            return None;
        }
        Some(match watching {
            Watch::Disuse => ConnectionError::Idle,
            Watch::Deadlock => ConnectionError::Deadlock,
            Watch::Lookup => ConnectionError::Stalled(self.timeout(watching)?),
            _ => ConnectionError::TimedOut(self.timeout(watching)?),
        })
    }

    fn timeout(&self, watching: Watch) -> Option<Duration> {
        match watching {
            Watch::Nothing => None,
            Watch::Deadlock => self.deadlock_timeout,
            Watch::Peer | Watch::Lookup | Watch::Disuse => self.idle_timeout,
        }
    }
}

/// Long enough for a client's first message to cross a network, and short enough that a full backlog
/// of silent connections drains within Spark's five seconds between retries.
const GRACE_UNUSED: Duration = Duration::from_millis(200);

/// Long enough that a client is not cut off between the requests of one fetch.
const GRACE_IN_USE: Duration = Duration::from_secs(1);
