use std::mem::discriminant;

use super::Refusal;
use crate::blocks::{BlockId, BlockIdError, MapOutputId};

/// The blocks of a stream, in about the room that they took in the request.
#[derive(Debug)]
pub(super) enum BlockList {
    /// Partitions, grouped by map.
    Partitions {
        shuffle_id: i32,
        ids: Groups<i64>,
    },
    /// Chunks of merged partitions, grouped by partition.
    MergedChunks {
        shuffle_id: i32,
        shuffle_merge_id: i32,
        ids: Groups<i32>,
    },
    Each(Box<[BlockId]>),
}

/// A list of ids for each of some keys, stored end to end.
#[derive(Debug)]
pub(super) struct Groups<K> {
    keys: Box<[K]>,
    /// For each key, the position in `ids` after its last id.
    ends: Box<[u32]>,
    ids: Box<[i32]>,
}

impl BlockList {
    /// From `FetchShuffleBlocks`.
    pub(super) fn of_shuffle(
        shuffle_id: i32,
        map_ids: Vec<i64>,
        reduce_ids: Vec<Vec<i32>>,
        batches: bool,
    ) -> Result<Self, Refusal> {
        check_even(("mapIds", map_ids.len()), ("reduceIds", reduce_ids.len()))?;
        if !batches {
            let ids = Groups::new(map_ids, reduce_ids);
            return Ok(Self::Partitions { shuffle_id, ids });
        }
        let batches = (map_ids.iter().zip(&reduce_ids)).map(|(&map_id, bounds)| match bounds[..] {
            [start, end] => Ok(MapOutputId::new(shuffle_id, map_id).batch(start, end)),
            _ => Err(Refusal::BatchBounds),
        });
        batches.collect::<Result<_, _>>().map(Self::Each)
    }

    /// From `FetchShuffleBlockChunks`.
    pub(super) fn of_merged_chunks(
        shuffle_id: i32,
        shuffle_merge_id: i32,
        reduce_ids: Vec<i32>,
        chunk_ids: Vec<Vec<i32>>,
    ) -> Result<Self, Refusal> {
        check_even(
            ("reduceIds", reduce_ids.len()),
            ("chunkIds", chunk_ids.len()),
        )?;
        Ok(Self::MergedChunks {
            shuffle_id,
            shuffle_merge_id,
            ids: Groups::new(reduce_ids, chunk_ids),
        })
    }

    /// From `OpenBlocks`, whose names must all be of one kind, and a kind that Spark's service takes.
    pub(super) fn of_names(names: Vec<String>) -> Result<Self, Refusal> {
        use BlockId::{Rdd, Shuffle, ShuffleChunk};
        let first: BlockId = names.first().map_or("", String::as_str).parse()?;
        let blocks = names.into_iter().map(|name| match name.parse()? {
            block @ (Shuffle { .. } | Rdd { .. } | ShuffleChunk { .. })
                if discriminant(&block) == discriminant(&first) =>
            {
                Ok(block)
            }
            _ => Err(BlockIdError(name)),
        });
        Ok(Self::Each(blocks.collect::<Result<_, _>>()?))
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Partitions { ids, .. } => ids.ids.len(),
            Self::MergedChunks { ids, .. } => ids.ids.len(),
            Self::Each(blocks) => blocks.len(),
        }
    }

    pub(super) fn heap_size(&self) -> usize {
        match self {
            Self::Partitions { ids, .. } => ids.heap_size(),
            Self::MergedChunks { ids, .. } => ids.heap_size(),
            Self::Each(blocks) => size_of_val(&**blocks),
        }
    }

    /// `position` must be below the length.
    pub(super) fn get(&self, position: usize) -> BlockId {
        match *self {
            Self::Partitions {
                shuffle_id,
                ref ids,
            } => {
                let (map_id, reduce_id) = ids.get(position);
                MapOutputId::new(shuffle_id, map_id).block(reduce_id)
            }
            Self::MergedChunks {
                shuffle_id,
                shuffle_merge_id,
                ref ids,
            } => {
                let (reduce_id, chunk_id) = ids.get(position);
                BlockId::ShuffleChunk {
                    shuffle_id,
                    shuffle_merge_id,
                    reduce_id,
                    chunk_id,
                }
            }
            Self::Each(ref blocks) => blocks[position],
        }
    }
}

impl<K: Copy> Groups<K> {
    fn new(keys: Vec<K>, lists: Vec<Vec<i32>>) -> Self {
        let mut ids = Vec::with_capacity(lists.iter().map(Vec::len).sum());
        let ends = lists.iter().map(|list| {
            ids.extend_from_slice(list);
            // A frame ends at 2 GiB, so it holds fewer ids than this.
            ids.len() as u32
        });
        Self {
            keys: keys.into(),
            ends: ends.collect(),
            ids: ids.into(),
        }
    }

    fn get(&self, position: usize) -> (K, i32) {
        let group = self.ends.partition_point(|&end| end as usize <= position);
        (self.keys[group], self.ids[position])
    }

    fn heap_size(&self) -> usize {
        size_of_val(&*self.keys) + size_of_val(&*self.ends) + size_of_val(&*self.ids)
    }
}

fn check_even(
    (key_name, keys): (&'static str, usize),
    (list_name, lists): (&'static str, usize),
) -> Result<(), Refusal> {
    match keys == lists {
        true => Ok(()),
        false => Err(Refusal::UnevenLists {
            keys,
            key_name,
            lists,
            list_name,
        }),
    }
}
