use std::ops::Range;
use std::sync::Arc;

use flintwire_runtime::Failure;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::ShuffleIndex;
use crate::disks::{OpenFile, Stamp};

/// The offsets of index files. They are found by a file's stamp and not by its path, so those of a
/// removed or rewritten file cannot be reached, and just age out.
#[derive(Debug)]
pub(super) struct IndexCache {
    cache: Cache<Stamp, Arc<ShuffleIndex>, Memory>,
    max_file_len: u64,
}

impl IndexCache {
    pub(super) fn new(bytes: u64) -> Self {
        let expected_entries = (bytes / 4096).clamp(1, 1 << 16) as usize;
        let cache = Cache::with_weighter(expected_entries, bytes, Memory);
        let max_file_len = MAX_FILE_LEN.min(cache.shard_capacity() / 2);
        Self {
            cache,
            max_file_len,
        }
    }

    pub(super) fn bytes_used(&self) -> u64 {
        self.cache.weight()
    }

    /// Where `partitions` lie in the data file, if the offsets of the index `file` are in memory.
    pub(super) fn locate_cached(
        &self,
        file: &OpenFile,
        partitions: Range<i64>,
    ) -> Option<Result<Range<u64>, Failure>> {
        let located = self.cache.get(&file.stamp)?.bytes_of(partitions);
        Some(located.map_err(|error| file.fault(error)))
    }

    /// The same, by reading the file.
    pub(super) fn locate_blocking(
        &self,
        file: &OpenFile,
        partitions: Range<i64>,
    ) -> Result<Range<u64>, Failure> {
        let len = file.stamp.len;
        if len > self.max_file_len.max(PAGE) {
            // Too large to keep, so only the two offsets that matter are read.
            let Range { start, end } = partitions;
            if start < 0 || end < start || end as u64 >= len / 8 {
                return Err(file.fault(format_args!("partitions {partitions:?} are out of bounds")));
            }
            let mut pair = [0; 16];
            file.read_exact_at(&mut pair[..8], start as u64 * 8)?;
            file.read_exact_at(&mut pair[8..], end as u64 * 8)?;
            let located = ShuffleIndex::decode(&pair).and_then(|pair| pair.bytes_of(0..1));
            return located.map_err(|error| file.fault(error));
        }
        let (is_settled, mut content) = (file.stamp.is_settled(), vec![0; len as usize]);
        file.read_exact_at(&mut content, 0)?;
        let index = ShuffleIndex::decode(&content).map_err(|error| file.fault(error))?;
        let located = index.bytes_of(partitions);
        if is_settled {
            self.cache.insert(file.stamp, Arc::new(index));
        }
        located.map_err(|error| file.fault(error))
    }
}

#[derive(Debug, Clone)]
struct Memory;

impl Weighter<Stamp, Arc<ShuffleIndex>> for Memory {
    fn weight(&self, stamp: &Stamp, _: &Arc<ShuffleIndex>) -> u64 {
        stamp.len + ENTRY_OVERHEAD
    }
}

/// Besides its offsets, an entry takes two allocations and a slot in tables that may be half empty.
const ENTRY_OVERHEAD: u64 = 256;

/// 32,768 partitions. Reading more for one block would cost more than the cache saves.
const MAX_FILE_LEN: u64 = (256 << 10) + 8;

/// Reading less than this saves nothing.
const PAGE: u64 = 4096;
