//! Who is registered.
//!
//! Memory is the truth: a change is in force at once, and [`Registry::save`] then writes it to
//! the store. A failed save loses nothing, since the next one writes everything, and the
//! service keeps saving until one succeeds. No reader ever waits for a disk.

mod admission;
mod database;
mod handover;
mod records;
mod saving;
mod spark_rows;
mod state_dir;
mod tables;
mod takeover;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use flintwire_protocol::blocks::merge::ShuffleMergeId;
use flintwire_protocol::security::Secret;
use flintwire_runtime::{ConnectionId, Failure};
use parking_lot::{Mutex, RwLock};
use tracing::{info, warn};

pub(crate) use self::handover::RegistryState;
pub(crate) use self::records::{Enrolment, MergeRecord, SecretText, boot_id, millis, time_at};
use self::saving::Store;
pub(crate) use self::state_dir::{StateDir, is_disk_fault};
pub(crate) use self::tables::{App, Executor, Tables};
pub use self::takeover::Takeover;
use crate::activity::{Activity, UnknownApps};
use crate::disks::Disks;
use crate::paths::{RegisteredDir, RegisteredDirs};
use crate::{ExecutorId, Registration, Restriction};

#[derive(Debug)]
pub(crate) struct Registry {
    pub(crate) disks: Arc<Disks>,
    pub(crate) tables: RwLock<Tables>,
    pub(crate) rules: Rules,
    pub(crate) clock: ServiceClock,
    pub(crate) unknown_apps: Mutex<UnknownApps>,
    store: Store,
}

/// Who may register.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) max_bytes: u64,
    /// Only applications that have a secret of their own.
    pub(crate) per_app_secrets: bool,
}

impl Rules {
    pub(crate) const MAX_BYTES_KEY: &str = "spark.flintwire.shuffle.maxRegistrySize";
}

/// Counts the milliseconds for which services have run on this store. Retention goes by it, so
/// neither a stop nor a change of the system's time makes an application look unused.
#[derive(Debug)]
pub(crate) struct ServiceClock {
    pub(crate) at_start: u64,
    /// `None` for an operator's registry.
    started: Option<Instant>,
}

impl ServiceClock {
    pub(crate) fn now(&self) -> u64 {
        self.at_start + self.started.map_or(0, |at| at.elapsed().as_millis() as u64)
    }
}

/// # Executors
impl Registry {
    /// Counts as a use of the application.
    pub(crate) fn executor(&self, id: &ExecutorId) -> Result<Arc<Executor>, Failure> {
        let tables = self.tables.read();
        let app = tables.app(id.app_id()).inspect(|app| app.touch());
        let executor = app.and_then(|app| app.executors.get(id.exec_id())).cloned();
        executor.ok_or_else(|| Failure::new(format_args!("Executor is not registered ({id})")))
    }

    /// Takes a registration whose `dirs` have been [admitted](Self::admit). The caller saves.
    pub(crate) fn register(
        &self,
        registration: &Registration,
        dirs: Vec<RegisteredDir>,
    ) -> Result<(), Failure> {
        let (id, layout) = (&registration.executor, &registration.layout);
        let (app_id, dirs) = (id.app_id(), RegisteredDirs::new(dirs, layout.sub_dirs())?);
        let mut tables = self.tables.write();
        let cost = tables.cost_of(id, &dirs);
        self.check(&mut tables, registration, dirs.all(), cost)?;
        tables.set_executor(id, Some(dirs));
        self.record_use(&mut tables, app_id);
        drop(tables);
        let (exec_id, dirs) = (id.exec_id(), layout.dirs());
        let shuffle_manager = &registration.shuffle_manager;
        info!(
            ?app_id,
            ?exec_id,
            ?dirs,
            ?shuffle_manager,
            "registered an executor"
        );
        Ok(())
    }

