use std::fmt;

use bytes::BufMut;

use super::message_type::PREFIX_LEN;
use super::{FieldError, Reader};

/// One chunk of a chunk stream.
///
/// It displays as `<stream_id>_<chunk_index>`, the name under which the same chunk can be fetched
/// as a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ChunkId {
    /// The stream, as an earlier RPC's answer gave it.
    pub stream_id: i64,
    /// The position in the stream, from 0.
    pub chunk_index: i32,
}

impl ChunkId {
    /// What precedes the body in the frame of a chunk.
    pub(crate) const HEAD_LEN: usize = PREFIX_LEN + 12;

    /// Chunk `chunk_index` of stream `stream_id`.
    pub const fn new(stream_id: i64, chunk_index: i32) -> Self {
        Self {
            stream_id,
            chunk_index,
        }
    }

    /// The chunk that a stream name stands for, if it has that form.
    pub fn from_stream_name(name: &str) -> Option<Self> {
        let (stream_id, chunk_index) = name.split_once('_')?;
        Some(Self::new(
            stream_id.parse().ok()?,
            chunk_index.parse().ok()?,
        ))
    }

    pub(super) fn read(r: &mut Reader<'_>) -> Result<Self, FieldError> {
        Ok(Self::new(r.i64("stream_id")?, r.i32("chunk_index")?))
    }

    pub(super) fn write(&self, out: &mut impl BufMut) {
        out.put_i64(self.stream_id);
        out.put_i32(self.chunk_index);
    }
}

impl fmt::Display for ChunkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.stream_id, self.chunk_index)
    }
}

/// A shuffle partition that push-based shuffle has merged.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct MergedBlockId {
    /// The application.
    pub app_id: String,
    /// The shuffle within it.
    pub shuffle_id: i32,
    /// Which attempt at merging that shuffle.
    pub shuffle_merge_id: i32,
    /// The partition.
    pub reduce_id: i32,
}
