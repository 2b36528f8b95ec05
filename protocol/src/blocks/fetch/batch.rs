//! Which blocks share a stream, and the request that opens it.

use std::mem::{Discriminant, discriminant};

use crate::blocks::{BlockId, BlockMessage, ExecutorId};

/// The request for as many of the first `blocks` as one stream can carry, and how many that is.
/// There must be at least one.
pub(super) fn open_stream(
    executor: &ExecutorId,
    blocks: impl Iterator<Item = BlockId> + Clone,
) -> (BlockMessage, usize) {
    let (app_id, exec_id) = (executor.app_id().into(), executor.exec_id().into());
    let kind = Kind::of(blocks.clone().next().expect("a block to ask for"));
    let blocks = blocks.take_while(|&block| Kind::of(block) == kind);
    let count = blocks.clone().count();
    let request = match kind {
        Kind::Shuffle {
            shuffle_id,
            batches,
        } => {
            let mut groups = Groups::default();
            blocks.for_each(|block| match block {
                BlockId::Shuffle { map, reduce_id } => groups.add(map.map_id, reduce_id),
                BlockId::ShuffleBatch { map, start, end } => groups.start(map.map_id, [start, end]),
                _ => unreachable!("the blocks are all of the first one's kind"),
            });
            BlockMessage::FetchShuffleBlocks {
                app_id,
                exec_id,
                shuffle_id,
                map_ids: groups.keys,
                reduce_ids: groups.lists,
                batch_fetch_enabled: batches,
            }
        }
        Kind::Merged {
            shuffle_id,
            shuffle_merge_id,
        } => {
            let mut groups = Groups::default();
            blocks.for_each(|block| match block {
                BlockId::ShuffleChunk {
                    reduce_id,
                    chunk_id,
                    ..
                } => groups.add(reduce_id, chunk_id),
                _ => unreachable!("the blocks are all of the first one's kind"),
            });
            BlockMessage::FetchShuffleBlockChunks {
                app_id,
                exec_id,
                shuffle_id,
                shuffle_merge_id,
                reduce_ids: groups.keys,
                chunk_ids: groups.lists,
            }
        }
        Kind::Named(_) => BlockMessage::OpenBlocks {
            app_id,
            exec_id,
            block_ids: blocks.map(|block| block.to_string()).collect(),
        },
    };
    (request, count)
}

/// What the blocks of one request have in common.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Shuffle {
        shuffle_id: i32,
        batches: bool,
    },
    Merged {
        shuffle_id: i32,
        shuffle_merge_id: i32,
    },
    Named(Discriminant<BlockId>),
}

impl Kind {
    fn of(block: BlockId) -> Self {
        match block {
            BlockId::Shuffle { map, .. } | BlockId::ShuffleBatch { map, .. } => Self::Shuffle {
                shuffle_id: map.shuffle_id,
                batches: matches!(block, BlockId::ShuffleBatch { .. }),
            },
            BlockId::ShuffleChunk {
                shuffle_id,
                shuffle_merge_id,
                ..
            } => Self::Merged {
                shuffle_id,
                shuffle_merge_id,
            },
            _ => Self::Named(discriminant(&block)),
        }
    }
}

/// A list of ids for each run of one key.
#[derive(Default)]
struct Groups<K> {
    keys: Vec<K>,
    lists: Vec<Vec<i32>>,
}

impl<K: PartialEq> Groups<K> {
    fn add(&mut self, key: K, id: i32) {
        match self.lists.last_mut() {
            Some(list) if self.keys.last() == Some(&key) => list.push(id),
            _ => self.start(key, [id]),
        }
    }

    fn start(&mut self, key: K, ids: impl Into<Vec<i32>>) {
        self.keys.push(key);
        self.lists.push(ids.into());
    }
}
