use std::fmt;
use std::path::{Path, PathBuf};

use thiserror::Error;

use crate::Printable;

/// A setting that cannot be used, or a settings file that cannot be read. It names the key, or the
/// file and line.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{location}: {}", Printable(reason))]
pub struct ConfError {
    location: Location,
    reason: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Location {
    Key(String),
    File(PathBuf),
    Line(PathBuf, usize),
}

impl ConfError {
    /// The value of `key` cannot be used. Keep secrets out of `reason`.
    ///
    /// ```
    /// use flintwire_protocol::conf::ConfError;
    ///
    /// let error = ConfError::invalid("spark.rpc.numRetries", "must be at least 1");
    /// assert_eq!(error.to_string(), "invalid spark.rpc.numRetries: must be at least 1");
    /// ```
    pub fn invalid(key: impl Into<String>, reason: impl fmt::Display) -> Self {
        Self::new(Location::Key(key.into()), reason)
    }

    /// The key at fault, unless the fault is a file's.
    pub fn key(&self) -> Option<&str> {
        match &self.location {
            Location::Key(key) => Some(key),
            Location::File(_) | Location::Line(..) => None,
        }
    }

    /// What is wrong, without where.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub(super) fn unreadable(path: &Path, reason: impl fmt::Display) -> Self {
        Self::new(Location::File(path.into()), reason)
    }

    pub(super) fn at_line(path: &Path, line: usize, reason: impl fmt::Display) -> Self {
        Self::new(Location::Line(path.into(), line), reason)
    }

    fn new(location: Location, reason: impl fmt::Display) -> Self {
        let reason = reason.to_string();
        Self { location, reason }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => write!(f, "invalid {}", Printable(key)),
            Self::File(path) => write!(f, "cannot read {}", Printable(&path.to_string_lossy())),
            Self::Line(path, line) => {
                write!(f, "{}, line {line}", Printable(&path.to_string_lossy()))
            }
        }
    }
}
