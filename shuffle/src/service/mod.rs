//! The external shuffle service: the handler over the disk store, with its limits and its upkeep.

mod admin;
mod config;
mod error;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use flintwire_runtime::{FrameLimits, Server, Transport};
use rustix::process::{Resource, getrlimit};
use tracing::{error, info};

pub use self::admin::Admin;
use self::admin::AdminSocket;
pub use self::config::ServiceConfig;
pub use self::error::ServiceError;
use crate::BlockHandler;
use crate::disk::DiskStore;
use crate::metrics::Page;

type Handler = BlockHandler<DiskStore>;

/// Serves the files that Spark's executors wrote on this host, also after they have gone.
///
/// Dropping it closes its connections at once; [`shutdown`](Self::shutdown) lets them finish.
///
/// ```
/// use flintwire_shuffle::{ServiceConfig, ShuffleService};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (state_dir, local_dir) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// let transport = flintwire_tokio::transport(Default::default());
/// let config = ServiceConfig::new(state_dir.path(), [local_dir.path()]);
/// let service = ShuffleService::start(&transport, "127.0.0.1:0", config).await?;
/// println!("spark.shuffle.service.port={}", service.local_addr().port());
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping a service closes it"]
pub struct ShuffleService {
    server: Server,
    _admin: AdminSocket,
    handler: Arc<Handler>,
    is_draining: AtomicBool,
}

impl ShuffleService {
    /// Loads the registrations and listens on `address`.
    ///
    /// Security, timeouts and socket options are the transport's. The limits on each connection
    /// are the service's own. So is their number, which follows the limit on descriptors as it is
    /// now, and [`ServiceConfig::max_connections`].
    pub async fn start(
        transport: &Transport,
        address: impl ToString,
        config: ServiceConfig,
    ) -> Result<Self, ServiceError> {
        let address = address.to_string();
        let budget = Budget::of(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
        let max_connections = budget.connections.min(config.max_connections);
        let (transport, sweep_interval) =
            (limited(transport, max_connections), config.sweep_interval);

        let for_store = transport.clone();
        let opening = transport.blocking(move || {
            let mut page = Page::new();
            let store = DiskStore::open(for_store, &config, budget.kept_files, &mut page)?;
            let admin = AdminSocket::open(&config.state_dir, store.registry.clone())?;
            Ok::<_, ServiceError>((Arc::new(BlockHandler::with_page(store, page)), admin))
        });
        let (handler, _admin) = opening.await?;
        let server = transport.listen(&address, handler.clone()).await;
        let action = format!("listen on {address}");
        let server = server.map_err(|source| ServiceError::Io { action, source })?;

        let weak = Arc::downgrade(&handler);
        transport.spawn(sweep(transport.clone(), weak.clone(), sweep_interval));
        transport.spawn(close_files(transport.clone(), weak));
        let (address, executors) = (server.local_addr(), handler.store().registry.len());
        info!(%address, executors, max_connections, "the shuffle service has started");
        Ok(Self {
            server,
            _admin,
            handler,
            is_draining: AtomicBool::new(false),
        })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.server.local_addr()
    }

    /// Its metrics, in the OpenMetrics text format that Prometheus reads.
    pub fn metrics(&self) -> String {
        self.handler.store().update_gauges();
        self.handler.metrics()
    }

    /// Why it is not healthy, if it is not.
    pub fn problem(&self) -> Option<String> {
        if self.is_draining.load(Relaxed) {
            return Some("shutting down".into());
        }
        (!self.handler.store().registry.is_writable()).then(|| "the store cannot be written".into())
    }

    /// Stops accepting, and closes each connection once it is quiet or after `grace`. The state
    /// directory stays locked until the service is dropped.
    pub async fn shutdown(&self, grace: Duration) {
        self.is_draining.store(true, Relaxed);
        self.server.shutdown(grace).await;
    }
}

/// How the process's descriptors are shared out.
#[derive(Clone, Copy)]
struct Budget {
    kept_files: usize,
    connections: usize,
}

impl Budget {
    /// For listeners, the store, the runtime, chores and the rest of the program.
    const RESERVED: usize = 64;
    /// Its socket, and the two files that it may be opening or sending.
    const PER_CONNECTION: usize = 3;

    fn of(limit: u64) -> Self {
        let limit = limit.min(1 << 20) as usize;
        let kept_files = (limit / 8).min(4096);
        let rest = limit.saturating_sub(kept_files + Self::RESERVED);
        Self {
            kept_files,
            connections: (rest / Self::PER_CONNECTION).max(1),
        }
    }
}

/// A peer that asks for much and reads nothing should leave its requests in its own socket.
fn limited(transport: &Transport, max_connections: usize) -> Transport {
    let config = transport.config().clone().max_connections(max_connections);
    transport.with_config(config.connection(|connection| {
        connection
            .close_when_idle(true)
            // Room for half a million maps in one request.
            .frame_limits(FrameLimits::default().max_rpc_size(8 << 20))
            .max_pending_requests(256)
            .max_pending_bytes(1 << 20)
    }))
}

async fn sweep(transport: Transport, handler: Weak<Handler>, interval: Duration) {
    while let Some(registry) = handler.upgrade().map(|h| h.store().registry.clone()) {
        if let Err(error) = transport
            .blocking(move || registry.sweep(Instant::now()))
            .await
        {
            error!(%error, "cannot forget the executors that have vanished");
        }
        transport.sleep(interval).await;
    }
}

async fn close_files(transport: Transport, handler: Weak<Handler>) {
    while let Some(handler) = handler.upgrade() {
        match handler.store().has_open_files() {
            true => {
                transport
                    .blocking(move || handler.store().close_files())
                    .await
            }
            false => drop(handler),
        }
        transport.sleep(Duration::from_secs(1)).await;
    }
}
