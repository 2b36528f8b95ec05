//! Push-based shuffle.

mod confinement;
mod live;
mod manual;
mod program;
mod serving;
mod upgrade;

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use flintwire_shuffle::*;
use flintwire_tests::noise;

use crate::support::*;

const MERGE: ShuffleMergeId = ShuffleMergeId::new(1, 0);
const MERGE_DIR: &str = "merge_manager";

/// One attempt of an application that has registered for merging with one service.
#[derive(Clone)]
struct Pusher {
    client: BlockClient,
    address: SocketAddr,
    merge_dirs: DirLayout,
}

impl Pusher {
    async fn of(node: &Node) -> Self {
        Self::register(node.client.clone(), node.address(), &node.layout, MERGE_DIR).await
    }

    async fn register(
        client: BlockClient,
        address: SocketAddr,
        layout: &DirLayout,
        merge_dir: &str,
    ) -> Self {
        let merge_dirs = make_merge_dirs(layout, merge_dir);
        let registered = client.register_for_merging(address, EXEC, layout, merge_dir);
        registered.await.unwrap();
        Self {
            client,
            address,
            merge_dirs,
        }
    }

    async fn push(
        &self,
        merge: ShuffleMergeId,
        map: u32,
        reduce_id: i32,
        len: usize,
    ) -> Result<PushOutcome, BlockError> {
        let blocks = [(reduce_id, block(map, reduce_id, len))];
        let outcomes = self.client.push(self.address, merge, map as i32, blocks);
        Ok(outcomes.await?[0])
    }

    /// Pushes a block for each of the first `partitions`, which must all be accepted.
    async fn push_map(&self, merge: ShuffleMergeId, map: u32, partitions: i32, len: usize) {
        let blocks = (0..partitions).map(|reduce_id| (reduce_id, block(map, reduce_id, len)));
        let outcomes = self.client.push(self.address, merge, map as i32, blocks);
        assert_eq!(
            outcomes.await.unwrap(),
            vec![PushOutcome::Accepted; partitions as usize]
        );
    }

    /// Gives each partition with its maps, after checking the report against what can be read.
    async fn finalize(&self, merge: ShuffleMergeId) -> Vec<(i32, Vec<u32>)> {
        let mut merged = Vec::new();
        for partition in self
            .client
            .finalize_merge(self.address, merge)
            .await
            .unwrap()
        {
            let (reduce_id, maps) = (partition.reduce_id, Vec::from_iter(partition.maps.iter()));
            assert_eq!(self.read(merge, reduce_id).await, maps);
            let data = self.path(merge, reduce_id, MergedFile::Data);
            assert_eq!(data.metadata().unwrap().len(), partition.len);
            merged.push((reduce_id, maps));
        }
        merged
    }

    /// The maps of a partition, each of which must be whole and once in the chunk that names it.
    async fn read(&self, merge: ShuffleMergeId, reduce_id: i32) -> Vec<u32> {
        let (bitmaps, chunks) = self.chunks(merge, reduce_id).await.unwrap();
        let mut all = BTreeSet::new();
        for (bitmap, chunk) in bitmaps.iter().zip(&chunks) {
            let maps = maps_in(chunk, reduce_id);
            assert!(bitmap.iter().eq(maps.iter().copied()));
            assert!(maps.into_iter().all(|map| all.insert(map)));
        }
        let data = fs::read(self.path(merge, reduce_id, MergedFile::Data));
        assert!(data.unwrap() == chunks.concat());
        all.into_iter().collect()
    }

    async fn chunks(
        &self,
        merge: ShuffleMergeId,
        reduce_id: i32,
    ) -> Result<(Vec<Bitmap>, Vec<Vec<u8>>), BlockError> {
        let Self {
            client, address, ..
        } = self;
        let bitmaps = client.merged_chunks(address, merge, reduce_id).await?;
        let wanted = (0..bitmaps.len()).map(|id| (merge.chunk(reduce_id, id as i32), 1));
        let chunks = contents(client.fetch(address, BlockClient::MERGER, wanted)).await;
        Ok((bitmaps, chunks.map_err(|error| error.cause)?))
    }

    fn path(&self, merge: ShuffleMergeId, reduce_id: i32, file: MergedFile) -> PathBuf {
        self.merge_dirs.path(&merge.file_name(APP, reduce_id, file))
    }

    fn file_count(&self) -> usize {
        let entries = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
        let sub_dirs = self
            .merge_dirs
            .dirs()
            .iter()
            .flat_map(|dir| entries(dir.into()));
        sub_dirs.map(|dir| entries(dir.path()).count()).sum()
    }

    /// Files are deleted in the background.
    fn until_file_count(&self, count: usize) {
        let start = std::time::Instant::now();
        while self.file_count() != count {
            assert!(
                start.elapsed() < flintwire_tests::PATIENCE,
                "not {count} files"
            );
            std::thread::sleep(POLL);
        }
    }
}

/// As an executor does before it registers.
pub(crate) fn make_merge_dirs(layout: &DirLayout, name: &str) -> DirLayout {
    let beside = |dir| Path::new(dir).with_file_name(name).display().to_string();
    let dirs = DirLayout::new(layout.dirs().iter().map(beside), layout.sub_dirs()).unwrap();
    for dir in dirs.dirs() {
        for sub_dir in 0..dirs.sub_dirs() {
            fs::create_dir_all(format!("{dir}/{sub_dir:02x}")).unwrap();
        }
    }
    dirs
}

/// It starts with its map and its length, which take eight of its bytes.
fn block(map: u32, reduce_id: i32, len: usize) -> Vec<u8> {
    let rest = noise(u64::from(map) << 32 | reduce_id as u64, len - 8);
    [&map.to_be_bytes()[..], &(len as u32).to_be_bytes(), &rest].concat()
}

/// In ascending order. The chunk must consist of whole [`block`]s.
fn maps_in(mut chunk: &[u8], reduce_id: i32) -> Vec<u32> {
    let mut maps = Vec::new();
    while !chunk.is_empty() {
        let [map, len] = [0, 4].map(|at| u32::from_be_bytes(chunk[at..at + 4].try_into().unwrap()));
        assert!(chunk.split_off(..len as usize).unwrap() == block(map, reduce_id, len as usize));
        maps.push(map);
    }
    maps.sort_unstable();
    maps
}
