//! Loading the registry from its store, and keeping the store up to date.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Instant;

use flintwire_protocol::disks::JobKind;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use tracing::{error, warn};

use super::database::Snapshot;
use super::{Registry, Rules, ServiceClock, StateDir, Tables, is_disk_fault};
use crate::ServiceError;
use crate::disks::Disks;

#[derive(Debug)]
pub(super) struct Store {
    /// Locked only in the state disk's jobs.
    state_dir: Mutex<StateDir>,
    /// The version of the tables that is durable.
    saved: AtomicU64,
    /// Why the store is behind memory.
    fault: Mutex<Option<String>>,
    failed_saves: Counter,
    /// Set while the store is, or may become, another process's.
    is_suspended: AtomicBool,
}

impl Store {
    /// An operator's registry that has changed nothing leaves the store as it found it.
    fn needs_write(&self, state_dir: &StateDir, version: u64) -> bool {
        self.saved.load(Relaxed) < version || (version > 0 && !state_dir.is_open())
    }
}

impl Registry {
    /// For a service, which starts empty rather than not at all if the disk is at fault.
    pub(crate) async fn for_service(
        disks: Arc<Disks>,
        rules: Rules,
    ) -> Result<Arc<Self>, ServiceError> {
        let (mut registry, loaded) = Self::load(disks, rules).await?;
        match loaded {
            Err(ServiceError::Damaged { path, reason }) => {
                error!(
                    ?path,
                    reason, "the store is damaged: starting with no executors"
                );
            }
            Err(error) if is_disk_fault(&error) => {
                error!(%error, "the store cannot be read: starting with no executors");
            }
            loaded => loaded?,
        }
        registry.begin_service()?;
        let registry = Arc::new(registry);
        match registry.save().await {
            Err(error) if !is_disk_fault(&error) => Err(error),
            _ => Ok(registry),
        }
    }

    pub(super) fn begin_service(&mut self) -> Result<(), ServiceError> {
        let tables = self.tables.get_mut();
        if !self.rules.per_app_secrets
            && let Some(app) = tables.apps().find(|app| app.record.secret().is_some())
        {
            return Err(ServiceError::unenforced_secret(&app.id));
        }
        tables.mark_unsaved();
        self.clock.started = Some(Instant::now());
        Ok(())
    }

    /// An application that has a secret in the store in `state_dir`. Blocks, and changes nothing.
    pub(crate) fn find_stored_secret(state_dir: &Path) -> Result<Option<Arc<str>>, ServiceError> {
        let tables = StateDir::new(state_dir).read(|it| Ok(Tables::from_rows(it.rows, 0)?))?;
        let app = tables.apps().find(|app| app.record.secret().is_some());
        Ok(app.map(|app| app.id.clone()))
    }

    /// For an operator, while no service runs. It writes only if something is changed and saved.
    pub(crate) async fn for_operator(disks: Arc<Disks>) -> Result<Arc<Self>, ServiceError> {
        // The next service to start decides whether secrets are allowed.
        let rules = Rules {
            max_bytes: u64::MAX,
            per_app_secrets: true,
        };
        let (registry, loaded) = Self::load(disks, rules).await?;
        loaded.map(|()| registry.into())
    }

    /// A registry, and whether it has the store's content. If not, it is empty.
    async fn load(
        disks: Arc<Disks>,
        rules: Rules,
    ) -> Result<(Self, Result<(), ServiceError>), ServiceError> {
        let max_bytes = rules.max_bytes.try_into().unwrap_or(usize::MAX);
        let mut state_dir = StateDir::new(disks.state.name());
        let loading = disks.state.own_queue().run(JobKind::Save, move || {
            let loaded = state_dir.load(|Snapshot { rows, service_time }| {
                Ok((Tables::from_rows(rows, max_bytes)?, service_time))
            });
            (state_dir, loaded)
        });
        let (state_dir, loaded) =
            (loading.await).map_err(ServiceError::io("read", disks.state.name()))?;
        let empty = || Tables::from_rows(Vec::new(), max_bytes).expect("no row is invalid");
        let ((tables, at_start), outcome) = match loaded {
            Ok(content) => (content, Ok(())),
            Err(error) => ((empty(), 0), Err(error)),
        };
        Ok((
            Self::new(disks, rules, state_dir, tables, at_start),
            outcome,
        ))
    }

