//! The applications, their executors and their directories, in memory. Nothing here touches a disk.
//!
//! Every change keeps three things in step with the applications: who has claimed which directory,
//! the memory used, and the rows that the store has yet to get.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use flintwire_protocol::blocks::LayoutError;
use flintwire_protocol::disks::{Budget, Lease};
use flintwire_runtime::ConnectionId;
use parking_lot::Mutex;

use super::records::{AppRecord, ExecutorRecord, Row, millis};
use crate::ExecutorId;
use crate::activity::Activity;
use crate::paths::{RegisteredDir, RegisteredDirs};

#[derive(Debug)]
pub(crate) struct Tables {
    apps: HashMap<Arc<str>, App>,
    /// Each resolved directory, with every application that has claimed it.
    claims: BTreeSet<(Arc<Path>, Arc<str>)>,
    /// By estimate.
    pub(super) memory: Budget,
    /// The rows that have changed since the last save, or `None` if the next must write everything.
    unsaved: Option<BTreeSet<RowKey>>,
    /// Counts the changes that need saving.
    version: u64,
}

#[derive(Debug)]
pub(crate) struct App {
    pub(crate) id: Arc<str>,
    pub(crate) record: AppRecord,
    pub(crate) executors: BTreeMap<Box<str>, Arc<Executor>>,
    /// Every directory that it has registered and that may still hold its blocks. These outlast the
    /// executors and the application itself, so that no other application can take their files.
    pub(crate) claims: BTreeMap<Arc<Path>, RegisteredDir>,
    /// This connection and all earlier ones may have proved a secret that has since been replaced.
    pub(crate) last_stale_connection: Option<ConnectionId>,
    /// When retention last looked at its files, by the service's clock.
    pub(crate) expired_at: Option<u64>,
    pub(crate) memory: Lease,
    pub(crate) activity: Arc<Activity>,
    /// Whether it has been added since this process started.
    pub(crate) is_confirmed: bool,
    /// Ahead of the record's, since it moves with every block.
    last_used: AtomicU64,
    pub(super) is_stored: bool,
}

/// One registration.
#[derive(Debug)]
pub(crate) struct Executor {
    pub(crate) app_id: Arc<str>,
    /// Tells it from every other, earlier ones of the same executor included.
    pub(crate) serial: u64,
    pub(crate) dirs: RegisteredDirs,
    /// Its application's.
    pub(crate) activity: Arc<Activity>,
    pub(crate) unreachable_since: Mutex<Option<Instant>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum RowKey {
    Application(Arc<str>),
    Executor(ExecutorId),
    Claim(Arc<str>, Arc<Path>),
}

impl Tables {
    pub(super) fn from_rows(rows: Vec<Row>, max_bytes: usize) -> Result<Self, LayoutError> {
        let mut tables = Self {
            apps: HashMap::new(),
            claims: BTreeSet::new(),
            memory: Budget::new(max_bytes),
            unsaved: None,
            version: 0,
        };
        for row in rows {
            match row {
                Row::Application(app_id, Some(record)) => {
                    tables.change_record(&app_id, |old| *old = record);
                }
                Row::Executor(id, Some(ExecutorRecord { dirs, sub_dirs })) => {
                    tables.set_executor(&id, Some(RegisteredDirs::new(dirs, sub_dirs)?));
                }
                Row::Claim(app_id, _, Some(dir)) => tables.claim(&app_id, &dir),
                _ => {}
            }
        }
        (tables.unsaved, tables.version) = (Some(BTreeSet::new()), 0);
        Ok(tables)
    }

    pub(crate) fn app(&self, app_id: &str) -> Option<&App> {
        self.apps.get(app_id)
    }

    /// For the fields that are not stored.
    pub(crate) fn app_mut(&mut self, app_id: &str) -> Option<&mut App> {
        self.apps.get_mut(app_id)
    }

    pub(crate) fn apps(&self) -> impl Iterator<Item = &App> {
        self.apps.values()
    }

    /// Whether an application other than `app_id` has claimed `dir`.
    pub(crate) fn is_claimed_by_other(&self, app_id: &str, dir: &Path) -> bool {
        let claims = self.claims.range((dir.into(), "".into())..);
        (claims.take_while(|(path, _)| **path == *dir)).any(|(_, owner)| **owner != *app_id)
    }

    /// The memory that an executor and its claims would add.
    pub(super) fn cost_of(&self, id: &ExecutorId, dirs: &RegisteredDirs) -> usize {
        let Some(app) = self.app(id.app_id()) else {
            return APP_BYTES + executor_bytes(id, dirs) + dirs_bytes(dirs.all());
        };
        let unclaimed = (dirs.all().iter()).filter(|dir| !app.claims.contains_key(dir.path()));
        let replaced = app.executors.get(id.exec_id());
        (executor_bytes(id, dirs) + dirs_bytes(unclaimed))
            .saturating_sub(replaced.map_or(0, |old| executor_bytes(id, &old.dirs)))
    }

