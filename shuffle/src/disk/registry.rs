//! Who is registered.
//!
//! Memory is the truth: a change is in force at once, and [`Registry::save`] then brings the store
//! level with it. A failed save loses nothing, since the next one writes everything, and the
//! service keeps saving until one succeeds. No reader ever waits for a disk.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flintwire_protocol::security::Secret;
use flintwire_runtime::Failure;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use tracing::{error, info, warn};

use super::database::{Enrolment, Record};
use super::place::Place;
use super::roots::Roots;
use super::state_dir::{StateDir, is_disk_fault};
use super::tables::{self, App, Executor, Tables};
use crate::{ExecutorId, Registration, ServiceError};

/// Only the methods that say so block.
pub(crate) struct Registry {
    pub(crate) roots: Arc<Roots>,
    pub(crate) counters: Counters,
    pub(super) tables: RwLock<Tables>,
    rules: Rules,
    /// Changes that queue up while one save holds this share the next.
    state_dir: Mutex<StateDir>,
    /// Resolved. It may lie in a root, under a name that passes for an executor's subdirectory.
    pub(super) state_path: PathBuf,
    /// Why the store is behind memory.
    store_fault: Mutex<Option<String>>,
    removal_hooks: RwLock<Vec<AppHook>>,
    registration_hooks: RwLock<Vec<RegistrationHook>>,
}

type AppHook = Box<dyn Fn(&str) + Send + Sync>;
type RegistrationHook = Box<dyn Fn(&Registration) -> Result<(), Failure> + Send + Sync>;

/// Who may register.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) max_bytes: u64,
    /// Only applications that have a secret of their own.
    pub(crate) per_app_secrets: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) failed_saves: Counter,
    pub(crate) expired_applications: Counter,
    pub(crate) deleted_bytes: Counter,
}

/// # The store
impl Registry {
    /// For a service, which starts empty rather than not at all if the disk is at fault. Blocks.
    pub(crate) fn for_service(
        state_dir: &Path,
        roots: Arc<Roots>,
        rules: Rules,
    ) -> Result<Self, ServiceError> {
        let mut state_dir = StateDir::new(state_dir);
        let mut tables = match load(&mut state_dir) {
            Ok(tables) => tables,
            Err(ServiceError::Damaged { path, reason }) => {
                error!(
                    ?path,
                    reason, "the store is damaged: starting with no executors"
                );
                Tables::default()
            }
            Err(error) if is_disk_fault(&error) => {
                error!(%error, "the store cannot be read: starting with no executors");
                Tables::default()
            }
            Err(error) => return Err(error),
        };
        tables.mark_unsaved();
        let registry = Self::new(state_dir, tables, roots, rules);
        match registry.save() {
            Err(error) if !is_disk_fault(&error) => Err(error),
            _ => Ok(registry),
        }
    }

    /// For an operator, while no service runs. It writes only what is changed and saved. Blocks.
    pub(crate) fn for_operator(state_dir: &Path) -> Result<Self, ServiceError> {
        let mut state_dir = StateDir::new(state_dir);
        let (tables, roots) = (load(&mut state_dir)?, Roots::new(&[])?.into());
        let rules = Rules {
            max_bytes: u64::MAX,
            per_app_secrets: false,
        };
        Ok(Self::new(state_dir, tables, roots, rules))
    }

    fn new(state_dir: StateDir, tables: Tables, roots: Arc<Roots>, rules: Rules) -> Self {
        let path = state_dir.path();
        Self {
            roots,
            counters: Counters::default(),
            tables: RwLock::new(tables),
            rules,
            state_path: path.canonicalize().unwrap_or(path.into()),
            state_dir: Mutex::new(state_dir),
            store_fault: Mutex::default(),
            removal_hooks: RwLock::default(),
            registration_hooks: RwLock::default(),
        }
    }

