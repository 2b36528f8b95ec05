use std::time::Duration;

use thiserror::Error;

use super::config::Timeout;
use super::{
    AddressError, EndpointAddress, EnvelopeError, PayloadError, RemoteException, RouteError,
};
use crate::{ConnectionError, Error};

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
            Self::Transport(Error::Closed(ConnectionError::Security(_))) => false,
            Self::Transport(error) => matches!(error, Error::Connect(_) | Error::Closed(_)),
            _ => matches!(self, Self::TimedOut { .. } | Self::Full(_)),
        }
    }
}

/// An [`RpcError`] that does not yet know which endpoint and which timeout it is about.
#[derive(Debug, Error)]
pub(super) enum Fault {
    #[error("timed out")]
    TimedOut,
    #[error(transparent)]
    Refused(#[from] RouteError),
    /// The text of a failure.
    #[error("{0}")]
    Trace(String),
    #[error(transparent)]
    Other(RpcError),
}

impl Fault {
    pub(super) fn about(self, endpoint: &EndpointAddress, timeout: Timeout) -> RpcError {
        match self {
            Self::TimedOut => RpcError::TimedOut {
                endpoint: endpoint.clone(),
                timeout: timeout.duration,
                setting: timeout.setting,
            },
            Self::Refused(RouteError::Stopped) => RpcError::Stopped,
            Self::Refused(RouteError::Full(_)) => RpcError::Full(endpoint.clone()),
            Self::Refused(_) => RpcError::NotFound(endpoint.clone()),
            Self::Trace(text) => {
                let failure = RemoteException::from_trace(&text);
                match RouteError::reported_by(&failure, endpoint.name()) {
                    Some(refusal) => Self::Refused(refusal).about(endpoint, timeout),
                    None => PayloadError::reported_by(&failure)
                        .map_or_else(|| RpcError::Failed(failure.into()), RpcError::Payload),
                }
            }
            Self::Other(error) => error,
        }
    }

    /// Whether the connection is of no further use.
    pub(super) fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::Other(RpcError::Transport(Error::Connect(_) | Error::Closed(_)))
        )
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::TimedOut => Self::TimedOut,
            Error::Remote(failure) => Self::Trace(failure.text().to_owned()),
            other => Self::Other(other.into()),
        }
    }
}

impl From<PayloadError> for Fault {
    fn from(error: PayloadError) -> Self {
        Self::Other(error.into())
    }
}
