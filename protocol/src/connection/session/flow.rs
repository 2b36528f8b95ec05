//! Flow control: when this end may send, take a request, look an answer up, or read.
//!
//! The wire has no flow control but TCP's, so the only way to slow a peer is to stop reading. Two
//! ends that both stop, each waiting for the other to read, are deadlocked. These rules avoid that:
//!
//! 1. An end that is owed no answer may stop reading at any time. Its peer then has no answer to
//!    write, so nothing but its own handlers can keep the peer from reading.
//! 2. An end that is owed answers reads on, and parks the requests that it has no room for, up to
//!    `max_parked_bytes`.
//! 3. Once both ends ask, each keeps its unanswered requests within that same amount, so a peer
//!    with the same limit can always park them all. Answers therefore always arrive, which empties
//!    the output, which makes room for the parked requests.
//! 4. One-way messages are never answered, so rule 3 cannot count them. An end whose parking is
//!    filling up therefore sends one message at a time, behind its answers, and catches up.
//! 5. An answer may itself wait for an RPC to the peer, as a reply does while its classes are tried
//!    out. That RPC is urgent: it passes the line at this end and the parked requests at the other,
//!    where it may exceed the limits on pending requests by one.
//!
//! The parking can still fill: the peer's limit may be higher, its first requests may have left
//! before it knew that this end asks too, and an upload may be larger than any limit. If the output
//! cannot move either, the wire has no way out, and the connection fails after `deadlock_timeout`.

use super::Session;
use crate::connection::chunk_batch::OutputPosition;

impl<T, P> Session<T, P> {
    /// Whether a call would be queued for the wire at once, and not wait in line.
    pub fn has_room(&self) -> bool {
        !self.outstanding.has_waiting() && self.may_send()
    }

    /// Whether the send buffer could hold a call along with those that wait in line. It is
    /// [room](Self::has_room) as it would be if the connection were established.
    pub fn fits_send_buffer(&self) -> bool {
        self.output.weight().own + self.outstanding.waiting_weight() < self.config.send_buffer
    }

    /// Whether the output is one small request, or the answer to the last request. No other message
    /// is likely to join it, so a caller gains nothing by waiting before it writes.
    pub fn has_lone_message(&self) -> bool {
        self.outstanding.sent_len() + self.inbound.load()
            <= usize::from(self.output.weight().own > 0)
            && self.gate.releases_output()
            && self.output.is_only_tail()
            && self.input.is_drained()
    }

    #[inline]
    pub(super) fn may_send(&self) -> bool {
        // Calls that kept filling the output would keep the peer's next chunk waiting for ever.
        let is_catching_up = self.is_behind_on_requests() && self.inbound.lookups.has_due();
        self.closed.is_none()
            && self.gate.releases_output()
            && !is_catching_up
            && self.output.weight().own < self.send_limit()
            && self.outstanding.occupancy() < self.config.max_outstanding_requests
    }

    /// Rules 3 and 4: how much of this end's own output may be queued.
    fn send_limit(&self) -> usize {
        // A lone request is never parked, so one more may follow it whatever its size.
        let could_overfill_peer = self.inbound.has_been_asked()
            && self.outstanding.sent_len() > 1
            && self.outstanding.sent_weight() >= self.config.max_parked_bytes;
        if could_overfill_peer {
            0
        } else if self.is_behind_on_requests() {
            1
        } else {
            self.config.send_buffer
        }
    }

    fn is_behind_on_requests(&self) -> bool {
        self.inbound.parked_weight() > self.config.max_parked_bytes / 4
    }

    /// Whether the peer's next request or one-way message may be handed out.
    #[inline]
    pub(super) fn has_room_for_requests(&self) -> bool {
        self.inbound.load() < self.config.max_pending_requests
            && self.inbound.pending_weight() < self.config.max_pending_bytes
            && self.has_room_for_answers()
    }

    /// Rule 5.
    pub(super) fn may_take_urgent(&self) -> bool {
        self.inbound.has_urgent_due() && self.has_room_for_answers()
    }

    fn has_room_for_answers(&self) -> bool {
        let config = &self.config;
        // With the parking full, letting answers queue up is the last way to keep reading.
        let max_answers = match self.inbound.parked_weight() < config.max_parked_bytes {
            true => config.send_buffer,
            false => config.send_buffer.max(config.max_parked_bytes),
        };
        self.output.weight().answers < max_answers
    }

    /// Half the send buffer fills a write, and is all that a peer that does not read can make this
    /// end look up.
    pub(super) fn may_look_up(&self) -> bool {
        let batch_len = self.chunk_batch.batch_len(self.output_position());
        batch_len < self.config.send_buffer.div_ceil(2) as u64
    }

    pub(super) fn output_position(&self) -> OutputPosition {
        OutputPosition {
            sent: self.totals.bytes_sent,
            unsent: self.output.len(),
        }
    }

    /// Rules 1 and 2.
    pub(super) fn may_decode(&self, has_room: bool) -> bool {
        if !self.gate.is_established() {
            true
        } else if self.outstanding.is_owed_answers() {
            !self.is_parking_full()
        } else {
            self.inbound.parked_weight() == 0 && (has_room || !self.input.is_between_messages())
        }
    }

    /// The latest arrival does not count: one large request must not hide the answers behind it.
    fn is_parking_full(&self) -> bool {
        self.inbound.parked_weight_before_latest() >= self.config.max_parked_bytes
    }

    /// Whether this end has stopped reading the answers that it is owed, and can go on only if the
    /// peer reads.
    #[inline(always)]
    pub(super) fn may_be_deadlocked(&self) -> bool {
        self.inbound.parked_weight() > 0
            && self.is_parking_full()
            && self.outstanding.is_owed_answers()
            && (!self.has_room_for_answers()
                || (self.inbound.lookups.has_due() && !self.may_look_up()))
    }
}
