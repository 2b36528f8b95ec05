//! The answering side of the block protocol, over any store.

mod log;
mod merging;
mod metrics;
mod store;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use flintwire_protocol::blocks::{
    BlockCommand, BlockMessage, BlockRead, BlockServer, BlockStream, Refusal, StreamLimits,
    StreamOwner,
};
use flintwire_runtime::{
    Body, Bytes, ChunkId, Client, ConnectionError, Failure, Handler, Incoming, MergedBlockId,
    MergedBlockMeta,
};
use futures::future::{Either, select};

pub(crate) use self::merging::Merging;
use self::merging::no_merging;
use self::metrics::Metrics;
pub use self::store::{BlockRequest, BlockStore, Registration};
use self::store::{RequestSource, SharedServer, lock};
use crate::metrics::Page;
use crate::{BlockClient, ExecutorId};

/// A [`Handler`] that answers as Spark's shuffle service does, with the blocks of a [`BlockStore`].
///
/// ```
/// use flintwire_shuffle::*;
/// use flintwire_tokio::{Body, Config, Failure};
///
/// struct Names;
///
/// impl BlockStore for Names {
///     async fn read(&self, request: BlockRequest<'_>) -> Result<Body, Failure> {
///         Ok(request.block.to_string().into())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let transport = flintwire_tokio::transport(Config::default());
/// let server = transport.listen("127.0.0.1:0", BlockHandler::new(Names)).await?;
///
/// let client = BlockClient::new(&transport, "app-1", ClientConfig::default());
/// let mut blocks = client.fetch(server.local_addr(), "7", [("rdd_9_0".parse()?, 7)]);
/// assert_eq!(blocks.next_block().await?.unwrap().into_bytes(), "rdd_9_0");
/// # Ok(()) }
/// ```
pub struct BlockHandler<S> {
    store: S,
    merging: Option<Arc<dyn Merging>>,
    is_admitted: Box<dyn Fn(&Client) -> bool + Send + Sync>,
    server: Arc<SharedServer>,
    max_concurrent_reads: usize,
    metrics: Metrics,
    page: Page,
}

impl<S: BlockStore> BlockHandler<S> {
    /// A handler for the blocks of `store`.
    pub fn new(store: S) -> Self {
        Self::with_page(store, None, Page::new()).max_concurrent_reads(32)
    }

    /// How many blocks the store may be reading for one connection. The default of 32 hides the
    /// latency of an object store. There are fewer while recent blocks were so large that as many
    /// would exceed [`max_pending_bytes`](flintwire_runtime::ConnectionConfig::max_pending_bytes).
    #[must_use]
    pub fn max_concurrent_reads(mut self, count: usize) -> Self {
        self.max_concurrent_reads = count;
        self
    }

    /// How many bytes the open streams of all connections may take. The default is 64 MiB, which
    /// names about four million blocks; [`StreamLimits::max_memory`] says who gives way.
    #[must_use]
    pub fn max_stream_memory(self, bytes: usize) -> Self {
        self.set_max_stream_memory(bytes);
        self
    }

    pub(crate) fn set_max_stream_memory(&self, bytes: usize) {
        lock(&self.server).set_limits(stream_limits().max_memory(bytes));
    }

    /// Its store.
    pub fn store(&self) -> &S {
        &self.store
    }

    /// Its metrics, in the OpenMetrics text format that Prometheus reads.
    pub fn metrics(&self) -> String {
        self.page().render()
    }

    /// Its metrics, brought up to date.
    pub(crate) fn page(&self) -> &Page {
        self.metrics.observe_streams(&lock(&self.server));
        if let Some(merging) = &self.merging {
            merging.update_metrics();
        }
        &self.page
    }

    /// The bytes that open streams take.
    #[cfg(feature = "service")]
    pub(crate) fn stream_memory(&self) -> usize {
        lock(&self.server).streams().memory()
    }

    /// `page` may hold the store's own metrics.
    pub(crate) fn with_page(store: S, merging: Option<Arc<dyn Merging>>, mut page: Page) -> Self {
        let server = BlockServer::new(stream_limits(), RandomState::new().hash_one(()));
        Self {
            store,
            merging,
            is_admitted: Box::new(|_| true),
            server: Arc::new(Mutex::new(server)),
            // The service reads ahead by itself, within a limit for all connections.
            max_concurrent_reads: 1,
            metrics: Metrics::new(&mut page),
            page,
        }
    }

