use bytes::Bytes;

use super::Body;
use crate::wire::{ChunkId, MergedBlockId};

/// A message for the peer, and what it completes with.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call<P = std::convert::Infallible> {
    /// An RPC. It completes with [`Response::Rpc`](super::Response::Rpc).
    Rpc(Bytes),
    /// An RPC that passes the calls waiting in line, and at a flintwire peer the parked requests too.
    /// Other peers take it for an ordinary one. It is for a small request that must be answered
    /// before this end can answer the peer; have only one outstanding at a time.
    UrgentRpc(Bytes),
    /// A message that is never answered. It completes with
    /// [`Response::Sent`](super::Response::Sent) once it is queued for the wire.
    OneWay(Bytes),
    /// Asks for a chunk. It completes with [`Response::Chunk`](super::Response::Chunk).
    Chunk(ChunkId),
    /// Asks for a chunk of any size, to be delivered piece by piece like a stream.
    ChunkInPieces(ChunkId),
    /// Asks for the stream of this name. It comes as
    /// [`DownloadStart`](super::SessionEvent::DownloadStart), then data, and completes with
    /// [`Response::Downloaded`](super::Response::Downloaded).
    Stream(String),
    /// Uploads data. It completes with [`Response::Rpc`](super::Response::Rpc). The wire cannot
    /// abort an upload: once it has left the line, all of it is sent even if the request ends first.
    Upload {
        /// Says what the data is.
        meta: Bytes,
        /// The data.
        data: Body<P>,
    },
    /// Asks which chunks a merged block has. It completes with
    /// [`Response::MergedBlockMeta`](super::Response::MergedBlockMeta).
    MergedBlockMeta(MergedBlockId),
}
