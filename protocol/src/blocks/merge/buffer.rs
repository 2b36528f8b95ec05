use std::fmt;

use bytes::Bytes;

use super::MergeError;
use crate::disks::Lease;

/// The data of one pushed block, from [`Merger::buffer`](super::Merger::buffer). It takes memory as
/// its bytes arrive.
pub struct BlockBuffer {
    len: u64,
    received: u64,
    /// `None` once any byte has found no room.
    data: Option<(Vec<u8>, Lease)>,
}

impl BlockBuffer {
    /// Without `memory`, it discards what it is given.
    pub(super) fn new(len: u64, memory: Option<Lease>) -> Self {
        Self {
            len,
            received: 0,
            data: memory.map(|memory| (Vec::new(), memory)),
        }
    }

    /// Copies the next piece. If there is no room, the block is given up, and will be refused.
    pub fn extend(&mut self, piece: &[u8]) {
        self.received += piece.len() as u64;
        let Some((data, memory)) = &mut self.data else {
            return;
        };
        let needed = data.len() + piece.len();
        if needed > data.capacity() {
            let capacity = (needed * 2).min(self.len as usize).max(needed);
            if !memory.grow(capacity + BLOCK_OVERHEAD - memory.amount()) {
                self.data = None;
                return;
            }
            data.reserve_exact(capacity - data.len());
        }
        data.extend_from_slice(piece);
    }

    /// The same, with no copy if `piece` is the whole block and shares its memory with nothing.
    pub fn extend_with(&mut self, piece: Bytes) {
        if self.received > 0 || piece.len() as u64 != self.len {
            return self.extend(&piece);
        }
        self.received = self.len;
        self.data = self.data.take().and_then(|(_, mut memory)| {
            memory.grow(piece.len() + BLOCK_OVERHEAD).then(|| {
                let mut data = Vec::from(piece);
                data.shrink_to_fit();
                (data, memory)
            })
        });
    }

    /// The bytes that it holds.
    pub fn data(&self) -> &[u8] {
        self.data.as_ref().map_or(&[], |(data, _)| data)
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

/// A block's place in its partition's queue, which may be half empty, and its allocation's header.
const BLOCK_OVERHEAD: usize = 192;
