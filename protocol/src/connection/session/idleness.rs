//! What a silent connection is waiting for.

use super::Session;
use crate::connection::Idleness;
use crate::connection::idle::WaitingFor;

impl<T, P> Session<T, P> {
    /// `None` if the connection is busy: this end is working on a message of the peer's, or awaits
    /// an answer. A peer that has stopped reading, or has stopped in mid-message, counts as idle.
    pub fn idleness(&self) -> Option<Idleness> {
        let holds_input_back = self.output.is_empty() && !self.input.is_drained();
        // The timer has yet to be restarted for an answer that has only just been given.
        let has_new_output = !self.output.is_empty() && self.waiting_for() != self.idle.waiting_for;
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

    #[inline(always)]
    pub(super) fn waiting_for(&self) -> WaitingFor {
        if !self.is_connected {
            WaitingFor::Nothing
        } else if self.may_be_deadlocked() && self.config.deadlock_timeout.is_some() {
            WaitingFor::Deadlock
        } else if self.depends_on_peer() {
            WaitingFor::Peer
        } else if self.inbound.lookups.are_held_up() {
            WaitingFor::Lookup
        } else if self.config.close_when_idle && self.inbound.is_empty() && self.input.is_drained()
        {
            WaitingFor::AnyUse
        } else {
            WaitingFor::Nothing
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
