//! The parts of a service that has started, and how they are put together.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use flintwire_runtime::{Client, Server, Transport};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tracing::{info, warn};

use super::config::Tuning;
use super::front::Front;
use super::health::{self, Gauges};
use super::limits::{Descriptors, with_service_limits};
use super::node::Node;
use super::requests::AdminRequests;
use super::series::Series;
use super::upgrade::{Inheritance, Listeners, Predecessor};
use super::upkeep::StateKeeper;
use super::{start_disks, with_secrets_of};
use crate::handler::Merging;
use crate::merge::MergeStore;
use crate::metrics::Page;
use crate::read::BlockReader;
use crate::registry::{Registry, is_disk_fault};
use crate::{BlockHandler, ServiceConfig, ServiceError};

#[derive(Debug)]
pub(crate) struct Running {
    pub(super) transport: Transport,
    pub(super) server: Server,
    pub(super) front: Arc<Front>,
    pub(super) keeper: Arc<StateKeeper>,
    /// Copies to pass on. Empty once the service has stopped accepting.
    pub(super) listeners: Mutex<Listeners>,
    pub(super) extra_address: Option<SocketAddr>,
    /// The connections that an earlier process relays.
    pub(super) relayed: Mutex<Vec<Client>>,
    pub(super) tuning: Mutex<Tuning>,
    /// Locked until the page is rendered, since an update clears the labels of the disks.
    pub(super) gauges: Mutex<Gauges>,
    pub(super) is_draining: AtomicBool,
    pub(super) max_connections: usize,
    pub(super) started: Instant,
    pub(super) has_taken_over: bool,
}

impl Running {
    pub(super) async fn start(
        transport: &Transport,
        address: String,
        config: &ServiceConfig,
    ) -> Result<Arc<Self>, ServiceError> {
        config.check_secrets()?;
        let budget = Descriptors::of(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
        let max_connections = budget.connections.min(config.max_connections);
        let disks = start_disks(transport, config).await?;
        disks.limit_open_dirs(budget.open_dirs);

        // From here to `succeed`, a predecessor's requests wait.
        let state_dir = config.state_dir.clone();
        let (predecessor, inheritance) = match config.may_upgrade {
            true => (transport
                .blocking(move || Predecessor::ask(&state_dir))
                .await?)
                .unzip(),
            false => (None, None),
        };
        let (registry, merges, inherited) = match inheritance {
            Some(Inheritance {
                registry,
                lock,
                merges,
                listeners,
            }) => (
                Registry::inherit(disks, config.rules, registry, lock)?,
                merges,
                listeners,
            ),
            None => (
                Registry::for_service(disks, config.rules).await?,
                Default::default(),
                Vec::new(),
            ),
        };
        if let Some(takeover) = &config.takeover {
            registry.take_over(transport, takeover).await;
            // A failure is the service's problem until the upkeep has saved.
            let _ = registry.save().await;
        }
        let mut transport = with_service_limits(transport, max_connections);
        if config.rules.per_app_secrets {
            transport = with_secrets_of(&transport, &registry)?;
        }
        let (front, requests, gauges) = assemble(&transport, &registry, config, budget);
        if let Some(merging) = &front.handler.store().merging {
            merging
                .reopen(&merges)
                .map_err(|error| ServiceError::Refused(error.to_string()))?;
        }
        let addresses = [address].into_iter().chain(config.extra_address.clone());
        let listeners = bind(&transport, addresses, inherited).await?;
        let (address, listener) = &listeners[0];
        let listener = listener.try_clone().map_err(cannot_listen(address))?;

        let (keeper, has_taken_over) =
            (Arc::new(StateKeeper::new(requests)), predecessor.is_some());
        let mut admin_socket = None;
        if let Some(predecessor) = predecessor {
            admin_socket = Some(transport.blocking(|| predecessor.succeed()).await?);
            registry.suspend_saving(false);
        }
        let server = transport.listen_on(listener, front.clone());
        let running = Arc::new(Self {
            server: server.map_err(cannot_listen(address))?,
            transport,
            front,
            keeper,
            extra_address: listeners
                .get(1)
                .and_then(|(_, extra)| extra.local_addr().ok()),
            listeners: Mutex::new(listeners),
            relayed: Mutex::default(),
            tuning: Mutex::new(config.tuning),
            gauges: Mutex::new(gauges),
            is_draining: AtomicBool::new(false),
            max_connections,
            started: Instant::now(),
            has_taken_over,
        });
        running.keeper.requests.attach(&running);
        match admin_socket {
            Some((listener, inode)) => running.keeper.inherit_socket(listener, inode),
            None => match running.keeper.check_state_dir().await {
                Err(error) if is_disk_fault(&error) => {
                    warn!(%error, "operators cannot connect yet")
                }
                outcome => outcome?,
            },
        }
        let (address, (applications, executors)) = (running.server.local_addr(), registry.size());
        info!(%address, applications, executors, max_connections, has_taken_over, "the shuffle service has started");
        Ok(running)
    }

    pub(super) fn node(&self) -> &Node {
        self.front.handler.store()
    }

    pub(super) fn registry(&self) -> &Arc<Registry> {
        self.keeper.registry()
    }

    /// Those that it has accepted, and those that are relayed to it.
    pub(super) fn connections(&self) -> Vec<Client> {
        let mut connections = self.server.connections();
        connections.extend(self.open_relayed());
        connections
    }

    pub(super) fn open_relayed(&self) -> Vec<Client> {
        let mut relayed = self.relayed.lock();
        relayed.retain(|twin| !twin.is_closed());
        relayed.clone()
    }

    pub(super) fn problem(&self) -> Option<String> {
        let store_fault = self.registry().store_fault();
        let problem = (self.outage()).or(store_fault.map(|_| "the store cannot be written"));
        problem.map(Into::into)
    }

    pub(super) fn outage(&self) -> Option<&'static str> {
        if self.is_draining.load(Relaxed) {
            return Some("shutting down");
        }
        let disks = &self.registry().disks;
        (health::root_faults(disks).count() == disks.roots.len()).then_some("no root is usable")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.relayed.get_mut().iter().for_each(Client::close);
    }
}

