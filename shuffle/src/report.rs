//! What an operator sees of a running service. Totals count from the start of its process, and
//! rates follow the last few seconds.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Restriction;

/// A running service at one moment, from [`Admin::report`](crate::Admin::report).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServiceReport {
    /// Its process.
    pub pid: u32,
    /// For how long that has served.
    pub uptime_seconds: u64,
    /// Where it serves blocks.
    pub address: SocketAddr,
    /// The address of its [extra listener](crate::ServiceConfig::extra_listener).
    pub extra_address: Option<SocketAddr>,
    /// Its [problem](crate::ShuffleService::problem) and its [warnings](crate::ShuffleService::warnings).
    pub faults: Vec<String>,
    /// Its roots.
    pub roots: Vec<RootReport>,
    /// The limits that applications share.
    pub limits: Vec<LimitReport>,
    /// The roots, the file systems mounted below them, and the state directory.
    pub disks: Vec<DiskReport>,
    /// How many applications there are, listed or not.
    pub application_count: usize,
    /// Those that are restricted, and then the busiest of the last few minutes first.
    pub applications: Vec<AppReport>,
    /// The last 32 unknown applications that requests have named, each with its latest failure.
    pub unknown_applications: Vec<(String, FailureReport)>,
}

/// A directory below which executors keep their files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RootReport {
    /// As it was given.
    pub path: PathBuf,
    /// Why it cannot be used.
    pub fault: Option<String>,
}

/// A limit, and how much of it is in use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LimitReport {
    /// The key that sets it.
    pub setting: String,
    /// What is in use.
    pub used: u64,
    /// What may be.
    pub limit: u64,
    /// Whether those two are bytes, or a count.
    pub is_bytes: bool,
}

/// One disk.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiskReport {
    /// Its top directory.
    pub path: String,
    /// How it is doing.
    pub condition: DiskCondition,
    /// The mean time of its recent reads and writes, if there were any.
    pub latency_seconds: Option<f64>,
    /// The jobs that wait for it or are under way.
    pub queued_jobs: usize,
    /// The blocks read in its queue, which most cached blocks skip.
    pub read_bytes: u64,
    /// The rate of that.
    pub read_bytes_per_second: f64,
    /// The blocks written to merged files.
    pub written_bytes: u64,
    /// The rate of that.
    pub written_bytes_per_second: f64,
    /// The space that users other than root have left, once the disk has told.
    pub free_bytes: Option<u64>,
    /// The size of its file system.
    pub size_bytes: Option<u64>,
}

/// How a disk is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DiskCondition {
    /// Nothing is amiss.
    Ok,
    /// Its recent reads and writes took 200 milliseconds or more on average.
    Slow,
    /// A job has run for a quarter of the [timeout](crate::ServiceConfig::disk_timeout).
    Hung,
    /// It is a root that is missing, or cannot be entered.
    Unavailable,
}

/// One application.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AppReport {
    /// Its id.
    pub app_id: String,
    /// What an operator has imposed.
    pub restriction: Option<Restriction>,
    /// How many executors it has registered.
    pub executors: usize,
    /// The open connections that have named it in a request.
    pub connections: usize,
    /// The bytes served.
    pub bytes: u64,
    /// The rate of that.
    pub bytes_per_second: f64,
    /// The blocks served, counting each one of a batch.
    pub blocks: u64,
    /// The rate of that.
    pub blocks_per_second: f64,
    /// The blocks that it has pushed.
    pub pushes: u64,
    /// Their bytes.
    pub pushed_bytes: u64,
    /// The rate of that.
    pub pushed_bytes_per_second: f64,
    /// For how long its disk jobs have been queued or running, summed over them.
    pub disk_wait_seconds: f64,
    /// The rate of that, which is the mean number of its jobs that wait.
    pub waiting_jobs: f64,
    /// For how long its throttle has held blocks back, summed over them.
    pub throttled_seconds: f64,
    /// One for each reason that has occurred, latest first.
    pub failures: Vec<FailureReport>,
}

/// An application's failures of one kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FailureReport {
    /// `not_registered`, `missing_file`, `disk`, `overload`, `unauthorized`, `blocked` or `other`.
    pub reason: String,
    /// How many there have been.
    pub count: u64,
    /// When the latest was, in milliseconds since 1970.
    pub latest_at: u64,
    /// Its text, which may quote a peer. A long one has lost its middle.
    pub latest: String,
}
