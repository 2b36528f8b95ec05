//! The map outputs that every service serves.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flintwire_tests::noise;
use flintwire_tokio::Bytes;
use flintwire_tokio::protocol::blocks::{BlockMessage, DirLayout, MapOutputId};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

pub(crate) const APP: &str = "bench";
pub(crate) const EXECUTOR: &str = "1";
const SUB_DIRS: i32 = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Shuffle {
    pub(crate) id: i32,
    pub(crate) maps: u32,
    pub(crate) partitions: u32,
    pub(crate) block_size: usize,
}

impl Shuffle {
    pub(crate) const SMALL: Self = Self {
        id: 0,
        maps: 16,
        partitions: 256,
        block_size: 4 << 10,
    };
    pub(crate) const MEDIUM: Self = Self {
        id: 1,
        maps: 10,
        partitions: 500,
        block_size: 32 << 10,
    };
    pub(crate) const LARGE: Self = Self {
        id: 2,
        maps: 16,
        partitions: 8,
        block_size: 1 << 20,
    };
    /// As one reducer sees a shuffle: no two blocks share a file.
    pub(crate) const SCATTERED: Self = Self {
        id: 3,
        maps: 1024,
        partitions: 1,
        block_size: 4 << 10,
    };
    pub(crate) const HUGE: Self = Self {
        id: 4,
        maps: 8,
        partitions: 4,
        block_size: 4 << 20,
    };
    /// Written only by the rows that need it.
    pub(crate) const COLD: Self = Self {
        id: 5,
        maps: 1500,
        partitions: 4,
        block_size: 32 << 10,
    };
    /// Written only by the rows that need it.
    pub(crate) const WIDE: Self = Self {
        id: 6,
        maps: 200,
        partitions: 256,
        block_size: 8000,
    };
    const ALL: [Self; 5] = [
        Self::SMALL,
        Self::MEDIUM,
        Self::LARGE,
        Self::SCATTERED,
        Self::HUGE,
    ];

    pub(crate) fn with_block_size(size: usize) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|shuffle| shuffle.block_size == size)
            .context("no shuffle has that block size")
    }

    /// Each map and partition, in the order in which every client asks for them.
    pub(crate) fn blocks(self) -> impl Iterator<Item = (u32, u32)> + Clone {
        (0..self.maps * self.partitions)
            .map(move |index| (index / self.partitions, index % self.partitions))
    }

    pub(crate) fn output(self, map: u32) -> MapOutputId {
        MapOutputId::new(self.id, map.into())
    }

    pub(crate) fn data_file(self, local_dir: &Path, map: u32) -> PathBuf {
        locate(local_dir, &self.output(map).data_file())
    }

    pub(crate) fn index_file(self, local_dir: &Path, map: u32) -> PathBuf {
        locate(local_dir, &self.output(map).index_file())
    }
}

pub(crate) struct ShuffleFiles(TempDir);

impl ShuffleFiles {
    pub(crate) fn write() -> Result<Self> {
        let files = Self(TempDir::new()?);
        (Shuffle::ALL.into_iter()).try_for_each(|shuffle| files.add(shuffle))?;
        Ok(files)
    }

    pub(crate) fn add(&self, shuffle: Shuffle) -> Result<()> {
        let data = noise(1, shuffle.partitions as usize * shuffle.block_size);
        let offsets = (0..=u64::from(shuffle.partitions))
            .map(|partition| partition * shuffle.block_size as u64);
        let index: Vec<u8> = offsets.flat_map(u64::to_be_bytes).collect();
        for output in (0..shuffle.maps).map(|map| shuffle.output(map)) {
            for (name, content) in [(output.data_file(), &data), (output.index_file(), &index)] {
                let path = locate(&self.local_dir(), &name);
                fs::create_dir_all(path.parent().context("no directory")?)?;
                fs::write(path, content)?;
            }
        }
        // Writing them back must not overlap with a measurement.
        Ok(rustix::fs::syncfs(fs::File::open(self.root())?)?)
    }

    /// Drops a shuffle's files from the page cache.
    pub(crate) fn evict(&self, shuffle: Shuffle) -> Result<()> {
        let dir = self.local_dir();
        for map in 0..shuffle.maps {
            for path in [shuffle.index_file(&dir, map), shuffle.data_file(&dir, map)] {
                fadvise(fs::File::open(path)?, 0, None, Advice::DontNeed)?;
            }
        }
        Ok(())
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn local_dir(&self) -> PathBuf {
        self.root().join("blockmgr-bench")
    }

    pub(crate) fn registration(&self, executor: &str) -> Bytes {
        let message = BlockMessage::RegisterExecutor {
            app_id: APP.into(),
            exec_id: executor.into(),
            local_dirs: vec![self.local_dir().display().to_string()],
            sub_dirs_per_local_dir: SUB_DIRS,
            shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".into(),
        };
        message.to_bytes()
    }
}

fn locate(local_dir: &Path, name: &str) -> PathBuf {
    DirLayout::new([local_dir.display().to_string()], SUB_DIRS)
        .expect("the layout is valid")
        .path(name)
}
