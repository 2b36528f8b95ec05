//! What each application does, and what an operator has imposed on it.
//!
//! A block costs two relaxed additions and one load. Only failures, requests and the blocks of a
//! restricted application take the lock.

mod failures;
mod rate;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use flintwire_protocol::disks::Throttle;
use flintwire_runtime::{ConnectionId, Failure, Transport};
use parking_lot::Mutex;

pub(crate) use self::failures::UnknownApps;
use self::failures::{BLOCKED, Failures};
pub(crate) use self::rate::Rate;
use crate::{AppReport, BlockId, Restriction};

#[derive(Debug, Default)]
pub(crate) struct Activity {
    bytes: AtomicU64,
    blocks: AtomicU64,
    pushes: AtomicU64,
    pushed_bytes: AtomicU64,
    is_restricted: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    restriction: Option<Restriction>,
    /// Made for the first block of each restriction.
    throttle: Option<Throttle>,
    throttled: Duration,
    disk_wait: Duration,
    connections: HashSet<ConnectionId>,
    failures: Failures,
    /// Of the bytes, the blocks, the pushed bytes and the wait for disks.
    rates: [Rate<2>; 4],
    /// Slow enough that the busiest applications stay the same from one scrape to the next.
    load: Rate<120>,
}

/// # Restrictions
impl Activity {
    pub(crate) fn restrict(&self, restriction: Option<Restriction>) {
        let mut state = self.state.lock();
        if state.restriction != restriction {
            (state.restriction, state.throttle) = (restriction, None);
            self.is_restricted.store(restriction.is_some(), Relaxed);
        }
    }

    pub(crate) fn check_not_blocked(&self) -> Result<(), Failure> {
        match self.is_restricted() && self.state.lock().restriction == Some(Restriction::Blocked) {
            true => Err(Failure::new(BLOCKED)),
            false => Ok(()),
        }
    }

    /// Counts a block, and resolves when it may be sent.
    pub(crate) async fn serve(&self, transport: &Transport, block: BlockId, len: u64) {
        if self.is_restricted() {
            Box::pin(self.wait_for_throttle(transport, len)).await;
        }
        let blocks = match block {
            BlockId::ShuffleBatch { start, end, .. } => end.abs_diff(start).into(),
            _ => 1,
        };
        self.blocks.fetch_add(blocks, Relaxed);
        self.bytes.fetch_add(len, Relaxed);
    }

    /// Counts a push that has arrived, and resolves when it may be answered.
    pub(crate) async fn take_push(&self, transport: &Transport, len: u64) {
        if self.is_restricted() {
            Box::pin(self.wait_for_throttle(transport, len)).await;
        }
        self.pushes.fetch_add(1, Relaxed);
        self.pushed_bytes.fetch_add(len, Relaxed);
    }

    fn is_restricted(&self) -> bool {
        self.is_restricted.load(Relaxed)
    }

    /// Ends early if the restriction is changed or lifted.
    async fn wait_for_throttle(&self, transport: &Transport, len: u64) {
        let mut now = transport.now();
        let (restriction, due) = {
            let mut state = self.state.lock();
            let Some(Restriction::Throttled(rate)) = state.restriction else {
                return;
            };
            let timeout = transport.config().idle_timeout().unwrap_or(Duration::MAX);
            let new = || Throttle::new(rate, (timeout / 4).min(MAX_WAIT), now);
            (
                state.restriction,
                state.throttle.get_or_insert_with(new).reserve(len, now),
            )
        };
        while now < due && self.state.lock().restriction == restriction {
            transport.sleep((due - now).min(RECHECK)).await;
            let before = std::mem::replace(&mut now, transport.now());
            self.state.lock().throttled += now - before;
        }
    }
}

/// # Figures
impl Activity {
    pub(crate) fn note_connection(&self, connection: ConnectionId) {
        self.state.lock().connections.insert(connection);
    }

    pub(crate) fn note_failure(&self, failure: &Failure) {
        self.state.lock().failures.add(failure);
    }

    pub(crate) fn note_disk_wait(&self, time: Duration) {
        self.state.lock().disk_wait += time;
    }

    /// Updates the rates, and forgets the connections that have closed.
    pub(crate) fn sample(&self, elapsed: Duration, is_open: impl Fn(&ConnectionId) -> bool) {
        let [bytes, blocks, pushes, pushed_bytes] = self.totals().map(|total| total as f64);
        let mut state = self.state.lock();
        let totals = [bytes, blocks, pushed_bytes, state.disk_wait.as_secs_f64()];
        for (rate, total) in state.rates.iter_mut().zip(totals) {
            rate.sample(total, elapsed);
        }
        let requests = blocks + pushes + state.failures.count() as f64;
        (state.load).sample(bytes + pushed_bytes + requests * REQUEST_COST, elapsed);
        state.connections.retain(is_open);
        state.connections.shrink_to_fit();
    }

    /// How much it deserves an operator's attention.
    pub(crate) fn rank(&self) -> f64 {
        match self.is_restricted() {
            true => f64::INFINITY,
            false => self.state.lock().load.per_second(),
        }
    }

    pub(crate) fn report(&self, app_id: &str, executors: usize) -> AppReport {
        let ([bytes, blocks, pushes, pushed_bytes], state) = (self.totals(), self.state.lock());
        let [
            bytes_per_second,
            blocks_per_second,
            pushed_bytes_per_second,
            waiting_jobs,
        ] = state.rates.each_ref().map(Rate::per_second);
        AppReport {
            app_id: app_id.into(),
            restriction: state.restriction,
            executors,
            connections: state.connections.len(),
            bytes,
            bytes_per_second,
            blocks,
            blocks_per_second,
            pushes,
            pushed_bytes,
            pushed_bytes_per_second,
            disk_wait_seconds: state.disk_wait.as_secs_f64(),
            waiting_jobs,
            throttled_seconds: state.throttled.as_secs_f64(),
            failures: state.failures.report(),
        }
    }

    fn totals(&self) -> [u64; 4] {
        [&self.bytes, &self.blocks, &self.pushes, &self.pushed_bytes]
            .map(|total| total.load(Relaxed))
    }
}

/// A quarter of the time for which Spark's clients wait by default.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// How soon a waiting block notices that its throttle has been lifted.
const RECHECK: Duration = Duration::from_millis(200);

/// In bytes: about what a disk could read in the time of one seek.
const REQUEST_COST: f64 = (1 << 20) as f64;