    /// Closes each connection that fails `check`, before any request of it is acted on.
    #[cfg(feature = "service")]
    pub(crate) fn admit_only(
        mut self,
        check: impl Fn(&Client) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.is_admitted = Box::new(check);
        self
    }

    pub(crate) fn check_admitted(&self, peer: &Client) -> Result<(), Failure> {
        let refusal =
            || Failure::overloaded("the secret that the peer proved is no longer in force");
        (self.is_admitted)(peer).then_some(()).ok_or_else(refusal)
    }

    async fn answer(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        self.check_admitted(peer)?;
        let start = Instant::now();
        self.metrics.count_request(BlockMessage::name_of(&body)?);
        let command = BlockCommand::decode(&body, peer.app_id())?;
        drop(body);
        let answer = match command {
            BlockCommand::Open(stream) if stream.is_merged() && self.merging.is_none() => {
                return Err(no_merging());
            }
            BlockCommand::Open(stream) => {
                let handle = self.open(peer, stream.requested_at(start))?;
                self.metrics.open_latency.observe_since(start);
                handle
            }
            BlockCommand::Register {
                executor,
                layout,
                shuffle_manager,
                ..
            } => {
                let registration = Registration {
                    executor,
                    layout,
                    shuffle_manager,
                    authenticated: peer.app_id().is_some(),
                };
                self.store.register(registration).await?;
                self.metrics.register_latency.observe_since(start);
                return Ok(Bytes::new());
            }
            BlockCommand::Acknowledge => return Ok(Bytes::new()),
            BlockCommand::Remove {
                executor,
                file_names,
                ..
            } => BlockMessage::BlocksRemoved {
                num_removed_blocks: self.store.remove(&executor, file_names).await?.try_into()?,
            },
            BlockCommand::LocalDirs(executors) => self.local_dirs(&executors).await?,
            BlockCommand::Diagnose {
                executor,
                map,
                reduce_id,
                algorithm,
                checksum,
                ..
            } => {
                let cause = (self.store).diagnose(&executor, map, reduce_id, &algorithm, checksum);
                BlockMessage::CorruptionCause {
                    cause: cause.await?,
                }
            }
            BlockCommand::Merge(request) => return merging::answer(self.merging()?, request).await,
            _ => return Err(Failure::new("This request is not supported by this peer.")),
        };
        Ok(answer.to_bytes())
    }

    async fn push(&self, peer: &Client, meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        self.check_admitted(peer)?;
        let header = BlockMessage::decode(&meta)?;
        drop(meta);
        let BlockMessage::PushBlockStream { app_id, .. } = &header else {
            return Err(Refusal::Unexpected(header.name()).into());
        };
        self.metrics.push_requests.inc();
        BlockCommand::authorize_application(app_id, peer.app_id())?;
        merging::push(self.merging()?, header, data).await
    }

    fn merging(&self) -> Result<&dyn Merging, Failure> {
        self.merging.as_deref().ok_or_else(no_merging)
    }

    fn open(&self, peer: &Client, stream: BlockStream) -> Result<BlockMessage, Refusal> {
        let owner = StreamOwner::new(peer.id(), peer.peer_addr().map(|address| address.ip()));
        let mut server = lock(&self.server);
        let is_first = !server.streams().has_connection(&peer.id());
        let handle = server.open(owner, stream);
        drop(server);
        if is_first {
            peer.allow_concurrent_chunks(self.max_concurrent_reads);
            // A handler that wraps this one need not pass `disconnected` on.
            let (server, watched) = (self.server.clone(), peer.clone());
            peer.transport().spawn(async move {
                watched.closed().await;
                lock(&server).handle_close(&watched.id());
            });
        }
        handle
    }

    async fn read(&self, peer: &Client, next: Result<BlockRead, Refusal>) -> Result<Body, Failure> {
        let read = match next {
            Ok(read) => read,
            Err(refusal) if refusal.is_overload() => {
                return self.reported(peer, None, Err(refusal.into()));
            }
            Err(refusal) => return self.counted(Err(refusal.into())),
        };
        let request = BlockRequest {
            executor: read.executor(),
            block: read.block(),
            asked_at: peer.last_heard(),
            source: Some(RequestSource {
                server: &self.server,
                connection: peer.id(),
                read: &read,
            }),
        };
        let body = async {
            match (self.merging.as_ref()).and_then(|merging| merging.read(request)) {
                Some(merged_chunk) => merged_chunk.await,
                None => self.store.read(request).await,
            }
        };
        let Either::Left((body, _)) = select(pin!(body), pin!(peer.closed())).await else {
            return Err(Failure::new("The peer has gone."));
        };
        match &body {
            Ok(body) => self.metrics.count_served(request.block, body.len()),
            Err(failure) if read.note_failure() => log::unreadable(peer, request, failure),
            Err(_) => {}
        }
        self.counted(body).map(|body| match read.ends_request_of() {
            Some(start) => body.keep_until_sent(self.metrics.fetch_latency.until_dropped(start)),
            None => body,
        })
    }

