//! The state of a service's disks and registry, as sentences and as metrics.

use std::sync::atomic::Ordering::Relaxed;

use flintwire_protocol::disks::JobKind;
use flintwire_runtime::Server;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::upkeep::StateKeeper;
use crate::cleanup::Cleaner;
use crate::disks::Disks;
use crate::metrics::Page;

/// Each root that cannot serve now, and why.
pub(super) fn root_faults(disks: &Disks) -> impl Iterator<Item = String> {
    let roots = &disks.roots;
    (0..roots.len()).filter_map(|root| disks.at(roots.given(root)).hang().or(roots.fault(root)))
}

/// The faults of the disks and of the state directory.
pub(super) fn warnings(keeper: &StateKeeper) -> Vec<String> {
    let (registry, disks) = (keeper.registry(), &keeper.registry().disks);
    let mut warnings = Vec::from_iter(root_faults(disks));
    for disk in disks.shuffle_disks().iter().chain([&disks.outside]) {
        warnings.extend(disk.hang().filter(|hang| !warnings.contains(hang)));
        warnings.extend(disk.slowness().filter(|_| disk.hang().is_none()));
    }
    let unsaved = registry.store_fault();
    warnings
        .extend(unsaved.map(|fault| format!("a restart would lose the latest changes: {fault}")));
    for path in keeper.set_aside.lock().iter() {
        warnings.push(format!(
            "a damaged store was set aside as {path:?}; delete it to clear this"
        ));
    }
    warnings.extend(keeper.socket_fault.lock().clone());
    warnings
}

#[derive(Debug)]
pub(super) struct Gauges {
    applications: Gauge,
    executors: Gauge,
    registry_bytes: Gauge,
    unavailable_roots: Gauge,
    hung_disks: Family<[(&'static str, String); 1], Gauge>,
    queued: [Gauge; QUEUES.len()],
    store_writable: Gauge,
    stores_set_aside: Gauge,
    evicted_connections: Counter,
}

/// A name, its help text, and the jobs that it counts on all disks.
#[rustfmt::skip]
const QUEUES: [(&str, &str, JobKind); 4] = [
    ("queued_opens", "Reads that wait for a disk or are under way", JobKind::Read),
    ("queued_registrations", "The same for looks at executors' directories", JobKind::Register),
    ("queued_writes", "The same for writes of merged files", JobKind::Write),
    ("queued_chores", "The same for deletions", JobKind::Delete),
];

impl Gauges {
    /// Adds the registry's counters and constants to `page` as well.
    pub(super) fn new(page: &mut Page, cleaner: &Cleaner) -> Self {
        let registry = &cleaner.registry;
        #[rustfmt::skip]
        let counters = [
            ("store_write_failures", "Failed writes of the store", registry.failed_saves()),
            ("expired_applications", "Times that retention deleted an application's blocks", &cleaner.expired_applications),
            ("deleted_bytes", "Bytes deleted with applications", &cleaner.deleted_bytes),
        ];
        for (name, help, counter) in counters {
            page.add(name, help, counter.clone());
        }
        let limit = registry.rules.max_bytes.try_into().unwrap_or(i64::MAX);
        (page.gauge("registry_limit_bytes", "The limit on registry_bytes")).set(limit);
        (page.gauge("roots", "Roots configured")).set(registry.disks.roots.len() as i64);
        Self {
            applications: page.gauge("registered_applications", "Applications known"),
            executors: page.gauge("registered_executors", "Executors registered"),
            registry_bytes: page.gauge("registry_bytes", "Memory that registrations take"),
            unavailable_roots: page.gauge("unavailable_roots", "Roots that cannot be used"),
            hung_disks: page.add(
                "disk_hung",
                "1 while a disk is not answering",
                Family::default(),
            ),
            queued: QUEUES.map(|(name, help, _)| page.gauge(name, help)),
            store_writable: page.gauge("store_writable", "0 while the store cannot be written"),
            stores_set_aside: page.gauge("stores_set_aside", "Damaged stores that are kept"),
            evicted_connections: page.counter(
                "evicted_connections",
                "Idle connections closed to make room",
            ),
        }
    }

    pub(super) fn update(&self, keeper: &StateKeeper, server: &Server) {
        let registry = keeper.registry();
        let ((applications, executors), disks) = (registry.size(), registry.disks.all());
        self.applications.set(applications as i64);
        self.executors.set(executors as i64);
        self.registry_bytes.set(registry.memory() as i64);
        (self.unavailable_roots).set(root_faults(&registry.disks).count() as i64);
        self.hung_disks.clear();
        for disk in &disks {
            // The state directory may have the name of a root.
            let mut namesakes = disks.iter().filter(|other| other.name() == disk.name());
            let label = [("disk", disk.name().display().to_string())];
            (self.hung_disks.get_or_create(&label))
                .set(namesakes.any(|d| d.hang().is_some()).into());
        }
        for (gauge, (_, _, kind)) in self.queued.iter().zip(QUEUES) {
            gauge.set(disks.iter().map(|disk| disk.jobs(kind) as i64).sum());
        }
        (self.store_writable).set(registry.store_fault().is_none().into());
        (self.stores_set_aside).set(keeper.set_aside.lock().len() as i64);
        (self.evicted_connections.inner()).fetch_max(server.evicted_connections(), Relaxed);
    }
}
