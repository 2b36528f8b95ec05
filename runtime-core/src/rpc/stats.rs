use std::ops::Range;
use std::time::{Duration, Instant};

/// The counters of one endpoint, since it was registered.
///
/// For a mean over an interval, divide the growth of a total by the growth of `handled`.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointStats {
    /// Messages and events that wait for the endpoint, or that it is handling now.
    pub queued: usize,
    /// Sends and asks whose method has returned.
    pub handled: u64,
    /// Handled messages that ended in an error or a panic, or could not be read.
    pub failed: u64,
    /// Network events, and reports of lost messages, that it has handled.
    pub events: u64,
    /// Local asks that were not handled, because their caller had given up.
    pub skipped: u64,
    /// Messages that were refused, because it had stalled with a full inbox.
    pub refused: u64,
    /// Messages and events that were dropped, because its backlog was full.
    pub lost: u64,
    /// The time that handled messages waited in the inbox, in all.
    pub total_wait: Duration,
    /// The longest that one of them waited.
    pub max_wait: Duration,
    /// The time that its methods took for those messages, in all.
    pub total_handling: Duration,
    /// The longest that a method took for one of them.
    pub max_handling: Duration,
}

// Each `record_` method takes one message or event off `queued`.
impl EndpointStats {
    /// Counts a message that reached the inbox at `posted`, and was handled during `handling`.
    pub(super) fn record_message(
        &mut self,
        posted: Instant,
        handling: Range<Instant>,
        has_failed: bool,
    ) {
        let (wait, handling) = (handling.start - posted, handling.end - handling.start);
        self.queued = self.queued.saturating_sub(1);
        self.handled += 1;
        self.failed += u64::from(has_failed);
        self.total_wait = self.total_wait.saturating_add(wait);
        self.max_wait = self.max_wait.max(wait);
        self.total_handling = self.total_handling.saturating_add(handling);
        self.max_handling = self.max_handling.max(handling);
    }

    /// Counts a network event.
    pub(super) fn record_event(&mut self) {
        self.queued = self.queued.saturating_sub(1);
        self.events += 1;
    }

    /// Counts an ask whose caller had given up.
    pub(super) fn record_skipped(&mut self) {
        self.queued = self.queued.saturating_sub(1);
        self.skipped += 1;
    }

    /// How many messages and events it is done with. While this grows, it has not stalled.
    pub(super) fn finished(&self) -> u64 {
        self.handled + self.events + self.skipped
    }
}
