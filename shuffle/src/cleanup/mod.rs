//! How applications end: by an operator's command, by losing their directories, or by going unused.
//!
//! Deleting goes by name: only files that Spark names as blocks, and then folders that are empty.
//! An application keeps its claim on a directory until no block is left there, so neither a kill nor
//! a bad disk leaves files that nobody knows of. The caller saves.

mod retention;
mod sweep;

use std::sync::Arc;
use std::{fmt, io};

use flintwire_protocol::disks::JobKind;
use futures::future::join_all;
use prometheus_client::metrics::counter::Counter;
use tracing::{info, warn};

pub(crate) use self::retention::Retention;
#[cfg(test)]
pub(crate) use self::sweep::DISK_GRACE;
use crate::disks::{Action, Tally, Walk};
use crate::paths::{Presence, RegisteredDir};
use crate::registry::{App, Registry, time_at};
use crate::{AppInfo, DiskUse, Removal};

pub(crate) struct Cleaner {
    pub(crate) registry: Arc<Registry>,
    /// Lets go of what the rest of the service holds for an application that has ended.
    on_end: Box<dyn Fn(&str) + Send + Sync>,
    pub(crate) expired_applications: Counter,
    pub(crate) deleted_bytes: Counter,
}

impl Cleaner {
    pub(crate) fn new(
        registry: Arc<Registry>,
        on_end: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        Self {
            registry,
            on_end: Box::new(on_end),
            expired_applications: Counter::default(),
            deleted_bytes: Counter::default(),
        }
    }

    /// Every application that has not ended, in the order of their ids.
    pub(crate) async fn describe(&self, with_disk_use: bool) -> Vec<AppInfo> {
        let mut apps = {
            let tables = self.registry.tables.read();
            Vec::from_iter(tables.apps().filter(|app| !app.has_ended()).map(describe))
        };
        apps.sort_unstable_by(|a, b| a.app_id.cmp(&b.app_id));
        for app in apps.iter_mut().filter(|_| with_disk_use) {
            let tallies = self.walk_all(&app.app_id, Action::Measure).await;
            app.disk_use = Some(disk_use(&tallies, false));
        }
        apps
    }

    #[cfg(test)]
    pub(crate) async fn remove(&self, app_id: &str, delete_files: bool) -> Option<Removal> {
        self.clear(app_id, self.end(app_id, |_| true), delete_files)
            .await
    }

    /// Completes a removal, given what [`end`](Self::end) gave. Gives `None` if the application is
    /// unknown. The files of one that has ended can still be deleted.
    pub(crate) async fn clear(
        &self,
        app_id: &str,
        executors: Option<usize>,
        delete_files: bool,
    ) -> Option<Removal> {
        if !delete_files || self.registry.tables.read().app(app_id).is_none() {
            let deleted = DiskUse::default();
            return executors.map(|executors| Removal { executors, deleted });
        }
        let deleted = disk_use(&self.walk_all(app_id, Action::Delete).await, true);
        self.release_empty_dirs(app_id).await;
        let DiskUse {
            files,
            bytes,
            faults,
        } = &deleted;
        match faults.is_empty() {
            true => info!(?app_id, files, bytes, "deleted an application's files"),
            false => warn!(?app_id, files, bytes, ?faults, "deleted only some files"),
        }
        let executors = executors.unwrap_or(0);
        Some(Removal { executors, deleted })
    }

    /// Ends an application if `should_end` holds at this moment, and gives its number of executors.
    pub(crate) fn end(&self, app_id: &str, should_end: impl FnOnce(&App) -> bool) -> Option<usize> {
        let mut tables = self.registry.tables.write();
        tables.app(app_id).filter(|app| should_end(app))?;
        let executors = tables.end(app_id)?;
        drop(tables);
        self.note_end(app_id, executors);
        Some(executors)
    }

