use thiserror::Error;

use crate::Printable;

/// Why authentication or encryption failed. It never holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{}", Printable(.message))]
pub struct SecurityError {
    kind: SecurityErrorKind,
    message: String,
}

/// The kinds of [`SecurityError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecurityErrorKind {
    /// One end did not prove that it knows the secret, or did not try to.
    Authentication,
    /// The two ends are not configured alike.
    Mismatch,
    /// The handshake missed its deadline.
    TimedOut,
    /// Ciphertext was altered.
    Integrity,
    /// TLS failed, on a certificate for instance.
    Tls,
}

impl SecurityError {
    pub(crate) fn new(kind: SecurityErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> SecurityErrorKind {
        self.kind
    }
}
