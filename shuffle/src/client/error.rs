use flintwire_protocol::blocks::{BlockDecodeError, BlockMessage, FetchFailure};
use flintwire_runtime::Error;
use thiserror::Error;

use crate::BlockId;

/// Why a request of a [`BlockClient`](crate::BlockClient) failed.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum BlockError {
    /// The connection failed, the peer refused, or a local file could not be written.
    #[error(transparent)]
    Transport(#[from] Error),
    /// The answer is not a block message.
    #[error("the peer's answer cannot be read: {0}")]
    Unreadable(#[from] BlockDecodeError),
    /// The answer, of the type named, is not the one that the request calls for.
    #[error("the peer answered with a {0} that does not fit the request")]
    Unfitting(&'static str),
}

impl BlockError {
    pub(super) fn unfitting(answer: &BlockMessage) -> Self {
        Self::Unfitting(answer.name())
    }

    pub(super) fn ending_fetch(failure: FetchFailure<Error>) -> Self {
        match failure {
            FetchFailure::Request(error) => Self::Transport(error),
            FetchFailure::Unreadable(error) => Self::Unreadable(error),
            FetchFailure::Unfitting(name) => Self::Unfitting(name),
            _ => Self::Unfitting("message"),
        }
    }
}

/// Why a [`Fetch`](crate::Fetch) ended early.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("cannot fetch {block}: {cause}")]
#[non_exhaustive]
pub struct FetchError {
    /// The first block that was not delivered. None after it was either.
    pub block: BlockId,
    /// What went wrong, at the last attempt.
    pub cause: BlockError,
}
