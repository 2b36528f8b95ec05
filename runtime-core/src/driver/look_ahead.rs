//! Decides when the next chunk or stream may be looked up.

use crate::Stats;

/// Enough to fill a write, and all that a peer that does not read can make a connection hold.
const LOOK_AHEAD: u64 = 128 * 1024;

/// Counts the looked-up answers that are still unsent, apart from the rest of the output. Otherwise
/// this end's own messages could keep the peer's chunks waiting for ever.
#[derive(Default)]
pub(super) struct LookAhead {
    /// What was queued since those answers last ran out.
    queued: u64,
    /// The count of bytes sent at which they run out.
    end: u64,
}

impl LookAhead {
    pub(super) fn has_room(&self, now: Stats) -> bool {
        self.unsent(now) < LOOK_AHEAD
    }

    /// Notes an answer by the counters on either side of it.
    pub(super) fn add(&mut self, before: Stats, after: Stats) {
        let len = after.unsent_bytes.saturating_sub(before.unsent_bytes);
        self.queued = self.unsent(before).saturating_add(len);
        self.end = after.bytes_sent.saturating_add(after.unsent_bytes);
    }

    fn unsent(&self, now: Stats) -> u64 {
        let ahead = self.end.saturating_sub(now.bytes_sent);
        self.queued.min(ahead).min(now.unsent_bytes)
    }
}
