//! One disk: its scheduler, and the threads that run its jobs.
//!
//! The threads are the disk's own and not the runtime's, so one that hangs for good costs no other
//! disk a thread, and keeps no runtime from shutting down.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{iter, mem, ptr, thread};

use flintwire_protocol::disks::{
    DiskError, DiskMeter, DiskStatus, JobId, JobKind, Neighbours, ReadPosition, Scheduler,
    SchedulerConfig,
};
use flintwire_runtime::{DiskJob, JobOutcome};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::{error, warn};

use super::usage::Usage;
use crate::paths::OpenDirs;
use crate::{DiskCondition, DiskReport};

thread_local! {
    /// The disk whose jobs this thread runs.
    static OWN_DISK: Cell<*const Disk> = const { Cell::new(ptr::null()) };
}

#[derive(Debug)]
pub(crate) struct Disk {
    name: PathBuf,
    pub(super) open_dirs: OpenDirs,
    pub(super) neighbours: Mutex<Neighbours>,
    pub(crate) usage: Usage,
    state: Mutex<DiskState>,
    job_ready: Condvar,
    /// A copy of the scheduler's view, since every cached block asks for it.
    is_working: AtomicBool,
    /// The device of the last file that was opened, and whether its file system is local.
    last_device: Mutex<Option<(u64, bool)>>,
}

#[derive(Debug)]
struct DiskState {
    scheduler: Scheduler<QueuedJob>,
    meter: DiskMeter,
    /// Jobs that have started, and that no thread has picked up yet.
    ready: VecDeque<(JobId, QueuedJob)>,
    /// Threads that wait for a job, or are starting.
    idle_threads: usize,
    was_hung: bool,
    was_slow: bool,
}

#[derive(Debug, Clone)]
struct QueuedJob {
    job: DiskJob,
    app_id: Arc<str>,
    kind: JobKind,
    submitted: Instant,
}

/// The queue of one application on one disk.
#[derive(Debug, Clone)]
pub(crate) struct AppQueue {
    pub(crate) disk: Arc<Disk>,
    app_id: Arc<str>,
}

impl Disk {
    pub(super) fn new(name: PathBuf, config: SchedulerConfig) -> Arc<Self> {
        let state = DiskState {
            scheduler: Scheduler::new(config, Instant::now()),
            meter: DiskMeter::new(Instant::now()),
            ready: VecDeque::new(),
            idle_threads: 0,
            was_hung: false,
            was_slow: false,
        };
        Arc::new(Self {
            name,
            open_dirs: OpenDirs::new(),
            neighbours: Mutex::default(),
            usage: Usage::new(),
            state: Mutex::new(state),
            job_ready: Condvar::new(),
            is_working: AtomicBool::new(true),
            last_device: Mutex::default(),
        })
    }

    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    pub(crate) fn queue(self: &Arc<Self>, app_id: &Arc<str>) -> AppQueue {
        let (disk, app_id) = (self.clone(), app_id.clone());
        AppQueue { disk, app_id }
    }

    /// The queue of the service's own jobs, which get a share as if they were an application's.
    pub(crate) fn own_queue(self: &Arc<Self>) -> AppQueue {
        self.queue(&Arc::default())
    }

    /// A sentence that names the disk, if it is doing no better than `status`.
    pub(crate) fn fault_at(&self, status: DiskStatus) -> Option<String> {
        let is_as_bad = self.state.lock().scheduler.status(Instant::now()) >= status;
        is_as_bad.then(|| self.io_error(DiskError::Hung).to_string())
    }

    /// The same, if it has hung.
    pub(crate) fn hang(&self) -> Option<String> {
        self.fault_at(DiskStatus::Hung)
    }

    /// A sentence that names the disk, if its reads and writes are slow.
    pub(crate) fn slowness(&self) -> Option<String> {
        let meter = &self.state.lock().meter;
        let millis = meter.latency().filter(|_| meter.is_slow())?.as_millis();
        Some(format!(
            "the disk {:?} is slow: a read or a write takes {millis} ms",
            self.name
        ))
    }

    pub(crate) fn report(&self) -> DiskReport {
        let (state, name) = (self.state.lock(), self.name.display().to_string());
        let is_hung = state.scheduler.status(Instant::now()) >= DiskStatus::Hung;
        DiskReport {
            condition: match (is_hung, state.meter.is_slow()) {
                (true, _) => DiskCondition::Hung,
                (false, true) => DiskCondition::Slow,
                (false, false) => DiskCondition::Ok,
            },
            latency_seconds: state.meter.latency().map(|time| time.as_secs_f64()),
            queued_jobs: JobKind::ALL
                .map(|kind| state.scheduler.jobs(kind))
                .iter()
                .sum(),
            ..self.usage.report(name)
        }
    }

