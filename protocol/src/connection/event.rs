use bytes::Bytes;

use super::{ConnectionError, RequestError};
use crate::wire::{ChunkId, MergedBlockId};

/// Something that happened on a [`Session`](super::Session).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SessionEvent<T> {
    /// The handshake, if there is one, has succeeded. Nothing from the peer comes before this.
    /// For a server under AES it comes with the client's first message, which is the proof.
    Established,
    /// The peer asks for something, and is owed one answer.
    Request {
        /// What to answer with.
        id: InboundId,
        /// What it asks for.
        request: Request,
    },
    /// The peer sent a message that takes no answer. It holds some of the peer's credit until
    /// [`finish_one_way`](super::Session::finish_one_way).
    OneWay {
        /// What to finish it with.
        id: InboundId,
        /// The message.
        body: Bytes,
    },
    /// The next piece of a [`Request::Upload`]. Once that is answered, the rest is discarded.
    UploadData {
        /// The upload.
        id: InboundId,
        /// The piece; never empty.
        data: Bytes,
    },
    /// All the data of an unanswered upload has arrived.
    UploadEnd {
        /// The upload.
        id: InboundId,
    },
    /// The peer has begun to send a stream, or a chunk that was asked for in pieces.
    DownloadStart {
        /// The request.
        id: RequestId,
        /// How many bytes will follow.
        len: u64,
    },
    /// The next piece of a download.
    DownloadData {
        /// The request.
        id: RequestId,
        /// The piece; never empty.
        data: Bytes,
    },
    /// The outcome of a call. Each has exactly one, and no event after it.
    Completed {
        /// The call.
        id: RequestId,
        /// The token that it was submitted with.
        token: T,
        /// How it ended.
        outcome: Result<Response, RequestError>,
    },
    /// The connection has ended. This is the last event.
    Closed(ConnectionError),
}

/// What the peer asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// An answer to this body.
    Rpc(Bytes),
    /// A chunk.
    Chunk(ChunkId),
    /// The stream of this name.
    Stream(String),
    /// To take data, which follows as [`UploadData`](SessionEvent::UploadData) events.
    Upload {
        /// Says what the data is.
        meta: Bytes,
        /// How many bytes will follow.
        len: u64,
    },
    /// The chunks of a merged block.
    MergedBlockMeta(MergedBlockId),
}

/// A successful outcome.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Response {
    /// The answer to an RPC or an upload.
    Rpc(Bytes),
    /// A whole chunk.
    Chunk(Bytes),
    /// The last piece of a download has been delivered.
    Downloaded,
    /// The chunks of a merged block.
    MergedBlockMeta(MergedBlockMeta),
    /// A one-way message has left the line, and is queued for the wire.
    Sent,
}

/// Which map outputs went into each chunk of a merged block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MergedBlockMeta {
    /// How many chunks the block has.
    pub num_chunks: i32,
    /// One serialized bitmap of map indexes per chunk.
    pub bitmaps: Bytes,
}

/// One of this end's requests. A connection never reuses an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(super) i64);

impl RequestId {
    /// The top 16 bits of an urgent RPC's id. A peer only echoes ids, and Spark's own are positive.
    const URGENT: i64 = 0xF117 << 48;

    pub(super) fn made_urgent(self) -> Self {
        Self(self.0 | Self::URGENT)
    }

    pub(super) fn is_urgent(self) -> bool {
        self.0 >> 48 == Self::URGENT >> 48
    }
}

/// One of the peer's requests. Unlike the ids on the wire, which the peer may repeat, it is unique
/// on its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InboundId(pub(super) u64);