    pub(crate) fn change_record(&mut self, app_id: &str, change: impl FnOnce(&mut AppRecord)) {
        let app = self.entry(app_id);
        let (old_bytes, old_secret) = (record_bytes(&app.record), app.record.stored_secret());
        let (was_stored, last_used) = (app.is_stored, app.record.last_used);
        change(&mut app.record);
        app.activity.restrict(app.record.restriction);
        if app.record.last_used != last_used {
            *app.last_used.get_mut() = app.record.last_used;
        }
        app.is_stored = (app.record.enrolment.as_ref()).map_or(was_stored, |e| !e.memory_only);
        app.account(old_bytes, record_bytes(&app.record));
        // Only a new file is free of what the old one held.
        let has_lost_secret = old_secret.is_some() && old_secret != app.record.stored_secret();
        let (id, needs_new_file) = (
            app.id.clone(),
            has_lost_secret || was_stored != app.is_stored,
        );
        if needs_new_file {
            self.mark_unsaved();
        }
        self.note_change(app_id, RowKey::Application(id));
    }

    pub(crate) fn set_executor(&mut self, id: &ExecutorId, dirs: Option<RegisteredDirs>) {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        for dir in dirs.iter().flat_map(RegisteredDirs::all) {
            self.claim(id.app_id(), dir);
        }
        let app = self.entry(id.app_id());
        let old = app.executors.remove(id.exec_id());
        app.account(old.map_or(0, |old| executor_bytes(id, &old.dirs)), 0);
        if let Some(dirs) = dirs {
            app.account(0, executor_bytes(id, &dirs));
            let executor = Executor {
                app_id: app.id.clone(),
                serial: SERIAL.fetch_add(1, Relaxed),
                dirs,
                activity: app.activity.clone(),
                unreachable_since: Mutex::default(),
            };
            app.executors.insert(id.exec_id().into(), executor.into());
        }
        self.note_change(id.app_id(), RowKey::Executor(id.clone()));
    }

    pub(super) fn claim(&mut self, app_id: &str, dir: &RegisteredDir) {
        let (app, path) = (self.entry(app_id), Arc::<Path>::from(dir.path()));
        let old = app.claims.insert(path.clone(), dir.clone());
        app.account(dirs_bytes(&old), dirs_bytes([dir]));
        let id = app.id.clone();
        self.claims.insert((path.clone(), id.clone()));
        self.note_change(app_id, RowKey::Claim(id, path));
    }

    /// Gives up the claims on those of `dirs` that are not in use. An application that has ended
    /// goes with its last claim.
    pub(crate) fn release(&mut self, app_id: &str, dirs: &[Arc<Path>]) {
        let Some(app) = self.app(app_id) else { return };
        let (id, in_use) = (app.id.clone(), app.dirs_in_use());
        let unused = Vec::from_iter(dirs.iter().filter(|dir| !in_use.contains(&***dir)));
        for path in unused {
            let app = self.entry(app_id);
            let old = app.claims.remove(path);
            app.account(dirs_bytes(&old), 0);
            self.claims.remove(&(path.clone(), id.clone()));
            self.note_change(app_id, RowKey::Claim(id.clone(), path.clone()));
        }
        if (self.app(app_id)).is_some_and(|app| app.has_ended() && app.claims.is_empty()) {
            self.note_change(app_id, RowKey::Application(id));
            self.apps.remove(app_id);
        }
    }

