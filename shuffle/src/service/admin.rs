//! The operator's side: adding, listing, restricting and removing applications.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::requests::{AdminRequests, Request};
use super::socket;
use crate::registry::{Enrolment, SecretText, StateDir};
use crate::{AppInfo, Removal, Restriction, ServiceError, ServiceReport};

/// The operator's view of a state directory, whether or not a service is running on it.
/// [`ShuffleService::admin`](crate::ShuffleService::admin) gives one for a service in this process.
///
/// Its methods block. A change that a running service cannot write to its store is in force all the
/// same, and gives [`ServiceError::Unsaved`].
///
/// ```no_run
/// use flintwire_shuffle::{Admin, AppConfig};
///
/// let admin = Admin::new("/var/lib/flintwire");
/// admin.add_application("app-1", AppConfig::default().secret("correct horse"))?;
/// for app in admin.describe_applications(false)? {
///     println!("{:?} has {} executors", app.app_id, app.executors.len());
/// }
/// # Ok::<(), flintwire_shuffle::ServiceError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Admin(Target);

#[derive(Debug, Clone)]
enum Target {
    StateDir(PathBuf),
    InProcess(Weak<AdminRequests>),
}

impl Admin {
    /// For the service whose state is in `state_dir`.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self(Target::StateDir(state_dir.into()))
    }

    pub(super) fn in_process(requests: Weak<AdminRequests>) -> Self {
        Self(Target::InProcess(requests))
    }

    /// Adds an application, which then stays until it is removed. The state directory is made if
    /// need be. A service without [`per_app_secrets`](crate::ServiceConfig::per_app_secrets) refuses
    /// an application that has a secret, and does not start on a store that holds one.
    ///
    /// Adding it again replaces its `config` and keeps its executors. If that changes its secret,
    /// its connections are closed.
    pub fn add_application(&self, app_id: &str, config: AppConfig) -> Result<(), ServiceError> {
        config.check(app_id).map_err(ServiceError::Refused)?;
        self.ask(Request::Add(app_id.into(), config.0))
    }

    /// All that is known of each application, but for its secret. Finding the disk use takes a look
    /// at every file.
    pub fn describe_applications(&self, with_disk_use: bool) -> Result<Vec<AppInfo>, ServiceError> {
        self.ask(Request::Describe { with_disk_use })
    }

    /// The ids of all applications, including those that have ended and may have left blocks. These
    /// are the ids that a [`retention_veto`](crate::ServiceConfig::retention_veto) is asked about.
    pub fn known_applications(&self) -> Result<Vec<String>, ServiceError> {
        self.ask(Request::Known)
    }

    /// Forgets an application's secret and executors, and closes the connections that authenticated
    /// as it. It can also delete the application's blocks, and then its empty folders. Otherwise no
    /// other application may register its directories while they hold blocks.
    ///
    /// It gives `None` for an unknown application.
    pub fn end_application(
        &self,
        app_id: &str,
        delete_files: bool,
    ) -> Result<Option<Removal>, ServiceError> {
        self.ask(Request::End {
            app_id: app_id.into(),
            delete_files,
        })
    }

    /// Counts as a use of each of these applications, which starts its
    /// [retention](crate::ServiceConfig::retention) time anew. It needs a running service.
    pub fn keep_applications(
        &self,
        app_ids: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<(), ServiceError> {
        self.ask(Request::Keep(app_ids.into_iter().map(Into::into).collect()))
    }

    /// Throttles or blocks an application until it ends, or with `None` lifts that. It gives `false`
    /// for an unknown application.
    pub fn restrict_application(
        &self,
        app_id: &str,
        restriction: Option<Restriction>,
    ) -> Result<bool, ServiceError> {
        self.ask(Request::Restrict(app_id.into(), restriction))
    }

    /// The figures of the running service, with no more than `max_applications` of its applications.
    pub fn report(&self, max_applications: usize) -> Result<ServiceReport, ServiceError> {
        self.ask(Request::Report { max_applications })
    }

    /// Passes `request` to the [program](crate::ServiceConfig::on_program_request) around the running service.
    pub fn ask_program(&self, request: Value) -> Result<Value, ServiceError> {
        self.ask(Request::Program(request))
    }

    /// The keys and values with which Spark's own service could go on from the store, **secrets
    /// included**. See [`Takeover`](crate::Takeover).
    pub fn spark_rows(&self) -> Result<Vec<(String, String)>, ServiceError> {
        self.ask(Request::SparkRows)
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, ServiceError> {
        let answer = match &self.0 {
            Target::StateDir(state_dir) => ask_in(state_dir, request)?,
            Target::InProcess(requests) => match requests.upgrade() {
                Some(requests) => requests.answer(request)?,
                None => return Err(ServiceError::Refused("the service has stopped".into())),
            },
        };
        serde_json::from_value(answer).map_err(|error| ServiceError::Io {
            action: "understand the service's answer".into(),
            source: error.into(),
        })
    }
}

/// Asks the service in `state_dir`, or stands in for it if there is none.
fn ask_in(state_dir: &Path, request: Request) -> Result<Value, ServiceError> {
    let failed = |error| ServiceError::io("ask the service in", state_dir)(error);
    let deadline = Instant::now() + MAX_WAIT_FOR_LOCK;
    loop {
        let unanswered = match socket::connect(state_dir) {
            Ok(stream) => {
                return Ok(socket::ask(&stream, &request).map_err(failed)??);
            }
            Err(error) => error,
        };
        let is_stopped = socket::is_nobody_listening(&unanswered);
        if request.needs_service() {
            return Err(match is_stopped {
                true => ServiceError::NotRunning(state_dir.into()),
                false => failed(unanswered),
            });
        }
        if !matches!(request, Request::Add(..)) {
            let store = StateDir::store_in(state_dir);
            store.metadata().map_err(ServiceError::io("find", &store))?;
        }
        match block_on(AdminRequests::without_service(state_dir)) {
            Ok(requests) => {
                return requests
                    .answer(request)
                    .map_err(|error| match error.into() {
                        ServiceError::Unsaved(cause) => ServiceError::Io {
                            action: "save the change".into(),
                            source: io::Error::other(cause),
                        },
                        refusal => refusal,
                    });
            }
            // Another operator has the lock, or a service that is starting or stopping.
            Err(ServiceError::InUse(_)) if is_stopped && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(20));
            }
            Err(ServiceError::InUse(_)) => return Err(failed(unanswered)),
            Err(error) => return Err(error),
        }
    }
}

