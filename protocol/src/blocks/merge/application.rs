use std::collections::btree_map::{BTreeMap, Entry};
use std::mem;
use std::sync::Arc;

use super::job::{Receipt, Task};
use super::schedule::{Schedule, Urgency};
use super::shuffle::{NO_MERGE, Shares, Shuffle};
use super::{AppAttempt, FinalizedShuffles, MergeError, MergeJob, MergeStep, ShuffleMergeId};
use crate::disks::Lease;

/// The current attempt of an application.
#[derive(Debug)]
pub(super) struct Application<D> {
    pub(super) owner: Arc<AppAttempt<D>>,
    pub(super) shares: Shares,
    /// A shuffle leaves this for `finalized` once it is at rest.
    pub(super) shuffles: BTreeMap<i32, Shuffle>,
    finalized: FinalizedShuffles,
    finalized_memory: Lease,
    /// The shuffles that wait for the next clean-up job.
    to_clean_up: Vec<i32>,
    /// Whether such a job is planned or under way.
    pub(super) is_cleaning_up: bool,
}

impl<D> Application<D> {
    pub(super) fn new(owner: AppAttempt<D>, shares: Shares, finalized: FinalizedShuffles) -> Self {
        Self {
            owner: Arc::new(owner),
            shuffles: BTreeMap::new(),
            finalized_memory: shares.bookkeeping.take_past_limit(finalized.memory()),
            finalized,
            shares,
            to_clean_up: Vec::new(),
            is_cleaning_up: false,
        }
    }

    pub(super) fn check_readable(&self, merge: ShuffleMergeId) -> Result<(), MergeError> {
        let (current, is_finalized) = match self.shuffles.get(&merge.shuffle_id) {
            Some(shuffle) => shuffle.state(),
            None => (
                self.finalized.get(merge.shuffle_id).unwrap_or(NO_MERGE),
                true,
            ),
        };
        match merge.merge_id {
            id if id < current => Err(MergeError::Stale(current)),
            id if id == current && is_finalized => Ok(()),
            _ => Err(MergeError::NotFinalized),
        }
    }

    /// A shuffle to make a request of. Call [`reschedule`](Self::reschedule) afterwards.
    pub(super) fn shuffle(&mut self, id: i32) -> Result<(&mut Shuffle, &Shares), MergeError> {
        let shuffle = match self.shuffles.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let (merge_id, share) = (self.finalized.get(id), &self.shares.bookkeeping);
                let memory = match merge_id {
                    // Removing a shuffle must work however little room there is.
                    Some(_) => Some(share.take_past_limit(Shuffle::COST)),
                    None => share.take(Shuffle::COST),
                };
                let memory = memory.ok_or(MergeError::NoRoom("bookkeeping"))?;
                new.insert(Shuffle::new(merge_id, memory))
            }
        };
        Ok((shuffle, &self.shares))
    }

    /// Plans the job that a shuffle has come to need, or lets go of a shuffle that is at rest.
    pub(super) fn reschedule(&mut self, id: i32, schedule: &mut Schedule<D>) {
        let Some(shuffle) = self.shuffles.get_mut(&id) else {
            return;
        };
        let urgency = shuffle.urgency();
        if urgency > shuffle.scheduled {
            schedule.withdraw(&self.owner, id, shuffle.scheduled);
            shuffle.scheduled = urgency;
            let write = (self.owner.clone(), Task::Write(id));
            match urgency {
                Urgency::Idle => {}
                Urgency::Buffering => schedule.buffering.push_back(write),
                Urgency::Due => schedule.due.push_back(write),
                Urgency::CleanUp => self.to_clean_up.push(id),
            }
            self.plan_clean_up(schedule);
        } else if shuffle.is_at_rest() {
            (self.finalized).insert(ShuffleMergeId::new(id, shuffle.state().0));
            self.finalized_memory.resize(self.finalized.memory());
            self.shuffles.remove(&id);
        }
    }

    pub(super) fn plan_clean_up(&mut self, schedule: &mut Schedule<D>) {
        if !self.to_clean_up.is_empty() && !mem::replace(&mut self.is_cleaning_up, true) {
            schedule.due.push_back((self.owner.clone(), Task::CleanUp));
        }
    }

    /// Makes the job of a write or of a clean-up.
    pub(super) fn start(&mut self, task: Task) -> MergeJob<D> {
        let shuffle_ids = match task {
            Task::Write(id) => vec![id],
            _ => mem::take(&mut self.to_clean_up),
        };
        let (mut steps, mut to_delete) = (Vec::new(), BTreeMap::new());
        for &id in &shuffle_ids {
            let shuffle = self.shuffles.get_mut(&id);
            let shuffle = shuffle.expect("a shuffle with a planned job is not at rest");
            (shuffle.has_job, shuffle.scheduled) = (true, Urgency::Idle);
            if task == Task::CleanUp {
                let (record, delete) = shuffle.take_clean_up();
                let record = record.map(|merge_id| ShuffleMergeId::new(id, merge_id));
                steps.extend(record.map(|merge| (MergeStep::Record(merge), Receipt::Unawaited)));
                to_delete.extend(delete.map(|merge_id| (id, merge_id)));
            } else {
                steps = shuffle.next_steps(id);
            }
        }
        if !to_delete.is_empty() {
            steps.push((MergeStep::Delete(to_delete), Receipt::Unawaited));
        }
        let (steps, receipts) = steps.into_iter().unzip();
        MergeJob {
            owner: self.owner.clone(),
            task,
            shuffle_ids,
            steps,
            receipts,
        }
    }
}
