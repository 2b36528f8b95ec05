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
    /// Network events that it has handled.
    pub events: u64,
    /// Local asks that were not handled, because their caller had given up.
    pub skipped: u64,
    /// Messages that were refused, because it had stalled with a full inbox.
    pub refused: u64,
    /// The time that handled messages waited in the inbox, in all.
    pub total_wait: Duration,
    /// The longest that one of them waited.
    pub max_wait: Duration,
    /// The time that its methods took for those messages, in all.
    pub total_handling: Duration,
    /// The longest that a method took for one of them.
    pub max_handling: Duration,
    /// When it was last done with a message or an event.
    pub(super) last_finished: Option<Instant>,
}

impl EndpointStats {
    /// Counts a message that reached the inbox at `posted`, and was handled during `handling`.
    pub(super) fn record_message(
        &mut self,
        posted: Instant,
        handling: Range<Instant>,
        has_failed: bool,
    ) {
        self.finish(handling.end);
        let (wait, handling) = (handling.start - posted, handling.end - handling.start);
        self.handled += 1;
        self.failed += u64::from(has_failed);
        self.total_wait = self.total_wait.saturating_add(wait);
        self.max_wait = self.max_wait.max(wait);
        self.total_handling = self.total_handling.saturating_add(handling);
        self.max_handling = self.max_handling.max(handling);
    }

    /// Counts a network event.
    pub(super) fn record_event(&mut self, now: Instant) {
        self.finish(now);
        self.events += 1;
    }

    /// Counts an ask whose caller had given up.
    pub(super) fn record_skipped(&mut self, now: Instant) {
        self.finish(now);
        self.skipped += 1;
    }

    fn finish(&mut self, now: Instant) {
        self.queued = self.queued.saturating_sub(1);
        self.last_finished = self.last_finished.max(Some(now));
    }
}
