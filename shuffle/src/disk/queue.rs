//! A queue of blocking jobs for each disk, so that a slow disk ties up its own threads and no others.
//!
//! A disk that keeps its jobs waiting gets many threads, which fills the device's own queue. Jobs
//! that the page cache answers get one: waking a thread costs more than such a job. That is every
//! job on overlayfs, where the event loop cannot find out what is cached.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_runtime::Transport;
use parking_lot::{Mutex, MutexGuard};

/// Work that blocks on one disk.
pub(super) trait Job: Sized + Send + 'static {
    fn run(self, disk: &DiskQueue<Self>);

    /// Whether anybody still waits for it.
    fn is_wanted(&self) -> bool;
}

/// The queues, by the paths at which their disks are mounted.
pub(super) struct DiskQueues<J> {
    transport: Transport,
    queues: Mutex<HashMap<String, Arc<DiskQueue<J>>>>,
}

pub(super) struct DiskQueue<J> {
    transport: Transport,
    state: Mutex<QueueState<J>>,
}

struct QueueState<J> {
    jobs: VecDeque<J>,
    threads: usize,
    /// A moving average.
    job_time: Duration,
    /// When a job last ended, or the first thread was started.
    last_progress: Instant,
}

impl<J: Job> DiskQueues<J> {
    pub(super) fn new(transport: Transport) -> Self {
        let queues = Mutex::default();
        Self { transport, queues }
    }

    pub(super) fn of(&self, mount: &str) -> Arc<DiskQueue<J>> {
        let mut queues = self.queues.lock();
        if let Some(queue) = queues.get(mount) {
            return queue.clone();
        }
        let queue = Arc::new(DiskQueue {
            transport: self.transport.clone(),
            state: Mutex::new(QueueState {
                jobs: VecDeque::new(),
                threads: 0,
                job_time: THREAD_COST * MAX_THREADS as u32,
                last_progress: Instant::now(),
            }),
        });
        queues.insert(mount.into(), queue.clone());
        queue
    }

    /// Drops the queues that are not in use, and the jobs that nobody waits for, which would pile
    /// up behind a disk that hangs.
    pub(super) fn prune(&self) {
        let mut unwanted = Vec::new();
        self.queues.lock().retain(|_, queue| {
            let jobs = &mut queue.state.lock().jobs;
            let (wanted, others): (_, VecDeque<_>) = jobs.drain(..).partition(J::is_wanted);
            *jobs = wanted;
            unwanted.push(others);
            Arc::strong_count(queue) > 1
        });
    }
}

impl<J: Job> DiskQueue<J> {
    /// Queues `job`. It may not run before [`Self::start`], so that a batch wakes a thread once.
    pub(super) fn push(&self, job: J) {
        self.state.lock().jobs.push_back(job);
    }

    /// Starts as many threads as the queued jobs are worth.
    pub(super) fn start(self: &Arc<Self>) {
        self.add_threads(&mut self.state.lock(), Instant::now());
    }

    /// Whether the disk is so far behind that reading further ahead on it would gain nothing.
    pub(super) fn is_backed_up(&self) -> bool {
        let state = self.state.lock();
        state.threads == MAX_THREADS && state.jobs.len() >= MAX_BACKLOG
    }

    /// Whether jobs are running and none has ended for a long time.
    pub(super) fn has_stalled(&self) -> bool {
        let state = self.state.lock();
        state.threads > 0 && state.last_progress.elapsed() >= STALL
    }

    fn add_threads(self: &Arc<Self>, state: &mut MutexGuard<'_, QueueState<J>>, now: Instant) {
        if state.threads == 0 {
            state.last_progress = now;
        }
        let more = (state.threads_worth(now).saturating_sub(state.threads)).min(state.jobs.len());
        if more > 0 {
            state.threads += more;
            MutexGuard::unlocked(state, || {
                for queue in std::iter::repeat_n(self.clone(), more) {
                    // The job runs whether or not its future is awaited.
                    drop(self.transport.blocking(move || queue.work()));
                }
            });
        }
    }

