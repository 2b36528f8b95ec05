//! The registered executors: in memory for readers, and on disk before any reader sees them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use flintwire_protocol::blocks::{DirLayout, LayoutError};
use flintwire_runtime::Failure;
use parking_lot::{Mutex, RwLock};

use super::database::{Database, Record};
use super::roots::{Place, Presence};
use crate::{ExecutorId, ServiceError};

/// Methods that change something block until it is durable.
#[derive(Debug)]
pub(crate) struct Registry {
    tables: RwLock<Tables>,
    /// Those that queue up while one commit runs share the next.
    waiting: Mutex<Vec<Arc<Update>>>,
    database: Mutex<Database>,
    last_write_failed: AtomicBool,
}

impl Registry {
    pub(crate) fn open(state_dir: &Path) -> Result<Self, ServiceError> {
        let (database, records) = Database::open(state_dir)?;
        let mut tables = Tables::default();
        for (id, record) in records {
            let executor = Executor::new(record).map_err(|error| ServiceError::Damaged {
                path: Database::path_in(state_dir),
                reason: error.to_string(),
            })?;
            tables.set(&id, Some(executor));
        }
        Ok(Self {
            tables: RwLock::new(tables),
            waiting: Mutex::default(),
            database: Mutex::new(database),
            last_write_failed: AtomicBool::new(false),
        })
    }

    pub(crate) fn exists_in(state_dir: &Path) -> Result<(), ServiceError> {
        let path = Database::path_in(state_dir);
        path.metadata()
            .map(drop)
            .map_err(ServiceError::io("find", &path))
    }

    pub(super) fn get(&self, id: &ExecutorId) -> Option<Arc<Executor>> {
        self.tables.read().executors.get(id).cloned()
    }

    pub(crate) fn len(&self) -> usize {
        self.tables.read().executors.len()
    }

    pub(crate) fn is_writable(&self) -> bool {
        !self.last_write_failed.load(Relaxed)
    }

    /// The executors of each application.
    pub(crate) fn applications(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut applications = BTreeMap::<_, BTreeSet<_>>::new();
        for id in self.tables.read().executors.keys() {
            let executors = applications.entry(id.app_id().into()).or_default();
            executors.insert(id.exec_id().into());
        }
        applications
    }

    /// An `exclusive` one is refused if another application has one of its directories.
    pub(super) fn insert(
        &self,
        id: ExecutorId,
        executor: Arc<Executor>,
        exclusive: bool,
    ) -> Result<(), Failure> {
        let update = Arc::new(Update {
            id,
            executor,
            exclusive,
            outcome: OnceLock::new(),
        });
        self.waiting.lock().push(update.clone());
        let mut database = self.database.lock();
        if update.outcome.get().is_none() {
            self.commit_waiting(&mut database);
        }
        let outcome = update.outcome.get().cloned();
        outcome.unwrap_or_else(|| Err(Failure::new("The store failed while it was written.")))
    }

    /// Claims are checked under the database's lock, so that two at once cannot both succeed.
    fn commit_waiting(&self, database: &mut Database) {
        let (mut group, mut admitted) = (mem::take(&mut *self.waiting.lock()), Tables::default());
        group.retain(|update| {
            let checked = self.tables.read().check_claims(update);
            match checked.and_then(|()| admitted.check_claims(update)) {
                Ok(()) => admitted.set(&update.id, Some(update.executor.clone())),
                refusal => update.settle(refusal),
            }
            update.outcome.get().is_none()
        });
        if !group.is_empty() {
            let changes: Vec<_> = group.iter().map(|u| (&u.id, Some(&u.executor))).collect();
            let outcome = self.commit(database, &changes).map_err(Failure::new);
            for update in group {
                update.settle(outcome.clone());
            }
        }
    }

    /// Returns how many executors were forgotten.
    pub(crate) fn remove_application(&self, app_id: &str) -> Result<usize, ServiceError> {
        self.remove_where(|id, _| id.app_id() == app_id)
    }

