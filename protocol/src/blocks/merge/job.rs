use std::sync::Arc;

use super::{BlockBuffer, MergeTicket, MergedPartition, ShuffleMergeId};

/// Work on an application's files, to be [run](Self::run) where blocking is allowed.
///
/// Jobs may run at the same time, and finish in any order.
#[derive(Debug)]
#[must_use = "its shuffle waits until the job is done"]
pub struct MergeJob<D> {
    pub(super) owner: Arc<AppAttempt<D>>,
    /// `None` for the job that deletes an old attempt's files.
    pub(super) shuffle_id: Option<i32>,
    pub(super) tasks: Vec<(MergeStep, Receipt)>,
}

impl<D> MergeJob<D> {
    /// Calls `perform` for each step in order, also after one has failed. An error is its cause,
    /// in words for the peer.
    pub fn run(
        self,
        mut perform: impl FnMut(&AppAttempt<D>, &MergeStep) -> Result<(), String>,
    ) -> FinishedJob<D> {
        // Each step is dropped at once, which makes room for more blocks.
        let tasks = self.tasks.into_iter();
        let outcomes = tasks.map(|(step, receipt)| (receipt, perform(&self.owner, &step)));
        FinishedJob {
            outcomes: outcomes.collect(),
            owner: self.owner,
            shuffle_id: self.shuffle_id,
        }
    }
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
    /// Cuts a partition's data file, and then writes its meta file and its index, in that order.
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
    /// Stores that this merge is finalized, in place of any earlier one of its shuffle, for
    /// [`Merger::restore`](super::Merger::restore).
    Record(ShuffleMergeId),
    /// Deletes the shuffle's files with this merge id or a lower one, whichever run wrote them.
    Delete(ShuffleMergeId),
    /// Deletes all the files of an attempt that has been replaced.
    DeleteAll,
}

/// A job that has run, for [`Merger::handle_done`](super::Merger::handle_done).
#[derive(Debug)]
#[must_use = "its shuffle waits until the merger has this"]
pub struct FinishedJob<D> {
    pub(super) owner: Arc<AppAttempt<D>>,
    pub(super) shuffle_id: Option<i32>,
    pub(super) outcomes: Vec<(Receipt, Result<(), String>)>,
}

/// What the merger needs to know of a step once it has run.
#[derive(Debug)]
pub(super) enum Receipt {
    Append {
        merge_id: i32,
        reduce_id: i32,
        blocks: Vec<BlockEntry>,
    },
    Seal {
        merge_id: i32,
        partition: MergedPartition,
    },
    Record {
        merge_id: i32,
    },
    Delete,
}

/// An accepted block, without its data.
#[derive(Debug, Clone, Copy)]
pub(super) struct BlockEntry {
    pub(super) map_index: u32,
    pub(super) len: u64,
    /// Set if its pusher waits for the write.
    pub(super) ticket: Option<MergeTicket>,
}
