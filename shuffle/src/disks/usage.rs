//! How one disk is used, for its operator.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use rustix::fs::StatVfs;

use crate::activity::Rate;
use crate::metrics::fine_histogram;
use crate::{DiskCondition, DiskReport};

#[derive(Debug)]
pub(crate) struct Usage {
    /// Of its reads and writes, without their time in the queue.
    pub(crate) latency: Histogram,
    /// Read and written.
    bytes: [AtomicU64; 2],
    rates: Mutex<[Rate<2>; 2]>,
    /// Free, and in all.
    space: Mutex<Option<(u64, u64)>>,
}

impl Usage {
    pub(super) fn new() -> Self {
        Self {
            latency: fine_histogram(),
            bytes: Default::default(),
            rates: Mutex::default(),
            space: Mutex::default(),
        }
    }

    pub(super) fn count_read(&self, bytes: u64) {
        self.bytes[0].fetch_add(bytes, Relaxed);
    }

    pub(crate) fn count_written(&self, bytes: u64) {
        self.bytes[1].fetch_add(bytes, Relaxed);
    }

    /// Some file systems report no size at all.
    pub(crate) fn set_space(&self, found: Option<StatVfs>) {
        *self.space.lock() = found.filter(|found| found.f_blocks > 0).map(|found| {
            let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
            (bytes(found.f_bavail), bytes(found.f_blocks))
        });
    }

    pub(crate) fn sample(&self, elapsed: Duration) {
        for (rate, total) in self.rates.lock().iter_mut().zip(&self.bytes) {
            rate.sample(total.load(Relaxed) as f64, elapsed);
        }
    }

    /// The report of a disk that is idle and sound.
    pub(super) fn report(&self, path: String) -> DiskReport {
        let (rates, (free_bytes, size_bytes)) = (self.rates.lock(), self.space.lock().unzip());
        DiskReport {
            path,
            condition: DiskCondition::Ok,
            latency_seconds: None,
            queued_jobs: 0,
            read_bytes: self.bytes[0].load(Relaxed),
            read_bytes_per_second: rates[0].per_second(),
            written_bytes: self.bytes[1].load(Relaxed),
            written_bytes_per_second: rates[1].per_second(),
            free_bytes,
            size_bytes,
        }
    }
}
