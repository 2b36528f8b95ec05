use std::collections::VecDeque;

use thiserror::Error;

use crate::Printable;
use crate::blocks::Bitmap;

/// Names an answer that [`Merger::poll_answer`](super::Merger::poll_answer) will give, exactly once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MergeTicket(u64);

/// The answer to a ticket. A finalization lists its partitions in ascending order; a push lists none.
pub type MergeAnswer = Result<Vec<MergedPartition>, MergeError>;

/// What a finalized partition holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MergedPartition {
    /// The partition.
    pub reduce_id: i32,
    /// The indexes of the maps whose blocks it has.
    pub maps: Bitmap,
    /// The length of those blocks together.
    pub len: u64,
}

impl MergedPartition {
    /// One row of a `MergeStatuses`.
    pub fn new(reduce_id: i32, maps: Bitmap, len: u64) -> Self {
        Self {
            reduce_id,
            maps,
            len,
        }
    }
}

/// Why a request was refused. Where Spark has a text for the cause, this is Spark's.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum MergeError {
    /// No executor of the application has registered a merge directory.
    #[error("application {} is not registered or NM was restarted.", Printable(.0))]
    UnknownApplication(String),
    /// The application is at another attempt, which is given.
    #[error("the attempt id does not match the application's current attempt, {0}")]
    OtherAttempt(i32),
    /// The shuffle is at a higher merge id, which is given.
    #[error("the request is stale, as the shuffle has a higher shuffleMergeId, {0}")]
    Stale(i32),
    /// The shuffle has been finalized or removed.
    #[error("the shuffle has already been finalized")]
    TooLate,
    /// The shuffle cannot be read, as it has not been finalized at that merge id.
    #[error("the shuffle has not been finalized")]
    NotFinalized,
    /// The limit that is named has been reached.
    #[error("the limit on {0} has been reached")]
    NoRoom(&'static str),
    /// The field that is named is negative.
    #[error("{0} must not be negative")]
    Negative(&'static str),
    /// The block is not of the length that was announced.
    #[error("the block is not of the announced length")]
    Incomplete,
    /// The partition's files could not be created, for the reason given.
    #[error("Cannot initialize merged shuffle partition: {0}")]
    CannotCreate(String),
    /// A write failed, for the reason given.
    #[error("{0}")]
    CannotWrite(String),
    /// Too many writes to the partition have failed.
    #[error("IOExceptions exceeded the threshold")]
    TooManyErrors,
    /// The bytes are not what [`Merger::open_merges`](super::Merger::open_merges) gave.
    #[error("the list of open merges is malformed")]
    MalformedHandover,
}

impl MergeError {
    /// The `BlockPushReturnCode` with which to refuse a push. `None` calls for a failure instead.
    pub fn return_code(&self) -> Option<u8> {
        match self {
            Self::TooLate => Some(1),
            // Spark's code for a collision, after which a pusher goes on with its other blocks.
            Self::NoRoom(_) => Some(2),
            Self::Stale(_) => Some(3),
            Self::OtherAttempt(_) => Some(4),
            _ => None,
        }
    }
}

/// What a [`Merger`](super::Merger) has done, and what it holds now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MergeStats {
    /// Pushes refused for lack of room.
    pub collisions: u64,
    /// Pushes that came after finalization.
    pub late_pushes: u64,
    /// Pushes for a lower merge id.
    pub stale_pushes: u64,
    /// Pushes whose answers waited for the disk.
    pub deferred_pushes: u64,
    /// Bytes of the blocks committed.
    pub bytes_written: u64,
    /// Bytes of the blocks that were refused, repeated, or lost to a failed write.
    pub bytes_ignored: u64,
    /// Steps of jobs that failed.
    pub io_errors: u64,
    /// Memory that blocks take now.
    pub buffered_bytes: usize,
    /// Partitions that are open now.
    pub open_partitions: usize,
    /// Memory that bitmaps and the list of shuffles take now, by estimate.
    pub bookkeeping_bytes: usize,
}

/// The answers that have yet to be polled.
#[derive(Debug, Default)]
pub(super) struct Answers {
    tickets_issued: u64,
    ready: VecDeque<(MergeTicket, MergeAnswer)>,
}

impl Answers {
    pub(super) fn ticket(&mut self) -> MergeTicket {
        self.tickets_issued += 1;
        MergeTicket(self.tickets_issued)
    }

    pub(super) fn give(
        &mut self,
        tickets: impl IntoIterator<Item = MergeTicket>,
        answer: &MergeAnswer,
    ) {
        let answers = tickets.into_iter().map(|ticket| (ticket, answer.clone()));
        self.ready.extend(answers);
    }

    pub(super) fn give_one(&mut self, ticket: MergeTicket, answer: MergeAnswer) {
        self.ready.push_back((ticket, answer));
    }

    pub(super) fn poll(&mut self) -> Option<(MergeTicket, MergeAnswer)> {
        self.ready.pop_front()
    }
}
