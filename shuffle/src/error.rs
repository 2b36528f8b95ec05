use std::io;
use std::path::{Path, PathBuf};

use thiserror::Error;

/// Why a service cannot start, or an operator's request cannot be carried out.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// Another service has this state directory open.
    #[error("the state directory {0:?} is in use by another shuffle service")]
    InUse(PathBuf),
    /// The request needs a running service, and this state directory has none.
    #[error("no shuffle service is running on the state directory {0:?}")]
    NotRunning(PathBuf),
    /// The store cannot be read. It is left as it was. Only [`Admin`](crate::Admin) reports this:
    /// a service sets the file aside and starts.
    #[error(
        "the store {path:?} is damaged ({reason}); restore it, or start the service, which sets \
         it aside and begins with no executors registered"
    )]
    #[non_exhaustive]
    Damaged {
        /// The store's file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A later release wrote the store.
    #[error("the store {path:?} has format {format}, which only a later release can read")]
    #[non_exhaustive]
    UnknownFormat {
        /// The store's file.
        path: PathBuf,
        /// Its format version.
        format: u64,
    },
    /// The running service has made the change, but cannot write it to its store. It keeps trying.
    #[error("the change is in force, but a restart would undo it until it is saved: {0}")]
    Unsaved(String),
    /// The settings or the request cannot be accepted, for the reason given.
    #[error("{0}")]
    Refused(String),
    /// The system refused something.
    #[error("cannot {action}: {source}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: String,
        /// Why it failed.
        source: io::Error,
    },
}

impl ServiceError {
    pub(crate) fn io(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            action: format!("{verb} {path:?}"),
            source,
        }
    }

    pub(crate) fn unenforced_secret(app_id: &str) -> Self {
        Self::Refused(format!(
            "application {app_id:?} was added with a secret, which this service would not ask for: \
             start it with --per-app-secrets and spark.authenticate=true, or first run \
             `flintwire shuffle-apps add --no-secret` or `remove` for each such application"
        ))
    }

    pub(crate) fn store(verb: &str, path: &Path, error: redb::Error) -> Self {
        Self::io(verb, path)(match error {
            redb::Error::Io(error) => error,
            error => io::Error::other(error),
        })
    }
}
