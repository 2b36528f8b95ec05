//! Counts and times requests after a warm-up, as `Meter.java` does for Spark.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::usage::peak_mib;

/// The last line that a client prints.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) per_second: f64,
    pub(crate) p50_us: f64,
    pub(crate) p99_us: f64,
    /// The client's own, which a JVM does not report.
    #[serde(default)]
    pub(crate) peak_mib: f64,
}

pub(crate) struct Meter {
    start: Instant,
    end: Instant,
    nanos: Histogram<u64>,
}

impl Meter {
    const WARM_UP: Duration = Duration::from_secs(1);

    pub(crate) fn new(seconds: f64) -> Self {
        let start = Instant::now() + Self::WARM_UP;
        let nanos = Histogram::new_with_bounds(1, 60_000_000_000, 3).expect("the bounds are valid");
        Self {
            start,
            end: start + Duration::from_secs_f64(seconds),
            nanos,
        }
    }

    /// Notes that `count` requests sent at `sent` have been answered. Gives the time, or `None` when
    /// it is time to stop.
    pub(crate) fn finished(&mut self, sent: Instant, count: u64) -> Option<Instant> {
        let now = Instant::now();
        if (self.start..self.end).contains(&now) && count > 0 {
            if self.nanos.is_empty() {
                println!("measuring");
            }
            self.nanos
                .saturating_record_n((now - sent).as_nanos() as u64, count);
        }
        (now < self.end).then_some(now)
    }

    pub(crate) fn report(&self) -> anyhow::Result<()> {
        let micros = |quantile| self.nanos.value_at_quantile(quantile) as f64 / 1e3;
        let per_second = self.nanos.len() as f64 / (self.end - self.start).as_secs_f64();
        let peak_mib = peak_mib(std::process::id())?;
        let reading = Reading {
            per_second,
            p50_us: micros(0.5),
            p99_us: micros(0.99),
            peak_mib,
        };
        println!("{}", serde_json::to_string(&reading)?);
        Ok(())
    }
}