    /// Makes an attempt the one that merges, in place of any other. The caller saves.
    pub(crate) fn set_merging(
        &self,
        registration: &Registration,
        merging: MergeRecord,
    ) -> Result<(), Failure> {
        let (app_id, mut tables) = (registration.executor.app_id(), self.tables.write());
        if tables.app(app_id).is_none_or(App::has_ended) {
            return Err(unknown_application(app_id));
        }
        let cost = 2 * tables::dirs_bytes(&merging.dirs);
        self.check(&mut tables, registration, &merging.dirs, cost)?;
        for dir in &merging.dirs {
            tables.claim(app_id, dir);
        }
        tables.change_record(app_id, |record| record.merging = Some(merging));
        Ok(())
    }

    /// Notes that merges are finalized, unless their attempt has been replaced. The caller saves.
    pub(crate) fn record_finalized(&self, app_id: &str, attempt: i32, merges: &[ShuffleMergeId]) {
        let mut tables = self.tables.write();
        let current = tables.app(app_id).and_then(|a| a.record.merging.as_ref());
        if current.is_some_and(|merging| merging.attempt == attempt) {
            tables.change_record(app_id, |record| {
                if let Some(merging) = &mut record.merging {
                    for &merge in merges {
                        merging.finalized.insert(merge);
                    }
                }
            });
        }
    }

    /// Whether an application may add `dirs`, which take `cost` more memory.
    fn check(
        &self,
        tables: &mut Tables,
        registration: &Registration,
        dirs: &[RegisteredDir],
        cost: usize,
    ) -> Result<(), Failure> {
        let app_id = registration.executor.app_id();
        (tables.app(app_id)).map_or(Ok(()), |app| app.activity.check_not_blocked())?;
        // It may have been removed since it authenticated.
        let secret = tables.app(app_id).and_then(|app| app.record.secret());
        if self.rules.per_app_secrets && registration.authenticated && secret.is_none() {
            return Err(unknown_application(app_id));
        }
        // A file lies exactly two steps below its directory, so a parent or a child of a directory
        // leads to none of its files. Refusing those too would let one claim on a root shut all out.
        let is_taken = |dir: &&RegisteredDir| tables.is_claimed_by_other(app_id, dir.path());
        if registration.authenticated
            && let Some(dir) = dirs.iter().find(is_taken)
        {
            return Err(Failure::new(format_args!(
                "localDirs entry belongs to another application: {}",
                dir.registered
            )));
        }
        match cost <= tables.memory.share(app_id).room() {
            true => Ok(()),
            false => Err(Failure::overloaded(format_args!(
                "application {app_id:?} has used up its share of {}",
                Rules::MAX_BYTES_KEY
            ))),
        }
    }
}

/// # Applications
impl Registry {
    /// Adds an application, or replaces what was said about it. Returns whether its secret has
    /// changed. The caller saves.
    pub(crate) fn enrol(&self, app_id: &str, enrolment: Enrolment) -> bool {
        let mut tables = self.tables.write();
        let app = tables.entry(app_id);
        app.touch();
        app.is_confirmed = true;
        let old = app.record.enrolment.as_ref();
        if old == Some(&enrolment) {
            return false;
        }
        let has_changed = old.and_then(|old| old.secret.as_ref()) != enrolment.secret.as_ref();
        tables.change_record(app_id, |record| record.enrolment = Some(enrolment));
        self.record_use(&mut tables, app_id);
        drop(tables);
        info!(?app_id, "added an application");
        has_changed
    }

    pub(crate) fn secret(&self, app_id: &str) -> Option<Secret> {
        let tables = self.tables.read();
        tables.app(app_id)?.record.secret().map(Secret::new)
    }

    /// Whether a connection that has authenticated as `app_id` proved the secret that is in force.
    pub(crate) fn is_current(&self, app_id: &str, connection: ConnectionId) -> bool {
        self.tables.read().app(app_id).is_some_and(|app| {
            app.record.secret().is_some() && app.last_stale_connection < Some(connection)
        })
    }

    /// Counts a use of the application, which delays retention.
    pub(crate) fn touch(&self, app_id: &str) {
        self.tables.read().app(app_id).inspect(|app| app.touch());
    }

