use std::collections::HashMap;
use std::iter;
use std::sync::Arc;

use super::answer::Answers;
use super::application::Application;
use super::job::{Receipt, Task};
use super::schedule::Schedule;
use super::shuffle::{Context, Shares, Shuffle, answer_pushes};
use super::{
    AppAttempt, BlockBuffer, FinalizedShuffles, FinishedJob, MergeAnswer, MergeConfig, MergeError,
    MergeJob, MergeStats, MergeStep, MergeTarget, MergeTicket, ShuffleMergeId,
};
use crate::disks::Budget;

/// The merge state of all applications. `D` is the caller's note of an application's directories.
///
/// After any call that takes `&mut self`, poll for [jobs](Self::poll_job) and
/// [answers](Self::poll_answer). Polling late only delays them.
#[derive(Debug)]
pub struct Merger<D> {
    pub(super) applications: HashMap<Arc<str>, Application<D>>,
    pub(super) schedule: Schedule<D>,
    pub(super) is_suspended: bool,
    buffers: Budget,
    partitions: Budget,
    bookkeeping: Budget,
    context: Context,
}

/// # Applications
impl<D> Merger<D> {
    /// A merger that knows no application.
    pub fn new(config: MergeConfig) -> Self {
        Self {
            applications: HashMap::new(),
            schedule: Schedule::new(),
            is_suspended: false,
            buffers: Budget::new(config.max_buffered_bytes),
            partitions: Budget::new(config.max_open_partitions),
            bookkeeping: Budget::new(config.max_bookkeeping_bytes),
            context: Context {
                config,
                answers: Answers::default(),
                stats: MergeStats::default(),
            },
        }
    }

    /// Whether [`register`](Self::register) would change anything. If so, store the attempt and its
    /// directories first, and forget what was [recorded](MergeStep::Record) for earlier attempts.
    pub fn is_new_attempt(&self, app_id: &str, attempt: i32) -> bool {
        !self.owner(app_id).is_ok_and(|old| old.attempt >= attempt)
    }

    /// Takes an executor's registration. The first of an application fixes its directories. One for
    /// a higher attempt replaces them, and has all that was merged deleted. Others change nothing.
    pub fn register(&mut self, app_id: &str, attempt: i32, dirs: D) {
        self.restore(app_id, attempt, dirs, FinalizedShuffles::default());
    }

    /// Registers an application after a restart, with what was [recorded](MergeStep::Record) for it.
    pub fn restore(&mut self, app_id: &str, attempt: i32, dirs: D, finalized: FinalizedShuffles) {
        if !self.is_new_attempt(app_id, attempt) {
            return;
        }
        if let Some(owner) = self.retire(app_id, MergeError::OtherAttempt(attempt)) {
            self.schedule.due.push_back((owner, Task::DeleteAll));
        }
        let shares = Shares {
            buffers: self.buffers.share(app_id),
            partitions: self.partitions.share(app_id),
            bookkeeping: self.bookkeeping.share(app_id),
        };
        let owner = AppAttempt {
            app_id: app_id.into(),
            attempt,
            dirs,
        };
        let application = Application::new(owner, shares, finalized);
        (self.applications).insert(application.owner.app_id.clone(), application);
    }

    /// Forgets an application that has ended. Its files are left to the cluster manager.
    pub fn remove_application(&mut self, app_id: &str) {
        self.retire(app_id, MergeError::UnknownApplication(app_id.into()));
    }

    /// The current attempt of an application.
    pub fn owner(&self, app_id: &str) -> Result<&Arc<AppAttempt<D>>, MergeError> {
        let application = self.applications.get(app_id);
        Ok(&application.ok_or_else(|| unknown(app_id))?.owner)
    }

    fn retire(&mut self, app_id: &str, error: MergeError) -> Option<Arc<AppAttempt<D>>> {
        let application = self.applications.remove(app_id)?;
        for mut shuffle in application.shuffles.into_values() {
            shuffle.abandon(error.clone(), &mut self.context.answers);
        }
        self.schedule.withdraw_all(&application.owner);
        Some(application.owner)
    }
}

