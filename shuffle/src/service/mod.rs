//! The external shuffle service: the handler over the disk store, with its limits and its upkeep.

mod admin;
mod check;
mod config;
mod front;
mod health;
mod limits;
mod node;
mod reporting;
mod requests;
mod running;
mod series;
mod socket;
#[cfg(test)]
mod tests;
mod upgrade;
mod upkeep;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use flintwire_protocol::security::{Secret, Secrets};
use flintwire_runtime::Transport;
use futures::future::{join, join_all};
use tracing::warn;

pub use self::admin::{Admin, AppConfig};
pub use self::check::Finding;
pub use self::config::ServiceConfig;
use self::running::Running;
use crate::ServiceError;
use crate::disks::Disks;
use crate::metrics::Page;
use crate::paths::Roots;
use crate::registry::Registry;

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
pub struct ShuffleService(Arc<Running>);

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
        let running = Running::start(transport, address.to_string(), &config).await?;
        upkeep::start(
            &running,
            config.forgets_deleted,
            config.retention_veto.clone(),
        );
        Ok(Self(running))
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.server.local_addr()
    }

    /// A copy of the [extra listener](ServiceConfig::extra_listener), if there is one. Stop accepting
    /// on it once the service has [handed over](Self::handed_over).
    pub fn extra_listener(&self) -> io::Result<Option<TcpListener>> {
        let listeners = self.0.listeners.lock();
        listeners
            .get(1)
            .map(|(_, extra)| extra.try_clone())
            .transpose()
    }

    /// Adds, lists and removes this service's applications, until the service is dropped.
    pub fn admin(&self) -> Admin {
        Admin::in_process(Arc::downgrade(&self.0.keeper.requests))
    }

    /// Its metrics, in the OpenMetrics text format that Prometheus reads.
    pub fn metrics(&self) -> String {
        self.render(Page::render)
    }

    /// The same in Prometheus's own text format, version 0.0.4, for clients that do not ask for OpenMetrics.
    pub fn classic_metrics(&self) -> String {
        self.render(Page::render_classic)
    }

    fn render(&self, render: fn(&Page) -> String) -> String {
        let gauges = self.0.gauges.lock();
        gauges.update(&self.0.keeper, &self.0.server);
        self.0.node().reader.update_gauges();
        render(self.0.front.handler.page())
    }

    /// Why it is not healthy, if it is not: it is shutting down, none of its roots is usable, or its
    /// store cannot be written. In the last case it [still serves](Self::is_serving).
    pub fn problem(&self) -> Option<String> {
        self.0.problem()
    }

    /// Whether it accepts registrations and can serve blocks, which is what a readiness probe asks.
    pub fn is_serving(&self) -> bool {
        self.0.outage().is_none()
    }

    /// The faults of its disks, a sentence each: a root that is unavailable, a disk that is slow or
    /// hangs, a store that cannot be written, or a damaged one that has been set aside.
    pub fn warnings(&self) -> Vec<String> {
        health::warnings(&self.0.keeper)
    }

    /// Takes from `config` the settings that can change while it runs: [`ServiceConfig::RELOADABLE`].
    pub fn reload(&self, config: &ServiceConfig) {
        *self.0.tuning.lock() = config.tuning;
        (self.0.front.handler).set_max_stream_memory(config.tuning.max_stream_memory);
    }

    /// Stops accepting, and closes each connection once it is quiet or after `grace`. The state
    /// directory stays locked until the service is dropped.
    pub async fn shutdown(&self, grace: Duration) {
        self.0.is_draining.store(true, Relaxed);
        self.0.listeners.lock().clear();
        let relayed = self.0.open_relayed();
        let closing = join_all(relayed.iter().map(|twin| twin.shutdown(grace)));
        join(self.0.server.shutdown(grace), closing).await;
        let registry = self.0.registry();
        registry.record_uses(Duration::ZERO);
        registry.tables.write().mark_time_unsaved();
        // A failure has been logged, and a disk that hangs must not keep the process alive.
        let save = registry.save();
        self.0.transport.timeout(MAX_WAIT_FOR_DISK, save).await;
    }
}

