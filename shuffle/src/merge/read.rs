//! Reads finalized partitions. A chunk is megabytes long, so neither files nor offsets are cached.
//!
//! A partition's three files may lie on three disks. Each is opened and read in one job in its own
//! disk's queue, so a request that waits for a disk holds no descriptor and no other disk's thread.

use std::ops::Range;
use std::sync::Arc;

use flintwire_protocol::blocks::merge::{MergedFile, ShuffleMergeId};
use flintwire_runtime::{Body, Failure, MergedBlockMeta};

use super::records::{AppAttempt, path_of};
use super::unsent::Unsent;
use crate::ShuffleIndex;
use crate::disk::{OpenFile, Registry, Storage};

/// A partition of a finalized merge, which may or may not have files.
pub(super) struct FinalizedPartition<'a> {
    pub(super) storage: &'a Storage,
    pub(super) registry: &'a Registry,
    pub(super) owner: Arc<AppAttempt>,
    pub(super) id: (ShuffleMergeId, i32),
}

impl FinalizedPartition<'_> {
    pub(super) async fn meta(&self, unsent: Unsent) -> Result<MergedBlockMeta, Failure> {
        let summary = self.read(MergedFile::Index, |index| {
            let num_chunks = i32::try_from(index.stamp.len / 8).map_or(0, |offsets| offsets - 1);
            let mismatch = index.fault("it does not end where the data does");
            Ok((num_chunks, locate(&index, num_chunks - 1)?.end, mismatch))
        });
        let (num_chunks, end, mismatch) = summary.await?;
        // An index that has lost its end, as a power cut can leave it, would hide chunks in silence.
        if end
            != self
                .read(MergedFile::Data, |data| Ok(data.stamp.len))
                .await?
        {
            return Err(mismatch);
        }
        let bitmaps = self.read(MergedFile::Meta, move |meta| {
            if meta.stamp.len > MAX_META_LEN {
                return Err(meta.fault(format_args!("it has over {MAX_META_LEN} bytes")));
            }
            unsent.admit(meta.stamp.len as usize, |bytes| {
                meta.read_exact_at(bytes, 0)
            })
        });
        Ok(MergedBlockMeta {
            num_chunks,
            bitmaps: bitmaps.await?,
        })
    }

    pub(super) async fn chunk(&self, chunk_id: i32) -> Result<Body, Failure> {
        let bytes = self.read(MergedFile::Index, move |index| locate(&index, chunk_id));
        let bytes = bytes.await?;
        let path = path_of(self.registry, &self.owner, self.id, MergedFile::Data)?;
        self.storage
            .body(&self.owner.dirs.places, path, bytes)
            .await
    }

    async fn read<T: Send + 'static>(
        &self,
        file: MergedFile,
        read: impl FnOnce(OpenFile) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let path = path_of(self.registry, &self.owner, self.id, file)?;
        self.storage.read(&self.owner.dirs.places, path, read).await
    }
}

/// Blocks on the disk.
fn locate(index: &OpenFile, chunk_id: i32) -> Result<Range<u64>, Failure> {
    let offset = u64::try_from(chunk_id).map(|id| id * 8).ok();
    let offset = (offset.filter(|offset| offset + 16 <= index.stamp.len))
        .ok_or_else(|| index.fault("it has no such chunk"))?;
    let mut pair = [0; 16];
    index.read_exact_at(&mut pair, offset)?;
    let located = ShuffleIndex::decode(&pair).and_then(|pair| pair.bytes_of(0..1));
    located.map_err(|error| index.fault(error))
}

/// It is sent from memory. A map takes at most two bytes, so this is room for millions.
const MAX_META_LEN: u64 = 4 << 20;
