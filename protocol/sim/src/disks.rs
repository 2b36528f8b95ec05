//! A [`Scheduler`] over a modelled disk on a virtual clock, and scripts that drive one at random.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arbitrary::{Arbitrary, Unstructured};
use flintwire_protocol::disks::*;

/// A disk whose jobs take the time that they are given. Each step checks what [`Scheduler`] promises.
#[derive(Debug)]
pub struct ModelDisk {
    /// Its jobs are positions in `jobs`.
    pub scheduler: Scheduler<usize>,
    /// Every job so far.
    pub jobs: Vec<ModelJob>,
    /// The virtual time.
    pub now: Instant,
    /// Whether the device serves one job at a time, in the order in which threads bring them.
    pub is_serial: bool,
    max_threads: usize,
    /// The running jobs and when each ends, which is never for one that hangs.
    running: Vec<(JobId, usize, Option<Instant>)>,
    next_tick: Instant,
}

/// A job, and what has become of it.
#[derive(Debug, Clone, Copy)]
pub struct ModelJob {
    /// Its application.
    pub app: u8,
    /// Its kind.
    pub kind: JobKind,
    /// `None` hangs until the disk [recovers](ModelDisk::recover).
    pub cost: Option<Duration>,
    /// When it started.
    pub started: Option<Instant>,
    /// When it ended.
    pub ended: Option<Instant>,
    /// When its waiter was told that it had failed, and why.
    pub failed: Option<(Instant, DiskError)>,
}

impl ModelDisk {
    /// An idle disk that serves any number of jobs at once.
    pub fn new(config: SchedulerConfig, max_threads: usize) -> Self {
        let now = Instant::now();
        Self {
            scheduler: Scheduler::new(config.max_threads(max_threads), now),
            jobs: Vec::new(),
            now,
            is_serial: false,
            max_threads,
            running: Vec::new(),
            next_tick: now + SchedulerConfig::TICK,
        }
    }

    /// Gives the job's position.
    pub fn submit(&mut self, app: u8, kind: JobKind, cost: Option<Duration>) -> usize {
        self.jobs.push(ModelJob {
            app,
            kind,
            cost,
            started: None,
            ended: None,
            failed: None,
        });
        let job = self.jobs.len() - 1;
        self.scheduler.submit(&app.to_string().into(), kind, job);
        self.poll();
        job
    }

    /// How many threads are in use.
    pub fn threads(&self) -> usize {
        self.running.len()
    }

    /// Moves on to the next tick or the end of the next job, and gives that job.
    pub fn step(&mut self) -> Option<usize> {
        let ends = self.running.iter().enumerate();
        let first = ends.filter_map(|(at, job)| Some((job.2?, at))).min();
        let ended = first.filter(|&(end, _)| end <= self.next_tick);
        let job = ended.map(|(end, at)| {
            let (id, job, _) = self.running.remove(at);
            (self.now, self.jobs[job].ended) = (end, Some(end));
            self.scheduler.handle_done(id, end);
            job
        });
        if job.is_none() {
            self.now = self.next_tick;
            self.next_tick += SchedulerConfig::TICK;
            self.scheduler.handle_tick(self.now);
        }
        self.poll();
        job
    }

    /// Lets at least `time` pass.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.step();
        }
    }

    /// Lets every job that hangs, or is going to, end at once.
    pub fn recover(&mut self) {
        for job in &mut self.jobs {
            job.cost.get_or_insert_default();
        }
        for (_, _, end) in &mut self.running {
            end.get_or_insert(self.now);
        }
    }

    fn poll(&mut self) {
        while let Some((job, error)) = self.scheduler.poll_failed() {
            let job = &mut self.jobs[job];
            assert!(job.failed.is_none() && job.ended.is_none(), "{job:?}");
            let is_writing = job.kind == JobKind::Write && job.started.is_some();
            assert!(job.kind != JobKind::Close && !is_writing, "{job:?}");
            job.failed = Some((self.now, error));
        }
        while let Some((id, job)) = self.scheduler.poll_job(self.now) {
            self.check_fairness(self.jobs[job].app);
            let ModelJob {
                cost,
                started: None,
                failed: None,
                ..
            } = self.jobs[job]
            else {
                panic!("{:?} may not start", self.jobs[job]);
            };
            let earlier = self.running.iter().filter_map(|job| job.2);
            let free_at = earlier.max().filter(|_| self.is_serial).unwrap_or(self.now);
            self.running
                .push((id, job, cost.map(|cost| free_at + cost)));
            self.jobs[job].started = Some(self.now);
        }
        assert!(self.running.len() <= self.max_threads);
        assert_eq!(self.running.is_empty(), self.scheduler.is_idle());
    }

    /// No application with a job waiting may have fewer threads than the one that gets another.
    fn check_fairness(&self, chosen: u8) {
        let mut threads = BTreeMap::<u8, usize>::new();
        for &(_, job, _) in &self.running {
            *threads.entry(self.jobs[job].app).or_default() += 1;
        }
        let mut waiting = self.jobs.iter().rev().take(512);
        let is_passed_over = |job: &ModelJob| {
            let is_waiting = job.started.is_none() && job.failed.is_none();
            is_waiting && threads.get(&job.app) < threads.get(&chosen)
        };
        assert!(!waiting.any(is_passed_over));
    }
}

