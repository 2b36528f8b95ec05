//! Gathers a [`ServiceReport`].

use std::process;
use std::sync::Arc;

use super::health;
use super::running::Running;
use crate::disks::{Disk, Disks};
use crate::registry::{Registry, Rules};
use crate::{AppReport, DiskCondition, DiskReport, LimitReport, RootReport, ServiceReport};

impl Running {
    pub(super) fn report(&self, max_applications: usize) -> ServiceReport {
        let (registry, roots) = (self.registry(), &self.registry().disks.roots);
        let (application_count, applications) = busiest(registry, max_applications);
        let root = |index| RootReport {
            path: roots.given(index).to_string_lossy().into_owned().into(),
            fault: registry
                .disks
                .at(roots.given(index))
                .hang()
                .or(roots.fault(index)),
        };
        ServiceReport {
            pid: process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            address: self.server.local_addr(),
            extra_address: self.extra_address,
            faults: self
                .problem()
                .into_iter()
                .chain(health::warnings(&self.keeper))
                .collect(),
            roots: (0..roots.len()).map(root).collect(),
            limits: self.limits(),
            disks: disks(&registry.disks)
                .into_iter()
                .map(|(_, report)| report)
                .collect(),
            application_count,
            applications,
            unknown_applications: registry.unknown_apps.lock().report(),
        }
    }

    fn limits(&self) -> Vec<LimitReport> {
        let limit = |setting: &str, (used, limit): (usize, usize)| LimitReport {
            setting: setting.into(),
            used: used as u64,
            limit: limit as u64,
            is_bytes: setting.ends_with("Size") || setting.ends_with("Memory"),
        };
        let (registry, streams) = (self.registry(), self.front.handler.stream_memory());
        let max_streams = self.tuning.lock().max_stream_memory;
        let mut limits = vec![
            limit(
                "spark.flintwire.maxConnections",
                (self.server.connections().len(), self.max_connections),
            ),
            limit(
                Rules::MAX_BYTES_KEY,
                (registry.memory(), registry.rules.max_bytes as usize),
            ),
            limit(
                "spark.flintwire.shuffle.maxStreamMemory",
                (streams, max_streams),
            ),
        ];
        let merging = self
            .node()
            .merging
            .iter()
            .flat_map(|merging| merging.limits());
        for (name, figures) in ["maxBufferSize", "maxOpenPartitions", "maxBookkeepingSize"]
            .into_iter()
            .zip(merging)
        {
            limits.push(limit(
                &format!("spark.flintwire.shuffle.merge.{name}"),
                figures,
            ));
        }
        limits
    }
}

/// How many applications there are, and the reports of those that rank highest.
pub(super) fn busiest(registry: &Registry, count: usize) -> (usize, Vec<AppReport>) {
    let mut apps = {
        let tables = registry.tables.read();
        let apps = tables.apps().filter(|app| !app.has_ended());
        Vec::from_iter(apps.map(|app| {
            (
                app.activity.rank(),
                app.id.clone(),
                app.executors.len(),
                app.activity.clone(),
            )
        }))
    };
    apps.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    let reports = (apps.iter().take(count))
        .map(|(_, id, executors, activity)| activity.report(id, *executors));
    (apps.len(), reports.collect())
}

/// The shuffle disks, and the state directory unless it has the name of one.
pub(super) fn disks(disks: &Disks) -> Vec<(Arc<Disk>, DiskReport)> {
    let (mut all, roots) = (disks.shuffle_disks(), &disks.roots);
    if all.iter().all(|disk| disk.name() != disks.state.name()) {
        all.push(disks.state.clone());
    }
    let with_report = |disk: Arc<Disk>| {
        let mut report = disk.report();
        let is_faulty_root = |root| roots.given(root) == disk.name() && roots.fault(root).is_some();
        if report.condition != DiskCondition::Hung && (0..roots.len()).any(is_faulty_root) {
            report.condition = DiskCondition::Unavailable;
        }
        (disk, report)
    };
    all.into_iter().map(with_report).collect()
}
