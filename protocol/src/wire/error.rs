use thiserror::Error;

use super::{ForeignProtocol, MessageType};

/// Bytes that are not a valid sequence of frames, and where.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{fault} (frame at byte offset {offset})")]
#[non_exhaustive]
pub struct DecodeError {
    /// Where the faulty frame starts, counted from the first byte decoded.
    pub offset: u64,
    /// What is wrong with it.
    pub fault: Fault,
}

/// What is wrong with a frame.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum Fault {
    /// The header belongs to some other protocol.
    #[error("the bytes look like {0}, not Spark's protocol")]
    Foreign(ForeignProtocol),
    /// The frame length is outside the range that the wire allows.
    #[error("invalid frame length {0}")]
    InvalidLength(i64),
    /// The type byte names none of the 13 messages.
    #[error("unknown message type {0}")]
    UnknownType(u8),
    /// The frame is larger than [`FrameLimits`](super::FrameLimits) allows for its type.
    #[error("{message_type} frame of {size} bytes exceeds the limit of {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The type of the frame.
        message_type: MessageType,
        /// Its declared size.
        size: usize,
        /// The largest size accepted.
        limit: usize,
    },
    /// A field of the frame cannot be read.
    #[error("malformed {0}: {1}")]
    Malformed(MessageType, FieldError),
    /// The input ended inside a frame.
    #[error("input is truncated: it ends inside a frame")]
    TruncatedFrame,
    /// The input ended with this many bytes of a frame's data still to come.
    #[error("input is truncated: {0} bytes of data are missing")]
    TruncatedData(u64),
}

/// A field that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum FieldError {
    /// The bytes end before the field does.
    #[error("{field} is cut short")]
    #[non_exhaustive]
    Truncated {
        /// The field's name.
        field: &'static str,
    },
    /// A count is negative or disagrees with the bytes that follow it.
    #[error("{field} has a count of {count}, but {available} bytes follow")]
    #[non_exhaustive]
    BadCount {
        /// The field's name.
        field: &'static str,
        /// The declared count.
        count: i32,
        /// The bytes that follow the count.
        available: usize,
    },
    /// A number is outside the range that the field allows.
    #[error("{field} cannot be {value}")]
    #[non_exhaustive]
    OutOfRange {
        /// The field's name.
        field: &'static str,
        /// The number found.
        value: i64,
    },
    /// The bytes are not a RoaringBitmap in its portable format.
    #[error("{field} is not a valid RoaringBitmap")]
    #[non_exhaustive]
    BadBitmap {
        /// The field's name.
        field: &'static str,
    },
}

/// A message that is too large to send.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{message_type} of {size} bytes exceeds the limit of {limit}")]
#[non_exhaustive]
pub struct EncodeError {
    /// The type of the message.
    pub message_type: MessageType,
    /// The size of its frame, or of its stream data.
    pub size: u64,
    /// The largest size allowed.
    pub limit: u64,
}
