//! One stage of push-based shuffle: maps push, the driver finalizes, and reducers read.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use fastrand::Rng;
use flintwire_shuffle::{
    BlockClient, BlockError, MergedFile, MergedPartition, PushOutcome, ShuffleMergeId,
};
use futures::future::join_all;

use crate::data::{Data, Piece};
use crate::disk;
use crate::journal::Watch;
use crate::outcome::Outcome;

const PARTITIONS: usize = 3;
const MAX_MAPS: usize = 6;
pub(crate) const MAX_FILES: usize = PARTITIONS * MergedFile::ALL.len();

pub(crate) struct Stage<'a> {
    pub(crate) client: &'a BlockClient,
    pub(crate) address: SocketAddr,
    pub(crate) id: ShuffleMergeId,
    pub(crate) data: &'a Data,
    pub(crate) disk_faults: Watch,
    pub(crate) node_faults: Watch,
}

/// The blocks of one map. Each is pushed behind one byte, the map's index, since a chunk's bitmap
/// does not say in which order its blocks lie.
type Map = [Piece; PARTITIONS];

impl Stage<'_> {
    /// Gives the number of bytes that were verified, if every block was merged.
    pub(crate) async fn run(&self, rng: &mut Rng) -> Result<usize, Outcome> {
        let count = rng.usize(1..=MAX_MAPS);
        let mut map = |_| [(); PARTITIONS].map(|()| Piece::up_to(18, rng));
        let maps = Vec::from_iter((0..count).map(&mut map));

        // As in Spark, a push that fails does not stop the stage. Some maps push twice.
        let pushers = (0..count).chain(rng.usize(..=count)..count);
        let pushes = join_all(pushers.map(|index| self.push(index, &maps[index]))).await;
        let accepted = Vec::from_iter(pushes.iter().flatten().flatten().copied());
        pushes.into_iter().reduce(Result::or).unwrap()?;

        let partitions = self.client.finalize_merge(self.address, self.id).await;
        let partitions = partitions.map_err(|error| self.explain_finalization(error))?;
        if !self.disk_faults.saw_fault() && !self.node_faults.saw_fault() {
            for map in accepted {
                let has_map = |found: &&MergedPartition| found.maps.iter().any(|m| m == map);
                let merged = partitions.iter().filter(has_map).count();
                assert_eq!(merged, PARTITIONS, "blocks of map {map} in {:?}", self.id);
            }
        }
        let (mut blocks, mut bytes) = (0, 0);
        for partition in &partitions {
            let read = self.read(partition, &maps).await;
            blocks += read.map_err(|error| self.explain(error))?;
            bytes += partition.len as usize;
        }
        // Otherwise the next stage, which has a higher merge id, makes the service delete the files.
        if rng.bool() {
            self.client.remove_merge(self.address, self.id).await?;
        }
        match blocks == count * PARTITIONS {
            true => Ok(bytes),
            false => Err(Outcome::Partial),
        }
    }

    /// Gives the map's index, if the service has accepted all its blocks.
    async fn push(&self, index: usize, map: &Map) -> Result<Option<u32>, Outcome> {
        let blocks = map.map(|piece| [&[index as u8], &*self.data.bytes(piece)].concat());
        let push = (self.client).push(self.address, self.id, index as i32, (0..).zip(blocks));
        let mut accepted = Some(index as u32);
        for outcome in push.await.map_err(|error| self.explain(error))? {
            match outcome {
                PushOutcome::Accepted => {}
                PushOutcome::Collision => accepted = None,
                _ => panic!("a push to {:?} is {outcome:?}", self.id),
            }
        }
        Ok(accepted)
    }

    fn explain(&self, error: BlockError) -> Outcome {
        disk::explain(error, &self.disk_faults)
    }

    fn explain_finalization(&self, error: BlockError) -> Outcome {
        match error.to_string() {
            // The service was killed after the last push, and knows only the stage before.
            text if text.contains("already been finalized") && self.node_faults.saw_fault() => {
                Outcome::Closed
            }
            text if text.contains("write the store: timed out") => Outcome::TimedOut,
            _ => self.explain(error),
        }
    }

    /// Checks that each map that is reported is whole and once in the chunk whose bitmap names it,
    /// and gives their number.
    async fn read(&self, partition: &MergedPartition, maps: &[Map]) -> Result<usize, BlockError> {
        let (client, reduce_id) = (self.client, partition.reduce_id);
        let bitmaps = client.merged_chunks(self.address, self.id, reduce_id);
        let bitmaps = bitmaps.await?;
        let wanted = (0..bitmaps.len() as i32).map(|n| (self.id.chunk(reduce_id, n), 64 << 10));
        let mut chunks = client.fetch(self.address, BlockClient::MERGER, wanted);
        let (mut all, mut len) = (BTreeSet::new(), 0);
        for bitmap in &bitmaps {
            let chunk = chunks.next_block().await.map_err(|error| error.cause)?;
            let chunk = chunk.expect("a chunk is missing").into_bytes();
            let found = self.check_chunk(&chunk, maps, reduce_id as usize);
            assert_eq!(found, Vec::from_iter(bitmap.iter()), "the maps of a chunk");
            assert!(found.iter().all(|&map| all.insert(map)), "a map twice");
            len += chunk.len() as u64;
        }
        assert_eq!(all, partition.maps.iter().collect(), "the reported maps");
        assert_eq!(len, partition.len, "the reported length");
        Ok(all.len())
    }

    /// Gives the maps whose blocks make up `chunk`, in ascending order.
    fn check_chunk(&self, mut chunk: &[u8], maps: &[Map], partition: usize) -> Vec<u32> {
        let mut found = Vec::new();
        while let Some(&index) = chunk.split_off_first() {
            let piece = maps[usize::from(index)][partition];
            let block = chunk.split_off(..piece.len).expect("a block is cut short");
            self.data.check(piece, block);
            found.push(index.into());
        }
        found.sort_unstable();
        found
    }
}
