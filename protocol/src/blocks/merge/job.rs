use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use super::{BlockBuffer, MergeTicket, MergedPartition, ShuffleMergeId};

/// Work on an application's files. Its steps concern different files, so they may run in any order,
/// as may the jobs that are under way together.
#[derive(Debug)]
#[must_use = "its shuffles wait until the job is done"]
pub struct MergeJob<D> {
    pub(super) owner: Arc<AppAttempt<D>>,
    pub(super) task: Task,
    /// The shuffles that wait for it.
    pub(super) shuffle_ids: Vec<i32>,
    pub(super) steps: Vec<MergeStep>,
    pub(super) receipts: Vec<Receipt>,
}

impl<D> MergeJob<D> {
    /// Whose files it works on.
    pub fn owner(&self) -> &Arc<AppAttempt<D>> {
        &self.owner
    }

    /// What to do. Drop each step when it is done, which makes room for more blocks.
    pub fn take_steps(&mut self) -> Vec<MergeStep> {
        mem::take(&mut self.steps)
    }

    /// Takes the outcome of each step, in order, once none can touch a file any more. An error is
    /// its cause, in words for the peer.
    pub fn finish(self, outcomes: Vec<Result<(), String>>) -> FinishedJob<D> {
        FinishedJob {
            job: self,
            outcomes,
        }
    }

    /// Calls `perform` for each step, also after one has failed, and finishes the job.
    pub fn run(
        mut self,
        mut perform: impl FnMut(&AppAttempt<D>, &MergeStep) -> Result<(), String>,
    ) -> FinishedJob<D> {
        let steps = self.take_steps().into_iter();
        let outcomes = steps.map(|step| perform(&self.owner, &step)).collect();
        self.finish(outcomes)
    }
}

/// What a job is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    /// Appending to, sealing or recording the shuffle with this id.
    Write(i32),
    /// Recording and deleting for every shuffle that needs it. Finding a shuffle's files takes a
    /// listing of all the directories, so one listing serves however many have been removed.
    CleanUp,
    /// Deleting the files of an attempt that has been replaced.
    DeleteAll,
}

/// The attempt of an application whose files a job works on.
#[derive(Debug)]
#[non_exhaustive]
pub struct AppAttempt<D> {
    /// The application.
    pub app_id: Arc<str>,
    /// Its attempt.
    pub attempt: i32,
    /// The directories that were [registered](super::Merger::register) for it.
    pub dirs: D,
}

/// One thing to do to the files. Whoever runs jobs must handle every kind.
#[derive(Debug)]
pub enum MergeStep {
    /// Writes blocks end to end into a partition's data file.
    Append {
        /// The merge.
        merge: ShuffleMergeId,
        /// The partition.
        reduce_id: i32,
        /// Whether to make all three files first, empty, in place of any that exist.
        create: bool,
        /// Where to write. The step must fail if the file is shorter than this.
        offset: u64,
        /// What to write.
        blocks: Vec<BlockBuffer>,
    },
    /// Cuts a partition's data file, and writes its meta file and its index.
    Seal {
        /// The merge.
        merge: ShuffleMergeId,
        /// The partition.
        reduce_id: i32,
        /// The length to cut to. The step must fail if the file is shorter than this.
        len: u64,
        /// The content of the meta file.
        meta: Vec<u8>,
        /// The content of the index file.
        index: Vec<u8>,
    },
    /// Stores that this merge is finalized, in place of any earlier one of its shuffle, among the
    /// [`FinalizedShuffles`](super::FinalizedShuffles) that a restart will restore.
    Record(ShuffleMergeId),
    /// Deletes the files of each of these shuffles that have the merge id given or a lower one,
    /// whichever run of the service wrote them.
    Delete(BTreeMap<i32, i32>),
    /// Deletes all the files of an attempt that has been replaced.
    DeleteAll,
}

/// A job that has run, for [`Merger::handle_done`](super::Merger::handle_done).
#[derive(Debug)]
#[must_use = "its shuffles wait until the merger has this"]
pub struct FinishedJob<D> {
    pub(super) job: MergeJob<D>,
    pub(super) outcomes: Vec<Result<(), String>>,
}

/// What the merger needs to know of a step once it has run.
#[derive(Debug)]
pub(super) enum Receipt {
    Append {
        merge: ShuffleMergeId,
        reduce_id: i32,
        blocks: Vec<BlockEntry>,
    },
    Seal(ShuffleMergeId, MergedPartition),
    /// The last step of a finalization.
    Finalize(ShuffleMergeId),
    /// Nobody waits for the step.
    Unawaited,
}

/// An accepted block, without its data.
#[derive(Debug, Clone, Copy)]
pub(super) struct BlockEntry {
    pub(super) map_index: u32,
    pub(super) len: u64,
    /// Set if its pusher waits for the write.
    pub(super) ticket: Option<MergeTicket>,
}
