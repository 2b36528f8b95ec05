//! How applications end: by an operator's word, by losing their directories, or by going unused.
//!
//! Everything here blocks on disks, and none of it holds a lock meanwhile, so fetches go on.
//! Files are deleted before their application is forgotten: a kill in between leaves no file that
//! nobody knows of. The caller saves.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tracing::{info, warn};

use super::file::is_shortage;
use super::place::{Place, Presence};
use super::registry::Registry;
use super::tables::{App, millis};
use super::tree::{Action, Tally};
use crate::{AppInfo, DiskUse, ExecutorId, Removal};

/// Deletes the applications that have gone unused.
#[derive(Debug)]
pub(crate) struct Retention {
    time: Duration,
    /// In a dry run: the last use of each application that has been reported, so that it is told once.
    reported: Option<BTreeMap<Arc<str>, u64>>,
}

impl Retention {
    pub(crate) fn new(time: Duration, is_dry_run: bool) -> Self {
        let reported = is_dry_run.then(BTreeMap::new);
        Self { time, reported }
    }

    pub(crate) fn enforce(&mut self, registry: &Registry, now: SystemTime) {
        let cutoff = now.checked_sub(self.time).map_or(0, millis);
        let is_idle = |app: &App| app.last_used() < cutoff;
        let idle = registry.collect(|app| is_idle(app).then(|| (app.id.clone(), app.last_used())));
        let idle = BTreeMap::from_iter(idle);
        if let Some(reported) = &mut self.reported {
            reported.retain(|app_id, last_used| idle.get(app_id) == Some(last_used));
        }
        for (app_id, last_used) in idle {
            if (self.reported.as_ref()).is_some_and(|reported| reported.contains_key(&app_id)) {
                continue;
            }
            let Some(found) = registry.measure_if_idle(&app_id, cutoff, now) else {
                continue;
            };
            match &mut self.reported {
                Some(reported) => {
                    let (dirs, files, bytes) = (registry.dirs(&app_id), found.files, found.bytes);
                    warn!(target: AUDIT, ?app_id, ?dirs, files, bytes, "would delete an unused application");
                    let last_used = found.last_written.map_or(0, millis).max(last_used);
                    reported.insert(app_id, last_used);
                }
                None => {
                    let dirs = registry.dirs(&app_id);
                    let DiskUse {
                        files,
                        bytes,
                        faults,
                    } = registry.delete_files(&app_id);
                    registry.forget(&app_id, is_idle);
                    registry.counters.expired_applications.inc();
                    warn!(target: AUDIT, ?app_id, ?dirs, files, bytes, ?faults, "deleted an unused application");
                }
            }
        }
    }
}

impl Registry {
    /// Every application, in the order of their ids.
    pub(crate) fn describe(&self, with_disk_use: bool) -> Vec<AppInfo> {
        let mut apps = self.collect(|app| Some(describe(app)));
        apps.sort_unstable_by(|a, b| a.app_id.cmp(&b.app_id));
        for app in apps.iter_mut().filter(|_| with_disk_use) {
            let (tally, faults) =
                self.walk(&app.app_id, &self.places(&app.app_id), Action::Measure);
            app.disk_use = Some(disk_use(&tally, faults));
        }
        apps
    }

    /// Gives `None` if the application is unknown.
    pub(crate) fn remove(&self, app_id: &str, delete_files: bool) -> Option<Removal> {
        let early = delete_files.then(|| self.delete_files(app_id));
        let app = self.forget(app_id, |_| true);
        let executors = app.as_ref().map_or(0, |app| app.executors.len());
        let deleted = match early {
            // A sweep may have seen the directories go, and been quicker to forget it.
            Some(early) if app.is_some() || early.files > 0 => {
                // Until it was forgotten it could still register and push.
                let places = Vec::from_iter(app.iter().flat_map(App::places).cloned());
                let mut deleted = self.delete_dirs(app_id, &places);
                deleted.files += early.files;
                deleted.bytes += early.bytes;
                info!(
                    ?app_id,
                    deleted.files, deleted.bytes, "deleted an application's files"
                );
                deleted
            }
            _ => app.map(|_| DiskUse::default())?,
        };
        Some(Removal { executors, deleted })
    }

    /// Forgets the executors whose directories are all gone, and then the applications that were
    /// known only from them.
    pub(crate) fn sweep(&self, now: Instant) {
        let executors = self.collect(|app| Some((app.id.clone(), app.executors.clone())));
        for (app_id, mut executors) in executors {
            executors.retain(|_, executor| executor.has_vanished(now));
            for (exec_id, gone) in executors {
                let mut tables = self.tables.write();
                let current = tables.app(&app_id).and_then(|a| a.executors.get(&exec_id));
                // One that has registered again meanwhile is spared.
                if current.is_some_and(|current| current.serial == gone.serial) {
                    tables.set_executor(&ExecutorId::new(app_id.clone(), &*exec_id), None);
                    info!(?app_id, ?exec_id, "forgot an executor");
                }
            }
            let is_bare = |app: &App| app.executors.is_empty() && app.record.enrolment.is_none();
            let is_present = |place: &Place| place.presence() == Presence::Present;
            let is_bare_now = self.tables.read().app(&app_id).is_some_and(is_bare);
            if is_bare_now && !self.places(&app_id).iter().any(is_present) {
                self.forget(&app_id, is_bare);
            }
        }
    }