    /// See [`DiskMeter::take_waits`].
    pub(crate) fn take_waits(&self) -> HashMap<Arc<str>, Duration> {
        self.state.lock().meter.take_waits()
    }

    /// Whether the caller is one of this disk's jobs.
    pub(super) fn is_running_caller(&self) -> bool {
        ptr::eq(OWN_DISK.get(), self)
    }

    /// Has its own threads close the directories that are kept open.
    pub(crate) fn close_dirs(self: &Arc<Self>) {
        for dir in self.open_dirs.take_all() {
            self.own_queue().submit(JobKind::Close, DiskJob::close(dir));
        }
    }

    /// Whether its status was [`DiskStatus::Working`] a moment ago.
    pub(crate) fn is_working(&self) -> bool {
        self.is_working.load(Relaxed)
    }

    pub(crate) fn jobs(&self, kind: JobKind) -> usize {
        self.state.lock().scheduler.jobs(kind)
    }

    /// Whether a file on `device` can be looked at and read from the cache without asking a server.
    /// Blocks on the disk.
    pub(super) fn is_local(&self, file: &File, device: u64) -> bool {
        let known = self.last_device.lock().filter(|known| known.0 == device);
        let is_local = known.map_or_else(|| is_on_local_file_system(file), |known| known.1);
        *self.last_device.lock() = Some((device, is_local));
        is_local
    }

    pub(super) fn tick(self: &Arc<Self>) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.scheduler.handle_tick(now);
        let is_hung = state.scheduler.status(now) >= DiskStatus::Hung;
        let was_hung = mem::replace(&mut state.was_hung, is_hung);
        state.meter.handle_tick(now);
        let is_slow = state.meter.is_slow();
        let was_slow = mem::replace(&mut state.was_slow, is_slow);
        self.dispatch(&mut state, now);
        drop(state);
        if is_slow && !was_slow {
            warn!(disk = ?self.name, "a disk is slow");
        }
        self.neighbours.lock().handle_tick(now);
        match (was_hung, is_hung) {
            (false, true) => error!(disk = ?self.name, "a disk is not answering"),
            (true, false) => warn!(disk = ?self.name, "a disk is answering again"),
            _ => {}
        }
    }

    /// Gives threads to the jobs that may start, and tells the waiters of those that have failed.
    fn dispatch(self: &Arc<Self>, state: &mut MutexGuard<'_, DiskState>, now: Instant) {
        while let Some(job) = state.scheduler.poll_job(now) {
            state.ready.push_back(job);
            self.job_ready.notify_one();
        }
        let is_working = state.scheduler.status(now) == DiskStatus::Working;
        self.is_working.store(is_working, Relaxed);
        while state.ready.len() > state.idle_threads {
            let (disk, thread) = (self.clone(), thread::Builder::new().name("disk".into()));
            match thread.spawn(move || disk.work()) {
                Ok(_) => state.idle_threads += 1,
                // The next tick tries again.
                Err(_) => break,
            }
        }
        let failed = Vec::from_iter(iter::from_fn(|| state.scheduler.poll_failed()));
        if !failed.is_empty() {
            // Dropping a job can submit another, to close a file.
            MutexGuard::unlocked(state, || {
                (failed.into_iter())
                    .for_each(|(queued, error)| queued.job.fail(self.io_error(error)));
            });
        }
    }

    fn work(self: Arc<Self>) {
        OWN_DISK.set(Arc::as_ptr(&self));
        let mut state = self.state.lock();
        loop {
            let Some(mut next) = state.ready.pop_front() else {
                if self.job_ready.wait_for(&mut state, KEEP_IDLE).timed_out()
                    && state.ready.is_empty()
                {
                    state.idle_threads -= 1;
                    return;
                }
                continue;
            };
            state.idle_threads -= 1;
            loop {
                let (
                    id,
                    QueuedJob {
                        job,
                        app_id,
                        kind,
                        submitted,
                    },
                ) = next;
                let started = Instant::now();
                MutexGuard::unlocked(&mut state, move || {
                    if catch_unwind(AssertUnwindSafe(|| job.run())).is_err() {
                        job.fail(io::Error::other("the disk's job panicked"));
                    }
                });
                let now = Instant::now();
                state.scheduler.handle_done(id, now);
                (state.meter).handle_done(&app_id, kind, started - submitted, now - started);
                if kind.moves_blocks() {
                    self.usage.latency.observe((now - started).as_secs_f64());
                }
                // This thread is awake, so it takes the next job before any other is woken.
                let own = state.scheduler.poll_job(now);
                self.dispatch(&mut state, now);
                let Some(own) = own else { break };
                next = own;
            }
            state.idle_threads += 1;
        }
    }

    fn io_error(&self, error: DiskError) -> io::Error {
        let kind = match error {
            DiskError::QueueFull => ErrorKind::WouldBlock,
            _ => ErrorKind::TimedOut,
        };
        io::Error::new(kind, format!("the disk {:?} {error}", self.name))
    }
}

