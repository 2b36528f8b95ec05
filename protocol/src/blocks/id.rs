use std::fmt;
use std::str::FromStr;

use super::BlockIdError;

/// A block. It parses from and displays as Spark's name for it.
///
/// ```
/// use flintwire_protocol::blocks::{BlockId, MapOutputId};
///
/// let block = MapOutputId::new(1, 2).block(3);
/// assert_eq!(block.to_string(), "shuffle_1_2_3");
/// assert_eq!("rdd_9_0".parse(), Ok(BlockId::Rdd { rdd_id: 9, split: 0 }));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum BlockId {
    /// One partition of a map output: `shuffle_<shuffle>_<map>_<reduce>`.
    Shuffle {
        /// The map output.
        map: MapOutputId,
        /// The partition.
        reduce_id: i32,
    },
    /// Adjacent partitions of a map output, end to end: `shuffle_<shuffle>_<map>_<start>_<end>`.
    ShuffleBatch {
        /// The map output.
        map: MapOutputId,
        /// The first partition.
        start: i32,
        /// The partition after the last.
        end: i32,
    },
    /// A persisted partition of an RDD: `rdd_<rdd>_<split>`.
    Rdd {
        /// The RDD.
        rdd_id: i32,
        /// The partition.
        split: i32,
    },
    /// Part of a push-merged partition: `shuffleChunk_<shuffle>_<merge>_<reduce>_<chunk>`.
    ShuffleChunk {
        /// The shuffle.
        shuffle_id: i32,
        /// Which attempt at merging that shuffle.
        shuffle_merge_id: i32,
        /// The partition.
        reduce_id: i32,
        /// The position in the partition.
        chunk_id: i32,
    },
    /// Part of a broadcast value, as executors exchange it: `broadcast_<broadcast>_piece<piece>`.
    BroadcastPiece {
        /// The broadcast.
        broadcast_id: i64,
        /// The position in its serialized value.
        piece: i32,
    },
    /// A result too large to go with its task's status: `taskresult_<task>`.
    TaskResult {
        /// The task attempt.
        task_id: i64,
    },
}

impl BlockId {
    fn parse(name: &str) -> Option<Self> {
        let int = |part: &str| part.parse::<i32>().ok();
        let output = |shuffle, map: &str| Some(MapOutputId::new(int(shuffle)?, map.parse().ok()?));
        Some(match *name.splitn(6, '_').collect::<Vec<_>>() {
            ["shuffle", shuffle, map, reduce] => output(shuffle, map)?.block(int(reduce)?),
            ["shuffle", shuffle, map, start, end] => {
                output(shuffle, map)?.batch(int(start)?, int(end)?)
            }
            ["rdd", rdd, split] => Self::Rdd {
                rdd_id: int(rdd)?,
                split: int(split)?,
            },
            ["shuffleChunk", shuffle, merge, reduce, chunk] => Self::ShuffleChunk {
                shuffle_id: int(shuffle)?,
                shuffle_merge_id: int(merge)?,
                reduce_id: int(reduce)?,
                chunk_id: int(chunk)?,
            },
            ["broadcast", broadcast, piece] => Self::BroadcastPiece {
                broadcast_id: broadcast.parse().ok()?,
                piece: int(piece.strip_prefix("piece")?)?,
            },
            ["taskresult", task] => Self::TaskResult {
                task_id: task.parse().ok()?,
            },
            _ => return None,
        })
    }
}

impl FromStr for BlockId {
    type Err = BlockIdError;

    fn from_str(name: &str) -> Result<Self, BlockIdError> {
        Self::parse(name).ok_or_else(|| BlockIdError(name.to_owned()))
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shuffle { map, reduce_id } => write!(f, "{map}_{reduce_id}"),
            Self::ShuffleBatch { map, start, end } => write!(f, "{map}_{start}_{end}"),
            Self::Rdd { rdd_id, split } => write!(f, "rdd_{rdd_id}_{split}"),
            Self::BroadcastPiece {
                broadcast_id,
                piece,
            } => write!(f, "broadcast_{broadcast_id}_piece{piece}"),
            Self::TaskResult { task_id } => write!(f, "taskresult_{task_id}"),
            Self::ShuffleChunk {
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
                chunk_id,
            } => {
                write!(
                    f,
                    "shuffleChunk_{shuffle_id}_{shuffle_merge_id}_{reduce_id}_{chunk_id}"
                )
            }
        }
    }
}

/// All that one map task wrote for one shuffle. It displays as `shuffle_<shuffle>_<map>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MapOutputId {
    /// The shuffle.
    pub shuffle_id: i32,
    /// The task attempt, or under the old fetch protocol the map partition.
    pub map_id: i64,
}

impl MapOutputId {
    /// The output of map `map_id` for shuffle `shuffle_id`.
    pub const fn new(shuffle_id: i32, map_id: i64) -> Self {
        Self { shuffle_id, map_id }
    }

    /// One of its partitions.
    pub const fn block(self, reduce_id: i32) -> BlockId {
        BlockId::Shuffle {
            map: self,
            reduce_id,
        }
    }

    /// Its partitions from `start` up to, but not including, `end`.
    pub const fn batch(self, start: i32, end: i32) -> BlockId {
        BlockId::ShuffleBatch {
            map: self,
            start,
            end,
        }
    }

    /// The name of the file that holds its partitions, end to end.
    pub fn data_file(self) -> String {
        format!("{self}_0.data")
    }

    /// The name of the file that holds its [`ShuffleIndex`](super::ShuffleIndex).
    pub fn index_file(self) -> String {
        format!("{self}_0.index")
    }

    /// The name of the file that holds an `i64` checksum for each partition.
    pub fn checksum_file(self, algorithm: &str) -> String {
        format!("{self}_0.checksum.{algorithm}")
    }
}

impl fmt::Display for MapOutputId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shuffle_{}_{}", self.shuffle_id, self.map_id)
    }
}