fn assemble(
    transport: &Transport,
    registry: &Arc<Registry>,
    config: &ServiceConfig,
    budget: Descriptors,
) -> (Arc<Front>, Arc<AdminRequests>, Gauges) {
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
    let requests = AdminRequests::new(registry.clone(), merging.clone());
    let requests = Arc::new(requests.with_program(config.program.clone()));
    for (app_id, app) in config.applications.iter().cloned() {
        let added = (app.check(&app_id)).and_then(|()| requests.add(&app_id, app.0));
        added.unwrap_or_else(|reason| warn!(?app_id, reason, "cannot add an application"));
    }
    let gauges = Gauges::new(&mut page, &requests.cleaner);
    page.collect(Series(registry.clone()));
    let node = Node {
        transport: transport.clone(),
        registry: registry.clone(),
        reader,
        merging: merging.clone(),
    };
    let handler = BlockHandler::with_page(node, merging.map(|m| m as Arc<dyn Merging>), page);
    let mut handler = handler.max_stream_memory(config.tuning.max_stream_memory);
    if config.rules.per_app_secrets {
        let registry = registry.clone();
        handler = handler.admit_only(move |peer| {
            (peer.app_id()).is_some_and(|app_id| registry.is_current(app_id, peer.id()))
        });
    }
    (
        Arc::new(Front::new(handler, requests.gate.clone())),
        requests,
        gauges,
    )
}

/// An inherited listener serves for the address that it was bound for.
async fn bind(
    transport: &Transport,
    addresses: impl Iterator<Item = String>,
    inherited: Listeners,
) -> Result<Listeners, ServiceError> {
    let (mut inherited, mut listeners) = (inherited.into_iter(), Vec::new());
    for address in addresses {
        let is_same = |(old, listener): &(String, TcpListener)| {
            *old == address
                || listener
                    .local_addr()
                    .is_ok_and(|bound| address.parse() == Ok(bound))
        };
        let listener = match inherited.next().filter(is_same) {
            Some((_, listener)) => transport.check_server_security().map(|()| listener),
            None => transport.bind(&address).await,
        };
        listeners.push((address.clone(), listener.map_err(cannot_listen(&address))?));
    }
    Ok(listeners)
}

fn cannot_listen(address: &str) -> impl FnOnce(std::io::Error) -> ServiceError {
    move |source| ServiceError::Io {
        action: format!("listen on {address}"),
        source,
    }
}