impl AppQueue {
    /// Queues `work` at once. The outcome is an error if the disk hangs or its queue is full.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        kind: JobKind,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JobOutcome<T> {
        let (job, outcome) = DiskJob::new(work);
        self.submit(kind, job);
        outcome
    }

    /// The same for a read, which takes its turn by `position`.
    pub(crate) fn read_at<T: Send + 'static>(
        &self,
        position: Option<ReadPosition>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JobOutcome<T> {
        let (job, outcome) = DiskJob::new(work);
        self.submit_at(JobKind::Read, position, job);
        outcome
    }

    /// Repeats `step` until it breaks, in jobs that are short enough not to be taken for a hang.
    pub(crate) async fn run_in_steps<S: Send + 'static>(
        &self,
        kind: JobKind,
        mut state: S,
        step: fn(&mut S) -> ControlFlow<()>,
    ) -> io::Result<S> {
        let mut flow = ControlFlow::Continue(());
        while flow.is_continue() {
            let slice = self.run(kind, move || {
                let start = Instant::now();
                while flow.is_continue() && start.elapsed() < SLICE {
                    flow = step(&mut state);
                }
                (state, flow)
            });
            (state, flow) = slice.await?;
        }
        Ok(state)
    }

    /// Whether reading further ahead would gain nothing.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.disk.state.lock().scheduler.is_backed_up(&self.app_id)
    }

    pub(super) fn submit(&self, kind: JobKind, job: DiskJob) {
        self.submit_at(kind, None, job);
    }

    fn submit_at(&self, kind: JobKind, position: Option<ReadPosition>, job: DiskJob) {
        let mut state = self.disk.state.lock();
        let (app_id, submitted) = (self.app_id.clone(), Instant::now());
        let job = QueuedJob {
            job,
            app_id,
            kind,
            submitted,
        };
        state.scheduler.submit_at(&self.app_id, kind, position, job);
        self.disk.dispatch(&mut state, submitted);
    }
}

#[cfg(target_os = "linux")]
fn is_on_local_file_system(file: &File) -> bool {
    /// ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and bcachefs.
    const LOCAL: [u32; 8] = [
        0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0xf2f52010, 0x2fc12fc1, 0xca451a4e,
    ];
    rustix::fs::fstatfs(file).is_ok_and(|found| LOCAL.contains(&(found.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_on_local_file_system(_file: &File) -> bool {
    false
}

/// Long enough to pay for a change of threads, and shorter than what counts as a stall.
const SLICE: Duration = Duration::from_millis(20);

/// Outlasts the pause between two checks of a root.
const KEEP_IDLE: Duration = Duration::from_secs(3);

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use futures::executor::block_on;

    use super::*;

    fn queue() -> AppQueue {
        Disk::new("/disk".into(), SchedulerConfig::default()).own_queue()
    }

    #[test]
    fn sixteen_jobs_run_at_once_and_the_rest_wait_for_them() {
        let (queue, gate) = (queue(), Arc::new(Barrier::new(17)));
        let hang =
            |gate: Arc<Barrier>| queue.run(JobKind::Read, move || [gate.wait(), gate.wait()]);
        let _running = Vec::from_iter((0..16).map(|_| hang(gate.clone())));
        gate.wait();
        let (sender, receiver) = mpsc::channel();
        let [cancelled, wanted] = [1, 2].map(|number| {
            let sender = sender.clone();
            queue.run(JobKind::Read, move || sender.send(number).unwrap())
        });
        assert_eq!(queue.disk.jobs(JobKind::Read), 18);
        drop((cancelled, sender));
        gate.wait();
        block_on(wanted).unwrap();
        assert_eq!(Vec::from_iter(receiver), [2]);
    }

    #[test]
    fn a_job_that_panics_fails_alone() {
        let queue = queue();
        for _ in 0..17 {
            assert!(block_on(queue.run(JobKind::Read, || panic!("on purpose"))).is_err());
        }
        assert_eq!(block_on(queue.run(JobKind::Read, || 7)).unwrap(), 7);
    }
}
