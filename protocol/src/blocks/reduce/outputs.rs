use std::collections::BTreeMap;
use std::sync::Arc;

use super::status::{BlockSizes, MAX_PARTITIONS, size_of_byte};
use super::{Location, MapStatus, MergeStatus};

/// All that a driver knew about one shuffle when it was asked. Cloning is cheap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapOutputs {
    shuffle_id: i32,
    maps: Arc<[Option<MapStatus>]>,
    merges: Arc<[Option<MergeStatus>]>,
}

/// The estimated bytes of a shuffle, summed in two ways.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sizes<'a> {
    /// The bytes of each partition.
    pub by_partition: Vec<u64>,
    /// For each executor, the number of its maps and their bytes.
    pub by_location: BTreeMap<&'a Location, (usize, u64)>,
}

impl MapOutputs {
    /// A shuffle with these statuses. `merges` is empty without push-based shuffle.
    pub fn new(
        shuffle_id: i32,
        maps: Vec<Option<MapStatus>>,
        merges: Vec<Option<MergeStatus>>,
    ) -> Self {
        Self {
            shuffle_id,
            maps: maps.into(),
            merges: merges.into(),
        }
    }

    /// The shuffle.
    pub fn shuffle_id(&self) -> i32 {
        self.shuffle_id
    }

    /// The status of each map, by its index. It is `None` while the map has no output.
    pub fn maps(&self) -> &[Option<MapStatus>] {
        &self.maps
    }

    /// The merged part of each partition. The list is empty without push-based shuffle.
    pub fn merges(&self) -> &[Option<MergeStatus>] {
        &self.merges
    }

    /// How many partitions there are, if the statuses say. Above 2,000 partitions, and before any
    /// map has finished, they do so only with push-based shuffle.
    pub fn partitions(&self) -> Option<usize> {
        let count = |status: &MapStatus| match &status.sizes {
            BlockSizes::Each(bytes) => Some(bytes.len()),
            BlockSizes::Averaged { .. } => None,
        };
        let merged = Some(self.merges.len()).filter(|&count| count > 0);
        self.maps.iter().flatten().find_map(count).or(merged)
    }

    /// How many partitions there must be at least, for when [`partitions`](Self::partitions) is
    /// `None`: up to the last that some map lists as empty or as huge.
    pub fn min_partitions(&self) -> usize {
        let counts = self
            .maps
            .iter()
            .flatten()
            .map(|map| map.sizes.min_partitions());
        counts.max().unwrap_or(0)
    }

    /// Sums the blocks of the first `partitions` partitions, of 16,777,216 at most.
    pub fn sizes(&self, partitions: usize) -> Sizes<'_> {
        let count = partitions.min(MAX_PARTITIONS);
        // How each partition differs from the one before, so that a run of equal blocks is one step.
        let mut steps = vec![0_i128; count + 1];
        let mut by_location = BTreeMap::<_, (usize, u64)>::new();
        for map in self.maps.iter().flatten() {
            let mut total = 0;
            let mut add = |start: usize, end: usize, size: i128| {
                let (start, end) = (start.min(count), end.min(count));
                steps[start] += size;
                steps[end] -= size;
                total += size * (end - start) as i128;
            };
            match &map.sizes {
                BlockSizes::Each(bytes) => (bytes.iter().enumerate())
                    .for_each(|(at, &byte)| add(at, at + 1, size_of_byte(byte).into())),
                BlockSizes::Averaged {
                    empty,
                    average,
                    huge,
                } => {
                    let average = i128::from(*average);
                    add(0, count, average);
                    for run in empty.runs() {
                        add(*run.start() as usize, *run.end() as usize + 1, -average);
                    }
                    for &at in huge.keys().filter(|&&at| !empty.0.contains(at)) {
                        add(
                            at as usize,
                            at as usize + 1,
                            i128::from(map.size(at)) - average,
                        );
                    }
                }
            }
            let (maps, bytes) = by_location.entry(map.location()).or_default();
            (*maps, *bytes) = (*maps + 1, bytes.saturating_add(clamp(total)));
        }
        let by_partition = steps[..count].iter().scan(0, |size, step| {
            *size += step;
            Some(clamp(*size))
        });
        Sizes {
            by_partition: by_partition.collect(),
            by_location,
        }
    }
}

fn clamp(bytes: i128) -> u64 {
    bytes.try_into().unwrap_or(u64::MAX)
}