    /// Forgets the executors whose directories are all gone. Blocks on their disks.
    pub(crate) fn sweep(&self, now: Instant) -> Result<usize, ServiceError> {
        let executors: Vec<_> = self.tables.read().executors.values().cloned().collect();
        let gone = executors
            .iter()
            .filter(|executor| executor.has_vanished(now));
        // By serial number, to spare an executor that has registered again meanwhile.
        let gone: BTreeSet<_> = gone.map(|executor| executor.serial).collect();
        self.remove_where(|_, executor| gone.contains(&executor.serial))
    }

    fn remove_where(
        &self,
        doomed: impl Fn(&ExecutorId, &Executor) -> bool,
    ) -> Result<usize, ServiceError> {
        let mut database = self.database.lock();
        let ids: Vec<_> = (self.tables.read().executors.iter())
            .filter(|(id, executor)| doomed(id, executor))
            .map(|(id, _)| id.clone())
            .collect();
        // An empty commit shows whether a store that failed has recovered.
        if !ids.is_empty() || !self.is_writable() {
            self.commit(
                &mut database,
                &Vec::from_iter(ids.iter().map(|id| (id, None))),
            )?;
        }
        for id in &ids {
            tracing::info!(app_id = ?id.app_id(), exec_id = ?id.exec_id(), "forgot an executor");
        }
        Ok(ids.len())
    }

