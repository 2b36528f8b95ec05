use std::mem::discriminant;

use flintwire_runtime::Failure;

use crate::{BlockId, MapOutputId};

/// The blocks of a stream, in about the room that they took in the request.
#[derive(Debug)]
pub(super) enum BlockList {
    Partitions {
        shuffle_id: i32,
        /// Each map, and the position after its last partition.
        maps: Box<[(i64, usize)]>,
        reduce_ids: Box<[i32]>,
    },
    Each(Box<[BlockId]>),
}

impl BlockList {
    /// From `FetchShuffleBlocks`.
    pub(super) fn of_shuffle(
        shuffle_id: i32,
        map_ids: Vec<i64>,
        reduce_ids: Vec<Vec<i32>>,
        batches: bool,
    ) -> Result<Self, Failure> {
        if map_ids.len() != reduce_ids.len() {
            return Err(Failure::new(format_args!(
                "FetchShuffleBlocks has {} mapIds but {} lists of reduceIds",
                map_ids.len(),
                reduce_ids.len()
            )));
        }
        let maps = map_ids.into_iter().zip(&reduce_ids);
        if batches {
            let batches = maps.map(|(map_id, bounds)| match bounds[..] {
                [start, end] => Ok(MapOutputId::new(shuffle_id, map_id).batch(start, end)),
                _ => Err(Failure::new(
                    "A batch takes two reduceIds: its start and its end",
                )),
            });
            return batches.collect::<Result<_, _>>().map(Self::Each);
        }
        let mut end = 0;
        let maps = maps
            .filter(|(_, ids)| !ids.is_empty())
            .map(|(map_id, ids)| {
                end += ids.len();
                (map_id, end)
            });
        Ok(Self::Partitions {
            shuffle_id,
            maps: maps.collect(),
            reduce_ids: reduce_ids.concat().into(),
        })
    }

    /// From `OpenBlocks`, whose names must all be of one kind.
    pub(super) fn of_names(names: &[String]) -> Result<Self, Failure> {
        let first: BlockId = names.first().map_or("", String::as_str).parse()?;
        let blocks = names.iter().map(|name| match name.parse()? {
            BlockId::ShuffleChunk { .. } => Err(super::no_merging()),
            block @ (BlockId::Shuffle { .. } | BlockId::Rdd { .. })
                if discriminant(&block) == discriminant(&first) =>
            {
                Ok(block)
            }
            _ => Err(Failure::new(format_args!(
                "Unexpected block id format: {name}"
            ))),
        });
        blocks.collect::<Result<_, _>>().map(Self::Each)
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Partitions { reduce_ids, .. } => reduce_ids.len(),
            Self::Each(blocks) => blocks.len(),
        }
    }

    /// `position` must be below the length.
    pub(super) fn get(&self, position: usize) -> BlockId {
        match self {
            Self::Partitions {
                shuffle_id,
                maps,
                reduce_ids,
            } => {
                let (map_id, _) = maps[maps.partition_point(|&(_, end)| end <= position)];
                MapOutputId::new(*shuffle_id, map_id).block(reduce_ids[position])
            }
            Self::Each(blocks) => blocks[position],
        }
    }
}
