//! The chunk streams that are open, on all the connections of a server.
//!
//! A stream is a cursor over its chunks. It ends with its last chunk, with its connection, or by
//! eviction.
//!
//! Invariant: the streams' memory is within the budget, unless one stream alone exceeds it.
//!
//! Progress: when a new stream does not fit, the application whose streams take the most memory gives
//! way, through the largest connection of its largest host. So an application that holds less than
//! an even share is never refused, and likewise a host within its application and a connection within
//! its host. Whoever gives way is closed and never answered with a failure, so it asks again.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Refusal;
use crate::wire::ChunkId;

/// The open chunk streams of connections named by keys `C`, each with the caller's source `S`.
///
/// Each chunk can be had once, in order, and only on the connection that opened the stream. All
/// streams share one [budget of memory](StreamLimits::max_memory).
#[derive(Debug)]
pub struct StreamTable<C, S> {
    limits: StreamLimits,
    next_id: i64,
    streams: FxHashMap<i64, ChunkStream<C, S>>,
    owners: FxHashMap<C, Holdings>,
    memory: usize,
    evictions: u64,
}

/// The connection that opens a stream.
#[derive(Debug, Clone)]
pub struct StreamOwner<C> {
    connection: C,
    pub(super) client: ClientKey,
}

/// Whose share of the memory a connection uses.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct ClientKey {
    /// `None` for streams that are not of blocks.
    pub(super) app_id: Option<Arc<str>>,
    host: Option<IpAddr>,
}

/// How much a [`StreamTable`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamLimits {
    max_streams: usize,
    max_chunks: u64,
    max_memory: usize,
}

#[derive(Debug)]
struct ChunkStream<C, S> {
    owner: C,
    source: S,
    next: u32,
    len: u32,
    memory: usize,
}

/// The streams of one connection.
#[derive(Debug, Default)]
struct Holdings {
    client: ClientKey,
    streams: BTreeSet<i64>,
    chunks: u64,
    memory: usize,
    /// The peer may ask for streams that were evicted, and must not be told that they are unknown.
    was_evicted: bool,
}

impl<C: Clone + Eq + Hash, S: Clone> StreamTable<C, S> {
    /// What the table itself takes for a stream: hash tables may be half empty.
    const ENTRY_SIZE: usize = 2 * size_of::<(i64, ChunkStream<C, S>)>() + 2 * size_of::<i64>();

    /// An empty table. Ids count up from `seed`, which should be random, so that an id from before
    /// a restart names no stream after it.
    pub fn new(limits: StreamLimits, seed: u64) -> Self {
        Self {
            limits,
            next_id: (seed % (1 << 62)).cast_signed(),
            streams: FxHashMap::default(),
            owners: FxHashMap::default(),
            memory: 0,
            evictions: 0,
        }
    }

    /// Opens a stream of `len` chunks whose source takes `memory` bytes, and gives its id. The
    /// sources of any streams that give way to it are put in `evicted`.
    ///
    /// Every refusal is an [overload](Refusal::is_overload).
    pub fn open(
        &mut self,
        owner: StreamOwner<C>,
        len: u32,
        source: S,
        memory: usize,
        evicted: &mut Vec<S>,
    ) -> Result<i64, Refusal> {
        let memory = memory.saturating_add(Self::ENTRY_SIZE);
        let holdings = self.owners.entry(owner.connection.clone()).or_default();
        holdings.client = owner.client.clone();
        let (streams, chunks) = (holdings.streams.len(), holdings.chunks);
        if streams >= self.limits.max_streams
            || (streams > 0 && chunks + u64::from(len) > self.limits.max_chunks)
        {
            return Err(Refusal::ConnectionFull { streams, chunks });
        }
        while self.memory > 0 && self.memory.saturating_add(memory) > self.limits.max_memory {
            let greedier = self.greedier_than(&owner, memory);
            self.evict(&greedier.ok_or_else(|| self.memory_full())?, evicted);
        }

        let id = self.next_id;
        self.next_id += 1;
        self.memory += memory;
        let holdings = self.owners.entry(owner.connection.clone()).or_default();
        holdings.streams.insert(id);
        holdings.chunks += u64::from(len);
        holdings.memory += memory;
        let stream = ChunkStream {
            owner: owner.connection,
            source,
            next: 0,
            len,
            memory,
        };
        self.streams.insert(id, stream);
        Ok(id)
    }

    /// Moves a stream past `chunk`, and gives its source and the chunk's index. A refusal leaves
    /// the stream where it was.
    pub fn advance(&mut self, asker: &C, chunk: ChunkId) -> Result<(S, u32), Refusal> {
        let Some(stream) = self.streams.get_mut(&chunk.stream_id) else {
            return Err(match self.owners.get(asker) {
                Some(holdings) if holdings.was_evicted => self.memory_full(),
                _ => Refusal::UnknownStream,
            });
        };
        let (index, expected) = (chunk.chunk_index, stream.next);
        if stream.owner != *asker {
            return Err(Refusal::OtherConnection(chunk.stream_id));
        }
        if u32::try_from(index) != Ok(expected) {
            return Err(Refusal::OutOfOrder { index, expected });
        }
        if expected == stream.len {
            return Err(Refusal::BeyondEnd(index));
        }
        stream.next += 1;
        let source = stream.source.clone();
        if stream.next == stream.len {
            self.remove(chunk.stream_id);
        }
        Ok((source, expected))
    }