    fn commit(
        &self,
        database: &mut Database,
        changes: &[(&ExecutorId, Option<&Arc<Executor>>)],
    ) -> Result<(), ServiceError> {
        let written = database.write(changes.iter().map(|&(id, e)| (id, e.map(|e| &e.record))));
        self.last_write_failed.store(written.is_err(), Relaxed);
        written?;
        let mut tables = self.tables.write();
        for &(id, executor) in changes {
            tables.set(id, executor.cloned());
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Update {
    id: ExecutorId,
    executor: Arc<Executor>,
    exclusive: bool,
    outcome: OnceLock<Result<(), Failure>>,
}

impl Update {
    fn settle(&self, outcome: Result<(), Failure>) {
        self.outcome.get_or_init(|| outcome);
    }
}

#[derive(Debug, Default)]
struct Tables {
    executors: HashMap<ExecutorId, Arc<Executor>>,
    /// For each resolved directory, how many times each application has registered it.
    claims: HashMap<String, Vec<(String, usize)>>,
}

impl Tables {
    /// A file lies exactly two steps below its directory, so a parent or a child of a directory
    /// leads to none of its files. Refusing those too would let one claim on a root shut all out.
    fn check_claims(&self, update: &Update) -> Result<(), Failure> {
        let is_taken = |place: &&Place| {
            let mut apps = self.claims.get(&place.resolved).into_iter().flatten();
            update.exclusive && apps.any(|(app, _)| app != update.id.app_id())
        };
        match update.executor.record.dirs.iter().find(is_taken) {
            None => Ok(()),
            Some(place) => Err(Failure::new(format_args!(
                "localDirs entry belongs to another application: {}",
                place.registered
            ))),
        }
    }

    fn set(&mut self, id: &ExecutorId, executor: Option<Arc<Executor>>) {
        let previous = match executor {
            Some(executor) => {
                self.count_claims(id.app_id(), &executor, 1);
                self.executors.insert(id.clone(), executor)
            }
            None => self.executors.remove(id),
        };
        if let Some(previous) = previous {
            self.count_claims(id.app_id(), &previous, -1);
        }
    }

    fn count_claims(&mut self, app_id: &str, executor: &Executor, change: isize) {
        for dir in executor.layout.dirs() {
            let apps = self.claims.entry(dir.clone()).or_default();
            match apps.iter_mut().find(|(app, _)| app == app_id) {
                Some((_, count)) => *count = count.saturating_add_signed(change),
                None => apps.push((app_id.into(), 1)),
            }
            apps.retain(|&(_, count)| count > 0);
            if apps.is_empty() {
                self.claims.remove(dir);
            }
        }
    }
}

/// One registration.
#[derive(Debug)]
pub(super) struct Executor {
    /// Tells it from every other, earlier ones of the same executor included.
    pub(super) serial: u64,
    /// Over the resolved directories.
    pub(super) layout: DirLayout,
    pub(super) record: Record,
    unreachable_since: Mutex<Option<Instant>>,
}

impl Executor {
    pub(super) fn new(record: Record) -> Result<Arc<Self>, LayoutError> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let resolved = record.dirs.iter().map(|place| &place.resolved);
        Ok(Arc::new(Self {
            serial: SERIAL.fetch_add(1, Relaxed),
            layout: DirLayout::new(resolved, record.sub_dirs)?,
            record,
            unreachable_since: Mutex::default(),
        }))
    }

    fn has_vanished(&self, now: Instant) -> bool {
        let presence = self.record.dirs.iter().map(Place::presence).max();
        let mut since = self.unreachable_since.lock();
        *since = (presence == Some(Presence::Unreachable)).then(|| since.unwrap_or(now));
        presence == Some(Presence::Deleted) || since.is_some_and(|since| now - since >= DISK_GRACE)
    }
}

/// How long a disk may be away before its executors are forgotten. Forgetting too early loses
/// their shuffles, while waiting costs a few hundred bytes each.
const DISK_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::super::roots::Roots;
    use super::*;

    fn register(registry: &Registry, root: &Path, exec_id: &str, dirs: &[&str]) {
        let id = ExecutorId::new("app", exec_id);
        registry.insert(id, executor(root, dirs), true).unwrap();
    }

    fn executor(root: &Path, dirs: &[&str]) -> Arc<Executor> {
        let roots = Roots::new(&[root.into()]).unwrap();
        let place = |dir| {
            fs::create_dir_all(root.join(dir)).unwrap();
            roots.place(root.join(dir).to_str().unwrap()).unwrap()
        };
        let dirs = dirs.iter().map(place).collect();
        Executor::new(Record { dirs, sub_dirs: 1 }).unwrap()
    }

    #[test]
    fn of_two_applications_that_claim_a_directory_at_once_only_one_gets_it() {
        let (root, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let registry = &Registry::open(state.path()).unwrap();
        thread::scope(|scope| {
            let commit_under_way = registry.database.lock();
            let claims = ["one", "other"].map(|app_id| {
                let executor = executor(root.path(), &["dir"]);
                scope.spawn(move || registry.insert(ExecutorId::new(app_id, "0"), executor, true))
            });
            while registry.waiting.lock().len() < 2 {
                thread::yield_now();
            }
            drop(commit_under_way);
            let [one, other] = claims.map(|claim| claim.join().unwrap().is_ok());
            assert_ne!(one, other);
        });
        assert_eq!(registry.len(), 1);
    }

    #[test]
    fn every_one_of_many_registrations_at_once_is_kept() {
        let (root, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let registry = Registry::open(state.path()).unwrap();
        thread::scope(|scope| {
            for id in 0..32 {
                let (registry, root) = (&registry, root.path());
                scope.spawn(move || register(registry, root, &id.to_string(), &["dir"]));
            }
        });
        drop(registry);
        let registry = Registry::open(state.path()).unwrap();
        assert_eq!(registry.remove_application("app").unwrap(), 32);
        assert!(registry.tables.read().claims.is_empty());
    }

    #[test]
    fn a_sweep_drops_deleted_directories_but_waits_for_a_missing_disk() {
        let dir = tempfile::tempdir().unwrap();
        let (root, away) = (dir.path().join("root"), dir.path().join("away"));
        fs::create_dir(&root).unwrap();
        let registry = Registry::open(&dir.path().join("state")).unwrap();
        register(&registry, &root, "half", &["a", "b"]);
        register(&registry, &root, "gone", &["c"]);
        fs::remove_dir(root.join("a")).unwrap();
        fs::remove_dir(root.join("c")).unwrap();
        let start = Instant::now();
        assert_eq!(registry.sweep(start).unwrap(), 1);
        assert_eq!(Vec::from_iter(&registry.applications()["app"]), ["half"]);

        // An unmounted disk leaves another, empty directory at its path.
        let unmount = || fs::rename(&root, &away).and_then(|()| fs::create_dir(&root));
        unmount().unwrap();
        assert_eq!(registry.sweep(start).unwrap(), 0);
        fs::rename(&away, &root).unwrap();
        assert_eq!(registry.sweep(start + DISK_GRACE).unwrap(), 0);
        unmount().unwrap();
        assert_eq!(registry.sweep(start + DISK_GRACE * 2).unwrap(), 0);
        assert_eq!(registry.sweep(start + DISK_GRACE * 3).unwrap(), 1);
    }
}