    fn work(self: Arc<Self>) {
        let (mut state, mut start) = (self.state.lock(), Instant::now());
        while let Some(job) = state.jobs.pop_front() {
            MutexGuard::unlocked(&mut state, || {
                // A panic fails the one job, and must not leave this thread counted.
                let _ = catch_unwind(AssertUnwindSafe(|| job.is_wanted().then(|| job.run(&self))));
            });
            let end = Instant::now();
            state.job_time = (state.job_time * (SMOOTHING - 1) + (end - start)) / SMOOTHING;
            (state.last_progress, start) = (end, end);
            self.add_threads(&mut state, end);
        }
        state.threads -= 1;
    }
}

impl<J> QueueState<J> {
    /// A job that is taking long counts before it has ended.
    fn threads_worth(&self, now: Instant) -> usize {
        let job_time = self.job_time + now.duration_since(self.last_progress) / SMOOTHING;
        (job_time.div_duration_f32(THREAD_COST) as usize).clamp(1, MAX_THREADS)
    }
}

impl<J> fmt::Debug for DiskQueues<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.queues.lock().keys()).finish()
    }
}

impl<J> fmt::Debug for DiskQueue<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiskQueue").finish_non_exhaustive()
    }
}

/// For each disk. Two dozen disks that all hang still leave some of a runtime's 500 threads free.
const MAX_THREADS: usize = 16;

/// With this many jobs waiting, the disk's threads stay busy without more.
const MAX_BACKLOG: usize = 64;

/// Several times what a busy hard disk takes for a read.
const STALL: Duration = Duration::from_millis(100);

/// About what it costs to wake a thread and put it to sleep again.
const THREAD_COST: Duration = Duration::from_micros(20);

/// How many jobs the average follows.
const SMOOTHING: u32 = 16;

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::channel::oneshot;

    use super::*;

    struct Task(Box<dyn FnOnce() + Send>, oneshot::Sender<()>);

    impl Job for Task {
        fn run(self, _: &DiskQueue<Self>) {
            self.0();
            let _ = self.1.send(());
        }

        fn is_wanted(&self) -> bool {
            !self.1.is_canceled()
        }
    }

    fn queues() -> DiskQueues<Task> {
        DiskQueues::new(flintwire_tokio::transport(Default::default()))
    }

    fn run(
        disk: &Arc<DiskQueue<Task>>,
        job: impl FnOnce() + Send + 'static,
    ) -> oneshot::Receiver<()> {
        let (sender, done) = oneshot::channel();
        disk.push(Task(Box::new(job), sender));
        disk.start();
        done
    }

    #[tokio::test]
    async fn a_disk_that_hangs_takes_sixteen_threads_and_holds_up_no_other() {
        let (queues, gate) = (queues(), Arc::new(async_lock::Mutex::new(())));
        let (slow, closed) = (queues.of("/slow"), gate.lock().await);
        let (entered, entries) = mpsc::channel();
        let mut waiting = Vec::from_iter((0..100).map(|_| {
            let (gate, entered) = (gate.clone(), entered.clone());
            run(&slow, move || {
                drop((entered.send(()), gate.lock_blocking()))
            })
        }));
        assert_eq!(entries.iter().take(MAX_THREADS).count(), MAX_THREADS);
        let fast = queues.of("/fast");
        run(&fast, || {}).await.unwrap();
        assert_eq!(slow.state.lock().jobs.len(), 100 - MAX_THREADS);
        assert!(slow.is_backed_up() && !fast.is_backed_up());

        waiting.truncate(MAX_THREADS + 1);
        queues.prune();
        assert_eq!(slow.state.lock().jobs.len(), 1);
        drop(closed);
        futures::future::try_join_all(waiting).await.unwrap();
    }

    #[tokio::test]
    async fn a_job_that_panics_fails_alone() {
        let disk = queues().of("/disk");
        for _ in 0..MAX_THREADS {
            assert!(run(&disk, || panic!("on purpose")).await.is_err());
        }
        run(&disk, || {}).await.unwrap();
    }

    #[test]
    fn threads_follow_how_long_jobs_take() {
        let start = Instant::now();
        let worth = |job_micros, stuck_micros| {
            let state = QueueState::<Task> {
                jobs: VecDeque::new(),
                threads: 1,
                job_time: Duration::from_micros(job_micros),
                last_progress: start,
            };
            state.threads_worth(start + Duration::from_micros(stuck_micros))
        };
        assert_eq!([worth(3, 0), worth(3, 100), worth(110, 0)], [1, 1, 5]);
        assert_eq!([worth(5000, 0), worth(3, 6000)], [MAX_THREADS; 2]);
    }
}
