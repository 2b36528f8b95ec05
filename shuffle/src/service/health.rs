//! The state of a service's disks and registry, as sentences and as metrics.

use std::sync::atomic::Ordering::Relaxed;

use flintwire_runtime::Server;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::upkeep::StateKeeper;
use crate::disk::Registry;
use crate::metrics::Page;

/// The faults of the roots and of the state directory.
pub(super) fn warnings(keeper: &StateKeeper) -> Vec<String> {
    let registry = &keeper.desk.registry;
    let unsaved = (registry.store_fault())
        .map(|fault| format!("a restart would lose the latest changes: {fault}"));
    let set_aside = (keeper.set_aside().into_iter())
        .map(|path| format!("a damaged store was set aside as {path:?}; delete it to clear this"));
    let mut warnings = registry.roots.faults();
    warnings.extend(unsaved.into_iter().chain(set_aside));
    warnings.extend(keeper.socket_fault());
    warnings
}

#[derive(Debug)]
pub(super) struct Gauges {
    applications: Gauge,
    executors: Gauge,
    registry_bytes: Gauge,
    unavailable_roots: Gauge,
    store_writable: Gauge,
    stores_set_aside: Gauge,
    evicted_connections: Counter,
}

impl Gauges {
    /// Adds the registry's counters and constants to `page` as well.
    pub(super) fn new(page: &mut Page, registry: &Registry) -> Self {
        let counters = &registry.counters;
        for (name, help, counter) in [
            (
                "store_write_failures",
                "Failed writes of the store",
                &counters.failed_saves,
            ),
            (
                "expired_applications",
                "Unused applications deleted",
                &counters.expired_applications,
            ),
            (
                "deleted_bytes",
                "Bytes deleted with applications",
                &counters.deleted_bytes,
            ),
        ] {
            page.add(name, help, counter.clone());
        }
        let limit = registry.rules().max_bytes.try_into().unwrap_or(i64::MAX);
        (page.gauge("registry_limit_bytes", "The limit on registry_bytes")).set(limit);
        (page.gauge("roots", "Roots configured")).set(registry.roots.len() as i64);
        Self {
            applications: page.gauge("registered_applications", "Applications known"),
            executors: page.gauge("registered_executors", "Executors registered"),
            registry_bytes: page.gauge("registry_bytes", "Memory that registrations take"),
            unavailable_roots: page.gauge("unavailable_roots", "Roots that cannot be used"),
            store_writable: page.gauge("store_writable", "0 while the store cannot be written"),
            stores_set_aside: page.gauge("stores_set_aside", "Damaged stores that are kept"),
            evicted_connections: page.counter(
                "evicted_connections",
                "Idle connections closed to make room",
            ),
        }
    }

    pub(super) fn update(&self, keeper: &StateKeeper, server: &Server) {
        let registry = &keeper.desk.registry;
        let (applications, executors, bytes) = registry.size();
        self.applications.set(applications as i64);
        self.executors.set(executors as i64);
        self.registry_bytes.set(bytes as i64);
        (self.unavailable_roots).set(registry.roots.faults().len() as i64);
        (self.store_writable).set(registry.store_fault().is_none().into());
        self.stores_set_aside.set(keeper.set_aside().len() as i64);
        (self.evicted_connections.inner()).fetch_max(server.evicted_connections(), Relaxed);
    }
}
