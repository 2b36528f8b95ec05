use std::ops::Range;

use thiserror::Error;

use super::Codec;
use crate::Printable;
use crate::jvm::JavaError;
use crate::wire::FieldError;

/// Why a block cannot be decrypted or decompressed.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum UnpackError {
    /// The data is damaged, or is not in this codec's format.
    #[error("corrupt {0} data: {1}")]
    Corrupt(Codec, String),
    /// The block has no bytes. Only blocks that have records are fetched, so these have been lost.
    #[error("the block is empty, although its map wrote records: its index file is damaged")]
    Empty,
    /// The block is too short to be encrypted.
    #[error("the encrypted block has no initialization vector")]
    MissingIv,
    /// The data expands to more than this many bytes.
    #[error("the data expands to more than the limit of {0} bytes")]
    TooLarge(usize),
    /// The application has a setting, given with its value, that flintwire cannot follow.
    #[error("{}={} is not supported", .0, Printable(.1))]
    Unsupported(&'static str, String),
}

/// Why a driver's reply cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum StatusError {
    /// The value is not what is named here.
    #[error("expected {0}")]
    Expected(&'static str),
    /// A field is cut short or out of range.
    #[error(transparent)]
    Field(#[from] FieldError),
    /// The Java stream that holds the statuses is at fault.
    #[error(transparent)]
    Java(#[from] JavaError),
    /// The statuses cannot be decompressed.
    #[error(transparent)]
    Unpack(#[from] UnpackError),
    /// This piece of a broadcast does not match its checksum.
    #[error("piece {0} of the broadcast does not match its checksum")]
    Checksum(usize),
}

/// Why partitions cannot be read from a shuffle as it stands.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The map with this index has no status.
    #[error("map {0} has no output: its stage is still running, or its executor was lost")]
    MissingOutput(usize),
    /// The shuffle has no such partitions.
    #[error("partitions {wanted:?} are out of bounds: the shuffle has at most {count}")]
    #[non_exhaustive]
    OutOfBounds {
        /// The partitions asked for.
        wanted: Range<i32>,
        /// How many there can be.
        count: usize,
    },
}
