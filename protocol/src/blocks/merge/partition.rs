use std::mem;

use bytes::{Buf, BufMut};
use roaring::RoaringBitmap;

use super::job::{BlockEntry, Receipt};
use super::shuffle::Shares;
use super::{BlockBuffer, MergeError, MergeStep, MergeTicket, MergedPartition, ShuffleMergeId};
use crate::disks::Lease;

/// A partition that is being merged.
#[derive(Debug)]
pub(super) struct Partition {
    /// The maps that are committed, in a job, or queued.
    maps: RoaringBitmap,
    queued_entries: Vec<BlockEntry>,
    queued_data: Vec<BlockBuffer>,
    /// The bytes that are committed. Zero means that the files have yet to be created.
    len: u64,
    /// The offset and the committed maps of the chunk that is not yet full.
    chunk_start: u64,
    chunk_maps: RoaringBitmap,
    /// What the index and the meta file will say of the full chunks.
    index: Vec<u8>,
    meta: Vec<u8>,
    io_errors: u32,
    bookkeeping: Lease,
    _place: Lease,
}

impl Partition {
    pub(super) fn new(place: Lease, bookkeeping: Lease) -> Self {
        Self {
            maps: RoaringBitmap::new(),
            queued_entries: Vec::new(),
            queued_data: Vec::new(),
            len: 0,
            chunk_start: 0,
            chunk_maps: RoaringBitmap::new(),
            index: 0u64.to_be_bytes().into(),
            meta: Vec::new(),
            io_errors: 0,
            bookkeeping,
            _place: place,
        }
    }

    /// Nothing may be queued or in a job.
    pub(super) fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.put_u64(self.len);
        bytes.put_u64(self.chunk_start);
        bytes.put_u32(self.io_errors);
        bytes.put_u32(self.bookkeeping.amount().try_into().unwrap_or(u32::MAX));
        for file in [&self.index, &self.meta] {
            bytes.put_u64(file.len() as u64);
            bytes.put_slice(file);
        }
        for maps in [&self.maps, &self.chunk_maps] {
            (maps.serialize_into(&mut *bytes)).expect("writing to a Vec cannot fail");
        }
    }

    pub(super) fn decode(bytes: &mut &[u8], shares: &Shares) -> Option<Self> {
        let (len, chunk_start) = (bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
        let (io_errors, memory) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
        let mut file = || {
            let len = bytes.try_get_u64().ok()?.try_into().ok()?;
            bytes.split_off(..len).map(Vec::from)
        };
        let (index, meta) = (file()?, file()?);
        let bookkeeping = shares.bookkeeping.take_past_limit(memory as usize);
        (chunk_start <= len).then_some(Self {
            maps: RoaringBitmap::deserialize_from(&mut *bytes).ok()?,
            chunk_maps: RoaringBitmap::deserialize_from(&mut *bytes).ok()?,
            len,
            chunk_start,
            index,
            meta,
            io_errors,
            ..Self::new(shares.partitions.take_past_limit(1), bookkeeping)
        })
    }

    pub(super) fn has_map(&self, map_index: u32) -> bool {
        self.maps.contains(map_index)
    }

    pub(super) fn has_files(&self) -> bool {
        self.len > 0
    }

    pub(super) fn has_queue(&self) -> bool {
        !self.queued_entries.is_empty()
    }

    pub(super) fn tickets(&self) -> impl Iterator<Item = MergeTicket> {
        self.queued_entries.iter().filter_map(|entry| entry.ticket)
    }

    /// Checks that one more map may be queued, and pays for remembering it.
    pub(super) fn admit(&mut self, map_index: u32, threshold: u32) -> Result<(), MergeError> {
        if self.io_errors > threshold {
            return Err(MergeError::TooManyErrors);
        }
        let mut neighbours = self.maps.range(map_index & !0xffff..=map_index | 0xffff);
        let cost = match neighbours.next() {
            Some(_) => MAP_COST,
            None => CONTAINER_COST,
        };
        match self.bookkeeping.grow(cost) {
            true => Ok(()),
            false => Err(MergeError::NoRoom("bookkeeping")),
        }
    }

    pub(super) fn queue(&mut self, entry: BlockEntry, data: BlockBuffer) {
        self.maps.insert(entry.map_index);
        self.queued_entries.push(entry);
        self.queued_data.push(data);
    }

    /// The bytes that are queued.
    pub(super) fn queue_len(&self) -> u64 {
        self.queued_entries.iter().map(|entry| entry.len).sum()
    }

    /// The step that writes the whole queue. The one before must be done.
    pub(super) fn append(&mut self, merge: ShuffleMergeId, reduce_id: i32) -> (MergeStep, Receipt) {
        let step = MergeStep::Append {
            merge,
            reduce_id,
            create: !self.has_files(),
            offset: self.len,
            blocks: mem::take(&mut self.queued_data),
        };
        let receipt = Receipt::Append {
            merge,
            reduce_id,
            blocks: mem::take(&mut self.queued_entries),
        };
        (step, receipt)
    }

    pub(super) fn commit(&mut self, blocks: &[BlockEntry], min_chunk_size: u64) {
        for block in blocks {
            self.len += block.len;
            self.chunk_maps.insert(block.map_index);
            if self.len - self.chunk_start >= min_chunk_size {
                self.end_chunk();
            }
        }
    }

    /// Forgets blocks whose write failed, so that they are not reported and may be pushed again.
    pub(super) fn lose(&mut self, blocks: &[BlockEntry], cause: String) -> MergeError {
        self.io_errors = self.io_errors.saturating_add(1);
        for block in blocks {
            self.maps.remove(block.map_index);
        }
        match self.has_files() {
            true => MergeError::CannotWrite(cause),
            false => MergeError::CannotCreate(cause),
        }
    }

    /// The step that completes the files, if any block is committed. Nothing may be queued or in a job.
    pub(super) fn seal(
        mut self,
        merge: ShuffleMergeId,
        reduce_id: i32,
    ) -> Option<(MergeStep, Receipt)> {
        if !self.has_files() {
            return None;
        }
        if self.len > self.chunk_start {
            self.end_chunk();
        }
        self.maps.optimize();
        let partition = MergedPartition {
            reduce_id,
            maps: crate::blocks::Bitmap(self.maps),
            len: self.len,
        };
        let step = MergeStep::Seal {
            merge,
            reduce_id,
            len: self.len,
            meta: self.meta,
            index: self.index,
        };
        Some((step, Receipt::Seal(merge, partition)))
    }

    fn end_chunk(&mut self) {
        let maps = mem::take(&mut self.chunk_maps);
        maps.serialize_into(&mut self.meta)
            .expect("writing to a Vec cannot fail");
        self.index.extend(self.len.to_be_bytes());
        self.chunk_start = self.len;
        (self.bookkeeping).resize(self.bookkeeping.amount() + CHUNK_COST);
    }
}

/// Two bytes in the partition's bitmap, and two in its chunk's.
const MAP_COST: usize = 4;
/// A bitmap keeps each range of 65,536 members in an allocation of its own.
const CONTAINER_COST: usize = 192;
/// An offset and the header of a bitmap, in vectors that may be half empty.
const CHUNK_COST: usize = 48;
