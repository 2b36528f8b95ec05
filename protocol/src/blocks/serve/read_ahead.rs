//! Which blocks to read before they are asked for.
//!
//! Nothing is read ahead while blocks come from the page cache. A block that has to wait for a disk
//! starts a batch: the next blocks of its stream, and then of the connection's later streams, which
//! is the order in which Spark asks. When the sender reaches the first block of that batch that
//! needed a disk, the next batch starts. So between one and two batches are under way for as long as
//! the data is cold, and none soon after.
//!
//! Invariant: at most `limit` reads are held, over all connections.
//!
//! Progress: each application has a share of the room, of which a batch takes at most half, so that
//! the next connection finds some too, and the reads of a peer that has stalled expire. A block that
//! was not read ahead is read when it is asked for, so a lack of room costs time and nothing else.

use std::hash::Hash;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{BlockRead, BlockServer};
use crate::disks::{Budget, Lease};
use crate::wire::ChunkId;

/// The reads that have been started ahead of their requests, each as the caller's handle `T`.
///
/// For each block that a [`BlockServer`] hands out:
///
/// 1. [`take`](Self::take) its read, or else start one.
/// 2. [`plan`](Self::plan) a batch if `take` says so, or if the new read has to wait for a disk.
/// 3. Start the reads of that batch, and hand them to [`handle_started`](Self::handle_started).
///
/// Call [`expire`](Self::expire) about once a second.
#[derive(Debug)]
pub struct ReadAhead<T> {
    room: Budget,
    reads: FxHashMap<ChunkId, EarlyRead<T>>,
}

/// A block to read ahead, with its place in the limit. Drop it to leave the block out.
#[derive(Debug)]
pub struct PlannedRead {
    block: BlockRead,
    place: Lease,
}

impl PlannedRead {
    /// The block.
    pub fn block(&self) -> &BlockRead {
        &self.block
    }
}

#[derive(Debug)]
struct EarlyRead<T> {
    handle: T,
    started: Instant,
    starts_next_batch: bool,
    _place: Lease,
}

impl<T> ReadAhead<T> {
    /// Holds at most `limit` reads. Below four it plans none.
    pub fn new(limit: usize) -> Self {
        Self {
            room: Budget::new(limit),
            reads: FxHashMap::default(),
        }
    }

    /// The read that was started for `block`, if any, and whether to plan the next batch now.
    pub fn take(&mut self, block: &BlockRead) -> Option<(T, bool)> {
        let read = self.reads.remove(&block.chunk)?;
        Some((read.handle, read.starts_next_batch))
    }

    /// The blocks to read ahead of `current`, which `connection` has just asked for, in the order in
    /// which they are expected. Chunks of merged partitions are left out.
    pub fn plan<C: Clone + Eq + Hash>(
        &mut self,
        server: &BlockServer<C>,
        connection: &C,
        current: &BlockRead,
    ) -> Vec<PlannedRead> {
        let share = self.room.share(current.executor().app_id());
        let upcoming = server.upcoming(connection, current).take(2 * BATCH);
        let unread = upcoming.filter(|block| !self.reads.contains_key(&block.chunk));
        let batch = unread.take(BATCH.min(share.room() / 2)).map(|block| {
            let place = share.take_past_limit(1);
            PlannedRead { block, place }
        });
        batch.collect()
    }

    /// Takes the reads of a batch, each with its handle and whether it has to wait for a disk.
    pub fn handle_started(
        &mut self,
        batch: impl IntoIterator<Item = (PlannedRead, T, bool)>,
        now: Instant,
    ) {
        let mut has_missed = false;
        for (planned, handle, needs_disk) in batch {
            let read = EarlyRead {
                handle,
                started: now,
                starts_next_batch: needs_disk && !has_missed,
                _place: planned.place,
            };
            has_missed |= needs_disk;
            self.reads.insert(planned.block.chunk, read);
        }
    }

    /// Gives up the reads that have not been asked for within three seconds, and returns them.
    pub fn expire(&mut self, now: Instant) -> Vec<T> {
        let is_old = |_: &_, read: &mut EarlyRead<T>| now.duration_since(read.started) >= MAX_AGE;
        let expired = self.reads.extract_if(is_old);
        expired.map(|(_, read)| read.handle).collect()
    }

    /// How many reads it holds.
    pub fn held(&self) -> usize {
        self.reads.len()
    }
}

/// Keeps a disk's queue full, and spreads the cost of waking a thread thinly over small blocks.
const BATCH: usize = 32;

/// Longer than a busy hard disk takes over two batches.
const MAX_AGE: Duration = Duration::from_secs(3);
