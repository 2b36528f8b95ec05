use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use flintwire_protocol::Printable;
use flintwire_protocol::blocks::Refusal;
use flintwire_protocol::connection::{
    ConnectionError, IoCause, RemoteError, RequestError, SendError,
};
use thiserror::Error;

/// Why a request, or a connection, failed.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum Error {
    /// No connection could be made, so nothing was sent.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The connection ended. The peer may or may not have acted on the request.
    #[error(transparent)]
    Closed(#[from] ConnectionError),
    /// The peer answered with a failure.
    #[error(transparent)]
    Remote(RemoteError),
    /// The request's own timeout passed.
    #[error("the request timed out")]
    TimedOut,
    /// The request was not sent: it is too large, or repeats an outstanding one.
    #[error(transparent)]
    NotSent(SendError),
    /// The peer's answer is of the wrong kind, or too large to take whole.
    #[error(transparent)]
    BadAnswer(RequestError),
    /// A local file could not be read or written.
    #[error(transparent)]
    File(IoCause),
    /// Data is longer than the caller was willing to hold.
    #[error("{len} bytes of data exceed the limit of {limit}")]
    #[non_exhaustive]
    DataTooLarge {
        /// The length of the data.
        len: u64,
        /// The caller's limit.
        limit: usize,
    },
    /// The rest of an upload was discarded, because its handler had answered.
    #[error("the rest of the data was discarded")]
    Discarded,
}

impl Error {
    /// Whether the request is worth a retry: see [`RequestError::is_transient`]. A failure to
    /// connect is too.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Closed(cause) => cause.is_transient(),
            other => matches!(other, Self::Connect(_) | Self::TimedOut),
        }
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Remote(error) => Self::Remote(error),
            RequestError::TimedOut => Self::TimedOut,
            RequestError::Cancelled => Self::Discarded,
            RequestError::Closed(cause) => Self::Closed(cause),
            other => Self::BadAnswer(other),
        }
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Closed(cause) => Self::Closed(cause),
            other => Self::NotSent(other),
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::TimedOut
            | Error::Closed(ConnectionError::TimedOut(_))
            | Error::Connect(ConnectError::TimedOut { .. }) => io::ErrorKind::TimedOut,
            Error::File(cause)
            | Error::Closed(ConnectionError::Io(cause))
            | Error::Connect(ConnectError::Failed { cause, .. }) => cause.kind(),
            Error::Closed(
                ConnectionError::PeerClosed
                | ConnectionError::Unanswered { .. }
                | ConnectionError::Truncated,
            ) => io::ErrorKind::UnexpectedEof,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// Why no connection could be made.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The name did not resolve, or the peer refused or could not be reached.
    #[error("cannot connect to {}: {cause}", Printable(.address))]
    #[non_exhaustive]
    Failed {
        /// The address as it was given.
        address: Arc<str>,
        /// What the system said.
        cause: IoCause,
    },
    /// The connect timeout passed.
    #[error("connecting to {} timed out after {timeout:?}", Printable(.address))]
    #[non_exhaustive]
    TimedOut {
        /// The address as it was given.
        address: Arc<str>,
        /// The timeout.
        timeout: Duration,
    },
    /// The pool did not try, because an attempt failed a moment ago.
    #[error("not connecting to {}: an attempt failed within the last {window:?}", Printable(.address))]
    #[non_exhaustive]
    FailedRecently {
        /// The address as it was given.
        address: Arc<str>,
        /// How long a failure counts for.
        window: Duration,
    },
}

/// A [`Handler`](crate::Handler)'s refusal of one request. `?` makes one of an error, a boxed error
/// or a string; a [`Refusal`] that is an overload stays one.
///
/// The peer is sent its text, so keep secrets out of it.
///
/// ```
/// use flintwire_runtime::Failure;
///
/// fn port(address: &str) -> Result<u16, Failure> {
///     let (_, port) = address.split_once(':').ok_or("There is no port.")?;
///     Ok(port.parse()?)
/// }
///
/// assert_eq!(port("host").unwrap_err().text(), "There is no port.");
/// assert_eq!(port("host:x").unwrap_err().text(), "invalid digit found in string");
///
/// let boxed: Box<dyn std::error::Error + Send + Sync> = "The disk is full.".into();
/// assert_eq!(Failure::from(boxed).text(), "The disk is full.");
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    text: String,
    closes: bool,
}

impl Failure {
    /// A failure with this text. Spark's clients take it as final.
    pub fn new(text: impl fmt::Display) -> Self {
        Self {
            text: text.to_string(),
            closes: false,
        }
    }

    /// The failure for a stream that does not exist, in the exact words that Spark's remote class
    /// loader looks for.
    pub fn stream_not_found(name: &str) -> Self {
        Self::new(format_args!("Stream '{name}' was not found."))
    }

    /// Closes the connection in place of an answer, which is what makes Spark's clients try again
    /// later. The reason is only logged.
    pub fn overloaded(reason: impl fmt::Display) -> Self {
        Self {
            closes: true,
            ..Self::new(reason)
        }
    }

    /// The text, as the peer gets it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether this came from [`overloaded`](Self::overloaded).
    pub fn is_overload(&self) -> bool {
        self.closes
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        Self {
            closes: error.downcast_ref().is_some_and(Refusal::is_overload),
            ..Self::new(error)
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.text).fmt(f)
    }
}