/// What [`Admin::add_application`] says about an application. By default it has no secret, may use
/// any directory in the roots, and is stored.
#[derive(Debug, Clone, Default)]
pub struct AppConfig(pub(super) Enrolment);

impl AppConfig {
    /// What it authenticates with, where a service has
    /// [`per_app_secrets`](crate::ServiceConfig::per_app_secrets). It is used exactly as it is.
    #[must_use]
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        self.0.secret = Some(SecretText(secret.into()));
        self
    }

    /// From now on it may register only directories that lie in one of `dirs`, which must be
    /// absolute and need not exist yet. An empty list confines nothing.
    #[must_use]
    pub fn confine_to(mut self, dirs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.0.confined_to = dirs.into_iter().map(Into::into).collect();
        self
    }

    /// Whether the application survives a restart. If not, nothing about it is written to the store.
    #[must_use]
    pub fn persistent(mut self, persistent: bool) -> Self {
        self.0.memory_only = !persistent;
        self
    }

    /// Whether its secret is written to the store. If not, it must be added again after a restart.
    #[must_use]
    pub fn persistent_secret(mut self, persistent: bool) -> Self {
        self.0.secret_in_memory_only = !persistent;
        self
    }

    pub(super) fn check(&self, app_id: &str) -> Result<(), String> {
        let lengths = [
            ("an application's id", Some(app_id), MAX_ID_LEN),
            (
                "a secret",
                self.0.secret.as_ref().map(|s| &*s.0),
                MAX_SECRET_LEN,
            ),
        ];
        for (what, text, max) in lengths {
            match text {
                Some("") => return Err(format!("{what} cannot be empty")),
                Some(text) if text.len() > max => {
                    return Err(format!("{what} may have at most {max} bytes"));
                }
                _ => {}
            }
        }
        let dirs = &self.0.confined_to;
        if dirs.len() > MAX_PREFIXES {
            return Err(format!(
                "an application may be confined to at most {MAX_PREFIXES} directories"
            ));
        }
        let is_plain = |dir: &Path| {
            let climbs = dir.components().any(|part| part == Component::ParentDir);
            dir.is_absolute() && dir.to_str().is_some() && !climbs
        };
        match dirs.iter().find(|dir| !is_plain(dir)) {
            Some(dir) => Err(format!(
                "cannot confine to {dir:?}: it must be an absolute path in UTF-8, without \"..\""
            )),
            None => Ok(()),
        }
    }
}

/// As for the ids that peers send.
const MAX_ID_LEN: usize = 512;
/// Spark's have 64 characters.
const MAX_SECRET_LEN: usize = 64 << 10;
/// One for each disk.
const MAX_PREFIXES: usize = 1024;
const MAX_WAIT_FOR_LOCK: Duration = Duration::from_secs(10);
