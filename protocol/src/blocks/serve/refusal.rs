use thiserror::Error;

use crate::blocks::{BlockDecodeError, BlockIdError, LayoutError};

/// Why a block request or a chunk request is not served. Where Spark has a text, this is it.
///
/// Send the text as the request's failure, unless [`is_overload`](Self::is_overload). It may quote
/// the peer, so log it through [`Printable`](crate::Printable).
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the texts say what the fields are")]
pub enum Refusal {
    #[error(transparent)]
    Undecodable(#[from] BlockDecodeError),
    #[error("Unexpected message: {0}")]
    Unexpected(&'static str),
    #[error("Client for {client} not authorized for application {app_id}.")]
    #[non_exhaustive]
    OtherApplication { client: String, app_id: String },
    #[error("appId and execId may have at most {0} bytes")]
    IdTooLong(usize),
    #[error(transparent)]
    BlockName(#[from] BlockIdError),
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error("The request has {keys} {key_name} but {lists} lists of {list_name}")]
    #[non_exhaustive]
    UnevenLists {
        keys: usize,
        key_name: &'static str,
        lists: usize,
        list_name: &'static str,
    },
    #[error("A batch takes two reduceIds: its start and its end")]
    BatchBounds,
    #[error("Unknown stream ID.")]
    UnknownStream,
    #[error("Stream '{0}' was not found.")]
    StreamName(String),
    #[error(
        "Channel not authorized to read stream {0}: \
         streams may only be read from the connection that registered them."
    )]
    OtherConnection(i64),
    #[error("Received out-of-order chunk index {index} (expected {expected})")]
    #[non_exhaustive]
    OutOfOrder { index: i32, expected: u32 },
    #[error("Requested chunk index beyond end {0}")]
    BeyondEnd(i32),
    #[error("{streams} streams of {chunks} chunks are open already")]
    #[non_exhaustive]
    ConnectionFull { streams: usize, chunks: u64 },
    #[error("open streams have used up their {0} bytes of memory, and this peer's take the most")]
    MemoryFull(usize),
}

impl Refusal {
    /// Whether this is a shortage, which passes. Close the connection instead of answering: Spark's
    /// clients retry after a close, but take any answer as final.
    pub fn is_overload(&self) -> bool {
        matches!(self, Self::ConnectionFull { .. } | Self::MemoryFull(_))
    }
}