    fn note_end(&self, app_id: &str, executors: usize) {
        info!(?app_id, executors, "forgot an application");
        (self.on_end)(app_id);
    }

    fn claims(&self, app_id: &str) -> Vec<RegisteredDir> {
        let tables = self.registry.tables.read();
        let app = tables.app(app_id).into_iter();
        app.flat_map(|app| app.claims.values()).cloned().collect()
    }

    /// Walks the directories of an application side by side, so that none waits for another's disk.
    async fn walk_all(&self, app_id: &str, action: Action) -> Vec<(RegisteredDir, Tally)> {
        let walks = self.claims(app_id).into_iter().map(async |dir| {
            let tally = self.walk(app_id, &dir, action).await;
            (dir, tally)
        });
        join_all(Vec::from_iter(walks)).await
    }

    async fn walk(&self, app_id: &str, dir: &RegisteredDir, action: Action) -> Tally {
        let (app_id, registry) = (Arc::<str>::from(app_id), &self.registry);
        let deletes = action.deletes();
        let is_shared = || {
            registry
                .tables
                .read()
                .is_claimed_by_other(&app_id, dir.path())
        };
        let roots = &registry.disks.roots;
        // An operator's registry has no roots, and goes by what the service admitted.
        let obstacle = if roots.len() > 0 && !roots.contain(dir.path()) {
            Some("it is no longer under any root")
        } else if deletes && is_shared() {
            Some("another application has registered it too")
        } else if self.presence(&app_id, dir).await == Presence::Unreachable {
            Some("its disk is away, or it cannot be entered")
        } else {
            None
        };
        if let Some(obstacle) = obstacle {
            return Tally::of_fault(io::Error::other(obstacle));
        }
        let mut walk = Walk::new(dir.path(), action);
        // Spark makes each folder once, so a running executor could not write without it.
        if action == Action::Delete {
            walk = walk.with_folders(registry.deletable_folders(&app_id, dir));
        }
        let queue = registry.disks.queue(&app_id, dir);
        let tally = walk.run(&queue).await;
        if deletes {
            self.deleted_bytes.inc_by(tally.bytes);
        }
        tally
    }

    async fn presence(&self, app_id: &Arc<str>, dir: &RegisteredDir) -> Presence {
        let (queue, dir) = (self.registry.disks.queue(app_id, dir), dir.clone());
        let presence = queue.run(JobKind::Check, move || dir.presence()).await;
        presence.unwrap_or(Presence::Unreachable)
    }
}

impl fmt::Debug for Cleaner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cleaner").finish_non_exhaustive()
    }
}

/// The sum of the walks over an application's directories. With `reports_foreign`, files that are
/// not Spark's count as a fault.
fn disk_use(tallies: &[(RegisteredDir, Tally)], reports_foreign: bool) -> DiskUse {
    let mut sum = DiskUse::default();
    for (RegisteredDir { registered, .. }, tally) in tallies {
        sum.files += tally.files;
        sum.bytes += tally.bytes;
        if let Some(fault) = &tally.fault {
            sum.faults.push(format!("{registered:?}: {fault}"));
        }
        if reports_foreign && let (count @ 1.., examples) = &tally.foreign {
            sum.faults.push(format!(
                "{registered:?}: it holds {count} that Spark did not write, such as {examples:?}"
            ));
        }
    }
    sum
}

fn describe(app: &App) -> AppInfo {
    let enrolment = app.record.enrolment.as_ref();
    AppInfo {
        app_id: app.id.to_string(),
        executors: app.executors.keys().map(ToString::to_string).collect(),
        dirs: (app.claims.values().map(|dir| dir.registered.clone())).collect(),
        has_secret: app.record.secret().is_some(),
        confined_to: enrolment.map_or_else(Vec::new, |e| e.confined_to.clone()),
        first_seen: time_at(app.record.first_seen),
        last_used: time_at(app.last_used()),
        disk_use: None,
    }
}
