//! The blocks that a request names. A request may name millions, so they are read straight from its
//! bytes: as a `BlockMessage`, with an allocation for each name or list, they would take 56 bytes each.

use std::mem::discriminant;

use super::Refusal;
use crate::blocks::field::Field;
use crate::blocks::{BlockDecodeError, BlockId, BlockIdError, MapOutputId};
use crate::wire::Reader;

/// The fields of the message `name` that are still to be read.
pub(super) struct RequestFields<'a> {
    pub(super) name: &'static str,
    pub(super) reader: Reader<'a>,
}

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
    /// Reads the rest of a `FetchShuffleBlocks`.
    pub(super) fn of_shuffle(fields: &mut RequestFields<'_>) -> Result<Self, Refusal> {
        let shuffle_id = fields.read("shuffle_id")?;
        let ids = Groups::read(fields, "map_ids", "reduce_ids")?;
        let is_batched: bool = fields.read("batch_fetch_enabled")?;
        ids.check_even("mapIds", "reduceIds")?;
        if !is_batched {
            return Ok(Self::Partitions { shuffle_id, ids });
        }
        if !(ids.ends.iter().zip(1..)).all(|(&end, count)| end == 2 * count) {
            return Err(Refusal::BatchBounds);
        }
        let batches = (ids.keys.iter().zip(ids.ids.as_chunks().0))
            .map(|(&map_id, &[start, end])| MapOutputId::new(shuffle_id, map_id).batch(start, end));
        Ok(Self::Each(batches.collect()))
    }

    /// Reads the rest of a `FetchShuffleBlockChunks`.
    pub(super) fn of_merged_chunks(fields: &mut RequestFields<'_>) -> Result<Self, Refusal> {
        let shuffle_id = fields.read("shuffle_id")?;
        let shuffle_merge_id = fields.read("shuffle_merge_id")?;
        let ids = Groups::read(fields, "reduce_ids", "chunk_ids")?;
        ids.check_even("reduceIds", "chunkIds")?;
        Ok(Self::MergedChunks {
            shuffle_id,
            shuffle_merge_id,
            ids,
        })
    }

    /// Reads the rest of an `OpenBlocks`. Its names must all be of one kind, and a kind that Spark's
    /// service takes.
    pub(super) fn of_names(fields: &mut RequestFields<'_>) -> Result<Self, Refusal> {
        use BlockId::{Rdd, Shuffle, ShuffleChunk};
        let mut blocks = Vec::new();
        for _ in 0..fields.count("block_ids")? {
            let name: String = fields.read("block_ids")?;
            match name.parse()? {
                block @ (Shuffle { .. } | Rdd { .. } | ShuffleChunk { .. })
                    if discriminant(&block) == discriminant(blocks.first().unwrap_or(&block)) =>
                {
                    blocks.push(block);
                }
                _ => return Err(BlockIdError(name).into()),
            }
        }
        match blocks.is_empty() {
            true => Err(BlockIdError(String::new()).into()),
            false => Ok(Self::Each(blocks.into())),
        }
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

impl<K: Copy + Field> Groups<K> {
    fn read(
        fields: &mut RequestFields<'_>,
        keys_field: &'static str,
        lists_field: &'static str,
    ) -> Result<Self, BlockDecodeError> {
        let keys: Vec<K> = fields.read(keys_field)?;
        let (mut ends, mut ids) = (Vec::new(), Vec::new());
        for _ in 0..fields.count(lists_field)? {
            let count = fields.count(lists_field)?;
            ids.reserve(count);
            for _ in 0..count {
                ids.push(fields.read(lists_field)?);
            }
            // A frame ends at 2 GiB, so it holds fewer ids than this.
            ends.push(ids.len() as u32);
        }
        Ok(Self {
            keys: keys.into(),
            ends: ends.into(),
            ids: ids.into(),
        })
    }

    fn check_even(&self, key_name: &'static str, list_name: &'static str) -> Result<(), Refusal> {
        match (self.keys.len(), self.ends.len()) {
            (keys, lists) if keys == lists => Ok(()),
            (keys, lists) => Err(Refusal::UnevenLists {
                keys,
                key_name,
                lists,
                list_name,
            }),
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

impl RequestFields<'_> {
    pub(super) fn read<T: Field>(&mut self, field: &'static str) -> Result<T, BlockDecodeError> {
        T::read(&mut self.reader, field).map_err(|e| BlockDecodeError::Malformed(self.name, e))
    }

    /// The length of a list of ids, names or lists, all of which take four bytes or more.
    fn count(&mut self, field: &'static str) -> Result<usize, BlockDecodeError> {
        (self.reader.count(4, field)).map_err(|e| BlockDecodeError::Malformed(self.name, e))
    }
}
