use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::{iter, mem};

use super::answer::Answers;
use super::job::{BlockEntry, Receipt};
use super::partition::Partition;
use super::schedule::Urgency;
use super::{
    BlockBuffer, MergeConfig, MergeError, MergeStats, MergeStep, MergeTicket, MergedPartition,
    ShuffleMergeId,
};
use crate::disks::{Lease, Share};

/// What the shuffles of all applications read and add to.
#[derive(Debug)]
pub(super) struct Context {
    pub(super) config: MergeConfig,
    pub(super) answers: Answers,
    pub(super) stats: MergeStats,
}

/// One application's part of each limit.
#[derive(Debug)]
pub(super) struct Shares {
    pub(super) buffers: Share,
    pub(super) partitions: Share,
    pub(super) bookkeeping: Share,
}

/// A shuffle that is open, or that has a job to come.
#[derive(Debug)]
pub(super) struct Shuffle {
    /// The current merge id, or [`NO_MERGE`].
    merge_id: i32,
    /// `None` once the merge is finalized.
    merge: Option<Box<Merge>>,
    /// The highest merge id whose files are yet to be deleted.
    to_delete: Option<i32>,
    /// The merge id that is yet to be recorded as finalized.
    to_record: Option<i32>,
    pub(super) has_job: bool,
    /// Which of the schedule's queues it is in.
    pub(super) scheduled: Urgency,
    /// Whether an answer has waited too long since its last job finished.
    pub(super) is_stalled: bool,
    _bookkeeping: Lease,
}

/// A merge that is open or finalizing.
#[derive(Debug, Default)]
struct Merge {
    partitions: BTreeMap<i32, Partition>,
    /// The partitions that have blocks queued, in the order of their oldest.
    unwritten: VecDeque<i32>,
    /// How many of those blocks have a pusher waiting.
    waiting_pushes: usize,
    finalization: Option<MergeTicket>,
    sealed: Vec<MergedPartition>,
}

impl Shuffle {
    /// What an entry in an application's table of shuffles takes.
    pub(super) const COST: usize = 128;

    /// A shuffle that is finalized at `merge_id`, or of which nothing is known.
    pub(super) fn new(merge_id: Option<i32>, bookkeeping: Lease) -> Self {
        Self {
            merge_id: merge_id.unwrap_or(NO_MERGE),
            merge: None,
            to_delete: None,
            to_record: None,
            has_job: false,
            scheduled: Urgency::Idle,
            is_stalled: false,
            _bookkeeping: bookkeeping,
        }
    }

    /// A shuffle that another merger has begun.
    pub(super) fn reopened(
        merge_id: i32,
        partitions: BTreeMap<i32, Partition>,
        shares: &Shares,
    ) -> Self {
        let merge = Merge {
            partitions,
            ..Merge::default()
        };
        Self {
            merge: Some(merge.into()),
            ..Self::new(
                Some(merge_id),
                shares.bookkeeping.take_past_limit(Self::COST),
            )
        }
    }

    /// `None` once the merge is finalized.
    pub(super) fn open_partitions(&self) -> Option<&BTreeMap<i32, Partition>> {
        Some(&self.merge.as_ref()?.partitions)
    }

    /// Its merge id, and whether that merge is finalized.
    pub(super) fn state(&self) -> (i32, bool) {
        (self.merge_id, self.merge.is_none())
    }

    /// Whether its merge id is all that there is to remember.
    pub(super) fn is_at_rest(&self) -> bool {
        self.merge.is_none() && !self.has_job && self.urgency() == Urgency::Idle
    }

    pub(super) fn urgency(&self) -> Urgency {
        match &self.merge {
            _ if self.has_job => Urgency::Idle,
            _ if self.to_delete.is_some() || self.to_record.is_some() => Urgency::CleanUp,
            Some(merge) if merge.waiting_pushes > 0 || merge.finalization.is_some() => Urgency::Due,
            Some(merge) if !merge.unwritten.is_empty() => Urgency::Buffering,
            _ => Urgency::Idle,
        }
    }

