//! Reads finalized partitions. A chunk is megabytes long, so neither files nor offsets are cached.
//!
//! A partition's three files may lie on three disks. Each is opened and read in one job in its own
//! disk's queue, so a request that waits for a disk holds no descriptor and no other disk's thread.

use std::sync::Arc;

use flintwire_protocol::blocks::merge::{MergedFile, ShuffleMergeId};
use flintwire_protocol::disks::{Lease, Share};
use flintwire_runtime::{Body, Bytes, Failure, MergedBlockMeta};

use super::AppAttempt;
use crate::disks::{Disks, OpenFile};
use crate::{Bitmap, ShuffleIndex};

/// A partition of a finalized merge, which may or may not have files.
pub(super) struct FinalizedPartition<'a> {
    pub(super) disks: &'a Disks,
    pub(super) owner: Arc<AppAttempt>,
    pub(super) merge: ShuffleMergeId,
    pub(super) reduce_id: i32,
}

impl FinalizedPartition<'_> {
    /// A reducer fetches one chunk for each bitmap, so a file that has lost its end, as a power cut
    /// can leave it, would hide rows in silence. The three files must therefore agree. After a
    /// failure, the reducer fetches the original blocks.
    pub(super) async fn meta(&self, memory: Share) -> Result<MergedBlockMeta, Failure> {
        let data_len = self
            .read(MergedFile::Data, |data| Ok(data.stamp.len))
            .await?;
        let num_chunks = self.read(MergedFile::Index, move |file| {
            let index = ShuffleIndex::decode(&read_whole(&file)?).map_err(|e| file.fault(e))?;
            let num_chunks = index.partitions();
            match index.bytes_of(0..num_chunks as i64) {
                Ok(bytes) if bytes == (0..data_len) && num_chunks > 0 => Ok(num_chunks),
                _ => Err(file.fault("it does not end where the data does")),
            }
        });
        let num_chunks = num_chunks.await?;
        let bitmaps = self.read(MergedFile::Meta, move |file| {
            let lease = memory.take(file.stamp.len.min(MAX_FILE_LEN) as usize);
            let _lease = lease.ok_or("Too many merged meta files are waiting to be sent")?;
            let bytes = read_whole(&file)?;
            let bitmaps = Bitmap::decode_all(&bytes).map_err(|error| file.fault(error))?;
            let named = bitmaps
                .iter()
                .filter(|maps| maps.iter().next().is_some())
                .count();
            match [bitmaps.len(), named] == [num_chunks; 2] {
                true => Ok(Bytes::from_owner(UnsentMeta { bytes, _lease })),
                false => Err(file.fault(format_args!(
                    "it has {named} bitmaps for {num_chunks} chunks"
                ))),
            }
        });
        Ok(MergedBlockMeta {
            num_chunks: num_chunks as i32,
            bitmaps: bitmaps.await?,
        })
    }

    pub(super) async fn chunk(&self, chunk_id: i32) -> Result<Body, Failure> {
        let bytes = self.read(MergedFile::Index, move |index| {
            let offset = u64::try_from(chunk_id).map(|id| id * 8).ok();
            let offset = (offset.filter(|offset| offset + 16 <= index.stamp.len))
                .ok_or_else(|| index.fault("it has no such chunk"))?;
            let mut pair = [0; 16];
            index.read_exact_at(&mut pair, offset)?;
            let located = ShuffleIndex::decode(&pair).and_then(|pair| pair.bytes_of(0..1));
            located.map_err(|error| index.fault(error))
        });
        let bytes = bytes.await?;
        let preloaded = move |data: OpenFile| {
            let mut body = data.body(bytes)?;
            body.preload().map_err(|error| data.read_failure(error))?;
            Ok(body)
        };
        self.read(MergedFile::Data, preloaded).await
    }

    async fn read<T: Send + 'static>(
        &self,
        file: MergedFile,
        read: impl FnOnce(OpenFile) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let AppAttempt { app_id, dirs, .. } = &*self.owner;
        let name = self.merge.file_name(app_id, self.reduce_id, file);
        let (queue, path) = self.disks.locate(app_id, &dirs.dirs, &name)?;
        queue.read_file(path, read).await
    }
}

fn read_whole(file: &OpenFile) -> Result<Vec<u8>, Failure> {
    if file.stamp.len > MAX_FILE_LEN {
        return Err(file.fault(format_args!("it has over {MAX_FILE_LEN} bytes")));
    }
    let mut bytes = vec![0; file.stamp.len as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes)
}

/// A meta file counts against its application's share until it has been sent: a connection may ask
/// for thousands at once, and read no answer.
struct UnsentMeta {
    bytes: Vec<u8>,
    _lease: Lease,
}

impl AsRef<[u8]> for UnsentMeta {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// For an index or a meta file. A map takes at most two bytes, so this is room for millions.
const MAX_FILE_LEN: u64 = 4 << 20;
