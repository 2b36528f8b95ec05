//! The answering side of the block protocol, over any store.

mod list;
mod metrics;
mod store;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use flintwire_protocol::blocks::BlockMessage;
use flintwire_runtime::{
    Body, Bytes, ChunkId, ChunkStreams, Client, ConnectionError, Failure, Handler, Incoming,
    MergedBlockId, MergedBlockMeta,
};
use tracing::warn;

use self::list::BlockList;
use self::metrics::Metrics;
pub use self::store::{BlockRequest, BlockStore, Registration};
use crate::metrics::Page;
use crate::{DirLayout, ExecutorId, MapOutputId};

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
    shared: Arc<Shared<S>>,
    streams: ChunkStreams,
    page: Page,
}

struct Shared<S> {
    store: S,
    metrics: Metrics,
}

impl<S: BlockStore> BlockHandler<S> {
    /// A handler for the blocks of `store`.
    pub fn new(store: S) -> Self {
        Self::with_page(store, Page::new())
    }

    /// Its store.
    pub fn store(&self) -> &S {
        &self.shared.store
    }

    /// Its metrics, in the OpenMetrics text format that Prometheus reads.
    pub fn metrics(&self) -> String {
        let open_streams = self.streams.open_streams() as i64;
        self.shared.metrics.open_streams.set(open_streams);
        self.page.render()
    }

    /// `page` may hold the store's own metrics.
    pub(crate) fn with_page(store: S, mut page: Page) -> Self {
        let metrics = Metrics::new(&mut page);
        Self {
            shared: Arc::new(Shared { store, metrics }),
            streams: ChunkStreams::new().max_chunks_per_connection(MAX_QUEUED_CHUNKS),
            page,
        }
    }

    async fn answer(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        use BlockMessage::*;
        let Shared { store, metrics } = &*self.shared;
        let (start, request) = (Instant::now(), BlockMessage::decode(&body)?);
        drop(body);
        metrics.count_request(request.name());
        let answer = match request {
            FetchShuffleBlocks {
                app_id,
                exec_id,
                shuffle_id,
                map_ids,
                reduce_ids,
                batch_fetch_enabled: batches,
            } => {
                let blocks = BlockList::of_shuffle(shuffle_id, map_ids, reduce_ids, batches)?;
                self.open(peer, authorize(peer, &app_id, &exec_id)?, blocks, start)?
            }
            OpenBlocks {
                app_id,
                exec_id,
                block_ids,
            } => {
                let blocks = BlockList::of_names(&block_ids)?;
                self.open(peer, authorize(peer, &app_id, &exec_id)?, blocks, start)?
            }
            RegisterExecutor {
                app_id,
                exec_id,
                local_dirs,
                sub_dirs_per_local_dir,
                shuffle_manager,
            } => {
                let registration = Registration {
                    executor: authorize(peer, &app_id, &exec_id)?,
                    layout: DirLayout::new(local_dirs, sub_dirs_per_local_dir)?,
                    shuffle_manager,
                    authenticated: peer.app_id().is_some(),
                };
                store.register(registration).await?;
                metrics.register_latency.observe_since(start);
                return Ok(Bytes::new());
            }
            RemoveBlocks {
                app_id,
                exec_id,
                mut block_ids,
            } => {
                let executor = authorize(peer, &app_id, &exec_id)?;
                block_ids.retain(|name| is_plain_file_name(name));
                let num_removed_blocks = store.remove(&executor, block_ids).await?.try_into()?;
                BlocksRemoved { num_removed_blocks }
            }
            GetLocalDirsForExecutors { app_id, exec_ids } => {
                self.local_dirs(peer, &app_id, exec_ids).await?
            }
            DiagnoseCorruption {
                app_id,
                exec_id,
                shuffle_id,
                map_id,
                reduce_id,
                checksum,
                algorithm,
            } => {
                let executor = authorize(peer, &app_id, &exec_id)?;
                let map = MapOutputId::new(shuffle_id, map_id);
                let cause = store.diagnose(&executor, map, reduce_id, &algorithm, checksum);
                CorruptionCause {
                    cause: cause.await?,
                }
            }
            FinalizeShuffleMerge { .. }
            | FetchShuffleBlockChunks { .. }
            | RemoveShuffleMerge { .. } => {
                return Err(no_merging());
            }
            other => return Err(unexpected(&other)),
        };
        Ok(answer.to_bytes())
    }

    fn open(
        &self,
        peer: &Client,
        executor: ExecutorId,
        blocks: BlockList,
        start: Instant,
    ) -> Result<BlockMessage, Failure> {
        let (metrics, num_chunks) = (&self.shared.metrics, i32::try_from(blocks.len())?);
        metrics.queued_chunks.inc_by(num_chunks.into());
        let stream = Arc::new(Stream {
            shared: self.shared.clone(),
            peer: peer.clone(),
            executor,
            blocks,
            left: AtomicI64::new(num_chunks.into()),
            has_failed: AtomicBool::new(false),
        });
        let read = move |position| stream.clone().read(position as usize);
        let stream_id = self
            .streams
            .register(peer, num_chunks.unsigned_abs(), read)?;
        metrics.open_latency.observe_since(start);
        Ok(BlockMessage::StreamHandle {
            stream_id,
            num_chunks,
        })
    }

