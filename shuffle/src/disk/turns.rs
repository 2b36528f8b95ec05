use std::collections::HashMap;
use std::sync::Arc;

use async_lock::Semaphore;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tracing::Span;

/// Bounds how many jobs of one kind have a thread on each disk, and counts them with those that wait.
#[derive(Debug)]
pub(super) struct Turns {
    count: usize,
    free: Mutex<HashMap<String, Arc<Semaphore>>>,
    queued: Gauge,
}

impl Turns {
    pub(super) fn new(count: usize, queued: Gauge) -> Self {
        let free = Mutex::default();
        Self {
            count,
            free,
            queued,
        }
    }

    /// Waits for a turn, which then goes with the job: a job that is stuck on a disk keeps its
    /// thread after its peer has given up.
    pub(super) async fn admit<T, F: FnOnce() -> T>(
        &self,
        disk: &str,
        job: F,
    ) -> impl FnOnce() -> T + use<T, F> {
        let held = (
            Counted::new(&self.queued),
            self.free_on(disk).acquire_arc().await,
        );
        // What the job logs names the peer that asked for it.
        let span = Span::current();
        move || {
            let _held = held;
            span.in_scope(job)
        }
    }

    fn free_on(&self, disk: &str) -> Arc<Semaphore> {
        let mut free = self.free.lock();
        free.retain(|_, turns| Arc::strong_count(turns) > 1);
        let new = || Arc::new(Semaphore::new(self.count));
        free.entry(disk.into()).or_insert_with(new).clone()
    }
}

/// Counts one in a gauge for as long as it lives.
#[derive(Debug)]
pub(super) struct Counted(Gauge);

impl Counted {
    pub(super) fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_turn_lasts_until_its_job_has_run() {
        let turns = Turns::new(1, Gauge::default());
        let admit = || turns.admit("/disk", || turns.queued.get()).now_or_never();
        let job = admit().unwrap();
        assert!(admit().is_none());
        assert_eq!((job(), turns.queued.get()), (1, 0));
        assert!(admit().is_some());
    }
}
