//! This end's calls, from when they are made to their one outcome.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::deadlines::Deadlines;
use super::id_table::IdTable;
use super::inbound::ARRIVAL_OVERHEAD;
use super::outgoing::Outgoing;
use super::{ConnectionError, RemoteError, RequestError, RequestId, Response, SessionEvent};
use crate::wire::{Assembly, ChunkId, MessageType};

pub(super) type Outcome = Result<Response, RequestError>;

pub(super) struct Outstanding<T, P> {
    last_id: i64,
    /// A call leaves this table exactly once, and its outcome is made right then.
    entries: IdTable<RequestId, Entry<T>>,
    /// The messages of the calls that wait for room. Ids count up, so this is in calling order.
    line: BTreeMap<RequestId, Outgoing<P>>,
    line_weight: usize,
    /// The total weight of the entries.
    sent_weight: usize,
    chunks: FxHashMap<ChunkId, RequestId>,
    /// Answers to streams are matched by position, so a cancelled one keeps its place.
    streams: VecDeque<(RequestId, String)>,
    deadlines: Deadlines,
    sink: Sink,
    /// Answers that the peer has yet to send, including those that nobody waits for any more.
    owed: usize,
    pub(super) completed: u64,
    pub(super) failed: u64,
}

struct Entry<T> {
    token: T,
    expects: Expects,
    deadline: Option<Instant>,
    /// The most that parking the request costs the peer; `None` while the call waits in line.
    weight: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Expects {
    Nothing,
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

impl<T, P> Outstanding<T, P> {
    pub(super) fn new() -> Self {
        Self {
            last_id: 0,
            entries: IdTable::default(),
            line: BTreeMap::new(),
            line_weight: 0,
            sent_weight: 0,
            chunks: FxHashMap::default(),
            streams: VecDeque::new(),
            deadlines: Deadlines::default(),
            sink: Sink::Discard,
            owed: 0,
            completed: 0,
            failed: 0,
        }
    }

    pub(super) fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        RequestId(self.last_id)
    }

    /// Records a call. Gives `message` back if it `may_leave` now, and otherwise keeps it in the line.
    #[inline]
    pub(super) fn insert(
        &mut self,
        id: RequestId,
        (message, expects): (Outgoing<P>, Expects),
        token: T,
        may_leave: bool,
    ) -> Option<Outgoing<P>> {
        if let Expects::WholeChunk(chunk) | Expects::ChunkInPieces(chunk) = expects {
            self.chunks.insert(chunk, id);
        }
        let entry = Entry {
            token,
            expects,
            deadline: None,
            weight: may_leave.then(|| self.count_sent(id, &message)),
        };
        self.entries.insert(id, entry);
        if may_leave {
            return Some(message);
        }
        self.line_weight += message.weight();
        self.line.insert(id, message);
        None
    }

    /// Records an RPC that leaves now, in a frame of `len` bytes.
    #[inline(always)]
    pub(super) fn insert_rpc(&mut self, id: RequestId, len: usize, token: T) {
        let entry = Entry {
            token,
            expects: Expects::Rpc,
            deadline: None,
            weight: Some(self.count_owed(len as u64)),
        };
        self.entries.insert(id, entry);
    }

    /// Takes the first message out of the line. A one-way call completes with that.
    pub(super) fn next_waiting(&mut self) -> Option<(Outgoing<P>, Option<SessionEvent<T>>)> {
        let (id, message) = self.line.pop_first()?;
        self.line_weight -= message.weight();
        if self.entries.get(id)?.expects == Expects::Nothing {
            return Some((message, self.complete(id, Ok(Response::Sent))));
        }
        let weight = self.count_sent(id, &message);
        self.entries.get_mut(id)?.weight = Some(weight);
        Some((message, None))
    }

    /// Gives the request's weight.
    fn count_sent(&mut self, id: RequestId, message: &Outgoing<P>) -> u32 {
        let mut len = message.len();
        if let Some(stream_name) = message.stream_name() {
            // The peer keeps the name twice.
            len += stream_name.len() as u64;
            self.streams.push_back((id, stream_name.clone()));
        }
        self.count_owed(len)
    }

    /// Counts a request of which the peer may keep `len` bytes, and gives its weight.
    #[inline(always)]
    fn count_owed(&mut self, len: u64) -> u32 {
        let weight = u32::try_from(len.saturating_add(ARRIVAL_OVERHEAD as u64)).unwrap_or(u32::MAX);
        self.owed = self.owed.saturating_add(1);
        self.sent_weight = self.sent_weight.saturating_add(weight as usize);
        weight
    }

    /// What a request expects, unless it is still in the line, where no answer can be meant for it.
    #[inline(always)]
    fn sent(&self, id: RequestId) -> Option<Expects> {
        let entry = self.entries.get(id)?;
        entry.weight.map(|_| entry.expects)
    }

    pub(super) fn token_mut(&mut self, id: RequestId) -> Option<&mut T> {
        Some(&mut self.entries.get_mut(id)?.token)
    }

    pub(super) fn set_deadline(&mut self, id: RequestId, deadline: Instant) {
        if let Some(entry) = self.entries.get_mut(id) {
            if let Some(earlier) = entry.deadline.replace(deadline) {
                self.deadlines.remove((earlier, id));
            }
            self.deadlines.insert((deadline, id));
        }
    }

    /// Ends a request, unless it has ended already.
    #[inline]
    pub(super) fn complete(&mut self, id: RequestId, outcome: Outcome) -> Option<SessionEvent<T>> {
        let entry = self.remove(id, outcome.is_err())?;
        // Once its answer has begun, the same chunk may have been asked for again.
        if let Expects::WholeChunk(chunk) | Expects::ChunkInPieces(chunk) = entry.expects
            && self.chunks.get(&chunk) == Some(&id)
        {
            self.chunks.remove(&chunk);
        }
        if matches!(self.sink, Sink::Download(sunk) | Sink::Chunk { id: sunk, .. } if sunk == id) {
            self.sink = Sink::Discard;
        }
        let token = entry.token;
        Some(SessionEvent::Completed { id, token, outcome })
    }

    /// Ends an RPC with its response, and gives its token. Any other call is left as it is.
    #[inline(always)]
    pub(super) fn complete_rpc(&mut self, id: RequestId) -> Option<T> {
        let Expects::Rpc = self.sent(id)? else {
            return None;
        };
        self.count_answer();
        Some(self.remove(id, false)?.token)
    }

    #[inline(always)]
    fn remove(&mut self, id: RequestId, has_failed: bool) -> Option<Entry<T>> {
        let entry = self.entries.remove(id)?;
        match entry.weight {
            Some(weight) => {
                self.sent_weight = self.sent_weight.saturating_sub(weight as usize);
                self.completed += 1;
                self.failed += u64::from(has_failed);
            }
            None => self.line_weight -= self.line.remove(&id).map_or(0, |gone| gone.weight()),
        }
        if let Some(deadline) = entry.deadline {
            self.deadlines.remove((deadline, id));
        }
        Some(entry)
    }

    /// Takes an answer that is matched by request id. One that matches nothing is dropped.
    #[inline(always)]
    pub(super) fn handle_answer(
        &mut self,
        request_id: i64,
        answer: Outcome,
    ) -> Option<SessionEvent<T>> {
        let id = RequestId(request_id);
        let outcome = match (self.sent(id)?, answer) {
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
            (Expects::Rpc | Expects::MergedBlockMeta, Err(error)) => Err(error),
            // Chunks and streams never put their ids on the wire.
            _ => return None,
        };
        self.complete(id, outcome)
    }

    /// `limit` applies to the whole frame of a chunk that is taken whole.
    pub(super) fn handle_chunk(
        &mut self,
        chunk: ChunkId,
        len: u64,
        limit: usize,
    ) -> Option<SessionEvent<T>> {
        let id = *self.chunks.get(&chunk)?;
        let expects = self.sent(id)?;
        self.chunks.remove(&chunk);
        if expects == Expects::ChunkInPieces(chunk) {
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

    pub(super) fn handle_chunk_failure(
        &mut self,
        chunk: ChunkId,
        error: String,
    ) -> Option<SessionEvent<T>> {
        let id = *self.chunks.get(&chunk)?;
        self.sent(id)?;
        self.complete(id, refused(error))
    }

    /// Takes the length of the oldest requested stream, or its failure.
    pub(super) fn handle_stream(
        &mut self,
        name: String,
        answer: Result<u64, String>,
    ) -> Result<Option<SessionEvent<T>>, ConnectionError> {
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

    pub(super) fn handle_data(&mut self, data: Bytes) -> Option<SessionEvent<T>> {
        match self.sink {
            Sink::Discard => None,
            Sink::Download(id) => Some(SessionEvent::DownloadData { id, data }),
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

    pub(super) fn handle_end(&mut self) -> Option<SessionEvent<T>> {
        match std::mem::take(&mut self.sink) {
            Sink::Discard => None,
            Sink::Download(id) => self.complete(id, Ok(Response::Downloaded)),
            Sink::Chunk { id, mut body, .. } => self.complete(id, Ok(Response::Chunk(body.take()))),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| deadline)
    }

    /// Ends the next request whose deadline has come.
    pub(super) fn expire(&mut self, now: Instant) -> Option<SessionEvent<T>> {
        let (_, id) = self
            .deadlines
            .first()
            .filter(|&(deadline, _)| deadline <= now)?;
        self.complete(id, Err(RequestError::TimedOut))
    }

    /// Ends every request, oldest first.
    pub(super) fn close(
        &mut self,
        cause: &ConnectionError,
    ) -> impl Iterator<Item = SessionEvent<T>> {
        let sent = self.sent_len() as u64;
        let emptied = Self {
            completed: self.completed + sent,
            failed: self.failed + sent,
            ..Self::new()
        };
        let mut entries = Vec::from_iter(std::mem::replace(self, emptied).entries.into_entries());
        entries.sort_unstable_by_key(|&(id, _)| id);
        entries
            .into_iter()
            .map(|(id, entry)| SessionEvent::Completed {
                id,
                token: entry.token,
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

    pub(super) fn sent_len(&self) -> usize {
        self.entries.len() - self.line.len()
    }

    pub(super) fn sent_weight(&self) -> usize {
        self.sent_weight
    }

    /// Whether no request that has left the line awaits its answer.
    pub(super) fn is_empty(&self) -> bool {
        self.sent_len() == 0
    }

    pub(super) fn waiting_len(&self) -> usize {
        self.line.len()
    }

    pub(super) fn waiting_weight(&self) -> usize {
        self.line_weight
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.line.is_empty()
    }

    /// The size of the largest table, which the places of cancelled streams can make `streams`.
    pub(super) fn occupancy(&self) -> usize {
        self.sent_len().max(self.streams.len())
    }

    fn start_download(&mut self, id: RequestId, len: u64) -> Option<SessionEvent<T>> {
        self.entries.get(id).is_some().then(|| {
            self.sink = Sink::Download(id);
            SessionEvent::DownloadStart { id, len }
        })
    }
}

pub(super) fn refused(error: String) -> Outcome {
    Err(RequestError::Remote(RemoteError(error)))
}
