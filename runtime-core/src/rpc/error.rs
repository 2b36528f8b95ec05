use std::time::Duration;

use flintwire_protocol::connection::RequestError;
use flintwire_protocol::rpc::{
    AddressError, EndpointAddress, EnvelopeError, LinkError, PayloadError, RemoteException,
    RouteError,
};
use thiserror::Error;

use super::config::Timeout;
use crate::Error;

/// Any error. `?` makes one, and so does `"text".into()`.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a look-up, a send or an ask failed.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum RpcError {
    /// The environment is there, and has no such endpoint.
    #[error("cannot find endpoint {0}")]
    NotFound(EndpointAddress),
    /// The endpoint has stalled with a full inbox, and did not get the message.
    #[error("the inbox of {0} is full")]
    Full(EndpointAddress),
    /// This environment, or the endpoint's, has been shut down.
    #[error("the RPC environment is stopped")]
    Stopped,
    /// The time ran out. The endpoint may or may not get the message.
    #[error("no answer from {endpoint} in {timeout:?}; this timeout is controlled by {setting}")]
    #[non_exhaustive]
    TimedOut {
        /// The endpoint.
        endpoint: EndpointAddress,
        /// How long was waited.
        timeout: Duration,
        /// Where that duration came from.
        setting: &'static str,
    },
    /// The endpoint failed the ask, or could not read it.
    #[error(transparent)]
    Failed(Box<RemoteException>),
    /// The message cannot be written, or the reply cannot be read.
    #[error(transparent)]
    Payload(#[from] PayloadError),
    /// The URI is not one.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// The endpoint's name or host is too long.
    #[error(transparent)]
    Envelope(#[from] EnvelopeError),
    /// The connection could not be made, or has ended, or cannot carry the message.
    #[error(transparent)]
    Transport(#[from] Error),
}

impl RpcError {
    /// Whether the same ask might succeed later. It may have been handled all the same.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Transport(error) => error.is_transient(),
            _ => matches!(self, Self::TimedOut { .. } | Self::Full(_)),
        }
    }
}

/// An [`RpcError`] that does not yet know which endpoint and which timeout it is about.
#[derive(Debug, Error)]
pub(super) enum CallError {
    #[error(transparent)]
    Link(LinkError),
    #[error(transparent)]
    Transport(Error),
}

impl CallError {
    pub(super) const TIMED_OUT: Self = Self::Transport(Error::TimedOut);

    pub(super) fn about(self, endpoint: &EndpointAddress, timeout: Timeout) -> RpcError {
        match self {
            Self::Transport(Error::TimedOut) => RpcError::TimedOut {
                endpoint: endpoint.clone(),
                timeout: timeout.duration,
                setting: timeout.setting,
            },
            Self::Transport(error) => error.into(),
            Self::Link(error) => match error {
                LinkError::Refused(RouteError::Stopped) => RpcError::Stopped,
                LinkError::Refused(RouteError::Full(_)) => RpcError::Full(endpoint.clone()),
                LinkError::Refused(_) => RpcError::NotFound(endpoint.clone()),
                LinkError::Failed(exception) => RpcError::Failed(exception),
                LinkError::Payload(error) => error.into(),
                LinkError::Envelope(error) => error.into(),
                LinkError::Request(error) => Self::Transport(error.into()).about(endpoint, timeout),
                other => RpcError::Failed(RemoteException::from_trace(&other.to_string()).into()),
            },
        }
    }
}

impl<E: Into<LinkError>> From<E> for CallError {
    fn from(error: E) -> Self {
        Self::Link(error.into())
    }
}

/// Moves a failure that the peer sent into the inner result, for the link to read. The outer error
/// is a failure to get any answer.
pub(super) fn separate_refusal<T>(
    outcome: Result<T, Error>,
) -> Result<Result<T, RequestError>, CallError> {
    match outcome {
        Ok(body) => Ok(Ok(body)),
        Err(Error::Remote(failure)) => Ok(Err(RequestError::Remote(failure))),
        Err(error) => Err(CallError::Transport(error)),
    }
}
