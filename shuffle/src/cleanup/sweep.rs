//! Forgetting what has been deleted by somebody else, as a cluster manager does.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_protocol::disks::JobKind;
use futures::future::join_all;
use tracing::info;

use super::Cleaner;
use crate::ExecutorId;
use crate::disks::Action;
use crate::paths::{Presence, RegisteredDir};
use crate::registry::App;

impl Cleaner {
    /// Forgets an application's executors whose directories are all gone, then the application if it
    /// was known only from them, and then its claims on directories without blocks.
    pub(crate) async fn sweep(&self, app_id: &Arc<str>, now: Instant) {
        let executors_of = |app: &App| app.executors.clone();
        let executors = self.registry.tables.read().app(app_id).map(executors_of);
        let dirs = self.claims(app_id);
        let presences = join_all(dirs.iter().map(|dir| self.presence(app_id, dir))).await;
        let found = HashMap::<_, _>::from_iter(dirs.iter().map(RegisteredDir::path).zip(presences));
        // A directory that was registered meanwhile counts as present.
        let best = |dirs: &[RegisteredDir]| {
            let presence = |dir: &RegisteredDir| found.get(dir.path()).copied();
            let or_present = |dir| presence(dir).unwrap_or(Presence::Present);
            dirs.iter().map(or_present).max()
        };

        for (exec_id, executor) in executors.unwrap_or_default() {
            let presence = best(executor.dirs.all());
            let mut since = executor.unreachable_since.lock();
            *since = (presence == Some(Presence::Unreachable)).then(|| since.unwrap_or(now));
            if presence != Some(Presence::Deleted) && since.is_none_or(|at| now - at < DISK_GRACE) {
                continue;
            }
            let mut tables = self.registry.tables.write();
            let current = tables.app(app_id).and_then(|a| a.executors.get(&exec_id));
            // One that has registered again meanwhile is spared.
            if current.is_some_and(|current| current.serial == executor.serial) {
                tables.set_executor(&ExecutorId::new(app_id.clone(), &*exec_id), None);
                let has_ended = tables.app(app_id).is_some_and(App::has_ended);
                drop(tables);
                info!(?app_id, ?exec_id, "forgot an executor");
                if has_ended {
                    self.note_end(app_id, 0);
                }
            }
        }
        self.end(app_id, |app| {
            let merge_dirs = app.record.merging.as_ref().and_then(|m| best(&m.dirs));
            let has_only_merges = app.executors.is_empty() && app.record.enrolment.is_none();
            // Forgetting what is finalized would let a late push replace files that reducers read.
            has_only_merges && merge_dirs.is_none_or(|presence| presence == Presence::Deleted)
        });
        self.release_empty_dirs(app_id).await;
    }

    /// Forgets an application that this process knows only from the store, once the directories that
    /// it is confined to are deleted. One that has just been added may have none yet.
    pub(crate) async fn forget_if_deleted(&self, app_id: &Arc<str>) {
        let confinement = |app: &App| {
            let enrolment = app
                .record
                .enrolment
                .as_ref()
                .filter(|_| !app.is_confirmed)?;
            Some(enrolment.confined_to.clone())
        };
        let dirs = self
            .registry
            .tables
            .read()
            .app(app_id)
            .and_then(confinement);
        let looks = dirs.into_iter().flatten().map(async |dir| {
            let queue = self.registry.disks.holding(&dir).queue(app_id);
            // A directory whose parent is missing too may be on a disk that is not mounted yet.
            let look = move || match dir.try_exists() {
                Ok(false) => Some(dir.parent().is_some_and(Path::is_dir)),
                _ => None,
            };
            queue.run(JobKind::Check, look).await.ok().flatten()
        });
        let have_parents: Option<Vec<bool>> =
            join_all(Vec::from_iter(looks)).await.into_iter().collect();
        if have_parents.is_some_and(|have_parents| have_parents.contains(&true)) {
            self.end(app_id, |app| !app.is_confirmed);
        }
    }

    /// Gives up an application's claims on the directories that it no longer uses, and that are sure
    /// to hold no block.
    pub(super) async fn release_empty_dirs(&self, app_id: &str) {
        let unused = self.registry.tables.read().app(app_id).map(|app| {
            let in_use = app.dirs_in_use();
            let unused = app
                .claims
                .values()
                .filter(|dir| !in_use.contains(dir.path()));
            Vec::from_iter(unused.cloned())
        });
        let checks = unused.iter().flatten().map(async |dir| {
            let tally = self.walk(app_id, dir, Action::FindOne).await;
            (tally.files == 0 && tally.fault.is_none()).then(|| Arc::<Path>::from(dir.path()))
        });
        let empty = Vec::from_iter(join_all(Vec::from_iter(checks)).await.into_iter().flatten());
        if !empty.is_empty() {
            self.registry.tables.write().release(app_id, &empty);
        }
    }
}

/// How long a disk may be away before its executors are forgotten. Forgetting too early loses
/// their shuffles, while waiting costs about two kilobytes each.
pub(crate) const DISK_GRACE: Duration = Duration::from_secs(24 * 60 * 60);
