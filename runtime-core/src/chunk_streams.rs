use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use flintwire_protocol::blocks::{StreamLimits, StreamOwner, StreamTable};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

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
    table: Arc<Mutex<StreamTable<ConnectionId, Source>>>,
    limits: StreamLimits,
}

type Source = Arc<dyn Fn(u32) -> BoxFuture<'static, Result<Body, Failure>> + Send + Sync>;

impl ChunkStreams {
    /// An empty registry.
    pub fn new() -> Self {
        let (limits, seed) = (StreamLimits::default(), RandomState::new().hash_one(()));
        let table = Arc::new(Mutex::new(StreamTable::new(limits, seed)));
        Self { table, limits }
    }

    /// How many streams one connection may have open. The default is 16,384.
    #[must_use]
    pub fn max_streams_per_connection(mut self, count: usize) -> Self {
        self.limits = self.limits.max_streams_per_connection(count);
        self
    }

    /// How many chunks those streams may have in all, which bounds what their sources hold. The
    /// default is 4,194,304. A connection's only stream may have any number.
    #[must_use]
    pub fn max_chunks_per_connection(mut self, count: u64) -> Self {
        self.limits = self.limits.max_chunks_per_connection(count);
        self
    }

    /// How many bytes the streams of all connections may take, not counting what their sources
    /// point to. The default is 64 MiB; [`StreamLimits::max_memory`] says who gives way.
    #[must_use]
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.limits = self.limits.max_memory(bytes);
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
        // The sources are users' code, so they outlive the lock.
        let (_kept, mut evicted) = (source.clone(), Vec::new());
        let mut table = self.table.lock();
        if !table.has_connection(&owner.id()) && !self.forget_on_close(owner) {
            return Err(Failure::new("The connection has closed."));
        }
        let owner = StreamOwner::new(owner.id(), owner.peer_addr().map(|address| address.ip()));
        let memory = size_of_val(&*source);
        // Clones share the table, but each has its own limits.
        table.set_limits(self.limits);
        Ok(table.open(owner, len, source, memory, &mut evicted)?)
    }

    /// How many streams are open, on all connections.
    pub fn open_streams(&self) -> usize {
        self.table.lock().open_streams()
    }

    /// Says false if the connection has closed already.
    fn forget_on_close(&self, owner: &Client) -> bool {
        let (table, id) = (Arc::downgrade(&self.table), owner.id());
        owner.shared.on_close(move || {
            let Some(table) = table.upgrade() else { return };
            let _sources = table.lock().close(&id);
        })
    }
}

impl Handler for ChunkStreams {
    async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        let (source, index) = self.table.lock().advance(&peer.id(), chunk)?;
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