    /// Forgets a connection that has ended, and gives the sources of its streams.
    pub fn close(&mut self, connection: &C) -> Vec<S> {
        let streams = self.owners.remove(connection).unwrap_or_default().streams;
        let sources = streams.into_iter().filter_map(|id| self.remove(id));
        sources.collect()
    }

    /// Changes the limits for the streams that are opened from now on.
    pub fn set_limits(&mut self, limits: StreamLimits) {
        self.limits = limits;
    }

    /// Whether `connection` has tried to open a stream, and so must be [closed](Self::close).
    pub fn has_connection(&self, connection: &C) -> bool {
        self.owners.contains_key(connection)
    }

    /// How many streams are open.
    pub fn open_streams(&self) -> usize {
        self.streams.len()
    }

    /// How many chunks those streams have left.
    pub fn queued_chunks(&self) -> u64 {
        let left = self.streams.values().map(|stream| stream.len - stream.next);
        left.map(u64::from).sum()
    }

    /// How many bytes of the budget those streams take.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// How often a connection has lost its streams to make room for another's.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// The id, source and remaining chunks of each stream of `connection`, from `first_id` on.
    pub(super) fn unread(
        &self,
        connection: &C,
        first_id: i64,
    ) -> impl Iterator<Item = (i64, &S, Range<u32>)> {
        let holdings = self.owners.get(connection).into_iter();
        let ids = holdings.flat_map(move |holdings| holdings.streams.range(first_id..));
        ids.map(|id| {
            let stream = &self.streams[id];
            (*id, &stream.source, stream.next..stream.len)
        })
    }

    /// The connection that should give way to `asker`, which wants `wanted` bytes more.
    fn greedier_than(&self, asker: &StreamOwner<C>, wanted: usize) -> Option<C> {
        let mut apps = HashMap::from([(&asker.client.app_id, wanted)]);
        let mut hosts = HashMap::from([(&asker.client, wanted)]);
        for Holdings { client, memory, .. } in self.owners.values() {
            for total in [
                apps.entry(&client.app_id).or_default(),
                hosts.entry(client).or_default(),
            ] {
                *total = total.saturating_add(*memory);
            }
        }
        let rank = |of: &Holdings| (apps[&of.client.app_id], hosts[&of.client], of.memory);
        let (app_total, host_total, held) = rank(&self.owners[&asker.connection]);
        let (connection, largest) = (self.owners.iter()).max_by_key(|(_, other)| rank(other))?;
        let is_greedier = rank(largest) > (app_total, host_total, held.saturating_add(wanted));
        is_greedier.then(|| connection.clone())
    }

    fn evict(&mut self, connection: &C, evicted: &mut Vec<S>) {
        evicted.extend(self.close(connection));
        let holdings = self.owners.entry(connection.clone()).or_default();
        holdings.was_evicted = true;
        self.evictions += 1;
    }

    fn remove(&mut self, id: i64) -> Option<S> {
        let stream = self.streams.remove(&id)?;
        self.memory -= stream.memory;
        if let Some(holdings) = self.owners.get_mut(&stream.owner) {
            holdings.streams.remove(&id);
            holdings.chunks -= u64::from(stream.len);
            holdings.memory -= stream.memory;
        }
        Some(stream.source)
    }

    fn memory_full(&self) -> Refusal {
        Refusal::MemoryFull(self.limits.max_memory)
    }
}

impl<C> StreamOwner<C> {
    /// The connection with this key, from `host`. A host's connections share its part of the
    /// budget, so it gains nothing by making many. Those with no host count as one host's.
    pub fn new(connection: C, host: Option<IpAddr>) -> Self {
        let client = ClientKey { app_id: None, host };
        Self { connection, client }
    }
}

impl StreamLimits {
    /// How many streams one connection may have open. The default is 16,384.
    #[must_use]
    pub fn max_streams_per_connection(mut self, count: usize) -> Self {
        self.max_streams = count;
        self
    }

    /// How many chunks those streams may have in all. The default is 4,194,304. A connection's only
    /// stream may have any number.
    #[must_use]
    pub fn max_chunks_per_connection(mut self, count: u64) -> Self {
        self.max_chunks = count;
        self
    }

    /// How many bytes the streams of all connections may take; a stream that is alone may take
    /// more. The default is 64 MiB. When it is used up, the largest connection of the host that
    /// holds the most loses its streams, and is closed when it next asks for one of them. A
    /// [`BlockServer`](super::BlockServer) looks for that host in the application that holds the most.
    #[must_use]
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.max_memory = bytes;
        self
    }
}

impl Default for StreamLimits {
    fn default() -> Self {
        Self {
            max_streams: 16_384,
            max_chunks: 1 << 22,
            max_memory: 64 << 20,
        }
    }
}