    pub(super) fn new(
        disks: Arc<Disks>,
        rules: Rules,
        state_dir: StateDir,
        tables: Tables,
        at_start: u64,
    ) -> Self {
        let store = Store {
            state_dir: Mutex::new(state_dir),
            saved: AtomicU64::new(0),
            fault: Mutex::default(),
            failed_saves: Counter::default(),
            is_suspended: AtomicBool::new(false),
        };
        let started = None;
        Self {
            disks,
            tables: RwLock::new(tables),
            rules,
            clock: ServiceClock { at_start, started },
            unknown_apps: Mutex::default(),
            store,
        }
    }

    /// While saving is suspended, a save succeeds and writes nothing.
    pub(crate) fn suspend_saving(&self, is_suspended: bool) {
        self.store.is_suspended.store(is_suspended, SeqCst);
    }

    /// Resolves once every change so far is durable. Changes that are made while one save runs
    /// share the next. A failure has been logged, and the service's upkeep tries again.
    pub(crate) async fn save(self: &Arc<Self>) -> Result<(), ServiceError> {
        let version = self.tables.read().version();
        let save = move |registry: &Self, state_dir: &mut StateDir| match registry
            .store
            .is_suspended
            .load(SeqCst)
        {
            true => Ok(()),
            false => registry.note_save(registry.write(state_dir, version)),
        };
        (self.in_state_dir(save).await).unwrap_or_else(|error| self.note_save(Err(error)))
    }

    /// Calls `work` in a job on the state directory's disk.
    pub(crate) async fn in_state_dir<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut StateDir) -> T + Send + 'static,
    ) -> Result<T, ServiceError> {
        let (registry, disk) = (self.clone(), &self.disks.state);
        let work = move || work(&registry, &mut registry.store.state_dir.lock());
        let outcome = disk.own_queue().run(JobKind::Save, work).await;
        outcome.map_err(ServiceError::io("use", disk.name()))
    }

    /// Why the store is behind memory, if it is.
    pub(crate) fn store_fault(&self) -> Option<String> {
        let fault = self.store.fault.lock().clone();
        fault.or_else(|| self.disks.state.hang())
    }

    pub(crate) fn failed_saves(&self) -> &Counter {
        &self.store.failed_saves
    }

    fn write(&self, state_dir: &mut StateDir, wanted: u64) -> Result<(), ServiceError> {
        state_dir.forget_lost_files();
        if !self.store.needs_write(state_dir, wanted) {
            return Ok(());
        }
        let mut tables = self.tables.write();
        let (version, service_time) = (tables.version(), self.clock.now());
        let changes = tables.take_unsaved().filter(|_| state_dir.is_open());
        let (is_whole, rows) = (changes.is_none(), changes.unwrap_or_else(|| tables.rows()));
        drop(tables);
        let written = match is_whole {
            true => state_dir.rewrite(&Snapshot { rows, service_time }),
            false => state_dir.update(&Snapshot { rows, service_time }),
        };
        match written {
            Ok(()) => self.store.saved.store(version, Relaxed),
            Err(_) => self.tables.write().mark_unsaved(),
        }
        written
    }

    fn note_save(&self, outcome: Result<(), ServiceError>) -> Result<(), ServiceError> {
        let mut fault = self.store.fault.lock();
        match (&outcome, &*fault) {
            (Err(error), None) => error!(%error, "serving from memory until the store is written"),
            (Ok(()), Some(_)) => warn!("the store is written again"),
            _ => {}
        }
        self.store.failed_saves.inc_by(outcome.is_err().into());
        *fault = outcome.as_ref().err().map(ToString::to_string);
        outcome
    }
}
