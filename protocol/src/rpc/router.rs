use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use thiserror::Error;

use super::RemoteException;
use crate::Printable;

/// The endpoint that answers [look-ups](super::Probe).
pub const VERIFIER: &str = "endpoint-verifier";

/// The endpoints of one environment, by name.
///
/// ```
/// use flintwire_protocol::rpc::{RouteError, Router};
///
/// let mut router = Router::default();
/// router.register("echo", 1)?;
/// assert_eq!(router.route("echo"), Ok(&1));
/// assert_eq!(router.route("Echo"), Err(RouteError::NotFound("Echo".into())));
/// # Ok::<(), RouteError>(())
/// ```
#[derive(Debug)]
pub struct Router<E> {
    /// `None` once stopped.
    endpoints: Option<FxHashMap<String, E>>,
}

impl<E> Router<E> {
    /// Gives `name` to `endpoint`.
    pub fn register(&mut self, name: &str, endpoint: E) -> Result<(), RouteError> {
        let endpoints = self.endpoints.as_mut().ok_or(RouteError::Stopped)?;
        match endpoints.entry(name.to_owned()) {
            Entry::Vacant(entry) if name != VERIFIER => {
                entry.insert(endpoint);
                Ok(())
            }
            _ => Err(RouteError::Taken(name.to_owned())),
        }
    }

    /// Frees `name` at once.
    pub fn unregister(&mut self, name: &str) -> Option<E> {
        self.endpoints.as_mut()?.remove(name)
    }

    /// The endpoint that a message for `name` goes to.
    pub fn route(&self, name: &str) -> Result<&E, RouteError> {
        let endpoints = self.endpoints.as_ref().ok_or(RouteError::Stopped)?;
        (endpoints.get(name)).ok_or_else(|| RouteError::NotFound(name.to_owned()))
    }

    /// Every endpoint, as network events go to all of them.
    pub fn endpoints(&self) -> impl Iterator<Item = &E> {
        self.endpoints.iter().flat_map(FxHashMap::values)
    }

    /// Refuses everything from now on, and hands back the endpoints.
    pub fn stop(&mut self) -> Vec<E> {
        let endpoints = self.endpoints.take().unwrap_or_default();
        endpoints.into_values().collect()
    }
}

impl<E> Default for Router<E> {
    fn default() -> Self {
        let endpoints = Some(FxHashMap::default());
        Self { endpoints }
    }
}

/// Why an environment turns away a message or a registration. Nothing was delivered.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum RouteError {
    /// No endpoint has this name.
    #[error("there is no endpoint '{}'", Printable(.0))]
    NotFound(String),
    /// Another endpoint has this name.
    #[error("there is already an endpoint '{}'", Printable(.0))]
    Taken(String),
    /// The inbox of this endpoint is full, and the endpoint is not emptying it.
    #[error("the inbox of endpoint '{}' is full", Printable(.0))]
    Full(String),
    /// The environment has been shut down.
    #[error("the RPC environment is stopped")]
    Stopped,
}

impl RouteError {
    /// The text of the `RpcFailure` that tells the asker, in Spark's words where it has them.
    pub fn to_trace(&self) -> String {
        match self {
            Self::NotFound(name) => {
                format!("org.apache.spark.SparkException: Could not find {name}.")
            }
            Self::Stopped => {
                "org.apache.spark.rpc.RpcEnvStoppedException: RpcEnv already stopped.".to_owned()
            }
            _ => format!("java.util.concurrent.RejectedExecutionException: {self}"),
        }
    }

    /// The refusal that `failure` stands for, in answer to an ask of the endpoint `name`.
    pub fn reported_by(failure: &RemoteException, name: &str) -> Option<Self> {
        let refusals = [
            Self::NotFound(name.into()),
            Self::Full(name.into()),
            Self::Stopped,
        ];
        refusals.into_iter().find(|refusal| {
            let known = RemoteException::from_trace(&refusal.to_trace());
            (known.class(), known.message()) == (failure.class(), failure.message())
        })
    }
}
