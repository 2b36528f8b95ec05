use super::Location;
use crate::blocks::BlockId;
use crate::blocks::merge::ShuffleMergeId;

/// What a [`PartitionReader`](super::PartitionReader) wants done. A step cannot be ignored, so this enum is exhaustive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReadStep {
    /// Ask for the chunks of a merged partition, and report with
    /// [`handle_chunk_list`](super::PartitionReader::handle_chunk_list) or
    /// [`handle_failure`](super::PartitionReader::handle_failure).
    ListChunks {
        /// What to report with.
        ticket: ReadTicket,
        /// Whom to ask.
        location: Location,
        /// The merge.
        merge: ShuffleMergeId,
        /// The partition.
        partition: i32,
    },
    /// Fetch these blocks. Report each in order, with
    /// [`handle_block`](super::PartitionReader::handle_block) or
    /// [`handle_corrupt`](super::PartitionReader::handle_corrupt), until the last one or a
    /// [`handle_failure`](super::PartitionReader::handle_failure).
    Fetch {
        /// What to report with.
        ticket: ReadTicket,
        /// Whom to ask.
        location: Location,
        /// The blocks and their expected lengths.
        blocks: Vec<(BlockId, u64)>,
        /// Whether they are merged chunks, whose failures need no retry, because they fall back.
        is_merged: bool,
    },
}

/// Names the step that an outcome belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ReadTicket(pub(super) u64);

/// Whose records a block holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// The partition.
    pub partition: i32,
    /// The indexes of the maps: one, or for a merged chunk any number.
    pub maps: Vec<u32>,
}