    /// Blocks until every change so far is durable. A failure has been logged and is tried again
    /// by the service's upkeep, so a caller that serves a peer carries on.
    pub(crate) fn save(&self) -> Result<(), ServiceError> {
        let Some(mut state_dir) = self.state_dir.try_lock_for(MAX_WAIT_FOR_SAVE) else {
            let (action, source) = ("write the store".into(), ErrorKind::TimedOut.into());
            return self.note_save(Err(ServiceError::Io { action, source }));
        };
        let mut tables = self.tables.write();
        let written = match tables.take_unsaved() {
            Some(rows) if rows.is_empty() => return self.note_save(Ok(())),
            Some(rows) if state_dir.is_open() => {
                drop(tables);
                state_dir.update(&rows)
            }
            _ => {
                let rows = tables.rows();
                drop(tables);
                state_dir.rewrite(&rows)
            }
        };
        if written.is_err() {
            self.tables.write().mark_unsaved();
        }
        self.note_save(written)
    }

    /// For a registration, which is accepted either way: an executor exits if it is refused or kept
    /// waiting. While the store is failing, each try rewrites all of it, so only the upkeep tries.
    pub(super) fn save_unless_failing(&self) {
        if self.store_fault().is_none() {
            let _ = self.save();
        }
    }

    fn note_save(&self, outcome: Result<(), ServiceError>) -> Result<(), ServiceError> {
        let mut fault = self.store_fault.lock();
        match (&outcome, &*fault) {
            (Err(error), None) => error!(%error, "serving from memory until the store is written"),
            (Ok(()), Some(_)) => warn!("the store is written again"),
            _ => {}
        }
        self.counters.failed_saves.inc_by(outcome.is_err().into());
        *fault = outcome.as_ref().err().map(ToString::to_string);
        outcome
    }

    pub(crate) fn needs_saving(&self) -> bool {
        self.tables.read().has_unsaved() || self.store_fault().is_some()
    }

    /// Why the store is behind memory, if it is.
    pub(crate) fn store_fault(&self) -> Option<String> {
        self.store_fault.lock().clone()
    }

    /// False while a disk fault has kept the service from making the directory its own. Blocks.
    pub(crate) fn owns_state_dir(&self) -> bool {
        self.state_dir.lock().is_locked()
    }
}

/// # Executors
impl Registry {
    /// Counts as a use of the application.
    pub(super) fn executor(&self, id: &ExecutorId) -> Option<Arc<Executor>> {
        let tables = self.tables.read();
        let app = tables.app(id.app_id())?;
        app.touch(SystemTime::now());
        app.executors.get(id.exec_id()).cloned()
    }

    /// Blocks on the executor's disks. The caller saves.
    pub(super) fn register(&self, registration: &Registration) -> Result<(), Failure> {
        let (id, layout) = (&registration.executor, &registration.layout);
        let (app_id, exec_id, dirs) = (id.app_id(), id.exec_id(), layout.dirs());
        if dirs.len() > MAX_DIRS {
            return Err(Failure::new(format_args!(
                "localDirs may have at most {MAX_DIRS} entries"
            )));
        }
        let places = dirs.iter().map(|dir| self.place(app_id, dir));
        let executor = Executor::new(Arc::new(Record {
            dirs: places.collect::<Result<_, _>>()?,
            sub_dirs: layout.sub_dirs(),
        }))?;

        let (mut tables, places) = (self.tables.write(), &executor.record.dirs);
        let app = tables.app(app_id);
        // It may have been removed since it authenticated.
        if self.rules.per_app_secrets && app.and_then(App::secret).is_none() {
            return Err(unknown_application(app_id));
        }
        if registration.authenticated {
            check_claims(&tables, app_id, places)?;
        }
        let replaced = app.and_then(|app| app.executors.get(exec_id));
        let cost = |places| tables::executor_overhead(id) + tables::places_bytes(places);
        let more = cost(places).saturating_sub(replaced.map_or(0, |old| cost(&old.record.dirs)));
        self.check_room(&tables, app_id, more)?;
        tables.set_executor(id, Some(executor));
        tables.change_record(app_id, |record| {
            record.last_used = tables::millis(SystemTime::now());
        });
        drop(tables);
        let shuffle_manager = &registration.shuffle_manager;
        info!(
            ?app_id,
            ?exec_id,
            ?dirs,
            ?shuffle_manager,
            "registered an executor"
        );
        (self.registration_hooks.read().iter()).try_for_each(|hook| hook(registration))
    }

