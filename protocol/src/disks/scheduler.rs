use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use thiserror::Error;

use super::queue::JobQueue;
use super::{JobKind, ReadPosition};

/// Says which job one disk runs next, and which jobs fail because it hangs. `J` is the caller's
/// handle to a job; the scheduler keeps a clone while the job runs.
///
/// Call [`handle_tick`](Self::handle_tick) every [`SchedulerConfig::TICK`]. After any call, poll for
/// [jobs](Self::poll_job) and [failures](Self::poll_failed).
///
/// **Invariant.** Each job starts or fails. One that has started may still fail, which tells its
/// waiter to stop waiting; it keeps its thread until it is [done](Self::handle_done). No job starts
/// twice or fails twice.
///
/// **Progress.** Applications with jobs waiting get equal numbers of threads. No job fails while
/// each ends within a quarter of the timeout, however long the queue is. Otherwise the disk goes
/// through the later states of [`DiskStatus`], and back as soon as the slow jobs end.
///
/// ```
/// use std::time::Instant;
/// use flintwire_protocol::disks::*;
///
/// let (now, config) = (Instant::now(), SchedulerConfig::default().max_threads(1));
/// let mut disk = Scheduler::new(config, now);
/// for (app_id, job) in [("busy", 1), ("busy", 2), ("other", 3)] {
///     disk.submit(&app_id.into(), JobKind::Read, job);
/// }
/// let mut order = Vec::new();
/// while let Some((id, job)) = disk.poll_job(now) {
///     order.push(job);
///     disk.handle_done(id, now);
/// }
/// assert_eq!(order, [1, 3, 2]);
/// ```
#[derive(Debug)]
pub struct Scheduler<J> {
    config: SchedulerConfig,
    queue: JobQueue<J>,
    running: Vec<RunningJob<J>>,
    failed: VecDeque<(J, DiskError)>,
    jobs_started: u64,
    /// A moving average.
    read_time: Duration,
    /// When a job last ended, or started on an idle disk.
    last_progress: Instant,
    last_tick: Instant,
}

/// The settings of a [`Scheduler`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SchedulerConfig {
    timeout: Duration,
    max_threads: usize,
    max_queued: usize,
}

/// Names a job that is running.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobId(u64);

/// How a disk is doing, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskStatus {
    /// Its jobs end in good time.
    Working,
    /// No job has ended for a tenth of a second. An event loop should stay away from the disk: even
    /// a look in the page cache can wait, if the device's own queue is full.
    Stalled,
    /// A job has run for a quarter of the timeout. Requests still wait, so a pause costs no task.
    Hung,
    /// A job has run for the whole timeout. Others now get a sixteenth of it, so that a request for
    /// many blocks does not wait anew for each. Once no thread is left, jobs fail at once.
    Failing,
}

/// Why a job has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum DiskError {
    /// The job, or one that holds up the disk, has run for too long.
    #[error("is not answering")]
    Hung,
    /// The application has used up its share of the queue. This passes.
    #[error("has too many jobs waiting")]
    QueueFull,
}

#[derive(Debug)]
struct RunningJob<J> {
    id: JobId,
    app_id: Arc<str>,
    kind: JobKind,
    job: J,
    started: Instant,
    /// How long it had run at the last tick, without the pauses of the process itself.
    age: Duration,
    is_overdue: bool,
}

impl<J: Clone> Scheduler<J> {
    /// A scheduler with no jobs.
    pub fn new(config: SchedulerConfig, now: Instant) -> Self {
        Self {
            config,
            queue: JobQueue::new(config.max_queued),
            running: Vec::new(),
            failed: VecDeque::new(),
            jobs_started: 0,
            read_time: THREAD_COST * config.max_threads as u32,
            last_progress: now,
            last_tick: now,
        }
    }

    /// Takes a job of an application.
    pub fn submit(&mut self, app_id: &Arc<str>, kind: JobKind, job: J) {
        self.submit_at(app_id, kind, None, job);
    }

    /// The same for a job that may have a position. An application's waiting reads start in sweeps,
    /// each in the order of their positions, which shortens the disk's seeks.
    pub fn submit_at(
        &mut self,
        app_id: &Arc<str>,
        kind: JobKind,
        position: Option<ReadPosition>,
        job: J,
    ) {
        if self.refuses(kind) {
            self.failed.push_back((job, DiskError::Hung));
        } else if kind != JobKind::Close && !self.queue.has_room(app_id) {
            self.failed.push_back((job, DiskError::QueueFull));
        } else {
            self.queue.push(app_id, kind, (position, job));
        }
    }

    /// The next job to give to a thread.
    pub fn poll_job(&mut self, now: Instant) -> Option<(JobId, J)> {
        if self.running.is_empty() {
            self.last_progress = now;
        }
        if self.running.len() >= self.useful_threads(now) {
            return None;
        }
        let running = |app: &Arc<str>| self.running.iter().filter(|j| j.app_id == *app).count();
        let (app_id, kind, job) = self.queue.pop(running)?;
        self.jobs_started += 1;
        let id = JobId(self.jobs_started);
        self.running.push(RunningJob {
            id,
            app_id,
            kind,
            job: job.clone(),
            started: now,
            age: Duration::ZERO,
            is_overdue: false,
        });
        Some((id, job))
    }

    /// The next job whose waiter should be told that it has failed.
    pub fn poll_failed(&mut self) -> Option<(J, DiskError)> {
        self.failed.pop_front()
    }

