use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::sync::lock;
use crate::{Body, ChunkId, Client, ConnectionId, Failure, Handler};

/// The stock source of chunks: an RPC registers a stream, and its peer then fetches the chunks.
///
/// Each chunk can be had once, in order, by a chunk request or as the stream `<stream>_<index>`, and
/// only on the connection that registered it, whose authenticated identity never changes. A stream
/// ends with its last chunk or with that connection, so an empty one lasts as long as the connection.
/// A chunk that fails does not affect the next.
///
/// It is a [`Handler`] for those two requests, to which yours can pass them. Cloning is cheap.
///
/// ```
/// use flintwire_tokio::*;
///
/// #[derive(Default)]
/// struct Numbers(ChunkStreams);
///
/// impl Handler for Numbers {
///     async fn rpc(&self, peer: &Client, _: Bytes) -> Result<Bytes, Failure> {
///         let id = self.0.register(peer, 3, |index| async move { Ok(index.to_string().into()) })?;
///         Ok(id.to_string().into())
///     }
///
///     async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
///         self.0.chunk(peer, chunk).await
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let transport = transport(Config::default());
/// let server = transport.listen("127.0.0.1:0", Numbers::default()).await?;
/// let client = transport.connect(server.local_addr()).await?;
/// let stream_id = str::from_utf8(&client.rpc("open").await?)?.parse()?;
/// assert_eq!(client.fetch_chunk(ChunkId::new(stream_id, 0)).await?, "0");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ChunkStreams {
    table: Arc<Mutex<Table>>,
    max_streams: usize,
    max_chunks: u64,
}

type Source = Arc<dyn Fn(u32) -> BoxFuture<'static, Result<Body, Failure>> + Send + Sync>;

struct Table {
    next_id: i64,
    streams: FxHashMap<i64, Stream>,
    owners: FxHashMap<ConnectionId, Holdings>,
}

struct Stream {
    owner: ConnectionId,
    source: Source,
    next: u32,
    len: u32,
}

#[derive(Default)]
struct Holdings {
    streams: FxHashSet<i64>,
    chunks: u64,
}

impl ChunkStreams {
    /// An empty registry.
    pub fn new() -> Self {
        // A random start keeps an id from before a restart from naming some other stream after it.
        let next_id = (RandomState::new().hash_one(()) >> 2) as i64;
        let table = Table {
            next_id,
            streams: FxHashMap::default(),
            owners: FxHashMap::default(),
        };
        Self {
            table: Arc::new(Mutex::new(table)),
            max_streams: 16_384,
            max_chunks: 1 << 22,
        }
    }

    /// How many streams one connection may have open. The default is 16,384.
    #[must_use]
    pub fn max_streams_per_connection(mut self, count: usize) -> Self {
        self.max_streams = count;
        self
    }

    /// How many chunks those streams may have in all, which bounds what their sources hold. The
    /// default is 4,194,304. A connection's only stream may have any number.
    #[must_use]
    pub fn max_chunks_per_connection(mut self, count: u64) -> Self {
        self.max_chunks = count;
        self
    }

    /// Registers a stream of `len` chunks for `owner`, and gives its id. `open` is called with each
    /// index when that chunk is about to be sent.
    ///
    /// Past a limit it fails with [`Failure::overloaded`].
    pub fn register<F>(
        &self,
        owner: &Client,
        len: u32,
        open: impl Fn(u32) -> F + Send + Sync + 'static,
    ) -> Result<i64, Failure>
    where
        F: Future<Output = Result<Body, Failure>> + Send + 'static,
    {
        let source: Source = Arc::new(move |index| open(index).boxed());
        let mut table = lock(&self.table);
        if !table.owners.contains_key(&owner.id()) && !self.forget_on_close(owner) {
            return Err(Failure::new("The connection has closed."));
        }
        let id = table.next_id;
        let holdings = table.owners.entry(owner.id()).or_default();
        let chunks = holdings.chunks + u64::from(len);
        if holdings.streams.len() >= self.max_streams
            || (chunks > self.max_chunks && !holdings.streams.is_empty())
        {
            let open = holdings.streams.len();
            return Err(Failure::overloaded(format_args!(
                "{open} streams of {} chunks are open already",
                holdings.chunks
            )));
        }
        holdings.streams.insert(id);
        holdings.chunks = chunks;
        table.streams.insert(
            id,
            Stream {
                owner: owner.id(),
                source,
                next: 0,
                len,
            },
        );
        table.next_id += 1;
        Ok(id)
    }

    /// How many streams are open, on all connections.
    pub fn open_streams(&self) -> usize {
        lock(&self.table).streams.len()
    }

    /// Says false if the connection has closed already.
    fn forget_on_close(&self, owner: &Client) -> bool {
        let (table, id) = (Arc::downgrade(&self.table), owner.id());
        owner.shared.on_close(move || {
            let Some(table) = table.upgrade() else { return };
            // The sources are users' code, so they outlive the lock.
            let _streams = lock(&table).remove_owner(id);
        })
    }
}

impl Handler for ChunkStreams {
    async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        let (source, index) = lock(&self.table).advance(peer.id(), chunk)?;
        source(index).await
    }

    async fn stream(&self, peer: &Client, name: &str) -> Result<Body, Failure> {
        let chunk =
            ChunkId::from_stream_name(name).ok_or_else(|| Failure::stream_not_found(name))?;
        self.chunk(peer, chunk).await
    }
}

impl Default for ChunkStreams {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ChunkStreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChunkStreams")
            .field("open_streams", &self.open_streams())
            .finish_non_exhaustive()
    }
}

impl Table {
    /// Moves the stream past `chunk`. A refusal, in Spark's words, leaves it where it was.
    fn advance(&mut self, asker: ConnectionId, chunk: ChunkId) -> Result<(Source, u32), Failure> {
        let ChunkId {
            stream_id,
            chunk_index,
        } = chunk;
        let stream = self
            .streams
            .get_mut(&stream_id)
            .ok_or_else(|| Failure::new("Unknown stream ID."))?;
        let index = stream.next;
        if stream.owner != asker {
            return Err(Failure::new(format_args!(
                "Channel not authorized to read stream {stream_id}: \
                 streams may only be read from the connection that registered them."
            )));
        }
        if u32::try_from(chunk_index) != Ok(index) {
            return Err(Failure::new(format_args!(
                "Received out-of-order chunk index {chunk_index} (expected {index})"
            )));
        }
        if index == stream.len {
            return Err(Failure::new(format_args!(
                "Requested chunk index beyond end {chunk_index}"
            )));
        }
        stream.next += 1;
        let (source, len) = (stream.source.clone(), stream.len);
        if stream.next == len {
            self.streams.remove(&stream_id);
            self.owners.entry(asker).and_modify(|holdings| {
                holdings.streams.remove(&stream_id);
                holdings.chunks -= u64::from(len);
            });
        }
        Ok((source, index))
    }

    fn remove_owner(&mut self, owner: ConnectionId) -> Vec<Stream> {
        let holdings = self.owners.remove(&owner).unwrap_or_default();
        holdings
            .streams
            .iter()
            .filter_map(|id| self.streams.remove(id))
            .collect()
    }
}
