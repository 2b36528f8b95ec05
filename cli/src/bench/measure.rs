use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use flintwire_tokio::ResponseFuture;
use hdrhistogram::Histogram;

pub(super) struct Plan {
    pub(super) in_flight: u32,
    pub(super) size: u64,
    pub(super) warm_up: Duration,
    pub(super) duration: Duration,
}

pub(super) struct Sample {
    /// In nanoseconds, one for each request.
    pub(super) latencies: Histogram<u64>,
    pub(super) elapsed: Duration,
}

/// Keeps the planned number of requests outstanding, and takes their answers in order. Both
/// closures are given the request's serial number.
pub(super) async fn measure<T>(
    plan: &Plan,
    mut ask: impl FnMut(u64) -> ResponseFuture<T>,
    check: impl AsyncFn(u64, T) -> Result<()>,
) -> Result<Sample> {
    let in_flight = u64::from(plan.in_flight);
    let mut now = Instant::now();
    let mut outstanding: VecDeque<_> = (0..in_flight).map(|n| (n, now, ask(n))).collect();

    // A phase ends with an answer, so even requests that outlast it give a true rate.
    let mut phase = async |duration: Duration| -> Result<Sample> {
        let mut latencies = Histogram::new_with_max(MAX_LATENCY.as_nanos() as u64, 3)?;
        let (start, end) = (now, now + duration);
        while now < end
            && let Some((serial, asked, answer)) = outstanding.pop_front()
        {
            check(serial, answer.await?).await?;
            now = Instant::now();
            latencies.saturating_record((now - asked).as_nanos() as u64);
            outstanding.push_back((serial + in_flight, now, ask(serial + in_flight)));
        }
        let elapsed = now - start;
        Ok(Sample { latencies, elapsed })
    };
    phase(plan.warm_up).await?;
    phase(plan.duration).await
}

const MAX_LATENCY: Duration = Duration::from_secs(24 * 60 * 60);
