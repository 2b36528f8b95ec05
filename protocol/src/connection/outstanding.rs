//! This end's requests, from when they are sent to their one outcome.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{ConnectionError, Event, RemoteError, RequestError, RequestId, Response};
use crate::wire::{Assembly, ChunkId, MessageType};

type Outcome = Result<Response, RequestError>;

#[derive(Default)]
pub(super) struct Outstanding {
    last_id: i64,
    /// A request leaves this table exactly once, and its outcome is made right then.
    entries: FxHashMap<RequestId, Entry>,
    chunks: FxHashMap<ChunkId, RequestId>,
    /// Answers to streams are matched by position, so a cancelled one keeps its place.
    streams: VecDeque<(RequestId, String)>,
    deadlines: BTreeSet<(Instant, RequestId)>,
    sink: Sink,
    /// Answers that the peer has yet to send, including those that nobody waits for any more.
    owed: usize,
}

struct Entry {
    expects: Expects,
    deadline: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Expects {
    Rpc,
    MergedBlockMeta,
    WholeChunk(ChunkId),
    ChunkInPieces(ChunkId),
    Stream,
}

/// Where the data being received goes.
#[derive(Default)]
enum Sink {
    #[default]
    Discard,
    Download(RequestId),
    Chunk {
        id: RequestId,
        len: usize,
        body: Assembly,
    },
}

impl Outstanding {
    pub(super) fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        RequestId(self.last_id)
    }

    pub(super) fn insert(&mut self, id: RequestId, expects: Expects) {
        self.owed = self.owed.saturating_add(1);
        if let Expects::WholeChunk(chunk) | Expects::ChunkInPieces(chunk) = expects {
            self.chunks.insert(chunk, id);
        }
        self.entries.insert(
            id,
            Entry {
                expects,
                deadline: None,
            },
        );
    }

    pub(super) fn insert_stream(&mut self, id: RequestId, name: String) {
        self.streams.push_back((id, name));
        self.insert(id, Expects::Stream);
    }

    pub(super) fn set_deadline(&mut self, id: RequestId, deadline: Instant) {
        if let Some(entry) = self.entries.get_mut(&id) {
            if let Some(earlier) = entry.deadline.replace(deadline) {
                self.deadlines.remove(&(earlier, id));
            }
            self.deadlines.insert((deadline, id));
        }
    }

    /// Ends a request, unless it has ended already.
    pub(super) fn complete(&mut self, id: RequestId, outcome: Outcome) -> Option<Event> {
        let entry = self.entries.remove(&id)?;
        if let Some(deadline) = entry.deadline {
            self.deadlines.remove(&(deadline, id));
        }
        // Once its answer has begun, the same chunk may have been asked for again.
        if let Expects::WholeChunk(chunk) | Expects::ChunkInPieces(chunk) = entry.expects
            && self.chunks.get(&chunk) == Some(&id)
        {
            self.chunks.remove(&chunk);
        }
        if matches!(self.sink, Sink::Download(sunk) | Sink::Chunk { id: sunk, .. } if sunk == id) {
            self.sink = Sink::Discard;
        }
        Some(Event::Completed { id, outcome })
    }

    /// Takes an answer that is matched by request id. One that matches nothing is dropped.
    pub(super) fn handle_answer(
        &mut self,
        request_id: i64,
        answer: Result<Response, String>,
    ) -> Option<Event> {
        let id = RequestId(request_id);
        let outcome = match (self.entries.get(&id)?.expects, answer) {
            (Expects::Rpc, Ok(response @ Response::Rpc(_)))
            | (Expects::MergedBlockMeta, Ok(response @ Response::MergedBlockMeta(_))) => {
                Ok(response)
            }
            (Expects::Rpc, Ok(_)) => Err(RequestError::WrongResponse(
                MessageType::MergedBlockMetaSuccess,
            )),
            (Expects::MergedBlockMeta, Ok(_)) => {
                Err(RequestError::WrongResponse(MessageType::RpcResponse))
            }
            (Expects::Rpc | Expects::MergedBlockMeta, Err(error)) => refused(error),
            // Chunks and streams never put their ids on the wire.
            _ => return None,
        };
        self.complete(id, outcome)
    }