/// Any sequence of jobs on a disk that is fast, slow or hanging.
#[derive(Debug, Clone, Default, Arbitrary)]
pub struct DiskScript {
    max_threads: u8,
    max_queued: u8,
    ops: Vec<DiskOp>,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
enum DiskOp {
    Submit { app: u8, kind: u8, millis: u8 },
    Burst { app: u8, kind: u8, micros: u8 },
    Hang { app: u8, kind: u8 },
    Wait { ticks: u8 },
    Recover,
}

impl DiskScript {
    const TIMEOUT: Duration = Duration::from_secs(4);

    /// The script that these bytes stand for.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut input = Unstructured::new(bytes);
        let (max_threads, max_queued) = input.arbitrary().unwrap_or_default();
        let ops = std::iter::from_fn(|| match input.is_empty() {
            true => None,
            false => input.arbitrary().ok(),
        });
        Self {
            max_threads,
            max_queued,
            ops: ops.take(128).collect(),
        }
    }

    /// Runs it, and gives the number of jobs that failed because the disk hung. Besides the checks
    /// of [`ModelDisk`], it panics unless all of this holds:
    ///
    /// - The disk counts as hung if, and only if, a job has run for a quarter of the timeout.
    /// - No job fails for that reason on a disk that has never hung.
    /// - Nobody waits for a job that has run for the timeout, unless it writes or closes.
    /// - Once the disk recovers, every job has run or failed, and the disk works again.
    pub fn run(&self) -> usize {
        let config = SchedulerConfig::default().timeout(Self::TIMEOUT);
        let config = config.max_queued(self.max_queued.into());
        let mut disk = ModelDisk::new(config, usize::from(self.max_threads % 16) + 1);
        let kind_of = |kind: u8| JobKind::ALL[usize::from(kind) % JobKind::ALL.len()];
        let mut has_hung = false;
        for &op in &self.ops {
            let (app, kind, cost, count) = match op {
                DiskOp::Submit { app, kind, millis } => {
                    (app, kind, Some(Duration::from_millis(millis.into())), 1)
                }
                DiskOp::Burst { app, kind, micros } => {
                    (app, kind, Some(Duration::from_micros(micros.into())), 8)
                }
                DiskOp::Hang { app, kind } => (app, kind, None, 1),
                DiskOp::Wait { ticks } => {
                    for _ in 0..ticks % 64 {
                        while disk.step().is_some() {}
                        has_hung |= Self::check_after_tick(&disk);
                    }
                    continue;
                }
                DiskOp::Recover => {
                    disk.recover();
                    continue;
                }
            };
            for _ in 0..count {
                disk.submit(app % 4, kind_of(kind), cost);
            }
        }
        disk.recover();
        while !disk.scheduler.is_idle() {
            disk.step();
        }
        assert_eq!(disk.scheduler.status(disk.now), DiskStatus::Working);
        assert!((disk.jobs.iter()).all(|job| job.ended.is_some() || job.failed.is_some()));
        let failures = disk.jobs.iter().filter_map(|job| job.failed);
        let failures = failures
            .filter(|failure| failure.1 == DiskError::Hung)
            .count();
        assert!(has_hung || failures == 0);
        failures
    }

    /// Says whether the disk is hung.
    fn check_after_tick(disk: &ModelDisk) -> bool {
        let mut longest = Duration::ZERO;
        for job in disk.running.iter().map(|&(_, job, _)| disk.jobs[job]) {
            let age = disk.now - job.started.unwrap();
            let is_exempt = matches!(job.kind, JobKind::Write | JobKind::Close);
            assert!(age < Self::TIMEOUT || is_exempt || job.failed.is_some());
            longest = longest.max(age);
        }
        let is_hung = disk.scheduler.status(disk.now) >= DiskStatus::Hung;
        assert_eq!(is_hung, longest >= Self::TIMEOUT / 4);
        is_hung
    }
}
