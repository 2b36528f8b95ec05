//! The external shuffle service: the handler over the disk store, with its limits and its upkeep.

mod admin;
mod config;
mod health;
mod node;
mod requests;
mod socket;
#[cfg(test)]
mod tests;
mod upkeep;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use flintwire_protocol::security::{Secret, Secrets};
use flintwire_runtime::{FrameLimits, Server, Transport};
use futures::future::join_all;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tracing::{info, warn};

pub use self::admin::{Admin, AppConfig};
pub use self::config::ServiceConfig;
use self::health::Gauges;
use self::node::Node;
use self::requests::AdminRequests;
use self::upkeep::StateKeeper;
use crate::disks::Disks;
use crate::handler::Merging;
use crate::merge::MergeStore;
use crate::metrics::Page;
use crate::paths::Roots;
use crate::read::BlockReader;
use crate::registry::{Registry, is_disk_fault};
use crate::{BlockHandler, ServiceError};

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
    server: Arc<Server>,
    keeper: Arc<StateKeeper>,
    handler: Arc<BlockHandler<Node>>,
    /// Locked until the page is rendered, since an update clears the labels of the disks.
    gauges: Mutex<Gauges>,
    transport: Transport,
    is_draining: AtomicBool,
}

impl ShuffleService {
    /// Loads the registrations and listens on `address`. A root that is missing, or a state
    /// directory that is full or damaged, does not stop it: see [`warnings`](Self::warnings).
    ///
    /// Security, timeouts and socket options are the transport's. The limits on each connection
    /// are the service's own. So is their number, which follows the limit on descriptors as it is
    /// now, and [`ServiceConfig::max_connections`].
    pub async fn start(
        transport: &Transport,
        address: impl ToString,
        config: ServiceConfig,
    ) -> Result<Self, ServiceError> {
        config.check_secrets()?;
        let address = address.to_string();
        let budget = Descriptors::of(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
        let max_connections = budget.connections.min(config.max_connections);
        let registry = open_registry(transport, &config).await?;
        if let Some(takeover) = &config.takeover {
            registry.take_over(transport, takeover).await;
            // A failure is the service's problem until the upkeep has saved.
            let _ = registry.save().await;
        }
        let mut transport = with_service_limits(transport, max_connections);
        if config.rules.per_app_secrets {
            transport = with_secrets_of(&transport, &registry)?;
        }

        let mut page = Page::new();
        let (cache_size, files) = (config.index_cache_size, budget.kept_files);
        let reader = BlockReader::new(
            transport.clone(),
            registry.clone(),
            cache_size,
            files,
            &mut page,
        );
        let merging = (config.merging.clone()).map(|merging| {
            Arc::new(MergeStore::new(
                transport.clone(),
                registry.clone(),
                merging,
                &mut page,
            ))
        });
        let requests = Arc::new(AdminRequests::new(registry.clone(), merging.clone()));
        for (app_id, app) in config.applications.iter().cloned() {
            let added = (app.check(&app_id)).and_then(|()| requests.add(&app_id, app.0));
            added.unwrap_or_else(|reason| warn!(?app_id, reason, "cannot add an application"));
        }
        let gauges = Gauges::new(&mut page, &requests.cleaner);
        let node = Node {
            transport: transport.clone(),
            registry: registry.clone(),
            reader,
            merging: merging.clone(),
        };
        let handler = BlockHandler::with_page(node, merging.map(|m| m as Arc<dyn Merging>), page);
        let mut handler = handler.max_stream_memory(config.max_stream_memory);
        if config.rules.per_app_secrets {
            let registry = registry.clone();
            handler = handler.admit_only(move |peer| {
                (peer.app_id()).is_some_and(|app_id| registry.is_current(app_id, peer.id()))
            });
        }
        let handler = Arc::new(handler);
        let server = transport.listen(&address, handler.clone()).await;
        let action = format!("listen on {address}");
        let server = Arc::new(server.map_err(|source| ServiceError::Io { action, source })?);
        requests.attach(&server);

        let keeper = Arc::new(StateKeeper::new(requests));
        match keeper.check_state_dir().await {
            Err(error) if is_disk_fault(&error) => warn!(%error, "operators cannot connect yet"),
            outcome => outcome?,
        }
        upkeep::start(&transport, &config, &handler, &keeper);
        let (address, (applications, executors)) = (server.local_addr(), registry.size());
        info!(%address, applications, executors, max_connections, "the shuffle service has started");
        Ok(Self {
            server,
            keeper,
            handler,
            gauges: Mutex::new(gauges),
            transport,
            is_draining: AtomicBool::new(false),
        })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.server.local_addr()
    }

    /// Adds, lists and removes this service's applications, until the service is dropped.
    pub fn admin(&self) -> Admin {
        Admin::in_process(Arc::downgrade(&self.keeper.requests))
    }

    /// Its metrics, in the OpenMetrics text format that Prometheus reads.
    pub fn metrics(&self) -> String {
        let gauges = self.gauges.lock();
        gauges.update(&self.keeper, &self.server);
        self.handler.store().reader.update_gauges();
        self.handler.metrics()
    }

    /// Why it is not healthy, if it is not: it is shutting down, none of its roots is usable, or its
    /// store cannot be written. In the last case it [still serves](Self::is_serving).
    pub fn problem(&self) -> Option<String> {
        let store_fault = self.keeper.registry().store_fault();
        let problem = (self.outage()).or(store_fault.map(|_| "the store cannot be written"));
        problem.map(Into::into)
    }

    /// Whether it accepts registrations and can serve blocks, which is what a readiness probe asks.
    pub fn is_serving(&self) -> bool {
        self.outage().is_none()
    }

    fn outage(&self) -> Option<&'static str> {
        if self.is_draining.load(Relaxed) {
            return Some("shutting down");
        }
        let disks = &self.keeper.registry().disks;
        (health::root_faults(disks).count() == disks.roots.len()).then_some("no root is usable")
    }

