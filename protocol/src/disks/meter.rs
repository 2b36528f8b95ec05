use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::JobKind;

/// Tells from the jobs that end on one disk whether it is slow, and who has waited for it.
///
/// ```
/// use std::time::{Duration, Instant};
/// use flintwire_protocol::disks::{DiskMeter, JobKind};
///
/// let (start, read_time) = (Instant::now(), Duration::from_millis(300));
/// let mut meter = DiskMeter::new(start);
/// for _ in 0..3 {
///     meter.handle_done(&"app".into(), JobKind::Read, Duration::ZERO, read_time);
/// }
/// assert!(meter.is_slow());
/// assert_eq!(meter.take_waits()["app"], 3 * read_time);
/// ```
#[derive(Debug)]
pub struct DiskMeter {
    /// The current period, and the one before it.
    periods: [Period; 2],
    period_start: Instant,
    waits: HashMap<Arc<str>, Duration>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Period {
    jobs: u32,
    time: Duration,
}

impl DiskMeter {
    /// A meter that has seen no job.
    pub fn new(now: Instant) -> Self {
        Self {
            periods: Default::default(),
            period_start: now,
            waits: HashMap::new(),
        }
    }

    /// Takes a job that was `queued` for one time, and then `ran` for another.
    pub fn handle_done(
        &mut self,
        app_id: &Arc<str>,
        kind: JobKind,
        queued: Duration,
        ran: Duration,
    ) {
        if kind.moves_blocks() {
            self.periods[0].jobs += 1;
            self.periods[0].time += ran;
        }
        if kind.moves_blocks() || kind == JobKind::Register {
            *self.waits.entry(app_id.clone()).or_default() += queued + ran;
        }
    }

    /// Forgets old jobs. Call it at least every second.
    pub fn handle_tick(&mut self, now: Instant) {
        if now >= self.period_start + PERIOD {
            self.periods = [Period::default(), self.periods[0]];
            self.period_start = now;
        }
    }

    /// The mean time of the reads and writes of the last 15 to 30 seconds, without their time in the queue.
    pub fn latency(&self) -> Option<Duration> {
        (self.periods[0].time + self.periods[1].time).checked_div(self.jobs())
    }

    /// Whether that is 200 milliseconds or more, over at least three jobs.
    pub fn is_slow(&self) -> bool {
        self.jobs() >= MIN_JOBS && self.latency() >= Some(SLOW)
    }

    /// For how long each application's reads, writes and registrations have been queued or running
    /// since the last call, summed over them.
    pub fn take_waits(&mut self) -> HashMap<Arc<str>, Duration> {
        mem::take(&mut self.waits)
    }

    fn jobs(&self) -> u32 {
        self.periods[0].jobs + self.periods[1].jobs
    }
}

const PERIOD: Duration = Duration::from_secs(15);

/// A sound hard disk with all 16 threads seeking takes about 130 milliseconds for each read.
const SLOW: Duration = Duration::from_millis(200);

/// One read may have had to wake the disk.
const MIN_JOBS: u32 = 3;

#[test]
fn only_recent_reads_and_writes_make_a_disk_slow() {
    let (start, app_id) = (Instant::now(), "app".into());
    let mut meter = DiskMeter::new(start);
    for kind in [
        JobKind::Delete,
        JobKind::Save,
        JobKind::Read,
        JobKind::Write,
    ] {
        meter.handle_done(&app_id, kind, 10 * SLOW, SLOW);
        assert!(!meter.is_slow());
    }
    meter.handle_done(&app_id, JobKind::Read, Duration::ZERO, SLOW);
    meter.handle_tick(start + PERIOD);
    assert_eq!((meter.is_slow(), meter.latency()), (true, Some(SLOW)));
    meter.handle_tick(start + 2 * PERIOD);
    assert_eq!((meter.is_slow(), meter.latency()), (false, None));
    assert_eq!(meter.take_waits()["app"], 23 * SLOW);
    assert!(meter.take_waits().is_empty());
}