    pub(super) fn push(
        &mut self,
        (merge_id, map_index, reduce_id): (i32, u32, i32),
        block: BlockBuffer,
        shares: &Shares,
        context: &mut Context,
    ) -> Result<Option<MergeTicket>, MergeError> {
        let is_stalled = self.is_stalled;
        let merge = self.open(merge_id, &mut context.answers)?;
        let slot = merge.partitions.entry(reduce_id);
        let is_repeat = matches!(&slot, Entry::Occupied(known) if known.get().has_map(map_index));
        // An empty block would be in no chunk, and no reader misses it.
        if is_repeat || block.len() == 0 {
            context.stats.bytes_ignored += block.len();
            return Ok(None);
        }
        block.check_whole()?;
        let is_behind = shares.buffers.used() > shares.buffers.room();
        if is_behind && is_stalled {
            // The rest of the application's share is kept for its shuffles that can be written.
            return Err(MergeError::NoRoom("buffered bytes"));
        }
        let partition = match slot {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let place = shares.partitions.take(1);
                let place = place.ok_or(MergeError::NoRoom("open partitions"))?;
                new.insert(Partition::new(place, shares.bookkeeping.lease()))
            }
        };
        partition.admit(map_index, context.config.io_error_threshold)?;

        // A first push waits so that its pusher hears if the files cannot be made.
        let waits = (!partition.has_files() || is_behind) && !is_stalled;
        let entry = BlockEntry {
            map_index,
            len: block.len(),
            ticket: waits.then(|| context.answers.ticket()),
        };
        merge.waiting_pushes += usize::from(waits);
        context.stats.deferred_pushes += u64::from(waits);
        if !partition.has_queue() {
            merge.unwritten.push_back(reduce_id);
        }
        partition.queue(entry, block);
        Ok(entry.ticket)
    }

    pub(super) fn finalize(
        &mut self,
        merge_id: i32,
        answers: &mut Answers,
    ) -> Result<MergeTicket, MergeError> {
        self.check_not_stale(merge_id)?;
        // As in Spark, only a push opens a finalized shuffle again.
        let is_open = (self.merge.as_ref()).is_some_and(|merge| merge.finalization.is_none());
        if !is_open && self.merge_id != NO_MERGE {
            return Err(MergeError::TooLate);
        }
        let merge = self.open(merge_id, answers)?;
        Ok(*merge.finalization.insert(answers.ticket()))
    }

    /// Without a merge id, it removes the current merge.
    pub(super) fn remove(
        &mut self,
        merge_id: Option<i32>,
        answers: &mut Answers,
    ) -> Result<(), MergeError> {
        let merge_id = merge_id.unwrap_or(self.merge_id);
        self.check_not_stale(merge_id)?;
        if merge_id > self.merge_id || self.merge.is_some() {
            self.to_record = Some(merge_id);
        }
        self.abandon(MergeError::TooLate, answers);
        self.merge_id = merge_id;
        // A merge that was open at a restart has left files of which nothing is known.
        self.to_delete = Some(i32::MAX);
        Ok(())
    }

    /// Drops a merge that is not finalized, and refuses whoever waits for it.
    pub(super) fn abandon(&mut self, error: MergeError, answers: &mut Answers) {
        if let Some(merge) = self.merge.take() {
            let pushes = merge.partitions.values().flat_map(Partition::tickets);
            answers.give(pushes.chain(merge.finalization), &Err(error));
        }
    }

    /// The merge id to record, and the highest one whose files are to be deleted.
    pub(super) fn take_clean_up(&mut self) -> (Option<i32>, Option<i32>) {
        (self.to_record.take(), self.to_delete.take())
    }

    /// The steps that write its queued blocks, or that bring its finalization nearer.
    pub(super) fn next_steps(&mut self, shuffle_id: i32) -> Vec<(MergeStep, Receipt)> {
        let (id, mut steps) = (ShuffleMergeId::new(shuffle_id, self.merge_id), Vec::new());
        let Some(merge) = &mut self.merge else {
            return steps;
        };
        if !merge.unwritten.is_empty() {
            merge.add_appends(id, &mut steps);
        } else if merge.finalization.is_some() {
            let seals = iter::from_fn(|| merge.partitions.pop_first())
                .filter_map(|(reduce_id, partition)| partition.seal(id, reduce_id));
            steps.extend(seals.take(MAX_JOB_STEPS));
            if steps.is_empty() {
                steps.push((MergeStep::Record(id), Receipt::Finalize(id)));
            }
        }
        steps
    }

    pub(super) fn handle_outcome(
        &mut self,
        receipt: Receipt,
        outcome: Result<(), String>,
        context: &mut Context,
    ) {
        match receipt {
            Receipt::Append {
                merge,
                reduce_id,
                blocks,
            } => {
                let outcome = self.appended((merge.merge_id, reduce_id), &blocks, outcome, context);
                answer_pushes(&blocks, outcome, context);
            }
            Receipt::Seal(id, partition) => {
                if let (Ok(merge), Ok(())) = (self.current(id.merge_id), outcome) {
                    merge.sealed.push(partition);
                }
            }
            Receipt::Finalize(id) => {
                if let Ok(merge) = self.current(id.merge_id)
                    && let Some(ticket) = merge.finalization
                {
                    // Unrecorded, the shuffle could be opened again after a restart, under its readers.
                    let answer = outcome.map(|()| mem::take(&mut merge.sealed));
                    let answer = answer.map_err(MergeError::CannotWrite);
                    context.answers.give_one(ticket, answer);
                    self.merge = None;
                }
            }
            Receipt::Unawaited => {}
        }
    }

    fn appended(
        &mut self,
        (merge_id, reduce_id): (i32, i32),
        blocks: &[BlockEntry],
        outcome: Result<(), String>,
        context: &Context,
    ) -> Result<(), MergeError> {
        let partition = self.current(merge_id)?.partitions.get_mut(&reduce_id);
        let partition = partition.expect("no partition is sealed while a job appends");
        outcome.map_err(|cause| partition.lose(blocks, cause))?;
        partition.commit(blocks, context.config.min_chunk_size);
        Ok(())
    }

    /// The merge that takes requests for `merge_id`. A higher id than the current one replaces it.
    fn open(&mut self, merge_id: i32, answers: &mut Answers) -> Result<&mut Merge, MergeError> {
        if merge_id > self.merge_id {
            self.abandon(MergeError::Stale(merge_id), answers);
            // Even if no lower id is known: one that was open at a restart has left its files.
            if merge_id > 0 {
                self.to_delete = self.to_delete.max(Some(merge_id - 1));
            }
            (self.merge_id, self.merge) = (merge_id, Some(Box::default()));
        }
        match self.current(merge_id)? {
            merge if merge.finalization.is_none() => Ok(merge),
            _ => Err(MergeError::TooLate),
        }
    }

    /// `merge_id` must not be above the current one.
    fn current(&mut self, merge_id: i32) -> Result<&mut Merge, MergeError> {
        self.check_not_stale(merge_id)?;
        self.merge.as_deref_mut().ok_or(MergeError::TooLate)
    }

    fn check_not_stale(&self, merge_id: i32) -> Result<(), MergeError> {
        match merge_id < self.merge_id {
            true => Err(MergeError::Stale(self.merge_id)),
            false => Ok(()),
        }
    }
}

