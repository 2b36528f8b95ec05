//! The test data, and the names under which its parts are served.
//!
//! A request carries the size that it wants, so the server keeps no state.

use std::ops::Range;

use flintwire_tokio::ChunkId;

/// The length of the data.
pub(super) const LEN: u64 = 64 << 30;

/// How much of it is a pattern. The rest is zeros, which need no room on a disk.
pub(super) const PATTERN_LEN: u64 = 64 << 20;

/// A prime, so that data shifted by any buffer's size does not match.
pub(super) const PERIOD: u64 = 251;

pub(super) const STREAM_PREFIX: &str = "/bench/";

/// The first `len` bytes of the endless pattern.
pub(super) fn pattern(len: usize) -> Vec<u8> {
    let period = Vec::from_iter(0..PERIOD as u8);
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

pub(super) fn byte_at(offset: u64) -> u8 {
    match offset < PATTERN_LEN {
        true => (offset % PERIOD) as u8,
        false => 0,
    }
}

/// The `serial`th chunk of `size` bytes: the stream id is the size.
pub(super) fn chunk(size: u64, serial: u64) -> ChunkId {
    ChunkId::new(size as i64, serial as i32 & i32::MAX)
}

/// Successive chunks walk through the pattern, as a reducer's walk through a shuffle file.
pub(super) fn chunk_range(chunk: ChunkId) -> Range<u64> {
    let size = chunk.stream_id.unsigned_abs();
    let places = (PATTERN_LEN / size.max(1)).max(1);
    let start = u64::from(chunk.chunk_index.unsigned_abs()) % places * size;
    start..start + size
}
