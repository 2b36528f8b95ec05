//! What an operator can ask, and how it is answered, with or without a running service.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use flintwire_runtime::Server;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::disk::{Enrolment, Registry};

/// `List` and `Remove` are also what the program of release 0.1 sends and understands.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    List,
    Remove(String),
    Add(String, Enrolment),
    Describe { with_disk_use: bool },
    End { app_id: String, delete_files: bool },
}

/// An error says why a change that has been made could not be saved.
pub(super) type Answer = Result<Value, String>;

impl Request {
    /// Whether it takes as long as the application has files.
    pub(super) fn walks_disks(&self) -> bool {
        match *self {
            Self::Describe { with_disk_use } => with_disk_use,
            Self::End { delete_files, .. } => delete_files,
            _ => false,
        }
    }
}

/// Carries out requests.
#[derive(Debug)]
pub(super) struct Desk {
    pub(super) registry: Arc<Registry>,
    /// Dangles if no service runs.
    server: Weak<Server>,
}

impl Desk {
    pub(super) fn new(registry: Arc<Registry>, server: Weak<Server>) -> Self {
        let for_hook = server.clone();
        registry.on_removal(move |app_id| close_connections(&for_hook, app_id));
        Self { registry, server }
    }

    /// Blocks on disks.
    pub(super) fn answer(&self, request: Request) -> Answer {
        let registry = &self.registry;
        let answer = match request {
            Request::List => {
                let apps = registry.describe(false).into_iter();
                let apps = apps.map(|app| (app.app_id, app.executors));
                return Ok(json!(BTreeMap::from_iter(apps)));
            }
            Request::Describe { with_disk_use } => {
                return Ok(json!(registry.describe(with_disk_use)));
            }
            Request::Add(app_id, enrolment) => {
                if registry.enrol(&app_id, enrolment) {
                    close_connections(&self.server, &app_id);
                }
                Value::Null
            }
            Request::Remove(app_id) => {
                json!(registry.remove(&app_id, false).map_or(0, |r| r.executors))
            }
            Request::End {
                app_id,
                delete_files,
            } => json!(registry.remove(&app_id, delete_files)),
        };
        registry.save().map_err(|error| error.to_string())?;
        Ok(answer)
    }
}

/// Those that have authenticated as `app_id`. Any other connection belongs to no one application.
fn close_connections(server: &Weak<Server>, app_id: &str) {
    let connections = server.upgrade().map(|server| server.connections());
    for connection in connections.unwrap_or_default() {
        if connection.app_id() == Some(app_id) {
            connection.close();
        }
    }
}
