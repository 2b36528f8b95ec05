use std::num::NonZeroU64;
use std::time::{Duration, Instant};

/// Spaces out an application's blocks so that they keep to a rate.
///
/// No block waits longer than `max_wait`, since a Spark client gives up on a connection that stays
/// silent. The rate therefore gives way below one block for each connection in that time.
///
/// ```
/// use std::time::{Duration, Instant};
/// use flintwire_protocol::disks::Throttle;
///
/// let (now, second) = (Instant::now(), Duration::from_secs(1));
/// let mut throttle = Throttle::new(1000.try_into()?, 5 * second, now);
/// let waits = [2000; 4].map(|bytes| throttle.reserve(bytes, now) - now);
/// assert_eq!(waits, [2, 4, 5, 5].map(|seconds| seconds * second));
/// # Ok::<(), std::num::TryFromIntError>(())
/// ```
#[derive(Debug)]
pub struct Throttle {
    bytes_per_second: NonZeroU64,
    max_wait: Duration,
    /// When all the bytes that have been reserved are paid for.
    paid_at: Instant,
}

impl Throttle {
    /// A throttle with nothing saved up.
    pub fn new(bytes_per_second: NonZeroU64, max_wait: Duration, now: Instant) -> Self {
        Self {
            bytes_per_second,
            max_wait,
            paid_at: now,
        }
    }

    /// When a block of this many bytes may go.
    pub fn reserve(&mut self, bytes: u64, now: Instant) -> Instant {
        let seconds = bytes as f64 / self.bytes_per_second.get() as f64;
        let cost = Duration::from_secs_f64(seconds.min(self.max_wait.as_secs_f64()));
        let start = self.paid_at.max(now.checked_sub(BURST).unwrap_or(now));
        self.paid_at = (start + cost).min(now + self.max_wait);
        self.paid_at.max(now)
    }
}

/// How much unused time is saved up. Without any, each timer that fires late would lower the rate.
const BURST: Duration = Duration::from_millis(100);

#[test]
fn late_timers_do_not_lower_the_rate_and_a_pause_does_not_raise_it() {
    let (start, millis) = (Instant::now(), Duration::from_millis);
    let mut throttle = Throttle::new(1_000_000.try_into().unwrap(), millis(30_000), start);
    let mut now = start + millis(60_000);
    for _ in 0..10_000 {
        let due = throttle.reserve(1000, now);
        now = if due > now { due + millis(3) } else { now };
    }
    assert!((millis(69_900)..=millis(69_904)).contains(&(now - start)));
    assert!(throttle.reserve(u64::MAX, now) <= now + millis(30_000));
}
