//! Deleting the blocks of applications that have gone unused.
//!
//! An idle application cannot be told from one that has ended, and an executor never registers or
//! makes its folders a second time. So only the blocks go. Folders, registrations and secrets stay
//! until the registry needs their room.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flintwire_runtime::is_shortage;
use tracing::warn;

use super::{Cleaner, disk_use};
use crate::DiskUse;
use crate::disks::Action;
use crate::registry::{App, millis};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub(crate) time: Duration,
    pub(crate) is_dry_run: bool,
}

impl Retention {
    /// Whether the retention time has passed between two readings of the service's clock.
    fn has_passed(self, since: u64, now: u64) -> bool {
        Duration::from_millis(now.saturating_sub(since)) >= self.time
    }

    fn is_idle(self, app: &App, now: u64) -> bool {
        app.last_used() == app.record.last_used && self.has_passed(app.record.used_at, now)
    }
}

impl Cleaner {
    /// The expired applications to forget, longest unused first, until a quarter of the registry is used.
    pub(crate) fn to_forget(&self) -> BTreeSet<Arc<str>> {
        let quarter = self.registry.rules.max_bytes / 4;
        let mut excess = (self.registry.memory() as u64).saturating_sub(quarter);
        let tables = self.registry.tables.read();
        let mut expired = Vec::from_iter(tables.apps().filter(|app| has_expired(app)));
        expired.sort_unstable_by_key(|app| app.record.used_at);
        let needed = expired.into_iter().take_while(|app| {
            let is_needed = excess > 0;
            excess = excess.saturating_sub(app.memory.amount() as u64);
            is_needed
        });
        needed.map(|app| app.id.clone()).collect()
    }

    /// Deletes an application's blocks if it is unused at `now`, by the service's clock. With
    /// `forget`, the application and its folders go too.
    pub(crate) async fn expire(&self, app_id: &str, retention: Retention, now: u64, forget: bool) {
        let is_due = |app: &App| match app.expired_at.filter(|_| has_expired(app)) {
            // Its executors may have written since, so it gets another look.
            Some(at) => !retention.is_dry_run && (forget || retention.has_passed(at, now)),
            None => true,
        };
        let is_idle = |app: &App| retention.is_idle(app, now);
        if !(self.registry.tables.read().app(app_id)).is_some_and(|a| is_idle(a) && is_due(a)) {
            return;
        }
        let found = self.walk_all(app_id, Action::Measure).await;
        let faults = || found.iter().filter_map(|(_, tally)| tally.fault.as_ref());
        let last_use = found.iter().filter_map(|(_, tally)| tally.last_used).max();
        last_use.inspect(|&at| self.note_use_of_files(app_id, at));
        let has_ended = match self.registry.tables.write().app_mut(app_id) {
            Some(app) if is_idle(app) && !faults().any(is_shortage) => {
                // A disk that could not be looked at is tried again after a tenth of the time.
                let backdating = faults().next().map(|_| retention.time.as_millis() / 10 * 9);
                app.expired_at = Some(now.saturating_sub(backdating.unwrap_or(0) as u64));
                app.has_ended()
            }
            _ => return,
        };

        let dirs = Vec::from_iter(found.iter().map(|(dir, _)| &dir.registered));
        if retention.is_dry_run {
            let DiskUse { files, bytes, .. } = disk_use(&found, false);
            warn!(target: AUDIT, ?app_id, ?dirs, files, bytes, "would delete the blocks of an unused application");
            return;
        }
        let forgot = has_ended || (forget && self.end(app_id, is_idle).is_some());
        let action = match last_use {
            _ if forgot => Action::Delete,
            Some(time) => Action::DeleteUnusedSince(time),
            None => return,
        };
        let DiskUse {
            files,
            bytes,
            faults,
        } = disk_use(&self.walk_all(app_id, action).await, true);
        self.expired_applications.inc_by((files > 0).into());
        warn!(target: AUDIT, ?app_id, ?dirs, files, bytes, forgot, ?faults, "deleted the blocks of an unused application");
        self.release_empty_dirs(app_id).await;
    }

    /// Counts a file's time as a use: executors write and read files without telling the service.
    fn note_use_of_files(&self, app_id: &str, at: SystemTime) {
        let (clock, now) = (&self.registry.clock, millis(SystemTime::now()));
        // A time in the future must not keep the application once the file is gone.
        let at = millis(at).min(now);
        // A use from before this run of the service counts as one at its start.
        let used_at = clock.now().saturating_sub(now - at).max(clock.at_start);
        let mut tables = self.registry.tables.write();
        if tables.app(app_id).is_some_and(|app| at > app.last_used()) {
            tables.change_record(app_id, |app| (app.last_used, app.used_at) = (at, used_at));
        }
    }
}

/// Whether retention has found it unused, and it has not been used since.
fn has_expired(app: &App) -> bool {
    app.expired_at > Some(app.record.used_at) && app.last_used() == app.record.last_used
}

/// The log target of lines that record a deletion, which a program should not sum up or drop.
const AUDIT: &str = "flintwire_shuffle::retention";
