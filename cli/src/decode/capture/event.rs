//! What is found in a capture, and when.

use std::fmt;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use flintwire_protocol::wire::{ChunkId, Fault, ForeignProtocol, Message};
use tempfile::SpooledTempFile;

/// When a packet was captured. Stamps sort in the order of the file.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    /// The memory that the capture would take up to this packet, in bytes.
    pub(super) position: u64,
    pub(super) time: Duration,
}

/// One line of the listing.
pub(super) struct Event {
    pub(super) stamp: Stamp,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) finding: Finding,
    /// For an answer whose request was seen.
    pub(super) latency: Option<Duration>,
}

pub(super) enum Finding {
    /// It comes before anything else is found on a connection.
    Connection,
    Frame(Frame, Option<Data>),
    Note(Note),
}

pub(super) enum Frame {
    Message(Message),
    /// A `ChunkFetchSuccess`, whose body is the data.
    Chunk(ChunkId),
}

impl Frame {
    /// What it holds while its data arrives.
    pub(super) fn memory(&self) -> u64 {
        match self {
            Self::Message(Message::UploadStream { meta, .. }) => meta.len() as u64,
            Self::Message(Message::StreamResponse { stream_name, .. }) => stream_name.len() as u64,
            _ => 0,
        }
    }
}

/// A chunk's body or a stream's data, which may have any size.
pub(super) struct Data {
    pub(super) len: u64,
    /// How many bytes were captured before the first one that was not.
    pub(super) captured: u64,
    /// Those bytes, if the listing shows them. A line must be printed in one go, while other
    /// connections go on, so long data waits on disk.
    pub(super) bytes: Option<SpooledTempFile>,
}

impl Data {
    pub(super) fn new(len: u64, keeps_bytes: bool) -> Self {
        Self {
            len,
            captured: 0,
            bytes: keeps_bytes.then(|| SpooledTempFile::new(MAX_DATA_IN_MEMORY)),
        }
    }

    pub(super) fn push(&mut self, piece: &[u8]) -> io::Result<()> {
        self.captured += piece.len() as u64;
        (self.bytes.as_mut()).map_or(Ok(()), |bytes| bytes.write_all(piece))
    }

    /// Data on disk goes on counting, so that the memory limit also bounds open files.
    pub(super) fn memory(&self) -> u64 {
        (self.bytes.as_ref()).map_or(0, |_| self.captured.min(MAX_DATA_IN_MEMORY as u64))
    }
}

/// Why some of a connection is not listed.
pub(super) enum Note {
    Encrypted(&'static str),
    Foreign(ForeignProtocol),
    Gap(u64),
    /// Bytes passed over on the way to a frame.
    Skipped(u64),
    /// Bytes searched in a direction that has not shown any frame.
    NoFrames(u64),
    Fault(Fault),
    /// The connection was dropped from memory in the middle of a message.
    Forgotten,
}

impl Note {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Encrypted(_) => "encrypted",
            Self::Foreign(_) => "foreign",
            Self::Gap(_) => "gap",
            Self::Skipped(_) => "skipped",
            Self::NoFrames(_) => "no_frames",
            Self::Fault(_) => "fault",
            Self::Forgotten => "forgotten",
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Encrypted(cipher) => write!(f, "the connection is encrypted with {cipher}"),
            Self::Foreign(protocol) => write!(f, "this is {protocol}, not Spark's protocol"),
            Self::Gap(len) => write!(f, "gap: {len} bytes were not captured"),
            Self::Skipped(len) => write!(f, "skipped {len} bytes that start no frame"),
            Self::NoFrames(len) => write!(
                f,
                "no frame in {len} bytes: encrypted, not Spark, or inside a long transfer"
            ),
            Self::Fault(fault) => fault.fmt(f),
            Self::Forgotten => f.write_str("too much is in flight: dropped an unfinished message"),
        }
    }
}

const MAX_DATA_IN_MEMORY: usize = 512 << 10;
