//! Limits whose shares come back when their holder is dropped, so that no path can leak one.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::MergeError;

/// The memory that a [`Merger`](super::Merger) has for blocks. Clones share it, so a connection
/// can receive a block without access to the merger.
#[derive(Debug, Clone)]
pub struct BufferBudget(pub(super) Arc<Budget>);

impl BufferBudget {
    /// A buffer for a block that is announced to have `len` bytes. It takes memory as they arrive.
    pub fn block(&self, len: u64) -> BlockBuffer {
        BlockBuffer {
            len,
            received: 0,
            data: (len <= self.0.limit as u64 / 4).then(Vec::new),
            share: self.0.share(),
        }
    }

    /// Whether enough waits in memory to be worth writing.
    pub(super) fn should_write(&self) -> bool {
        self.0.used() > self.0.limit / 8
    }

    /// Whether blocks arrive faster than they are written.
    pub(super) fn is_behind(&self) -> bool {
        self.0.used() > self.0.limit / 4
    }
}

/// The data of one pushed block.
pub struct BlockBuffer {
    len: u64,
    received: u64,
    /// `None` once any byte has found no room.
    data: Option<Vec<u8>>,
    share: Share,
}

impl BlockBuffer {
    /// Copies the next piece. If there is no room, the block is given up, and will be refused.
    pub fn extend(&mut self, piece: &[u8]) {
        self.received += piece.len() as u64;
        let Some(data) = &mut self.data else { return };
        let needed = data.len() + piece.len();
        if needed > data.capacity() {
            let capacity = (needed * 2).min(self.len as usize).max(needed);
            if !self
                .share
                .grow(capacity + BLOCK_OVERHEAD - self.share.amount)
            {
                self.data = None;
                self.share = self.share.budget.share();
                return;
            }
            data.reserve_exact(capacity - data.len());
        }
        data.extend_from_slice(piece);
    }

    /// The bytes that it holds.
    pub fn data(&self) -> &[u8] {
        self.data.as_deref().unwrap_or_default()
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn check_whole(&self) -> Result<(), MergeError> {
        match self.data {
            _ if self.received != self.len => Err(MergeError::Incomplete),
            None => Err(MergeError::NoRoom("buffered bytes")),
            Some(_) => Ok(()),
        }
    }
}

impl fmt::Debug for BlockBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BlockBuffer({} of {} bytes)", self.received, self.len)
    }
}

#[derive(Debug)]
pub(super) struct Budget {
    used: AtomicUsize,
    limit: usize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        Arc::new(Self { used, limit })
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// An empty share.
    pub(super) fn share(self: &Arc<Self>) -> Share {
        let budget = self.clone();
        Share { budget, amount: 0 }
    }

    pub(super) fn take(self: &Arc<Self>, amount: usize) -> Option<Share> {
        let mut share = self.share();
        share.grow(amount).then_some(share)
    }
}

/// Part of a [`Budget`].
#[derive(Debug)]
pub(super) struct Share {
    budget: Arc<Budget>,
    amount: usize,
}

impl Share {
    /// Says whether there was room.
    pub(super) fn grow(&mut self, more: usize) -> bool {
        let Budget { used, limit } = &*self.budget;
        let within_limit = |used: usize| used.checked_add(more).filter(|sum| sum <= limit);
        let has_grown = used.fetch_update(Relaxed, Relaxed, within_limit).is_ok();
        self.amount += if has_grown { more } else { 0 };
        has_grown
    }

    /// For what exists already, and so cannot be refused.
    pub(super) fn grow_past_limit(&mut self, more: usize) {
        self.budget.used.fetch_add(more, Relaxed);
        self.amount += more;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.amount, Relaxed);
    }
}

/// A block's place in its partition's queue, which may be half empty, and its allocation's header.
const BLOCK_OVERHEAD: usize = 192;
