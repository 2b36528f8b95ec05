//! Reads finalized partitions. A chunk is megabytes long, so neither files nor offsets are cached.

use std::sync::Arc;

use flintwire_protocol::blocks::merge::{MergedFile, ShuffleMergeId};
use flintwire_runtime::{Body, Bytes, Failure, MergedBlockMeta, Transport};

use super::records::{AppAttempt, path_of};
use crate::ShuffleIndex;
use crate::disk::{OpenFile, Registry};

/// A partition of a finalized merge, which may or may not have files.
pub(super) struct FinalizedPartition<'a> {
    pub(super) transport: &'a Transport,
    pub(super) registry: &'a Registry,
    pub(super) owner: Arc<AppAttempt>,
    pub(super) id: (ShuffleMergeId, i32),
}

impl FinalizedPartition<'_> {
    pub(super) async fn meta(&self) -> Result<MergedBlockMeta, Failure> {
        let index = self.open(MergedFile::Index).await?;
        let num_chunks = i32::try_from(index.stamp.len / 8).map_or(0, |offsets| offsets - 1);
        // An index that has lost its end, as a power cut can leave it, would hide chunks in silence.
        let end = self.locate(&index, num_chunks - 1).await?.end;
        if end != self.open(MergedFile::Data).await?.stamp.len {
            return Err(index.fault("it does not end where the data does"));
        }
        let meta = self.open(MergedFile::Meta).await?;
        if meta.stamp.len > MAX_META_LEN {
            return Err(meta.fault(format_args!("it has over {MAX_META_LEN} bytes")));
        }
        let bitmaps = self.read(&meta, 0, meta.stamp.len as usize).await?;
        Ok(MergedBlockMeta {
            num_chunks,
            bitmaps,
        })
    }

    pub(super) async fn chunk(&self, chunk_id: i32) -> Result<Body, Failure> {
        let index = self.open(MergedFile::Index).await?;
        let bytes = self.locate(&index, chunk_id).await?;
        self.open(MergedFile::Data).await?.body(bytes)
    }

    async fn locate(
        &self,
        index: &OpenFile,
        chunk_id: i32,
    ) -> Result<std::ops::Range<u64>, Failure> {
        let offset = u64::try_from(chunk_id).map(|id| id * 8).ok();
        let offset = (offset.filter(|offset| offset + 16 <= index.stamp.len))
            .ok_or_else(|| index.fault("it has no such chunk"))?;
        let pair = ShuffleIndex::decode(&self.read(index, offset, 16).await?);
        (pair.and_then(|pair| pair.bytes_of(0..1))).map_err(|error| index.fault(error))
    }

    async fn open(&self, file: MergedFile) -> Result<OpenFile, Failure> {
        let path = path_of(self.registry, &self.owner, self.id, file)?;
        OpenFile::open(self.transport, path).await
    }

    async fn read(&self, file: &OpenFile, offset: u64, len: usize) -> Result<Bytes, Failure> {
        let bytes = self.transport.read_file(&file.file, offset, len).await;
        bytes.map_err(|error| file.read_failure(error))
    }
}

/// It is sent from memory. A map takes at most two bytes, so this is room for millions.
const MAX_META_LEN: u64 = 4 << 20;
