//! What an operator learns about an application.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// An application that a shuffle service knows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AppInfo {
    /// Its id.
    pub app_id: String,
    /// Its registered executors.
    pub executors: BTreeSet<String>,
    /// The directories that it has registered and that may hold its blocks, as it spelled them.
    pub dirs: BTreeSet<String>,
    /// Whether it has a secret of its own.
    pub has_secret: bool,
    /// The directories that it is confined to, if any.
    pub confined_to: Vec<PathBuf>,
    /// When it was added, or its first executor registered.
    pub first_seen: SystemTime,
    /// When it was last added or named in a request, or its files were found to have been used.
    pub last_used: SystemTime,
    /// What its directories hold, if that was asked for.
    pub disk_use: Option<DiskUse>,
}

/// The blocks in an application's directories: those that are there, or those that were deleted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiskUse {
    /// How many files.
    pub files: u64,
    /// The sum of their lengths.
    pub bytes: u64,
    /// Each directory that was left out in whole or in part, and why.
    pub faults: Vec<String>,
}

/// What went when an application was removed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Removal {
    /// How many executors it had.
    pub executors: usize,
    /// The files that were deleted.
    pub deleted: DiskUse,
}

/// How an operator holds an application back. The store keeps these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Restriction {
    /// Its fetches and pushes together get this many bytes a second. They wait, and do not fail: no
    /// block waits longer than a quarter of the idle timeout, or than 30 seconds.
    Throttled(NonZeroU64),
    /// Its fetches, pushes and registrations fail.
    Blocked,
}
