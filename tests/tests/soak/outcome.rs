//! How a request may end. Any error that the faults do not explain fails the soak.

use std::io;

use flintwire_runtime::protocol::connection::SecurityErrorKind;
use flintwire_runtime::rpc::RpcError;
use flintwire_runtime::{ConnectionError, Error};
use flintwire_shuffle::BlockError;
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Verified,
    /// The connection ended under it.
    Closed,
    TimedOut,
    /// One of the ends was out of descriptors.
    Starved,
    /// A file was missing or short.
    BadFile,
    /// A file could not be written.
    NoSpace,
    /// A merge left out some blocks, which a fault explains. The others were verified.
    Partial,
    /// The caller dropped it on purpose.
    Dropped,
}

impl Outcome {
    pub(crate) const ALL: [Self; 8] = [
        Self::Verified,
        Self::Closed,
        Self::TimedOut,
        Self::Starved,
        Self::BadFile,
        Self::NoSpace,
        Self::Partial,
        Self::Dropped,
    ];
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        use ConnectionError::*;
        match error {
            _ if error.to_string().contains(&Errno::MFILE.to_string()) => Self::Starved,
            Error::Closed(TimedOut(_)) => Self::TimedOut,
            Error::Closed(Security(error)) if error.kind() == SecurityErrorKind::TimedOut => {
                Self::TimedOut
            }
            Error::Closed(PeerClosed | Unanswered { .. } | Truncated | Io(_)) => Self::Closed,
            Error::Connect(_) => Self::Closed,
            _ => panic!("no fault explains {error:?}"),
        }
    }
}

impl From<RpcError> for Outcome {
    fn from(error: RpcError) -> Self {
        match error {
            RpcError::Transport(error) => error.into(),
            _ => panic!("no fault explains {error:?}"),
        }
    }
}

impl From<BlockError> for Outcome {
    fn from(error: BlockError) -> Self {
        match error {
            BlockError::Transport(error) => error.into(),
            _ => panic!("no fault explains {error:?}"),
        }
    }
}

impl From<io::Error> for Outcome {
    fn from(error: io::Error) -> Self {
        assert_eq!(Errno::from_io_error(&error), Some(Errno::MFILE), "{error}");
        Self::Starved
    }
}
