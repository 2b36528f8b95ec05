use std::time::Duration;

use flintwire_protocol::blocks::reduce::{Location, PlanError, StatusError, UnpackError};
use flintwire_runtime::rpc::{RpcAddress, RpcError};
use thiserror::Error;

use crate::{BlockId, FetchError};

/// Why a [`ShuffleReader`](super::ShuffleReader) failed.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The driver cannot be reached, or has failed an ask.
    #[error(transparent)]
    Driver(#[from] RpcError),
    /// Something else listens there, such as a Master.
    #[error("{0} is not a driver: it has no MapOutputTracker")]
    NotADriver(RpcAddress),
    /// The driver has not said which application it runs.
    #[error("the driver does not tell the application's id: set spark.app.id")]
    NoAppId,
    /// No statuses came in time, which is the only sign of an unknown shuffle.
    #[error(
        "the driver does not seem to know shuffle {shuffle_id}: it has not answered in {timeout:?}, \
         and it never answers for a shuffle that has not begun or has been cleaned up"
    )]
    #[non_exhaustive]
    UnknownShuffle {
        /// The shuffle.
        shuffle_id: i32,
        /// How long was waited.
        timeout: Duration,
    },
    /// The driver's reply is malformed or too large.
    #[error("the driver's reply cannot be read: {0}")]
    Reply(#[from] StatusError),
    /// The driver has dropped the broadcast that held the statuses.
    #[error("nobody has {0}, which holds the statuses: they have changed, so ask again")]
    BroadcastGone(BlockId),
    /// The shuffle is incomplete, or has no such partitions.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The application's blocks are encrypted in a way that is not supported.
    #[error(transparent)]
    Format(UnpackError),
    /// A block cannot be fetched from there.
    #[error("{0}: {1}")]
    Fetch(Location, Box<FetchError>),
    /// This block, from there, cannot be decrypted or decompressed.
    #[error("{0}: cannot unpack {1}: {2}")]
    Unpack(Location, BlockId, Box<UnpackError>),
}