/// # Requests
impl<D> Merger<D> {
    /// A buffer in which to receive a block that is announced to have `len` bytes.
    pub fn buffer(&self, app_id: &str, len: u64) -> BlockBuffer {
        let fits = len <= self.buffers.limit() as u64 / 4;
        let application = self.applications.get(app_id).filter(|_| fits);
        BlockBuffer::new(len, application.map(|app| app.shares.buffers.lease()))
    }

    /// Takes a block once all of it has arrived. To give up on one, just drop its buffer.
    ///
    /// With a ticket, the block is accepted but its answer should wait for the disk. A block of a
    /// map that the partition has already is acknowledged and dropped.
    pub fn push(
        &mut self,
        target: MergeTarget<'_>,
        map_index: i32,
        reduce_id: i32,
        block: BlockBuffer,
    ) -> Result<Option<MergeTicket>, MergeError> {
        let (len, merge_id) = (block.len(), target.merge.merge_id);
        let is_suspended = self.is_suspended;
        let outcome = self.with_shuffle(target, |shuffle, shares, context| {
            if is_suspended {
                return Err(MergeError::NoRoom("pushes during a hand-over"));
            }
            not_negative("shuffleMergeId", merge_id)?;
            not_negative("reduceId", reduce_id)?;
            let map_index = not_negative("mapIndex", map_index)?;
            shuffle.push((merge_id, map_index, reduce_id), block, shares, context)
        });
        if let Err(error) = &outcome {
            let stats = &mut self.context.stats;
            stats.bytes_ignored = stats.bytes_ignored.saturating_add(len);
            match error {
                MergeError::NoRoom(_) => stats.collisions += 1,
                MergeError::TooLate => stats.late_pushes += 1,
                MergeError::Stale(_) => stats.stale_pushes += 1,
                _ => {}
            }
        }
        outcome
    }

    /// Says that a push has waited too long for its answer, and has been acknowledged without it.
    /// No other push to that shuffle waits until its job finishes, so a stalled disk holds up no
    /// connection.
    pub fn handle_slow_disk(&mut self, target: MergeTarget<'_>) {
        if let Ok(application) = find(&mut self.applications, target)
            && let Some(shuffle) = application.shuffles.get_mut(&target.merge.shuffle_id)
        {
            shuffle.is_stalled = true;
        }
    }

    /// Ends a merge. The answer comes when all its files are complete and that has been recorded.
    pub fn finalize(&mut self, target: MergeTarget<'_>) -> Result<MergeTicket, MergeError> {
        self.with_shuffle(target, |shuffle, _, context| {
            not_negative("shuffleMergeId", target.merge.merge_id)?;
            shuffle.finalize(target.merge.merge_id, &mut context.answers)
        })
    }

    /// Has a shuffle's files deleted, and leaves it finalized. Merge id -1 means the current one.
    pub fn remove_shuffle(&mut self, target: MergeTarget<'_>) -> Result<(), MergeError> {
        let merge_id = Some(target.merge.merge_id).filter(|&id| id != -1);
        self.with_shuffle(target, |shuffle, _, context| {
            not_negative("shuffleMergeId", merge_id.unwrap_or(0))?;
            shuffle.remove(merge_id, &mut context.answers)
        })
    }

    /// Whose directories hold a merge's files, if those are complete and current.
    pub fn readable(
        &self,
        app_id: &str,
        merge: ShuffleMergeId,
    ) -> Result<&Arc<AppAttempt<D>>, MergeError> {
        not_negative("shuffleMergeId", merge.merge_id)?;
        let application = self.applications.get(app_id);
        let application = application.ok_or_else(|| unknown(app_id))?;
        (application.check_readable(merge)).map(|()| &application.owner)
    }

    fn with_shuffle<T>(
        &mut self,
        target: MergeTarget<'_>,
        request: impl FnOnce(&mut Shuffle, &Shares, &mut Context) -> Result<T, MergeError>,
    ) -> Result<T, MergeError> {
        let application = find(&mut self.applications, target)?;
        let shuffle_id = target.merge.shuffle_id;
        not_negative("shuffleId", shuffle_id)?;
        let (shuffle, shares) = application.shuffle(shuffle_id)?;
        let outcome = request(shuffle, shares, &mut self.context);
        application.reschedule(shuffle_id, &mut self.schedule);
        outcome
    }
}

