use std::sync::atomic::Ordering::Relaxed;

use flintwire_protocol::blocks::merge::MergeStats;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use crate::metrics::{Page, Timer};

/// The merger keeps its own counts, which are copied here when the page is asked for.
#[derive(Debug)]
pub(super) struct Metrics {
    pub(super) finalize_latency: Timer,
    pub(super) meta_latency: Timer,
    counters: [Counter; COUNTERS.len()],
    gauges: [Gauge; GAUGES.len()],
}

impl Metrics {
    pub(super) fn new(page: &mut Page) -> Self {
        Self {
            finalize_latency: page.timer("merge_finalize_latency_seconds", "Time to finalize"),
            meta_latency: page.timer("merge_meta_latency_seconds", "Time to list chunks"),
            counters: COUNTERS.map(|(name, help, _)| page.counter(name, help)),
            gauges: GAUGES.map(|(name, help, _)| page.gauge(name, help)),
        }
    }

    pub(super) fn update(&self, stats: &MergeStats) {
        for (counter, (_, _, read)) in self.counters.iter().zip(COUNTERS) {
            counter.inner().fetch_max(read(stats), Relaxed);
        }
        for (gauge, (_, _, read)) in self.gauges.iter().zip(GAUGES) {
            gauge.set(read(stats) as i64);
        }
    }
}

/// A name, its help text and its source.
type Row<T> = (&'static str, &'static str, fn(&MergeStats) -> T);

#[rustfmt::skip]
const COUNTERS: [Row<u64>; 7] = [
    ("merge_collisions", "Pushes refused for lack of room", |s| s.collisions),
    ("merge_late_pushes", "Pushes that came after finalization", |s| s.late_pushes),
    ("merge_stale_pushes", "Pushes for a lower merge id", |s| s.stale_pushes),
    ("merge_deferred_pushes", "Pushes whose answers waited for the disk", |s| s.deferred_pushes),
    ("merge_written_bytes", "Bytes of the blocks merged", |s| s.bytes_written),
    ("merge_ignored_bytes", "Bytes of blocks refused, repeated or not written", |s| s.bytes_ignored),
    ("merge_io_errors", "Writes and deletions of merged files that failed", |s| s.io_errors),
];

#[rustfmt::skip]
const GAUGES: [Row<usize>; 3] = [
    ("merge_buffered_bytes", "Memory that pushed blocks hold", |s| s.buffered_bytes),
    ("merge_open_partitions", "Partitions being merged", |s| s.open_partitions),
    ("merge_bookkeeping_bytes", "Memory for the maps and shuffles seen", |s| s.bookkeeping_bytes),
];
