use std::fmt;

use indicatif::{HumanBytes, HumanCount, HumanFloatCount};
use serde::Serialize;

use super::measure::{Plan, Sample};
use super::workload::Workload;

/// The fields are the keys of `--json`.
#[derive(Serialize)]
pub(super) struct Report {
    workload: String,
    in_flight: u32,
    size: u64,
    seconds: f64,
    requests: u64,
    bytes: u64,
    per_second: f64,
    bytes_per_second: f64,
    p50_us: f64,
    p90_us: f64,
    p99_us: f64,
    max_us: f64,
}

impl Report {
    pub(super) fn new(workload: Workload, plan: &Plan, sample: &Sample) -> Self {
        let seconds = sample.elapsed.as_secs_f64();
        let requests = sample.latencies.len();
        let bytes = requests * plan.size;
        let micros = |quantile| sample.latencies.value_at_quantile(quantile) as f64 / 1000.0;
        Self {
            workload: workload.to_string(),
            in_flight: plan.in_flight,
            size: plan.size,
            seconds,
            requests,
            bytes,
            per_second: requests as f64 / seconds,
            bytes_per_second: bytes as f64 / seconds,
            p50_us: micros(0.5),
            p90_us: micros(0.9),
            p99_us: micros(0.99),
            max_us: micros(1.0),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (requests, size) = (HumanCount(self.requests), HumanBytes(self.size));
        writeln!(
            f,
            "{}: {requests} requests of {size} in {:.2} s, {} in flight",
            self.workload, self.seconds, self.in_flight
        )?;
        writeln!(f, "per_second  {:.1}", HumanFloatCount(self.per_second))?;
        writeln!(
            f,
            "throughput  {}/s",
            HumanBytes(self.bytes_per_second as u64)
        )?;
        write!(
            f,
            "latency     p50 {:.1} us, p90 {:.1} us, p99 {:.1} us, max {:.1} us",
            self.p50_us, self.p90_us, self.p99_us, self.max_us
        )
    }
}
