use std::future::ready;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use flintwire_protocol::blocks::{BlockRead, BlockServer};
use flintwire_runtime::{Body, ConnectionId, Failure};

use crate::{BlockId, Corruption, DirLayout, ExecutorId, MapOutputId, SORT_SHUFFLE};

/// Where a [`BlockHandler`](crate::BlockHandler) finds blocks. Write the methods as `async fn`.
///
/// They run on the connection's task, so they must not block. On an authenticated connection they
/// see only that application's executors. Spark's clients take a [`Failure`] as final, so answer
/// a passing shortage with [`Failure::overloaded`].
#[expect(unused_variables, reason = "the names document the parameters")]
pub trait BlockStore: Send + Sync + 'static {
    /// The content of a block, asked for shortly before it is sent.
    ///
    /// [Several calls](crate::BlockHandler::max_concurrent_reads) for one connection may be under way.
    /// They are dropped if the peer goes away.
    fn read(&self, request: BlockRequest<'_>)
    -> impl Future<Output = Result<Body, Failure>> + Send;

    /// Notes where an executor keeps its files. The default accepts and keeps nothing.
    fn register(
        &self,
        registration: Registration,
    ) -> impl Future<Output = Result<(), Failure>> + Send {
        ready(Ok(()))
    }

    /// Deletes the named files, and counts those that there were. Each is a plain name: neither
    /// empty, `.` nor `..`, and free of separators. The default deletes none.
    fn remove(
        &self,
        executor: &ExecutorId,
        file_names: Vec<String>,
    ) -> impl Future<Output = Result<usize, Failure>> + Send {
        ready(Ok(0))
    }

    /// The directories from which executors on this host may read an executor's files themselves.
    /// The default refuses, and they then fetch.
    fn local_dirs(
        &self,
        executor: &ExecutorId,
    ) -> impl Future<Output = Result<Vec<String>, Failure>> + Send {
        ready(Err(Failure::new("This store has no local directories.")))
    }

    /// Says why a reader could not use a partition, given the checksum of what it received. The
    /// default does not know.
    fn diagnose(
        &self,
        executor: &ExecutorId,
        map: MapOutputId,
        reduce_id: i32,
        algorithm: &str,
        checksum: i64,
    ) -> impl Future<Output = Result<Corruption, Failure>> + Send {
        ready(Ok(Corruption::UnknownIssue))
    }
}

/// A block that a peer wants.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct BlockRequest<'a> {
    /// Whose block it is.
    pub executor: &'a ExecutorId,
    /// Which block.
    pub block: BlockId,
    /// The peer asked no later than this, so what the store has checked since need not be checked again.
    pub asked_at: Instant,
    #[cfg_attr(not(feature = "service"), expect(dead_code))]
    pub(crate) source: Option<RequestSource<'a>>,
}

impl<'a> BlockRequest<'a> {
    /// A request that is made now, for testing a store without a connection.
    ///
    /// ```
    /// # use flintwire_shuffle::*;
    /// # use flintwire_tokio::{Body, Failure};
    /// # struct Names;
    /// # impl BlockStore for Names {
    /// #     async fn read(&self, request: BlockRequest<'_>) -> Result<Body, Failure> { Ok(request.block.to_string().into()) }
    /// # }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let executor = ExecutorId::new("app-1", "7");
    /// let layout = DirLayout::new(["/data/blockmgr-1".to_owned()], 64)?;
    /// assert!(Names.register(Registration::new(executor.clone(), layout)).await.is_ok());
    /// let body = Names.read(BlockRequest::new(&executor, "rdd_9_0".parse()?)).await.unwrap();
    /// assert_eq!(body.into_bytes().await?, "rdd_9_0");
    /// # Ok(()) }
    /// ```
    pub fn new(executor: &'a ExecutorId, block: BlockId) -> Self {
        let (asked_at, source) = (Instant::now(), None);
        Self {
            executor,
            block,
            asked_at,
            source,
        }
    }
}

/// Where a request stands among its connection's streams, for a store that reads ahead.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(feature = "service"), expect(dead_code))]
pub(crate) struct RequestSource<'a> {
    pub(super) server: &'a SharedServer,
    pub(crate) connection: ConnectionId,
    pub(crate) read: &'a BlockRead,
}

#[cfg(feature = "service")]
impl RequestSource<'_> {
    pub(crate) fn server(&self) -> ServerGuard<'_> {
        lock(self.server)
    }
}

pub(super) type SharedServer = Mutex<BlockServer<ConnectionId>>;
type ServerGuard<'a> = MutexGuard<'a, BlockServer<ConnectionId>>;

/// No store's code runs under this lock, so a poisoned one still guards consistent state.
pub(super) fn lock(server: &SharedServer) -> ServerGuard<'_> {
    server.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What an executor says of itself when it starts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// Who it is.
    pub executor: ExecutorId,
    /// Where it keeps its files.
    pub layout: DirLayout,
    /// The class that writes its shuffles.
    pub shuffle_manager: String,
    /// Whether the connection authenticated as the executor's application.
    pub authenticated: bool,
}

impl Registration {
    /// That of an executor which uses Spark's sort shuffle and has not authenticated, for
    /// [testing a store](BlockRequest::new). Set its fields for any other.
    pub fn new(executor: ExecutorId, layout: DirLayout) -> Self {
        Self {
            executor,
            layout,
            shuffle_manager: SORT_SHUFFLE.into(),
            authenticated: false,
        }
    }
}