    async fn local_dirs(
        &self,
        peer: &Client,
        app_id: &str,
        mut exec_ids: Vec<String>,
    ) -> Result<BlockMessage, Failure> {
        authorize(peer, app_id, "")?;
        if exec_ids.iter().any(|id| id == "shuffle-push-merger") {
            return Err(no_merging());
        }
        // Repeating an id must not multiply the answer.
        exec_ids.sort_unstable();
        exec_ids.dedup();
        let (mut num_local_dirs_by_exec, mut all_local_dirs) = (Vec::new(), Vec::new());
        for exec_id in &exec_ids {
            let executor = authorize(peer, app_id, exec_id)?;
            let dirs = self.store().local_dirs(&executor).await?;
            num_local_dirs_by_exec.push(dirs.len().try_into()?);
            all_local_dirs.extend(dirs);
        }
        Ok(BlockMessage::LocalDirsForExecutors {
            exec_ids,
            num_local_dirs_by_exec,
            all_local_dirs,
        })
    }

    fn counted<T>(&self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        outcome.inspect_err(|failure| self.shared.metrics.count_failure(failure))
    }
}

impl<S: BlockStore> Handler for BlockHandler<S> {
    async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        self.counted(self.answer(peer, body).await)
            .inspect_err(|failure| warn!(%failure, "refused a request"))
    }

    async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        self.shared.metrics.chunk_requests.inc();
        self.counted(self.streams.chunk(peer, chunk).await)
    }

    async fn stream(&self, peer: &Client, name: &str) -> Result<Body, Failure> {
        self.shared.metrics.stream_requests.inc();
        self.counted(self.streams.stream(peer, name).await)
    }

    async fn upload(&self, _: &Client, meta: Bytes, _: Incoming) -> Result<Bytes, Failure> {
        self.counted(Err(match BlockMessage::decode(&meta) {
            Ok(BlockMessage::PushBlockStream { .. }) => no_merging(),
            Ok(other) => unexpected(&other),
            Err(error) => error.into(),
        }))
    }

    async fn merged_block_meta(
        &self,
        _: &Client,
        _: MergedBlockId,
    ) -> Result<MergedBlockMeta, Failure> {
        self.counted(Err(no_merging()))
    }

    fn connected(&self, _: &Client) {
        self.shared.metrics.connections.inc();
        self.shared.metrics.active_connections.inc();
    }

    fn disconnected(&self, _: &Client, _: &ConnectionError) {
        self.shared.metrics.active_connections.dec();
    }
}

impl<S> fmt::Debug for BlockHandler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockHandler")
            .field("streams", &self.streams)
            .finish_non_exhaustive()
    }
}

/// An open stream: names only, until a chunk's turn comes.
struct Stream<S> {
    shared: Arc<Shared<S>>,
    peer: Client,
    executor: ExecutorId,
    blocks: BlockList,
    left: AtomicI64,
    has_failed: AtomicBool,
}

impl<S: BlockStore> Stream<S> {
    async fn read(self: Arc<Self>, position: usize) -> Result<Body, Failure> {
        let (Shared { store, metrics }, block) = (&*self.shared, self.blocks.get(position));
        let request = BlockRequest {
            executor: &self.executor,
            block,
            asked_at: self.peer.last_heard(),
        };
        let body = store.read(request).await;
        self.left.fetch_sub(1, Relaxed);
        metrics.queued_chunks.dec();
        match &body {
            Ok(body) => metrics.count_served(block, body.len()),
            // The rest of the stream tends to fail alike, and would flood the log.
            Err(_) if self.has_failed.swap(true, Relaxed) => {}
            Err(failure) => {
                let (app_id, exec_id) = (self.executor.app_id(), self.executor.exec_id());
                warn!(?app_id, ?exec_id, %block, %failure, "cannot serve a block");
            }
        }
        body
    }
}

impl<S> Drop for Stream<S> {
    fn drop(&mut self) {
        self.shared
            .metrics
            .queued_chunks
            .dec_by(*self.left.get_mut());
    }
}

/// The only way from a request to an executor.
fn authorize(peer: &Client, app_id: &str, exec_id: &str) -> Result<ExecutorId, Failure> {
    match peer.app_id() {
        Some(client) if client != app_id => Err(Failure::new(format_args!(
            "Client for {client} not authorized for application {app_id}."
        ))),
        _ if app_id.len().max(exec_id.len()) > MAX_ID_LEN => Err(Failure::new(format_args!(
            "appId and execId may have at most {MAX_ID_LEN} bytes"
        ))),
        _ => Ok(ExecutorId::new(app_id, exec_id)),
    }
}

fn is_plain_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0'])
}

fn no_merging() -> Failure {
    Failure::new("Cannot handle shuffle block merge")
}

fn unexpected(message: &BlockMessage) -> Failure {
    Failure::new(format_args!("Unexpected message: {}", message.name()))
}

/// For one connection. A chunk takes 4 bytes, or about 24 if it is the only one of its map. Spark
/// has 48 MiB in flight for each task, so this allows four tasks even with blocks of 100 bytes.
const MAX_QUEUED_CHUNKS: u64 = 1 << 21;

/// Ids are kept with every stream and registration. Spark's have a few dozen bytes.
const MAX_ID_LEN: usize = 512;