    /// The same, and gives the application's figures.
    pub(crate) fn used_by(&self, app_id: &str) -> Option<Arc<Activity>> {
        let tables = self.tables.read();
        let app = tables.app(app_id).inspect(|app| app.touch())?;
        Some(app.activity.clone())
    }

    /// Notes that a request has named the application.
    pub(crate) fn note_request<T>(
        &self,
        app_id: &str,
        connection: ConnectionId,
        outcome: &Result<T, Failure>,
    ) {
        if let Some(app) = self.tables.read().app(app_id) {
            app.activity.note_connection(connection);
        }
        if let Err(failure) = outcome {
            self.note_failure(app_id, failure);
        }
    }

    pub(crate) fn note_failure(&self, app_id: &str, failure: &Failure) {
        match self
            .tables
            .read()
            .app(app_id)
            .filter(|app| !app.has_ended())
        {
            Some(app) => app.activity.note_failure(failure),
            None => self.unknown_apps.lock().add(app_id, failure),
        }
    }

    /// Says whether there is such an application. The caller saves.
    pub(crate) fn restrict(&self, app_id: &str, restriction: Option<Restriction>) -> bool {
        let mut tables = self.tables.write();
        if tables.app(app_id).is_none_or(App::has_ended) {
            return false;
        }
        tables.change_record(app_id, |record| record.restriction = restriction);
        drop(tables);
        match restriction {
            Some(restriction) => warn!(?app_id, ?restriction, "restricted an application"),
            None => warn!(?app_id, "lifted an application's restriction"),
        }
        true
    }

    /// Has the next save record the latest use of each application whose record is `min_age` old.
    pub(crate) fn record_uses(&self, min_age: Duration) {
        let (mut tables, now) = (self.tables.write(), self.clock.now());
        let is_old =
            |app: &App| now.saturating_sub(app.record.used_at) >= min_age.as_millis() as u64;
        let used =
            (tables.apps()).filter(|app| app.last_used() != app.record.last_used && is_old(app));
        for (app_id, last_used) in Vec::from_iter(used.map(|app| (app.id.clone(), app.last_used())))
        {
            tables.change_record(&app_id, |app| {
                (app.last_used, app.used_at) = (last_used, now)
            });
        }
    }

    /// Says which of `dir` and its folders an application may have deleted once they are empty: not
    /// a root, the top of a disk, or a folder that another application's executor would miss.
    pub(crate) fn deletable_folders(
        self: &Arc<Self>,
        app_id: &Arc<str>,
        dir: &RegisteredDir,
    ) -> impl Fn(&Path) -> bool + use<> {
        let (registry, app_id, anchor) = (self.clone(), app_id.clone(), dir.anchor.clone());
        move |folder| {
            let name = folder.file_name().unwrap_or_default().as_encoded_bytes();
            let is_numbered = name.iter().all(u8::is_ascii_hexdigit);
            let mut owners = folder.ancestors().take(1 + usize::from(is_numbered));
            let is_top =
                folder.as_os_str() == &*anchor || registry.disks.roots.has_root_at_or_below(folder);
            let tables = registry.tables.read();
            !is_top && !owners.any(|dir| tables.is_claimed_by_other(&app_id, dir))
        }
    }

    /// How many applications and executors there are.
    pub(crate) fn size(&self) -> (usize, usize) {
        let tables = self.tables.read();
        let executors = tables.apps().map(|app| app.executors.len()).sum();
        (
            tables.apps().filter(|app| !app.has_ended()).count(),
            executors,
        )
    }

    /// An estimate of the bytes that all applications take.
    pub(crate) fn memory(&self) -> usize {
        self.tables.read().memory.used()
    }

    fn record_use(&self, tables: &mut Tables, app_id: &str) {
        let now = (millis(SystemTime::now()), self.clock.now());
        tables.change_record(app_id, |app| (app.last_used, app.used_at) = now);
    }
}

fn unknown_application(app_id: &str) -> Failure {
    Failure::new(format_args!("Application {app_id} is not registered"))
}