    async fn local_dirs(&self, executors: &[ExecutorId]) -> Result<BlockMessage, Failure> {
        let (mut num_local_dirs_by_exec, mut all_local_dirs) = (Vec::new(), Vec::new());
        for executor in executors {
            let dirs = match executor.exec_id() {
                BlockClient::MERGER => self.merging()?.dirs(executor.app_id())?,
                _ => self.store.local_dirs(executor).await?,
            };
            num_local_dirs_by_exec.push(dirs.len().try_into()?);
            all_local_dirs.extend(dirs);
        }
        Ok(BlockMessage::LocalDirsForExecutors {
            exec_ids: executors.iter().map(|id| id.exec_id().into()).collect(),
            num_local_dirs_by_exec,
            all_local_dirs,
        })
    }

    fn counted<T>(&self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        outcome.inspect_err(|failure| self.metrics.count_failure(failure))
    }

    /// `named` is the application that the request names.
    fn reported<T>(
        &self,
        peer: &Client,
        named: Option<&str>,
        outcome: Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.counted(outcome)
            .inspect_err(|failure| log::refused(peer, peer.app_id().or(named), failure))
    }
}

impl<S: BlockStore> Handler for BlockHandler<S> {
    async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        let app_id = named_application(&body);
        self.reported(peer, app_id.as_deref(), self.answer(peer, body).await)
    }

    /// Spark sends `RemoveShuffleMerge` this way, and its service treats any such message as an RPC.
    async fn one_way(&self, peer: &Client, body: Bytes) {
        drop(self.rpc(peer, body).await);
    }

    async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        self.metrics.chunk_requests.inc();
        let next = lock(&self.server).handle_chunk(&peer.id(), chunk);
        self.read(peer, next).await
    }

    async fn stream(&self, peer: &Client, name: &str) -> Result<Body, Failure> {
        self.metrics.stream_requests.inc();
        let next = lock(&self.server).handle_stream(&peer.id(), name);
        self.read(peer, next).await
    }

    async fn upload(&self, peer: &Client, meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        // Not logged, since all the blocks of a map would fail alike.
        self.counted(self.push(peer, meta, data).await)
    }

    async fn merged_block_meta(
        &self,
        peer: &Client,
        block: MergedBlockId,
    ) -> Result<MergedBlockMeta, Failure> {
        self.metrics.count_request("MergedBlockMetaRequest");
        let app_id = block.app_id.clone();
        let meta = async {
            self.check_admitted(peer)?;
            BlockCommand::authorize_application(&block.app_id, peer.app_id())?;
            self.merging()?.meta(block).await
        };
        self.reported(peer, Some(&app_id), meta.await)
    }

    fn connected(&self, _: &Client) {
        self.metrics.connections.inc();
        self.metrics.active_connections.inc();
    }

    fn disconnected(&self, _: &Client, cause: &ConnectionError) {
        use ConnectionError::{Idle, LocallyClosed, PeerClosed};
        if !matches!(cause, PeerClosed | LocallyClosed | Idle) {
            self.metrics.connection_errors.inc();
        }
        self.metrics.active_connections.dec();
    }
}

impl<S> fmt::Debug for BlockHandler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockHandler")
            .field("open_streams", &lock(&self.server).streams().open_streams())
            .finish_non_exhaustive()
    }
}

/// The id with which every block request starts, unless `body` is no such request.
pub(crate) fn named_application(body: &[u8]) -> Option<String> {
    const MAX_ID_LEN: usize = 512;
    let (len, rest) = body.get(1..)?.split_first_chunk()?;
    let id = rest
        .get(..u32::from_be_bytes(*len) as usize)
        .filter(|id| id.len() <= MAX_ID_LEN)?;
    str::from_utf8(id).ok().map(Into::into)
}

/// Spark has 48 MiB in flight for each task, so this many chunks allow four tasks on a connection
/// even with blocks of 100 bytes.
fn stream_limits() -> StreamLimits {
    StreamLimits::default().max_chunks_per_connection(1 << 21)
}