    /// Has the next save record when each application was last used.
    pub(crate) fn note_activity(&self) {
        self.tables.write().note_activity();
    }

    /// Deletes directories of an application, with all that they hold.
    pub(crate) fn delete_dirs(&self, app_id: &str, places: &[Place]) -> DiskUse {
        let (tally, faults) = self.walk(app_id, places, Action::Delete);
        self.counters.deleted_bytes.inc_by(tally.bytes);
        disk_use(&tally, faults)
    }

    fn delete_files(&self, app_id: &str) -> DiskUse {
        self.delete_dirs(app_id, &self.places(app_id))
    }

    /// Executors write their files without a word to the service, so only a look can tell.
    fn measure_if_idle(&self, app_id: &str, cutoff: u64, now: SystemTime) -> Option<Tally> {
        let (tally, faults) = self.walk(app_id, &self.places(app_id), Action::Measure);
        let tables = self.tables.read();
        let app = tables.app(app_id)?;
        // A time in the future must not keep the application once the file is gone.
        tally.last_written.inspect(|&at| app.touch(at.min(now)));
        let has_seen_all = !faults.iter().any(|(_, fault)| is_shortage(fault));
        (has_seen_all && app.last_used() < cutoff).then_some(tally)
    }

    fn walk(&self, app_id: &str, places: &[Place], action: Action) -> (Tally, Vec<Fault>) {
        let places = places.iter().map(|p| (Path::new(&p.resolved), p));
        let (mut tally, mut faults) = (Tally::default(), Vec::new());
        let mut walked: Option<&Path> = None;
        // In this order, a directory that is repeated or lies in another comes right after it.
        for (dir, place) in BTreeMap::from_iter(places) {
            if walked.is_some_and(|walked| dir.starts_with(walked)) {
                continue;
            }
            let outcome = match self.reason_to_spare(app_id, place, action) {
                Some(reason) => Err(io::Error::other(reason)),
                None => tally.walk(walked.insert(dir), action),
            };
            faults.extend(outcome.err().map(|error| (place.registered.clone(), error)));
        }
        (tally, faults)
    }

    /// An application may register any directory in the roots, but not have any deleted.
    fn reason_to_spare(&self, app_id: &str, place: &Place, action: Action) -> Option<&str> {
        let dir = Path::new(&place.resolved);
        // An operator's registry has no roots, and goes by what the service admitted.
        if self.roots.len() > 0 && !self.roots.contain(dir) {
            return Some("it is no longer under any root");
        }
        if place.presence() == Presence::Unreachable {
            return Some("its disk is away");
        }
        if action == Action::Measure {
            return None;
        }
        let tables = self.tables.read();
        let name = dir.file_name().unwrap_or_default().as_encoded_bytes();
        let is_block_folder = name.iter().all(u8::is_ascii_hexdigit);
        let is_others = |dir| tables.is_claimed_by_other(app_id, dir);
        if place.resolved == place.anchor || self.roots.lie_in(dir) {
            Some("it is a root, or the top of a disk")
        } else if self.state_path.starts_with(dir) {
            Some("it holds the state directory")
        } else if tables.holds_claim_of_other(app_id, dir)
            || (is_block_folder && dir.parent().is_some_and(is_others))
        {
            Some("it holds files of another application")
        } else {
            None
        }
    }

    fn places(&self, app_id: &str) -> Vec<Place> {
        let tables = self.tables.read();
        let app = tables.app(app_id);
        app.into_iter().flat_map(App::places).cloned().collect()
    }

    fn dirs(&self, app_id: &str) -> Vec<String> {
        let places = self.places(app_id).into_iter();
        places.map(|place| place.registered).collect()
    }

    fn collect<T>(&self, pick: impl Fn(&App) -> Option<T>) -> Vec<T> {
        self.tables.read().apps().filter_map(pick).collect()
    }
}

/// A directory as it was registered, and what kept it from being walked whole.
type Fault = (String, io::Error);

fn disk_use(tally: &Tally, faults: Vec<Fault>) -> DiskUse {
    let faults = faults
        .iter()
        .map(|(dir, error)| format!("{dir:?}: {error}"));
    DiskUse {
        files: tally.files,
        bytes: tally.bytes,
        faults: faults.collect(),
    }
}

fn describe(app: &App) -> AppInfo {
    let time = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
    let enrolment = app.record.enrolment.as_ref();
    AppInfo {
        app_id: app.id.to_string(),
        executors: app.executors.keys().map(ToString::to_string).collect(),
        dirs: app.places().map(|p| p.registered.clone()).collect(),
        has_secret: app.secret().is_some(),
        confined_to: enrolment.map_or_else(Vec::new, |e| e.confined_to.clone()),
        first_seen: time(app.record.first_seen),
        last_used: time(app.last_used()),
        disk_use: None,
    }
}

/// The log target of lines that record a deletion, which a program should not sum up or drop.
const AUDIT: &str = "flintwire_shuffle::retention";
