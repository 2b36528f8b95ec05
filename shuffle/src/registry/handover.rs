//! Passing the registry to the next process of an upgrade.
//!
//! It goes from memory to memory, so it includes what is never stored, and what a full disk has not
//! taken. The next release must be able to read these fields.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::records::{AppRecord, ExecutorRecord, Row};
use super::{App, Registry, Rules, StateDir, Tables};
use crate::disks::Disks;
use crate::paths::RegisteredDir;
use crate::{ExecutorId, ServiceError};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RegistryState {
    service_time: u64,
    may_replace_store: bool,
    apps: BTreeMap<String, AppState>,
}

#[derive(Debug, Serialize, Deserialize)]
struct AppState {
    record: AppRecord,
    is_stored: bool,
    claims: Vec<RegisteredDir>,
    executors: BTreeMap<String, ExecutorRecord>,
}

impl RegistryState {
    pub(crate) fn app_ids(&self) -> impl Iterator<Item = &str> {
        self.apps.keys().map(String::as_str)
    }
}

impl Registry {
    /// Its content and the lock on its directory, once no save is under way. Suspend saving first.
    pub(crate) async fn bequeath(self: &Arc<Self>) -> Result<(RegistryState, File), ServiceError> {
        let bequest = self
            .in_state_dir(|_, state_dir| state_dir.bequest())
            .await?;
        let (lock, may_replace_store) =
            bequest.map_err(ServiceError::io("pass on", self.disks.state.name()))?;
        self.record_uses(Duration::ZERO);
        let tables = self.tables.read();
        let state = RegistryState {
            service_time: self.clock.now(),
            may_replace_store,
            apps: tables
                .apps()
                .map(|app| (app.id.to_string(), AppState::of(app)))
                .collect(),
        };
        Ok((state, lock))
    }

    /// Touches no disk. Saving is suspended, since the other process may yet go on.
    pub(crate) fn inherit(
        disks: Arc<Disks>,
        rules: Rules,
        state: RegistryState,
        lock: File,
    ) -> Result<Arc<Self>, ServiceError> {
        let (mut rows, mut unstored) = (Vec::new(), Vec::new());
        for (app_id, app) in state.apps {
            let app_id = Arc::<str>::from(app_id);
            rows.push(Row::Application(app_id.clone(), Some(app.record)));
            for dir in app.claims {
                rows.push(Row::Claim(app_id.clone(), dir.resolved.clone(), Some(dir)));
            }
            for (exec_id, record) in app.executors {
                rows.push(Row::Executor(
                    ExecutorId::new(app_id.clone(), exec_id),
                    Some(record),
                ));
            }
            unstored.extend((!app.is_stored).then_some(app_id));
        }
        let mut tables = Tables::from_rows(rows, rules.max_bytes.try_into().unwrap_or(usize::MAX))
            .map_err(|error| {
                ServiceError::Refused(format!("cannot take over an executor: {error}"))
            })?;
        for app_id in unstored {
            tables.entry(&app_id).is_stored = false;
        }
        let state_dir = StateDir::inherited(disks.state.name(), lock, state.may_replace_store);
        let mut registry = Self::new(disks, rules, state_dir, tables, state.service_time);
        registry.suspend_saving(true);
        registry.begin_service()?;
        Ok(registry.into())
    }
}

impl AppState {
    fn of(app: &App) -> Self {
        let executors = app.executors.iter();
        Self {
            record: app.record.clone(),
            is_stored: app.is_stored,
            claims: app.claims.values().cloned().collect(),
            executors: executors
                .map(|(id, executor)| (id.to_string(), executor.record()))
                .collect(),
        }
    }
}
