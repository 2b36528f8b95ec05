use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::list::BlockList;
use super::{Refusal, StreamLimits, StreamOwner, StreamTable};
use crate::blocks::{BlockId, BlockMessage, ExecutorId};
use crate::wire::ChunkId;

/// Turns the chunk requests of any number of connections, named by keys `C`, into blocks to read.
///
/// Its state is a [`StreamTable`] of block names, so no file is open until a chunk is asked for.
/// A stream can only come from [`BlockCommand::decode`](super::BlockCommand::decode) and only
/// its own connection can read it, so every block that comes out is one that the peer may have.
///
/// ```
/// use flintwire_protocol::blocks::*;
/// use flintwire_protocol::wire::ChunkId;
///
/// let mut server = BlockServer::new(StreamLimits::default(), 100);
/// let request = BlockMessage::OpenBlocks {
///     app_id: "app-1".into(),
///     exec_id: "7".into(),
///     block_ids: vec!["rdd_9_0".into()],
/// };
/// let BlockCommand::Open(stream) = BlockCommand::decode(&request.to_bytes(), Some("app-1"))? else {
///     unreachable!()
/// };
/// let answer = server.open(StreamOwner::new("connection 1", None), stream)?;
/// assert_eq!(answer, BlockMessage::StreamHandle { stream_id: 100, num_chunks: 1 });
///
/// let read = server.handle_chunk(&"connection 1", ChunkId::new(100, 0))?;
/// assert_eq!(read.block().to_string(), "rdd_9_0");
/// # Ok::<(), Refusal>(())
/// ```
#[derive(Debug)]
pub struct BlockServer<C> {
    streams: StreamTable<C, Arc<BlockStream>>,
}

/// The blocks that a peer has asked for in one request.
#[derive(Debug)]
pub struct BlockStream {
    executor: ExecutorId,
    blocks: BlockList,
    has_failed: AtomicBool,
    requested_at: Option<Instant>,
}

/// A block to read, and to send as the answer to the request that gave this.
#[derive(Debug)]
pub struct BlockRead {
    stream: Arc<BlockStream>,
    pub(super) chunk: ChunkId,
}

impl<C: Clone + Eq + Hash> BlockServer<C> {
    /// A server with no streams. `seed` is as for [`StreamTable::new`].
    pub fn new(limits: StreamLimits, seed: u64) -> Self {
        Self {
            streams: StreamTable::new(limits, seed),
        }
    }

    /// Opens `stream`, and gives the answer to the request for it.
    pub fn open(
        &mut self,
        mut owner: StreamOwner<C>,
        stream: BlockStream,
    ) -> Result<BlockMessage, Refusal> {
        owner.client.app_id = Some(stream.executor.app_id().into());
        // A frame ends at 2 GiB, and each block takes four bytes of it.
        let (len, memory) = (stream.blocks.len() as u32, stream.memory());
        let source = Arc::new(stream);
        Ok(BlockMessage::StreamHandle {
            stream_id: (self.streams).open(owner, len, source, memory, &mut Vec::new())?,
            num_chunks: len.cast_signed(),
        })
    }

    /// Takes a [`Request::Chunk`](crate::connection::Request::Chunk).
    pub fn handle_chunk(&mut self, connection: &C, chunk: ChunkId) -> Result<BlockRead, Refusal> {
        let (stream, _) = self.streams.advance(connection, chunk)?;
        Ok(BlockRead { stream, chunk })
    }

    /// Takes a [`Request::Stream`](crate::connection::Request::Stream), by which Spark asks for a
    /// large chunk.
    pub fn handle_stream(&mut self, connection: &C, name: &str) -> Result<BlockRead, Refusal> {
        let chunk = ChunkId::from_stream_name(name);
        self.handle_chunk(
            connection,
            chunk.ok_or_else(|| Refusal::StreamName(name.into()))?,
        )
    }

    /// Forgets a connection that has ended, and its streams.
    pub fn handle_close(&mut self, connection: &C) {
        self.streams.close(connection);
    }

    /// The open streams.
    pub fn streams(&self) -> &StreamTable<C, Arc<BlockStream>> {
        &self.streams
    }

    /// Changes the limits for the streams that are opened from now on.
    pub fn set_limits(&mut self, limits: StreamLimits) {
        self.streams.set_limits(limits);
    }

    /// The unmerged blocks that `connection` has yet to ask for, from the stream of `current` on.
    pub(super) fn upcoming(
        &self,
        connection: &C,
        current: &BlockRead,
    ) -> impl Iterator<Item = BlockRead> {
        let streams = self.streams.unread(connection, current.chunk.stream_id);
        (streams.filter(|(_, stream, _)| !stream.is_merged())).flat_map(|(id, stream, indexes)| {
            indexes.map(move |index| BlockRead {
                stream: stream.clone(),
                chunk: ChunkId::new(id, index.cast_signed()),
            })
        })
    }
}

impl BlockStream {
    /// Whether its blocks are chunks of push-merged partitions.
    pub fn is_merged(&self) -> bool {
        match &self.blocks {
            BlockList::Each(blocks) => matches!(blocks.first(), Some(BlockId::ShuffleChunk { .. })),
            list => matches!(list, BlockList::MergedChunks { .. }),
        }
    }

    /// Notes when the request for it arrived, for [`BlockRead::ends_request_of`].
    #[must_use]
    pub fn requested_at(mut self, time: Instant) -> Self {
        self.requested_at = Some(time);
        self
    }

    pub(super) fn new(executor: ExecutorId, blocks: BlockList) -> Self {
        Self {
            executor,
            blocks,
            has_failed: AtomicBool::new(false),
            requested_at: None,
        }
    }

    fn memory(&self) -> usize {
        /// What the allocator adds to the six allocations of a stream.
        const ALLOCATOR: usize = 6 * 32;
        let ids = self.executor.app_id().len() + self.executor.exec_id().len();
        size_of::<Self>() + ALLOCATOR + ids + self.blocks.heap_size()
    }
}

impl BlockRead {
    /// Whose block it is.
    pub fn executor(&self) -> &ExecutorId {
        &self.stream.executor
    }

    /// Which block.
    pub fn block(&self) -> BlockId {
        self.stream.blocks.get(self.chunk.chunk_index as usize)
    }

    /// When its stream was [requested](BlockStream::requested_at), if it is that stream's last block.
    pub fn ends_request_of(&self) -> Option<Instant> {
        let is_last = self.chunk.chunk_index as usize + 1 == self.stream.blocks.len();
        self.stream.requested_at.filter(|_| is_last)
    }

    /// Notes that the block could not be read, and says whether it is the first such block of its
    /// stream. The rest of a stream tends to fail alike, and would flood a log.
    pub fn note_failure(&self) -> bool {
        !self.stream.has_failed.swap(true, Ordering::Relaxed)
    }
}
