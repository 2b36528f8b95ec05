//! Which blocks share a stream, and the request that opens it.

use flintwire_protocol::blocks::BlockMessage;

use crate::{BlockId, ExecutorId};

/// Keeps a request small, and what the service holds for it.
const MAX_BLOCKS: usize = 8192;

/// The request for as many of the first `blocks` as one stream can carry, and how many that is.
pub(super) fn open_stream(
    executor: &ExecutorId,
    blocks: &[(BlockId, u64)],
) -> (BlockMessage, usize) {
    let (app_id, exec_id) = (executor.app_id().into(), executor.exec_id().into());
    let first = blocks.first().map(|&(block, _)| Kind::of(block));
    let blocks = blocks.iter().map(|&(block, _)| block).take(MAX_BLOCKS);
    let blocks = blocks.take_while(|&block| Some(Kind::of(block)) == first);
    let count = blocks.clone().count();
    let Some(Kind::Shuffle {
        shuffle_id,
        batches,
    }) = first
    else {
        let block_ids = blocks.map(|block| block.to_string()).collect();
        return (
            BlockMessage::OpenBlocks {
                app_id,
                exec_id,
                block_ids,
            },
            count,
        );
    };

    let (mut map_ids, mut reduce_ids) = (Vec::new(), Vec::<Vec<i32>>::new());
    for block in blocks {
        match (block, reduce_ids.last_mut()) {
            (BlockId::Shuffle { map, reduce_id }, Some(ids))
                if map_ids.last() == Some(&map.map_id) =>
            {
                ids.push(reduce_id);
            }
            (BlockId::Shuffle { map, reduce_id }, _) => {
                map_ids.push(map.map_id);
                reduce_ids.push(vec![reduce_id]);
            }
            (BlockId::ShuffleBatch { map, start, end }, _) => {
                map_ids.push(map.map_id);
                reduce_ids.push(vec![start, end]);
            }
            _ => unreachable!("the blocks are all of the first one's kind"),
        }
    }
    let request = BlockMessage::FetchShuffleBlocks {
        app_id,
        exec_id,
        shuffle_id,
        map_ids,
        reduce_ids,
        batch_fetch_enabled: batches,
    };
    (request, count)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Shuffle { shuffle_id: i32, batches: bool },
    Named(std::mem::Discriminant<BlockId>),
}

impl Kind {
    fn of(block: BlockId) -> Self {
        match block {
            BlockId::Shuffle { map, .. } | BlockId::ShuffleBatch { map, .. } => Self::Shuffle {
                shuffle_id: map.shuffle_id,
                batches: matches!(block, BlockId::ShuffleBatch { .. }),
            },
            _ => Self::Named(std::mem::discriminant(&block)),
        }
    }
}
