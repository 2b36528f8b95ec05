//! Matches answers to the requests that one end has sent.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use flintwire_protocol::wire::{ChunkId, Message};

use super::event::Frame;

/// When each unanswered request was sent. A stream may be requested twice, so keys are numbered.
#[derive(Default)]
pub(super) struct Requests {
    sent: BTreeMap<(Key, u64), Duration>,
    count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Request(i64),
    Chunk(i64, i32),
    /// A hash of the stream's name, since the name may be long.
    Stream(u64),
}

pub(super) enum Role {
    Asks(Key),
    Answers(Key),
}

impl Requests {
    pub(super) fn insert(&mut self, key: Key, time: Duration) {
        // A capture of one direction holds no answers at all.
        if self.sent.len() == MAX_UNANSWERED {
            self.sent.clear();
        }
        self.count += 1;
        self.sent.insert((key, self.count), time);
    }

    /// When the oldest request with this key was sent.
    pub(super) fn remove(&mut self, key: Key) -> Option<Duration> {
        self.sent.remove(&self.oldest(key)?)
    }

    pub(super) fn has_chunk(&self, chunk: ChunkId) -> bool {
        self.oldest(Key::chunk(chunk)).is_some()
    }

    pub(super) fn memory(&self) -> u64 {
        2 * (self.sent.len() * size_of::<((Key, u64), Duration)>()) as u64
    }

    fn oldest(&self, key: Key) -> Option<(Key, u64)> {
        let mut matches = self.sent.range((key, 0)..=(key, u64::MAX));
        matches.next().map(|(&found, _)| found)
    }
}

impl Key {
    fn chunk(chunk: ChunkId) -> Self {
        Self::Chunk(chunk.stream_id, chunk.chunk_index)
    }

    fn stream(name: &str) -> Self {
        Self::Stream(BuildHasherDefault::<DefaultHasher>::new().hash_one(name))
    }
}

impl Role {
    pub(super) fn of(frame: &Frame) -> Option<Self> {
        use Message::*;
        Some(match frame {
            Frame::Chunk(chunk) => Self::Answers(Key::chunk(*chunk)),
            Frame::Message(message) => match message {
                ChunkFetchRequest { chunk } => Self::Asks(Key::chunk(*chunk)),
                ChunkFetchFailure { chunk, .. } => Self::Answers(Key::chunk(*chunk)),
                RpcRequest { request_id, .. }
                | UploadStream { request_id, .. }
                | MergedBlockMetaRequest { request_id, .. } => {
                    Self::Asks(Key::Request(*request_id))
                }
                RpcResponse { request_id, .. }
                | RpcFailure { request_id, .. }
                | MergedBlockMetaSuccess { request_id, .. } => {
                    Self::Answers(Key::Request(*request_id))
                }
                StreamRequest { stream_name } => Self::Asks(Key::stream(stream_name)),
                StreamResponse { stream_name, .. } | StreamFailure { stream_name, .. } => {
                    Self::Answers(Key::stream(stream_name))
                }
                _ => return None,
            },
        })
    }
}

/// Twice what a flintwire client may have outstanding by default.
const MAX_UNANSWERED: usize = 1 << 17;
