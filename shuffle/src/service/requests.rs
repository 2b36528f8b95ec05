//! What an operator can ask, and how it is answered, with or without a running service.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use flintwire_protocol::disks::SchedulerConfig;
use flintwire_runtime::Client;
use futures::executor::block_on;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::running::Running;
use super::socket;
use super::upgrade::{Gate, PeerSecurity, Traffic};
use crate::cleanup::Cleaner;
use crate::disks::Disks;
use crate::merge::MergeStore;
use crate::paths::Roots;
use crate::registry::{Enrolment, Registry};
use crate::{Restriction, ServiceError};

/// The first message on a connection to the operators' socket.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Opening {
    HandOver {
        pid: u32,
        version: u32,
    },
    Relay(PeerSecurity),
    #[serde(untagged)]
    Request(Request),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Add(String, Enrolment),
    Describe { with_disk_use: bool },
    End { app_id: String, delete_files: bool },
    Keep(Vec<String>),
    Known,
    Restrict(String, Option<Restriction>),
    SparkRows,
    Report { max_applications: usize },
    Program(Value),
}

/// See [`ServiceConfig::on_program_request`](crate::ServiceConfig::on_program_request).
#[derive(Clone)]
pub(super) struct Program(pub(super) Arc<dyn Fn(Value) -> Result<Value, String> + Send + Sync>);

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").finish_non_exhaustive()
    }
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
    /// Whether it takes as long as the application has files, or as the program likes.
    pub(super) fn may_take_long(&self) -> bool {
        match *self {
            Self::Describe { with_disk_use } => with_disk_use,
            Self::End { delete_files, .. } => delete_files,
            _ => matches!(self, Self::Program(_)),
        }
    }

    pub(super) fn needs_service(&self) -> bool {
        matches!(self, Self::Keep(_) | Self::Report { .. } | Self::Program(_))
    }
}

/// Carries out an operator's requests.
#[derive(Debug)]
pub(super) struct AdminRequests {
    pub(super) cleaner: Cleaner,
    pub(super) gate: Arc<Gate>,
    service: Arc<Attached>,
    program: Option<Program>,
    /// Cloned for each connection to the operators' socket.
    visits: Arc<()>,
}

/// The service, if one is listening.
#[derive(Debug, Default)]
struct Attached(OnceLock<Weak<Running>>);

impl AdminRequests {
    pub(super) fn new(registry: Arc<Registry>, merging: Option<Arc<MergeStore>>) -> Self {
        let service = Arc::<Attached>::default();
        let to_close = service.clone();
        let cleaner = Cleaner::new(registry, move |app_id| {
            merging.as_ref().inspect(|m| m.remove_application(app_id));
            close_authenticated(&to_close.connections(), app_id);
        });
        Self {
            cleaner,
            gate: Gate::new().into(),
            service,
            program: None,
            visits: Arc::default(),
        }
    }

    pub(super) fn with_program(self, program: Option<Program>) -> Self {
        Self { program, ..self }
    }

    /// Locks the state directory, and stands in for the service.
    pub(super) async fn without_service(state_dir: &Path) -> Result<Self, ServiceError> {
        let disks = Disks::start(Roots::new(&[])?, state_dir, SchedulerConfig::default());
        let disks = disks.map_err(ServiceError::io("start a thread for", state_dir))?;
        Ok(Self::new(Registry::for_operator(disks).await?, None))
    }

    pub(super) fn attach(&self, running: &Arc<Running>) {
        self.service.0.get_or_init(|| Arc::downgrade(running));
    }

    pub(super) fn running(&self) -> Option<Arc<Running>> {
        self.service.get()
    }

    /// Keeps it from being [idle](Self::is_idle) until the result is dropped.
    pub(super) fn begin_visit(&self) -> Arc<()> {
        self.visits.clone()
    }

    pub(super) fn is_idle(&self) -> bool {
        Arc::strong_count(&self.visits) == 1
    }

    /// Blocks. After an upgrade, it asks the new process.
    pub(super) fn answer(&self, request: Request) -> Answer {
        let (cleaner, registry) = (&self.cleaner, &self.cleaner.registry);
        let Some(pass) = block_on(self.gate.enter(Traffic::Request)) else {
            let stream = socket::connect(registry.disks.state.name());
            return (stream.and_then(|stream| socket::ask(&stream, &request))).map_err(
                |error| {
                    RequestError::Refused(format!(
                        "cannot ask the process that has taken over: {error}"
                    ))
                },
            )?;
        };
        // What takes long gives up the pass first, or an upgrade would have to wait for it.
        let answer = match request {
            Request::Describe { with_disk_use } => {
                drop(pass);
                return Ok(json!(block_on(cleaner.describe(with_disk_use))));
            }
            Request::Known => {
                let tables = registry.tables.read();
                return Ok(tables.apps().map(|app| &*app.id).collect());
            }
            Request::SparkRows => return Ok(json!(registry.spark_rows())),
            Request::Report { max_applications } => {
                let running = self
                    .running()
                    .ok_or_else(|| refusal("the service has stopped"))?;
                return serde_json::to_value(running.report(max_applications)).map_err(refusal);
            }
            Request::Program(request) => {
                drop(pass);
                let program = self.program.as_ref();
                let program =
                    program.ok_or_else(|| refusal("the service's program takes no requests"))?;
                return program.0(request).map_err(refusal);
            }
            Request::Keep(app_ids) => {
                app_ids.iter().for_each(|app_id| registry.touch(app_id));
                return Ok(Value::Null);
            }
            Request::Add(app_id, enrolment) => {
                json!(self.add(&app_id, enrolment).map_err(refusal)?)
            }
            Request::Restrict(app_id, restriction) => {
                json!(registry.restrict(&app_id, restriction))
            }
            Request::End {
                app_id,
                delete_files,
            } => {
                let executors = cleaner.end(&app_id, |_| true);
                drop(pass);
                json!(block_on(cleaner.clear(&app_id, executors, delete_files)))
            }
        };
        block_on(registry.save()).map_err(|error| RequestError::Unsaved(error.to_string()))?;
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
            let connections = self.service.connections();
            if let Some(app) = registry.tables.write().app_mut(app_id) {
                let newest = connections.iter().map(Client::id).max();
                app.last_stale_connection = app.last_stale_connection.max(newest);
            }
            close_authenticated(&connections, app_id);
        }
        Ok(())
    }
}

impl Attached {
    fn get(&self) -> Option<Arc<Running>> {
        self.0.get()?.upgrade()
    }

    fn connections(&self) -> Vec<Client> {
        self.get()
            .map_or_else(Vec::new, |running| running.connections())
    }
}

fn refusal(reason: impl ToString) -> RequestError {
    RequestError::Refused(reason.to_string())
}

fn close_authenticated(connections: &[Client], app_id: &str) {
    let own = connections.iter().filter(|c| c.app_id() == Some(app_id));
    own.for_each(Client::close);
}