/// # Jobs and answers
impl<D> Merger<D> {
    /// The next job. Blocks gather until an eighth of their memory is used, so that many share a write.
    pub fn poll_job(&mut self) -> Option<MergeJob<D>> {
        let is_memory_short = self.buffers.used() > self.buffers.limit() / 8;
        let (owner, task) = self.schedule.start(is_memory_short || self.is_suspended)?;
        if task == Task::DeleteAll {
            return Some(MergeJob {
                owner,
                task,
                shuffle_ids: Vec::new(),
                steps: vec![MergeStep::DeleteAll],
                receipts: vec![Receipt::Unawaited],
            });
        }
        let application = self.applications.get_mut(&owner.app_id);
        let application = application.expect("an attempt's jobs are withdrawn when it is retired");
        Some(application.start(task))
    }

    /// Takes what came of a job.
    pub fn handle_done(&mut self, FinishedJob { job, outcomes }: FinishedJob<D>) {
        let (owner, context) = (&job.owner, &mut self.context);
        self.schedule.finish(&owner.app_id);
        context.stats.io_errors += outcomes.iter().filter(|o| o.is_err()).count() as u64;
        let application = match self.applications.get_mut(&owner.app_id) {
            Some(current) if Arc::ptr_eq(&current.owner, owner) => current,
            successor => {
                let attempt = successor.map(|successor| successor.owner.attempt);
                let error = attempt.map_or(unknown(&owner.app_id), MergeError::OtherAttempt);
                for receipt in job.receipts {
                    if let Receipt::Append { blocks, .. } = receipt {
                        answer_pushes(&blocks, Err(error.clone()), context);
                    }
                }
                return;
            }
        };
        match job.task {
            Task::Write(id) => {
                let shuffle = application.shuffles.get_mut(&id);
                let shuffle = shuffle.expect("a shuffle with a job is not at rest");
                let missing = iter::repeat_with(|| Err("the step was not run".into()));
                for (receipt, outcome) in
                    iter::zip(job.receipts, outcomes.into_iter().chain(missing))
                {
                    shuffle.handle_outcome(receipt, outcome, context);
                }
            }
            _ => application.is_cleaning_up = false,
        }
        for id in job.shuffle_ids {
            if let Some(shuffle) = application.shuffles.get_mut(&id) {
                (shuffle.has_job, shuffle.is_stalled) = (false, false);
            }
            application.reschedule(id, &mut self.schedule);
        }
        application.plan_clean_up(&mut self.schedule);
    }

    /// The next answer to a ticket.
    pub fn poll_answer(&mut self) -> Option<(MergeTicket, MergeAnswer)> {
        self.context.answers.poll()
    }

    /// The use and the limit of its memory for blocks, its open partitions, and its bookkeeping.
    pub fn budgets(&self) -> [&Budget; 3] {
        [&self.buffers, &self.partitions, &self.bookkeeping]
    }

    /// Its counters.
    pub fn stats(&self) -> MergeStats {
        MergeStats {
            buffered_bytes: self.buffers.used(),
            open_partitions: self.partitions.used(),
            bookkeeping_bytes: self.bookkeeping.used(),
            ..self.context.stats
        }
    }
}

fn find<'a, D>(
    applications: &'a mut HashMap<Arc<str>, Application<D>>,
    target: MergeTarget<'_>,
) -> Result<&'a mut Application<D>, MergeError> {
    match applications.get_mut(target.app_id) {
        Some(known) if known.owner.attempt == target.attempt => Ok(known),
        Some(known) => Err(MergeError::OtherAttempt(known.owner.attempt)),
        None => Err(unknown(target.app_id)),
    }
}

fn unknown(app_id: &str) -> MergeError {
    MergeError::UnknownApplication(app_id.into())
}

fn not_negative(field: &'static str, value: i32) -> Result<u32, MergeError> {
    value.try_into().map_err(|_| MergeError::Negative(field))
}
