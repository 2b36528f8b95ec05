//! What an operator can ask, and how it is answered, with or without a running service.

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use flintwire_protocol::disks::SchedulerConfig;
use flintwire_runtime::{Client, Server};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ServiceError;
use crate::cleanup::Cleaner;
use crate::disks::Disks;
use crate::merge::MergeStore;
use crate::paths::Roots;
use crate::registry::{Enrolment, Registry};

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Add(String, Enrolment),
    Describe { with_disk_use: bool },
    End { app_id: String, delete_files: bool },
    SparkRows,
}

pub(super) type Answer = Result<Value, RequestError>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum RequestError {
    Refused(String),
    /// The change has been made, and this is why it could not be saved.
    #[serde(untagged)]
    Unsaved(String),
}

impl From<RequestError> for ServiceError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Refused(reason) => Self::Refused(reason),
            RequestError::Unsaved(cause) => Self::Unsaved(cause),
        }
    }
}

impl Request {
    /// Whether it takes as long as the application has files.
    pub(super) fn walks_disks(&self) -> bool {
        match *self {
            Self::Describe { with_disk_use } => with_disk_use,
            Self::End { delete_files, .. } => delete_files,
            Self::Add(..) | Self::SparkRows => false,
        }
    }
}

/// Carries out an operator's requests.
#[derive(Debug)]
pub(super) struct AdminRequests {
    pub(super) cleaner: Cleaner,
    connections: Arc<Connections>,
}

/// The connections of the service, if one is listening.
#[derive(Debug, Default)]
struct Connections(OnceLock<Weak<Server>>);

impl AdminRequests {
    pub(super) fn new(registry: Arc<Registry>, merging: Option<Arc<MergeStore>>) -> Self {
        let connections = Arc::<Connections>::default();
        let to_close = connections.clone();
        let cleaner = Cleaner::new(registry, move |app_id| {
            merging.as_ref().inspect(|m| m.remove_application(app_id));
            close_authenticated(&to_close.all(), app_id);
        });
        Self {
            cleaner,
            connections,
        }
    }

    /// Locks the state directory, and stands in for the service.
    pub(super) async fn without_service(state_dir: &Path) -> Result<Self, ServiceError> {
        let disks = Disks::start(Roots::new(&[])?, state_dir, SchedulerConfig::default());
        let disks = disks.map_err(ServiceError::io("start a thread for", state_dir))?;
        Ok(Self::new(Registry::for_operator(disks).await?, None))
    }

    pub(super) fn attach(&self, server: &Arc<Server>) {
        self.connections.0.get_or_init(|| Arc::downgrade(server));
    }

    pub(super) async fn answer(&self, request: Request) -> Answer {
        let answer = match request {
            Request::Describe { with_disk_use } => {
                return Ok(json!(self.cleaner.describe(with_disk_use).await));
            }
            Request::SparkRows => return Ok(json!(self.cleaner.registry.spark_rows())),
            Request::Add(app_id, enrolment) => {
                json!(
                    self.add(&app_id, enrolment)
                        .map_err(RequestError::Refused)?
                )
            }
            Request::End {
                app_id,
                delete_files,
            } => json!(self.cleaner.remove(&app_id, delete_files).await),
        };
        let saved = self.cleaner.registry.save().await;
        saved.map_err(|error| RequestError::Unsaved(error.to_string()))?;
        Ok(answer)
    }

    /// The caller saves.
    pub(super) fn add(&self, app_id: &str, enrolment: Enrolment) -> Result<(), String> {
        let registry = &self.cleaner.registry;
        if enrolment.secret.is_some() && !registry.rules.per_app_secrets {
            return Err(
                "the service runs without --per-app-secrets, so it would not ask for this \
                secret: restart it with that flag, or add the application with --no-secret"
                    .into(),
            );
        }
        if registry.enrol(app_id, enrolment) {
            // A connection in mid-handshake has no application yet, and is checked when it has.
            let connections = self.connections.all();
            if let Some(app) = registry.tables.write().app_mut(app_id) {
                let newest = connections.iter().map(Client::id).max();
                app.last_stale_connection = app.last_stale_connection.max(newest);
            }
            close_authenticated(&connections, app_id);
        }
        Ok(())
    }
}

impl Connections {
    fn all(&self) -> Vec<Client> {
        let server = self.0.get().and_then(Weak::upgrade);
        server.map_or_else(Vec::new, |server| server.connections())
    }
}

fn close_authenticated(connections: &[Client], app_id: &str) {
    let own = connections.iter().filter(|c| c.app_id() == Some(app_id));
    own.for_each(Client::close);
}
