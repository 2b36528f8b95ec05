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
//! Progress: a batch takes at most a quarter of the free room, so that the next connection finds
//! some too, and the reads of a peer that has stalled expire. A block that was not read ahead is
//! read when it is asked for, so a lack of room costs time and nothing else.

use std::hash::Hash;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{BlockRead, BlockServer};
use crate::wire::ChunkId;

/// The reads that have been started ahead of their requests, each as the caller's handle `T`.
///
/// For each block that a [`BlockServer`] hands out:
///
/// 1. [`take`](Self::take) its read, or else start one.
/// 2. [`plan`](Self::plan) a batch if `take` says so, or if the new read has to wait for a disk.
/// 3. Report the first read of that batch that has to wait with [`handle_miss`](Self::handle_miss).
///
/// Call [`expire`](Self::expire) about once a second.
#[derive(Debug)]
pub struct ReadAhead<T> {
    limit: usize,
    reads: FxHashMap<ChunkId, EarlyRead<T>>,
}

#[derive(Debug)]
struct EarlyRead<T> {
    handle: T,
    started: Instant,
    starts_next_batch: bool,
}

impl<T> ReadAhead<T> {
    /// Holds at most `limit` reads. Below four it plans none.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            reads: FxHashMap::default(),
        }
    }

    /// The read that was started for `block`, if any, and whether to plan the next batch now.
    pub fn take(&mut self, block: &BlockRead) -> Option<(T, bool)> {
        let read = self.reads.remove(&block.chunk)?;
        Some((read.handle, read.starts_next_batch))
    }

    /// Calls `start` for each block to read ahead of `current`, which `connection` has just asked
    /// for, in the order in which they are expected. Chunks of merged partitions are left out.
    pub fn plan<C: Clone + Eq + Hash>(
        &mut self,
        server: &BlockServer<C>,
        connection: &C,
        current: &BlockRead,
        now: Instant,
        mut start: impl FnMut(BlockRead) -> T,
    ) {
        let mut room = BATCH.min((self.limit - self.reads.len()) / 4);
        for block in server.upcoming(connection, current).take(2 * BATCH) {
            if room == 0 {
                break;
            }
            self.reads.entry(block.chunk).or_insert_with(|| {
                room -= 1;
                EarlyRead {
                    handle: start(block),
                    started: now,
                    starts_next_batch: false,
                }
            });
        }
    }

    /// Notes that `block` is the first of its batch that has to wait for a disk.
    pub fn handle_miss(&mut self, block: &BlockRead) {
        if let Some(read) = self.reads.get_mut(&block.chunk) {
            read.starts_next_batch = true;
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