/// # Upgrading
///
/// A service that is started with [`ServiceConfig::upgrade`] takes the port and the state from the one
/// that runs on its state directory. That one keeps its connections, and relays their requests.
///
/// ```
/// use flintwire_shuffle::{ServiceConfig, ShuffleService};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (state_dir, local_dir) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// # let transport = flintwire_tokio::transport(Default::default());
/// let config = ServiceConfig::new(state_dir.path(), [local_dir.path()]).upgrade(true);
/// let old = ShuffleService::start(&transport, "127.0.0.1:0", config.clone()).await?;
/// let new = ShuffleService::start(&transport, "127.0.0.1:0", config).await?;
/// assert_eq!(new.local_addr(), old.local_addr());
/// old.handed_over().await;
/// old.drain().await;
/// # Ok(()) }
/// ```
impl ShuffleService {
    /// Whether it has started by taking over from another service.
    pub fn has_taken_over(&self) -> bool {
        self.0.has_taken_over
    }

    /// Whether another service has taken over from this one.
    pub fn has_handed_over(&self) -> bool {
        self.0.keeper.requests.gate.has_handed_over()
    }

    /// Resolves when another service has taken over from this one, with the id of its process.
    pub async fn handed_over(&self) -> u32 {
        self.0.keeper.requests.gate.successor().await
    }

    /// Once it has handed over, closes each connection that has been idle for
    /// [`drain_idle_time`](ServiceConfig::drain_idle_time), and resolves when none is left.
    pub async fn drain(&self) {
        self.handed_over().await;
        let Running { server, keeper, .. } = &*self.0;
        while !(server.has_ended() && self.0.open_relayed().is_empty() && keeper.requests.is_idle())
        {
            let idle_time = self.0.tuning.lock().drain_idle_time;
            server.close_idle(idle_time);
            self.0.transport.sleep(Duration::from_millis(100)).await;
        }
    }
}

impl Drop for ShuffleService {
    /// An operator's request may keep the rest for a moment longer.
    fn drop(&mut self) {
        self.0.listeners.lock().clear();
        self.0.server.stop_accepting();
    }
}

/// Gives each root a moment to answer.
async fn look_at_roots(
    transport: &Transport,
    config: &ServiceConfig,
) -> Result<Arc<Disks>, ServiceError> {
    let disks = Disks::start(Roots::new(&config.roots)?, &config.state_dir, config.disks);
    let disks = disks.map_err(ServiceError::io("start a thread for", &config.state_dir))?;
    let checks = Vec::from_iter((0..disks.roots.len()).map(|root| disks.check_root(root)));
    transport.timeout(MAX_WAIT_FOR_DISK, join_all(checks)).await;
    Ok(disks)
}

async fn start_disks(
    transport: &Transport,
    config: &ServiceConfig,
) -> Result<Arc<Disks>, ServiceError> {
    let disks = look_at_roots(transport, config).await?;
    let faults = Vec::from_iter(health::root_faults(&disks)).join("; ");
    if disks.roots.are_all_plain_files() {
        return Err(ServiceError::Refused(faults));
    }
    if !faults.is_empty() {
        warn!(%faults, "starting without some roots, until they are available");
    }
    Ok(disks)
}

/// Weak, since clients that a program keeps hold their transport.
struct AppSecrets(Weak<Registry>);

impl Secrets for AppSecrets {
    fn secret(&self, app_id: &str) -> Option<Secret> {
        self.0.upgrade()?.secret(app_id)
    }
}

fn with_secrets_of(
    transport: &Transport,
    registry: &Arc<Registry>,
) -> Result<Transport, ServiceError> {
    let secrets = AppSecrets(Arc::downgrade(registry));
    match transport.config().clone().with_secrets(secrets) {
        Some(config) => Ok(transport.with_config(config)),
        None => Err(ServiceError::Refused(
            "a secret for each application needs spark.authenticate=true".into(),
        )),
    }
}

/// At start and at shutdown. A disk that takes longer is left to catch up, if it ever does.
const MAX_WAIT_FOR_DISK: Duration = Duration::from_secs(4);