impl Merge {
    fn add_appends(&mut self, id: ShuffleMergeId, steps: &mut Vec<(MergeStep, Receipt)>) {
        let mut bytes = 0;
        while bytes < JOB_BYTES
            && steps.len() < MAX_JOB_STEPS
            && let Some(reduce_id) = self.unwritten.pop_front()
        {
            let partition = self.partitions.get_mut(&reduce_id);
            let partition = partition.expect("no partition is sealed while blocks are queued");
            bytes += partition.queue_len();
            self.waiting_pushes -= partition.tickets().count();
            steps.push(partition.append(id, reduce_id));
        }
    }
}

/// Counts the blocks of a write, and answers the pushers that wait for it.
pub(super) fn answer_pushes(
    blocks: &[BlockEntry],
    outcome: Result<(), MergeError>,
    context: &mut Context,
) {
    let bytes: u64 = blocks.iter().map(|block| block.len).sum();
    match outcome {
        Ok(()) => context.stats.bytes_written += bytes,
        Err(_) => context.stats.bytes_ignored += bytes,
    }
    let tickets = blocks.iter().filter_map(|block| block.ticket);
    context.answers.give(tickets, &outcome.map(|()| Vec::new()));
}

/// Below every merge id that a request may name.
pub(super) const NO_MERGE: i32 = -1;

/// A job is large enough to pay for a change of threads, and small enough not to hold up its disk.
const JOB_BYTES: u64 = 1536 << 10;
const MAX_JOB_STEPS: usize = 128;
