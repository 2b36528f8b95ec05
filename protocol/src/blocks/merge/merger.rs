use std::collections::HashMap;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use super::answer::Answers;
use super::budget::Budget;
use super::job::Receipt;
use super::schedule::{Schedule, Turn, Urgency};
use super::shuffle::{Commons, Shuffle, settle};
use super::{
    AppAttempt, BlockBuffer, BufferBudget, FinishedJob, MergeAnswer, MergeConfig, MergeError,
    MergeJob, MergeStats, MergeStep, MergeTarget, MergeTicket, ShuffleMergeId,
};

/// The merge state of all applications. `D` is the caller's note of an application's directories.
///
/// After any call that takes `&mut self`, poll for [jobs](Self::poll_job) and
/// [answers](Self::poll_answer). Polling late only delays them.
#[derive(Debug)]
pub struct Merger<D> {
    applications: HashMap<Arc<str>, Application<D>>,
    schedule: Schedule<D>,
    commons: Commons,
}

/// The current attempt of an application.
#[derive(Debug)]
struct Application<D> {
    owner: Arc<AppAttempt<D>>,
    shuffles: BTreeMap<i32, Shuffle>,
}

/// # Applications
impl<D> Merger<D> {
    /// A merger that knows no application.
    pub fn new(config: MergeConfig) -> Self {
        Self {
            applications: HashMap::new(),
            schedule: Schedule::new(),
            commons: Commons {
                buffers: BufferBudget(Budget::new(config.max_buffered_bytes)),
                partitions: Budget::new(config.max_open_partitions),
                bookkeeping: Budget::new(config.max_bookkeeping_bytes),
                config,
                answers: Answers::default(),
                stats: MergeStats::default(),
                is_stalled: false,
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
        if !self.is_new_attempt(app_id, attempt) {
            return;
        }
        if let Some(owner) = self.retire(app_id, MergeError::OtherAttempt(attempt)) {
            let shuffle_id = None;
            self.schedule.add(Turn { owner, shuffle_id }, Urgency::Due);
        }
        let owner = Arc::new(AppAttempt {
            app_id: app_id.into(),
            attempt,
            dirs,
        });
        let shuffles = BTreeMap::new();
        self.applications
            .insert(owner.app_id.clone(), Application { owner, shuffles });
    }

    /// After a restart, takes back a merge that was [recorded](MergeStep::Record) for an application
    /// that has been registered again. A record of another attempt is ignored.
    pub fn restore(&mut self, finalized: MergeTarget<'_>) {
        if let Ok(application) = find(&mut self.applications, finalized) {
            let mut share = self.commons.bookkeeping.share();
            share.grow_past_limit(Shuffle::COST);
            let slot = application.shuffles.entry(finalized.merge.shuffle_id);
            slot.or_insert(Shuffle::new(Some(finalized.merge.merge_id), share));
        }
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
        let Application { owner, shuffles } = self.applications.remove(app_id)?;
        for mut shuffle in shuffles.into_values() {
            shuffle.abandon(error.clone(), &mut self.commons.answers);
        }
        self.schedule.withdraw_all(&owner);
        Some(owner)
    }
}

/// # Requests
impl<D> Merger<D> {
    /// The memory in which to receive blocks.
    pub fn buffers(&self) -> &BufferBudget {
        &self.commons.buffers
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
        let outcome = self.with_shuffle(target, |shuffle, commons| {
            not_negative("shuffleMergeId", merge_id)?;
            not_negative("reduceId", reduce_id)?;
            let map_index = not_negative("mapIndex", map_index)?;
            shuffle.push((merge_id, map_index, reduce_id), block, commons)
        });
        if let Err(error) = &outcome {
            let stats = &mut self.commons.stats;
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
    /// No other is made to wait until a job finishes, so a stalled disk holds up no connection.
    pub fn handle_slow_disk(&mut self) {
        self.commons.is_stalled = true;
    }

    /// Ends a merge. The answer comes when all its files are complete and that has been recorded.
    pub fn finalize(&mut self, target: MergeTarget<'_>) -> Result<MergeTicket, MergeError> {
        self.with_shuffle(target, |shuffle, commons| {
            not_negative("shuffleMergeId", target.merge.merge_id)?;
            shuffle.finalize(target.merge.merge_id, &mut commons.answers)
        })
    }

    /// Has a shuffle's files deleted, and leaves it finalized. Merge id -1 means the current one.
    pub fn remove_shuffle(&mut self, target: MergeTarget<'_>) -> Result<(), MergeError> {
        let merge_id = Some(target.merge.merge_id).filter(|&id| id != -1);
        self.with_shuffle(target, |shuffle, commons| {
            not_negative("shuffleMergeId", merge_id.unwrap_or(0))?;
            shuffle.remove(merge_id, &mut commons.answers)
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
        let Application { owner, shuffles } = application.ok_or_else(|| unknown(app_id))?;
        let shuffle = shuffles.get(&merge.shuffle_id);
        let shuffle = shuffle.ok_or(MergeError::NotFinalized)?;
        shuffle.check_readable(merge.merge_id).map(|()| owner)
    }

    fn with_shuffle<T>(
        &mut self,
        target: MergeTarget<'_>,
        request: impl FnOnce(&mut Shuffle, &mut Commons) -> Result<T, MergeError>,
    ) -> Result<T, MergeError> {
        let Application { owner, shuffles } = find(&mut self.applications, target)?;
        let shuffle_id = target.merge.shuffle_id;
        not_negative("shuffleId", shuffle_id)?;
        let shuffle = match shuffles.entry(shuffle_id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let share = self.commons.bookkeeping.take(Shuffle::COST);
                let share = share.ok_or(MergeError::NoRoom("bookkeeping"))?;
                new.insert(Shuffle::new(None, share))
            }
        };
        let outcome = request(shuffle, &mut self.commons);
        reschedule(&mut self.schedule, owner, shuffle_id, shuffle);
        outcome
    }
}

/// # Jobs and answers
impl<D> Merger<D> {
    /// The next job. Poll only when there is a thread for it: the later, the more it writes at once.
    pub fn poll_job(&mut self) -> Option<MergeJob<D>> {
        let Turn { owner, shuffle_id } =
            self.schedule.start(self.commons.buffers.should_write())?;
        let tasks = match shuffle_id {
            None => vec![(MergeStep::DeleteAll, Receipt::Delete)],
            Some(id) => {
                let shuffle = live_shuffle(&mut self.applications, &owner, id);
                let shuffle = shuffle.expect("an attempt's turns are withdrawn when it is retired");
                (shuffle.has_job, shuffle.scheduled) = (true, Urgency::Idle);
                shuffle.next_tasks(id)
            }
        };
        Some(MergeJob {
            owner,
            shuffle_id,
            tasks,
        })
    }

    /// Takes what came of a job.
    pub fn handle_done(&mut self, done: FinishedJob<D>) {
        let (owner, commons) = (&done.owner, &mut self.commons);
        self.schedule.finish(&owner.app_id);
        commons.is_stalled = false;
        let failures = done.outcomes.iter().filter(|(_, outcome)| outcome.is_err());
        commons.stats.io_errors += failures.count() as u64;
        let Some(id) = done.shuffle_id else { return };
        let Some(shuffle) = live_shuffle(&mut self.applications, owner, id) else {
            let error = match self.applications.get(&owner.app_id) {
                Some(successor) => MergeError::OtherAttempt(successor.owner.attempt),
                None => unknown(&owner.app_id),
            };
            for (receipt, _) in done.outcomes {
                if let Receipt::Append { blocks, .. } = receipt {
                    settle(&blocks, Err(error.clone()), commons);
                }
            }
            return;
        };
        for (receipt, outcome) in done.outcomes {
            shuffle.handle_outcome(receipt, outcome, commons);
        }
        shuffle.has_job = false;
        reschedule(&mut self.schedule, owner, id, shuffle);
    }

    /// The next answer to a ticket.
    pub fn poll_answer(&mut self) -> Option<(MergeTicket, MergeAnswer)> {
        self.commons.answers.poll()
    }

    /// Its counters.
    pub fn stats(&self) -> MergeStats {
        MergeStats {
            buffered_bytes: self.commons.buffers.0.used(),
            open_partitions: self.commons.partitions.used(),
            bookkeeping_bytes: self.commons.bookkeeping.used(),
            ..self.commons.stats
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

/// A shuffle of `owner`, unless that attempt has been retired.
fn live_shuffle<'a, D>(
    applications: &'a mut HashMap<Arc<str>, Application<D>>,
    owner: &Arc<AppAttempt<D>>,
    shuffle_id: i32,
) -> Option<&'a mut Shuffle> {
    let application = applications.get_mut(&owner.app_id)?;
    let is_live = Arc::ptr_eq(&application.owner, owner);
    application
        .shuffles
        .get_mut(&shuffle_id)
        .filter(|_| is_live)
}

/// Moves a shuffle to a more urgent queue if it has come to need one.
fn reschedule<D>(
    schedule: &mut Schedule<D>,
    owner: &Arc<AppAttempt<D>>,
    shuffle_id: i32,
    shuffle: &mut Shuffle,
) {
    let urgency = shuffle.urgency();
    if urgency > shuffle.scheduled {
        if shuffle.scheduled == Urgency::Buffering {
            schedule.withdraw(owner, shuffle_id);
        }
        shuffle.scheduled = urgency;
        let (owner, shuffle_id) = (owner.clone(), Some(shuffle_id));
        schedule.add(Turn { owner, shuffle_id }, urgency);
    }
}

fn unknown(app_id: &str) -> MergeError {
    MergeError::UnknownApplication(app_id.into())
}

fn not_negative(field: &'static str, value: i32) -> Result<u32, MergeError> {
    value.try_into().map_err(|_| MergeError::Negative(field))
}