    /// Takes back the thread of a job that has ended.
    pub fn handle_done(&mut self, id: JobId, now: Instant) {
        let Some(position) = self.running.iter().position(|job| job.id == id) else {
            return;
        };
        let job = self.running.swap_remove(position);
        if job.kind == JobKind::Read {
            let time = now.saturating_duration_since(job.started).min(STALL);
            self.read_time = (self.read_time * (SMOOTHING - 1) + time) / SMOOTHING;
        }
        self.last_progress = now;
    }

    /// Fails the jobs that have run, or would have to wait, for too long.
    pub fn handle_tick(&mut self, now: Instant) {
        for job in &mut self.running {
            // A longer gap between ticks means that this process was paused, and not the disk.
            let gap = now.saturating_duration_since(self.last_tick.max(job.started));
            job.age += gap.min(10 * SchedulerConfig::TICK);
        }
        self.last_tick = now;
        let (status, timeout) = (self.status_by_age(), self.config.timeout);
        for job in self.running.iter_mut().filter(|job| !job.is_overdue) {
            job.is_overdue = match job.kind {
                _ if status == DiskStatus::Failing => job.age >= timeout / 16,
                JobKind::Register | JobKind::Check => job.age >= timeout / 4,
                _ => false,
            };
            if job.is_overdue && !matches!(job.kind, JobKind::Close | JobKind::Write) {
                self.failed.push_back((job.job.clone(), DiskError::Hung));
            }
        }
        for kind in JobKind::ALL {
            if self.refuses(kind) {
                (self.queue).drain(kind, |job| self.failed.push_back((job, DiskError::Hung)));
            }
        }
    }

    /// How the disk is doing.
    pub fn status(&self, now: Instant) -> DiskStatus {
        let has_stalled = !self.running.is_empty() && now >= self.last_progress + STALL;
        match self.status_by_age() {
            DiskStatus::Working if has_stalled => DiskStatus::Stalled,
            status => status,
        }
    }

    /// Whether an application has so many jobs waiting that reading further ahead would gain nothing.
    pub fn is_backed_up(&self, app_id: &str) -> bool {
        let is_busy = self.running.len() == self.config.max_threads;
        is_busy && self.queue.len_of(app_id) >= MAX_BACKLOG
    }

    /// How many jobs of a kind are waiting or running.
    pub fn jobs(&self, kind: JobKind) -> usize {
        self.queue.count(kind) + self.running.iter().filter(|job| job.kind == kind).count()
    }

    /// Whether no job is waiting or running.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.queue.len() == 0
    }

    fn status_by_age(&self) -> DiskStatus {
        match self.running.iter().map(|job| job.age).max() {
            Some(age) if age >= self.config.timeout => DiskStatus::Failing,
            Some(age) if age >= self.config.timeout / 4 => DiskStatus::Hung,
            _ => DiskStatus::Working,
        }
    }

    fn refuses(&self, kind: JobKind) -> bool {
        match kind {
            JobKind::Close => false,
            JobKind::Register | JobKind::Check => self.status_by_age() >= DiskStatus::Hung,
            _ => {
                let overdue = self.running.iter().filter(|job| job.is_overdue).count();
                overdue == self.config.max_threads && self.status_by_age() == DiskStatus::Failing
            }
        }
    }

    /// Slow reads get many threads, which fills the device's own queue. Reads that the page cache
    /// answers get one, since waking a thread costs more than such a read. No read waits for a
    /// thread that is writing or deleting.
    fn useful_threads(&self, now: Instant) -> usize {
        // A job that is taking long counts before it has ended.
        let waited = now.saturating_duration_since(self.last_progress);
        let for_reads = (self.read_time + waited / SMOOTHING).div_duration_f32(THREAD_COST);
        let is_other = |job: &&RunningJob<J>| !matches!(job.kind, JobKind::Read | JobKind::Close);
        let for_others = self.running.iter().filter(is_other).count();
        ((for_reads as usize).max(1).saturating_add(for_others)).min(self.config.max_threads)
    }
}

impl SchedulerConfig {
    /// How often a scheduler needs to be told the time.
    pub const TICK: Duration = Duration::from_millis(100);

    /// How long a job may run before it fails; see [`DiskStatus`]. The default is 20 seconds, which
    /// outlasts the reset of a drive, and is well within the 120 for which Spark waits.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.max(4 * Self::TICK);
        self
    }

    /// How many jobs may run at once. The default is 16, half of what a SATA drive can reorder.
    #[must_use]
    pub fn max_threads(mut self, count: usize) -> Self {
        self.max_threads = count.clamp(1, 1024);
        self
    }

    /// How many jobs may wait, as a [`Budget`](super::Budget). The default is 131,072. A job takes a
    /// few hundred bytes.
    #[must_use]
    pub fn max_queued(mut self, count: usize) -> Self {
        self.max_queued = count;
        self
    }
}

impl Default for SchedulerConfig {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(20),
            max_threads: 16,
            max_queued: 1 << 17,
        }
    }
}

/// With this many of an application's jobs waiting, its threads stay busy without more.
const MAX_BACKLOG: usize = 64;

/// Several times what a busy hard disk takes for a read.
const STALL: Duration = Duration::from_millis(100);

/// About what it costs to wake a thread and put it to sleep again.
const THREAD_COST: Duration = Duration::from_micros(20);

/// How many reads the average follows.
const SMOOTHING: u32 = 16;
