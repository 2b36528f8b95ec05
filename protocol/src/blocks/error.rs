use std::ops::Range;

use thiserror::Error;

use crate::Printable;
use crate::wire::FieldError;

/// A body that is not a [`BlockMessage`](super::BlockMessage).
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum BlockDecodeError {
    /// The body has no type byte.
    #[error("the block message is empty")]
    Empty,
    /// The type byte names no message. The text is Spark's.
    #[error("Unknown message type: {0}")]
    UnknownType(u8),
    /// A field of the named message cannot be read.
    #[error("malformed {0}: {1}")]
    Malformed(&'static str, FieldError),
}

/// A name that is not a [`BlockId`](super::BlockId). The text is Spark's.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("Unexpected block id format: {}", Printable(.0))]
pub struct BlockIdError(pub(super) String);

/// Directories in which no file can be placed.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum LayoutError {
    /// The list of directories is empty.
    #[error("localDirs is empty")]
    NoDirs,
    /// The number of subdirectories is not positive.
    #[error("subDirsPerLocalDir must be positive, not {0}")]
    SubDirs(i32),
}

/// Why an index file gives no offsets.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum IndexError {
    /// The file's length is not a positive multiple of eight.
    #[error("corrupt index: {0} bytes are not a list of 8-byte offsets")]
    Length(usize),
    /// The offset at this position is negative, or below the one before it.
    #[error("corrupt index: offset {0} is out of order")]
    Unordered(usize),
    /// The index has no such partitions.
    #[error("partitions {wanted:?} are out of bounds: the index has {partitions}")]
    #[non_exhaustive]
    OutOfBounds {
        /// The partitions asked for.
        wanted: Range<i64>,
        /// How many there are.
        partitions: usize,
    },
}
