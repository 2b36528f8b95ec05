use bytes::Bytes;
use thiserror::Error;

use super::{
    EnvelopeError, JavaLimits, JavaValue, Payload, PayloadError, RemoteException, RouteError,
};
use crate::connection::RequestError;

/// Why a call on a [`Link`](super::Link) failed.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum LinkError {
    /// The peer turned the message away, so its endpoint did not get it.
    #[error(transparent)]
    Refused(#[from] RouteError),
    /// The endpoint failed the ask, or could not read it.
    #[error(transparent)]
    Failed(Box<RemoteException>),
    /// The message cannot be written, or the reply cannot be read.
    #[error(transparent)]
    Payload(#[from] PayloadError),
    /// An endpoint's name or a host is too long.
    #[error(transparent)]
    Envelope(#[from] EnvelopeError),
    /// The peer gave no answer.
    #[error(transparent)]
    Request(#[from] RequestError),
}

impl LinkError {
    /// Whether the same ask might succeed later, for [`Retries`](crate::connection::Retries). The
    /// endpoint may have handled it all the same.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Request(error) => error.is_transient(),
            other => matches!(other, Self::Refused(RouteError::Full(_))),
        }
    }

    /// The reply of the endpoint `name`, or the failure that `outcome` stands for. A JVM sends an
    /// endpoint's exception as a successful response, so every response must pass through here.
    pub fn read_reply(
        outcome: Result<Bytes, RequestError>,
        name: &str,
        limits: &JavaLimits,
    ) -> Result<Bytes, Self> {
        match outcome {
            Ok(body) if RemoteException::starts(&body) => {
                let exception = RemoteException::from_reply(&JavaValue::decode(&body, limits)?);
                exception.map_or(Ok(body), |exception| Err(Self::Failed(exception.into())))
            }
            Ok(body) => Ok(body),
            Err(RequestError::Remote(failure)) => Err(Self::from_trace(failure.text(), name)),
            Err(error) => Err(error.into()),
        }
    }

    /// What the text of a failure means, in answer to an ask of the endpoint `name`.
    pub fn from_trace(text: &str, name: &str) -> Self {
        let failure = RemoteException::from_trace(text);
        let refusal = RouteError::reported_by(&failure, name).map(Self::Refused);
        refusal
            .or_else(|| PayloadError::reported_by(&failure).map(Self::Payload))
            .unwrap_or_else(|| Self::Failed(failure.into()))
    }
}