    /// Forgets all but the claims of an application. Gives the number of its executors, unless it
    /// was unknown or had ended already.
    pub(crate) fn end(&mut self, app_id: &str) -> Option<usize> {
        let app = self.app(app_id).filter(|app| !app.has_ended())?;
        let ids = app.executors.keys();
        let ids = Vec::from_iter(ids.map(|exec_id| ExecutorId::new(app.id.clone(), &**exec_id)));
        ids.iter().for_each(|id| self.set_executor(id, None));
        self.change_record(app_id, |record| {
            (record.enrolment, record.merging, record.restriction) = (None, None, None)
        });
        self.release(app_id, &[]);
        Some(ids.len())
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    /// Has the next save write to the store even if no row changes, so that it records the time.
    pub(crate) fn mark_time_unsaved(&mut self) {
        self.version += 1;
    }

    /// Has the next save write everything.
    pub(super) fn mark_unsaved(&mut self) {
        (self.unsaved, self.version) = (None, self.version + 1);
    }

    /// The rows that have changed since the last call, unless everything must be written.
    pub(super) fn take_unsaved(&mut self) -> Option<Vec<Row>> {
        let keys = self.unsaved.replace(BTreeSet::new())?;
        Some(keys.into_iter().map(|key| self.row(key)).collect())
    }

    /// All that belongs in the store.
    pub(super) fn rows(&self) -> Vec<Row> {
        let keys = self.apps().filter(|app| app.is_stored).flat_map(|app| {
            let id = |exec_id: &str| ExecutorId::new(app.id.clone(), exec_id);
            let executors =
                (app.executors.keys()).map(move |exec_id| RowKey::Executor(id(exec_id)));
            let claims =
                (app.claims.keys()).map(|path| RowKey::Claim(app.id.clone(), path.clone()));
            executors
                .chain(claims)
                .chain([RowKey::Application(app.id.clone())])
        });
        keys.map(|key| self.row(key)).collect()
    }

    fn row(&self, key: RowKey) -> Row {
        let stored = |app_id: &str| self.app(app_id).filter(|app| app.is_stored);
        match key {
            RowKey::Application(id) => {
                let record = stored(&id).map(|app| app.record.for_store());
                Row::Application(id, record)
            }
            RowKey::Executor(id) => {
                let executor = stored(id.app_id()).and_then(|app| app.executors.get(id.exec_id()));
                let record = executor.map(|executor| executor.record());
                Row::Executor(id, record)
            }
            RowKey::Claim(id, path) => {
                let dir = stored(&id).and_then(|app| app.claims.get(&path)).cloned();
                Row::Claim(id, path.display().to_string(), dir)
            }
        }
    }

    /// Adds the application if it is not there.
    pub(super) fn entry(&mut self, app_id: &str) -> &mut App {
        if !self.apps.contains_key(app_id) {
            let now = millis(SystemTime::now());
            let app = App {
                id: app_id.into(),
                record: AppRecord::new(now),
                executors: BTreeMap::new(),
                claims: BTreeMap::new(),
                last_stale_connection: None,
                expired_at: None,
                memory: (self.memory.share(app_id)).take_past_limit(APP_BYTES + 2 * app_id.len()),
                activity: Arc::default(),
                is_confirmed: false,
                last_used: now.into(),
                is_stored: true,
            };
            self.apps.insert(app.id.clone(), app);
        }
        self.apps.get_mut(app_id).expect("it was just inserted")
    }

    fn note_change(&mut self, app_id: &str, key: RowKey) {
        if self.app(app_id).is_some_and(|app| app.is_stored) {
            self.version += 1;
            match &mut self.unsaved {
                Some(unsaved) if unsaved.len() < MAX_UNSAVED => drop(unsaved.insert(key)),
                _ => self.unsaved = None,
            }
        }
    }
}

impl Executor {
    pub(super) fn record(&self) -> ExecutorRecord {
        ExecutorRecord {
            dirs: self.dirs.all().into(),
            sub_dirs: self.dirs.sub_dirs(),
        }
    }
}

impl App {
    /// Whether nothing is left of it but claims.
    pub(crate) fn has_ended(&self) -> bool {
        let AppRecord {
            enrolment, merging, ..
        } = &self.record;
        self.executors.is_empty() && enrolment.is_none() && merging.is_none()
    }

    /// Its executors' directories and its merge directories.
    pub(crate) fn dirs_in_use(&self) -> BTreeSet<&Path> {
        let of_executors = self.executors.values().flat_map(|e| e.dirs.all());
        let of_merging = self.record.merging.iter().flat_map(|merging| &merging.dirs);
        of_executors
            .chain(of_merging)
            .map(RegisteredDir::path)
            .collect()
    }

    /// In milliseconds since 1970.
    pub(crate) fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    pub(super) fn touch(&self) {
        let now = millis(SystemTime::now());
        // Read first, so that threads that serve one application share the cache line.
        if now != self.last_used() {
            self.last_used.store(now, Relaxed);
        }
    }

    fn account(&mut self, freed: usize, taken: usize) {
        self.memory.resize(self.memory.amount() + taken - freed);
    }
}

/// The resolved path is kept twice, in an executor as in a claim.
pub(super) fn dirs_bytes<'a>(dirs: impl IntoIterator<Item = &'a RegisteredDir>) -> usize {
    let text =
        |dir: &RegisteredDir| dir.registered.len() + dir.anchor.len() + 2 * dir.resolved.len();
    dirs.into_iter().map(|dir| text(dir) + 200).sum()
}

fn executor_bytes(id: &ExecutorId, dirs: &RegisteredDirs) -> usize {
    300 + id.exec_id().len() + dirs_bytes(dirs.all())
}

fn record_bytes(record: &AppRecord) -> usize {
    let prefixes = record.enrolment.iter().flat_map(|e| &e.confined_to);
    let prefixes = prefixes.map(|dir| dir.as_os_str().len() + size_of_val(dir));
    let merging = record.merging.iter();
    let merging = merging.map(|merging| dirs_bytes(&merging.dirs) + merging.finalized.memory());
    prefixes.chain(merging).sum::<usize>() + record.secret().map_or(0, str::len)
}

/// Its slot in a table that may be half empty, its figures, and the first nodes of its two trees.
const APP_BYTES: usize = 2400;

/// Changes pile up only while a write hangs. Past this many, writing everything is as quick.
const MAX_UNSAVED: usize = 4096;