    /// Calls `hook` after any executor has been registered and before that is saved, on a thread
    /// that may block. The executor gets the hook's failure as its answer.
    pub(crate) fn on_registration(
        &self,
        hook: impl Fn(&Registration) -> Result<(), Failure> + Send + Sync + 'static,
    ) {
        self.registration_hooks.write().push(Box::new(hook));
    }

    /// Admits a directory that lies in a root, and within the application's confinement. Blocks.
    pub(crate) fn place(&self, app_id: &str, dir: &str) -> Result<Place, Failure> {
        let place = self.roots.place(dir)?;
        let prefixes = self.enrolment(app_id).unwrap_or_default().confined_to;
        if prefixes.is_empty() || prefixes.iter().any(|p| self.roots.is_within(&place, p)) {
            return Ok(place);
        }
        Err(Failure::new(format_args!(
            "localDirs entry is not within application {app_id}'s directory: {dir}"
        )))
    }

    fn check_room(&self, tables: &Tables, app_id: &str, more: u64) -> Result<(), Failure> {
        match more == 0 || tables.has_room(app_id, more, self.rules.max_bytes) {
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
    /// Adds an application, or replaces what was said about it. Returns whether that has taken a
    /// secret away. The caller saves.
    pub(crate) fn enrol(&self, app_id: &str, enrolment: Enrolment) -> bool {
        let mut tables = self.tables.write();
        let old = tables.app(app_id).and_then(|a| a.record.enrolment.clone());
        if old.as_ref() == Some(&enrolment) {
            tables.app(app_id).inspect(|a| a.touch(SystemTime::now()));
            return false;
        }
        let old_secret = old.and_then(|old| old.secret);
        let is_revoked = old_secret.is_some() && old_secret != enrolment.secret;
        tables.change_record(app_id, |record| {
            record.enrolment = Some(enrolment);
            record.last_used = tables::millis(SystemTime::now());
        });
        drop(tables);
        info!(?app_id, "added an application");
        is_revoked
    }

    fn enrolment(&self, app_id: &str) -> Option<Enrolment> {
        self.tables.read().app(app_id)?.record.enrolment.clone()
    }

    pub(crate) fn secret(&self, app_id: &str) -> Option<Secret> {
        self.tables.read().app(app_id)?.secret().map(Secret::new)
    }

    /// Calls `hook` after any application has been forgotten, on a thread that may block.
    pub(crate) fn on_removal(&self, hook: impl Fn(&str) + Send + Sync + 'static) {
        self.removal_hooks.write().push(Box::new(hook));
    }

    /// Forgets an application, if it `is_doomed` at this moment. The caller saves.
    pub(super) fn forget(&self, app_id: &str, is_doomed: impl FnOnce(&App) -> bool) -> Option<App> {
        let mut tables = self.tables.write();
        tables.app(app_id).filter(|app| is_doomed(app))?;
        let app = tables.remove_app(app_id)?;
        drop(tables);
        info!(
            ?app_id,
            executors = app.executors.len(),
            "forgot an application"
        );
        self.removal_hooks
            .read()
            .iter()
            .for_each(|hook| hook(app_id));
        Some(app)
    }

    /// How many applications and executors there are, and the memory that they take.
    pub(crate) fn size(&self) -> (usize, usize, u64) {
        let tables = self.tables.read();
        let executors = tables.apps().map(|app| app.executors.len()).sum();
        (tables.apps().len(), executors, tables.bytes())
    }

    pub(crate) fn rules(&self) -> Rules {
        self.rules
    }
}

/// # What merging keeps for an application. The caller saves.
impl Registry {
    /// Puts off the application's expiry.
    pub(crate) fn touch(&self, app_id: &str) {
        (self.tables.read().app(app_id)).inspect(|app| app.touch(SystemTime::now()));
    }

    /// `exclusive` ones are refused if another application has one of them.
    pub(crate) fn set_merge_dirs(
        &self,
        app_id: &str,
        places: Vec<Place>,
        exclusive: bool,
    ) -> Result<(), Failure> {
        let mut tables = self.tables.write();
        (tables.app(app_id)).ok_or_else(|| unknown_application(app_id))?;
        if exclusive {
            check_claims(&tables, app_id, &places)?;
        }
        self.check_room(&tables, app_id, tables::places_bytes(&places))?;
        tables.change_record(app_id, |record| record.merge_dirs = places);
        Ok(())
    }

    pub(crate) fn merge_dirs(&self, app_id: &str) -> Vec<Place> {
        let tables = self.tables.read();
        (tables.app(app_id)).map_or_else(Vec::new, |app| app.record.merge_dirs.clone())
    }

    /// Keeps a few bytes for as long as the application is known. `None` removes them.
    pub(crate) fn set_note(
        &self,
        app_id: &str,
        key: &str,
        note: Option<&[u8]>,
    ) -> Result<(), Failure> {
        let mut tables = self.tables.write();
        let app = (tables.app(app_id)).ok_or_else(|| unknown_application(app_id))?;
        let cost = |note: Option<&[u8]>| note.map_or(0, |note| tables::note_bytes(key, note));
        let more = cost(note).saturating_sub(cost(app.notes.get(key).map(|old| &**old)));
        self.check_room(&tables, app_id, more)?;
        tables.set_note(app_id, key, note.map(Into::into));
        Ok(())
    }

    /// Every application's notes, as application, key and bytes, each application's in key order.
    pub(crate) fn notes(&self) -> Vec<(Arc<str>, String, Arc<[u8]>)> {
        let of_app = |app: &App| -> Vec<_> {
            let notes = app.notes.clone().into_iter();
            notes
                .map(|(key, note)| (app.id.clone(), key, note))
                .collect()
        };
        self.tables.read().apps().flat_map(of_app).collect()
    }
}

impl Rules {
    pub(crate) const MAX_BYTES_KEY: &str = "spark.flintwire.shuffle.maxRegistrySize";
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry")
            .field("roots", &self.roots)
            .field("state_path", &self.state_path)
            .finish_non_exhaustive()
    }
}

fn load(state_dir: &mut StateDir) -> Result<Tables, ServiceError> {
    state_dir.load(|rows| Ok(Tables::from_rows(rows)?))
}

/// Or an application could read and delete another's files by claiming them.
///
/// A file lies exactly two steps below its directory, so a parent or a child of a directory
/// leads to none of its files. Refusing those too would let one claim on a root shut all out.
fn check_claims(tables: &Tables, app_id: &str, places: &[Place]) -> Result<(), Failure> {
    match places
        .iter()
        .find(|p| tables.is_claimed_by_other(app_id, p.resolved.as_ref()))
    {
        None => Ok(()),
        Some(place) => Err(Failure::new(format_args!(
            "localDirs entry belongs to another application: {}",
            place.registered
        ))),
    }
}

fn unknown_application(app_id: &str) -> Failure {
    Failure::new(format_args!("Application {app_id} is not registered"))
}

/// Less than the five seconds that an executor waits for its registration to be answered.
const MAX_WAIT_FOR_SAVE: Duration = Duration::from_secs(3);
/// An executor has one directory for each disk.
const MAX_DIRS: usize = 1024;

#[cfg(test)]
mod tests;
