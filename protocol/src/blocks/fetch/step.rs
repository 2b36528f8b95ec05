use bytes::Bytes;
use thiserror::Error;

use crate::blocks::{BlockDecodeError, BlockId};
use crate::connection::Call;
use crate::wire::ChunkId;

/// What a [`Fetcher`](super::Fetcher) wants done. A step cannot be ignored, so this enum is
/// exhaustive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FetchStep<B, E> {
    /// Get a connection to the peer, and report that with `handle_connected` or `handle_error`.
    /// Requests of earlier steps are no longer wanted.
    Connect(FetchTicket),
    /// Send this RPC, and report its outcome with `handle_opened` or `handle_error`.
    Open(FetchTicket, Bytes),
    /// Ask for this block, and report its outcome with `handle_block` or `handle_error`.
    Request(FetchTicket, BlockId, FetchRequest),
    /// The next block. Call `release` once it no longer counts against the limits.
    Deliver(BlockId, B),
    /// This error has ended an attempt: cancel its requests. The next begins at `poll_timeout`.
    Retry(E),
    /// The last step. An error names the first block that was not delivered.
    Finish(Result<(), (BlockId, FetchFailure<E>)>),
}

/// How to ask for a block.
///
/// Only the outcome of a `Chunk` holds the block. The other two deliver it in the session's
/// [`DownloadData`](crate::connection::SessionEvent::DownloadData) events, and their outcome is empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FetchRequest {
    /// As a chunk, taken whole. This is for a block that is expected to have at most 64 KiB.
    Chunk(ChunkId),
    /// As a chunk, taken piece by piece.
    ChunkInPieces(ChunkId),
    /// As the stream of this name.
    Stream(String),
}

/// Names the step that an outcome belongs to. An outcome of an attempt that has ended is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FetchTicket {
    pub(super) attempt: u64,
    /// The first block that depends on the step.
    pub(super) position: usize,
}

/// Why a fetch ended early.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum FetchFailure<E> {
    /// The caller reported this error, which is final or was the last retry's.
    #[error(transparent)]
    Request(E),
    /// The answer to an RPC is not a block message.
    #[error("the peer's answer cannot be read: {0}")]
    Unreadable(BlockDecodeError),
    /// The answer to an RPC, of the type named, is not a stream of the blocks asked for.
    #[error("the peer answered with a {0} that does not fit the request")]
    Unfitting(&'static str),
}

impl FetchRequest {
    /// A larger block seldom arrives in one read, and joining its pieces would be a copy.
    const WHOLE_UP_TO: u64 = 64 << 10;
    /// A frame ends at 2 GiB, and Spark's sizes are estimates, so a block near that goes as a stream.
    const CHUNK_UP_TO: u64 = 1 << 30;

    pub(super) fn new(chunk: ChunkId, expected_len: u64, streams_only: bool) -> Self {
        match expected_len {
            len if streams_only || len > Self::CHUNK_UP_TO => Self::Stream(chunk.to_string()),
            len if len > Self::WHOLE_UP_TO => Self::ChunkInPieces(chunk),
            _ => Self::Chunk(chunk),
        }
    }
}

impl<P> From<FetchRequest> for Call<P> {
    fn from(request: FetchRequest) -> Self {
        match request {
            FetchRequest::Chunk(chunk) => Self::Chunk(chunk),
            FetchRequest::ChunkInPieces(chunk) => Self::ChunkInPieces(chunk),
            FetchRequest::Stream(name) => Self::Stream(name),
        }
    }
}