    /// The faults of its disks, a sentence each: a root that is unavailable, a disk that hangs, a
    /// store that cannot be written, or a damaged one that has been set aside.
    pub fn warnings(&self) -> Vec<String> {
        health::warnings(&self.keeper)
    }

    /// Stops accepting, and closes each connection once it is quiet or after `grace`. The state
    /// directory stays locked until the service is dropped.
    pub async fn shutdown(&self, grace: Duration) {
        self.is_draining.store(true, Relaxed);
        self.server.shutdown(grace).await;
        let registry = self.keeper.registry();
        registry.record_uses(Duration::ZERO);
        registry.tables.write().mark_time_unsaved();
        // A failure has been logged, and a disk that hangs must not keep the process alive.
        let save = registry.save();
        self.transport.timeout(MAX_WAIT_FOR_DISK, save).await;
    }
}

async fn open_registry(
    transport: &Transport,
    config: &ServiceConfig,
) -> Result<Arc<Registry>, ServiceError> {
    let disks = Disks::start(Roots::new(&config.roots)?, &config.state_dir, config.disks);
    let disks = disks.map_err(ServiceError::io("start a thread for", &config.state_dir))?;
    let checks = Vec::from_iter((0..disks.roots.len()).map(|root| disks.check_root(root)));
    transport.timeout(MAX_WAIT_FOR_DISK, join_all(checks)).await;
    let faults = Vec::from_iter(health::root_faults(&disks)).join("; ");
    if disks.roots.are_all_plain_files() {
        return Err(ServiceError::Refused(faults));
    }
    if !faults.is_empty() {
        warn!(%faults, "starting without some roots, until they are available");
    }
    Registry::for_service(disks, config.rules).await
}

fn with_secrets_of(
    transport: &Transport,
    registry: &Arc<Registry>,
) -> Result<Transport, ServiceError> {
    /// Weak, since clients that a program keeps hold their transport.
    struct AppSecrets(Weak<Registry>);

    impl Secrets for AppSecrets {
        fn secret(&self, app_id: &str) -> Option<Secret> {
            self.0.upgrade()?.secret(app_id)
        }
    }

    let secrets = AppSecrets(Arc::downgrade(registry));
    match transport.config().clone().with_secrets(secrets) {
        Some(config) => Ok(transport.with_config(config)),
        None => Err(ServiceError::Refused(
            "a secret for each application needs spark.authenticate=true".into(),
        )),
    }
}

/// How the process's descriptors are shared out.
#[derive(Clone, Copy)]
struct Descriptors {
    kept_files: usize,
    connections: usize,
}

impl Descriptors {
    /// For listeners, the store, the runtime, writes, deletions and the rest of the program.
    const RESERVED: usize = 64;
    /// Its socket, and the two files that it may be opening or sending.
    const PER_CONNECTION: usize = 3;

    fn of(limit: u64) -> Self {
        let limit = limit.min(1 << 20) as usize;
        let kept_files = (limit / 8).min(4096);
        // Blocks that are read ahead may hold as many again.
        let rest = limit.saturating_sub(2 * kept_files + Self::RESERVED);
        Self {
            kept_files,
            connections: (rest / Self::PER_CONNECTION).max(1),
        }
    }
}

/// A peer that asks for much and reads nothing should leave its requests in its own socket.
fn with_service_limits(transport: &Transport, max_connections: usize) -> Transport {
    let config = (transport.config().clone())
        .max_connections(max_connections)
        .max_partial_frame_bytes(64 << 20);
    transport.with_config(config.connection(|connection| {
        connection
            .close_when_idle(true)
            // Room for half a million maps in one request.
            .frame_limits(FrameLimits::default().max_rpc_size(8 << 20))
            .max_pending_requests(256)
            .max_pending_bytes(1 << 20)
    }))
}

/// At start and at shutdown. A disk that takes longer is left to catch up, if it ever does.
const MAX_WAIT_FOR_DISK: Duration = Duration::from_secs(4);