    /// `limit` applies to the whole frame of a chunk that is taken whole.
    pub(super) fn handle_chunk(&mut self, chunk: ChunkId, len: u64, limit: usize) -> Option<Event> {
        let id = self.chunks.remove(&chunk)?;
        if self.entries.get(&id)?.expects == Expects::ChunkInPieces(chunk) {
            return self.start_download(id, len);
        }
        let (size, limit) = (len + ChunkId::HEAD_LEN as u64, limit as u64);
        if size > limit {
            return self.complete(id, Err(RequestError::ChunkTooLarge { size, limit }));
        }
        self.sink = Sink::Chunk {
            id,
            len: len as usize,
            body: Assembly::default(),
        };
        None
    }

    pub(super) fn handle_chunk_failure(&mut self, chunk: ChunkId, error: String) -> Option<Event> {
        let id = *self.chunks.get(&chunk)?;
        self.complete(id, refused(error))
    }

    /// Takes the length of the stream whose turn it is, or its failure.
    pub(super) fn handle_stream(
        &mut self,
        name: String,
        answer: Result<u64, String>,
    ) -> Result<Option<Event>, ConnectionError> {
        let Some((id, expected)) = self.streams.pop_front() else {
            return Ok(None);
        };
        if name != expected {
            return Err(ConnectionError::WrongStream {
                expected: expected.into(),
                answered: name.into(),
            });
        }
        Ok(match answer {
            Ok(len) => self.start_download(id, len),
            Err(error) => self.complete(id, refused(error)),
        })
    }

    pub(super) fn handle_data(&mut self, data: Bytes) -> Option<Event> {
        match self.sink {
            Sink::Discard => None,
            Sink::Download(id) => Some(Event::DownloadData { id, data }),
            Sink::Chunk { id, len, .. } if data.len() == len => {
                self.complete(id, Ok(Response::Chunk(data)))
            }
            Sink::Chunk {
                len, ref mut body, ..
            } => {
                body.push(&data, len);
                None
            }
        }
    }

    pub(super) fn handle_end(&mut self) -> Option<Event> {
        match std::mem::take(&mut self.sink) {
            Sink::Discard => None,
            Sink::Download(id) => self.complete(id, Ok(Response::Downloaded)),
            Sink::Chunk { id, mut body, .. } => self.complete(id, Ok(Response::Chunk(body.take()))),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// Ends the next request whose deadline has come.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Event> {
        let &(_, id) = self
            .deadlines
            .first()
            .filter(|&&(deadline, _)| deadline <= now)?;
        self.complete(id, Err(RequestError::TimedOut))
    }

    /// Ends every request, oldest first.
    pub(super) fn close(&mut self, cause: &ConnectionError) -> impl Iterator<Item = Event> {
        let mut ids: Vec<_> = std::mem::take(self).entries.into_keys().collect();
        ids.sort_unstable();
        ids.into_iter().map(|id| Event::Completed {
            id,
            outcome: Err(RequestError::Closed(cause.clone())),
        })
    }

    /// Notes that the last byte of an answer has come, wanted or not.
    pub(super) fn count_answer(&mut self) {
        self.owed = self.owed.saturating_sub(1);
    }

    /// Whether the peer may be stuck with an answer until this end reads it.
    pub(super) fn is_owed_answers(&self) -> bool {
        self.owed > 0 || !self.is_empty()
    }

    pub(super) fn awaits_chunk(&self, chunk: ChunkId) -> bool {
        self.chunks.contains_key(&chunk)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The size of the largest table, which the places of cancelled streams can make `streams`.
    pub(super) fn occupancy(&self) -> usize {
        self.entries.len().max(self.streams.len())
    }

    fn start_download(&mut self, id: RequestId, len: u64) -> Option<Event> {
        self.entries.contains_key(&id).then(|| {
            self.sink = Sink::Download(id);
            Event::DownloadStart { id, len }
        })
    }
}

fn refused(error: String) -> Outcome {
    Err(RequestError::Remote(RemoteError(error)))
}
