use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flintwire_protocol::disks::SchedulerConfig;
use flintwire_runtime::{ConfError, SparkConf};

use serde_json::Value;

use super::requests::Program;
use crate::ServiceError;
use crate::cleanup::Retention;
use crate::registry::Rules;
use crate::{AppConfig, MergeConfig, Takeover, merge};

/// The settings of a [`ShuffleService`](crate::ShuffleService), besides those of its transport.
///
/// ```
/// use flintwire_shuffle::ServiceConfig;
///
/// let config = ServiceConfig::new("/var/lib/flintwire", ["/mnt/disk1", "/mnt/disk2"])
///     .index_cache_size(16 << 20);
/// ```
#[derive(Debug, Clone)]
pub struct ServiceConfig {
    pub(super) state_dir: PathBuf,
    pub(super) roots: Vec<PathBuf>,
    pub(super) rules: Rules,
    pub(super) applications: Vec<(String, AppConfig)>,
    pub(super) takeover: Option<Takeover>,
    pub(super) disks: SchedulerConfig,
    pub(super) tuning: Tuning,
    pub(super) index_cache_size: u64,
    pub(super) max_connections: usize,
    pub(super) merging: Option<MergeConfig>,
    pub(super) may_upgrade: bool,
    pub(super) forgets_deleted: bool,
    pub(super) extra_address: Option<String>,
    pub(super) program: Option<Program>,
    pub(super) retention_veto: RetentionVeto,
}

/// See [`ServiceConfig::retention_veto`].
#[derive(Clone)]
pub(super) struct RetentionVeto(pub(super) Arc<dyn Fn(&str) -> bool + Send + Sync>);

impl fmt::Debug for RetentionVeto {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetentionVeto").finish_non_exhaustive()
    }
}

/// The settings that can change while a service runs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tuning {
    retention: Option<Duration>,
    retention_dry_run: bool,
    sweep_interval: Duration,
    pub(super) max_stream_memory: usize,
    pub(super) drain_idle_time: Duration,
}

impl Tuning {
    pub(super) fn retention(self) -> Option<Retention> {
        let is_dry_run = self.retention_dry_run;
        self.retention.map(|time| Retention { time, is_dry_run })
    }

    /// Short enough for retention to be on time.
    pub(super) fn sweep_interval(self) -> Duration {
        let tenth = self.retention.map_or(Duration::MAX, |time| time / 10);
        self.sweep_interval
            .min(tenth)
            .max(Duration::from_millis(10))
    }
}

impl ServiceConfig {
    /// The keys whose changes [`ShuffleService::reload`](crate::ShuffleService::reload) applies.
    pub const RELOADABLE: &[&str] = &[
        "spark.flintwire.shuffle.drainIdleTime",
        "spark.flintwire.shuffle.maxStreamMemory",
        "spark.flintwire.shuffle.retention",
        "spark.flintwire.shuffle.retention.dryRun",
        "spark.flintwire.shuffle.sweepInterval",
    ];

    /// Registrations are kept in `state_dir`, which is made if need be. Executors' directories must
    /// lie in `roots`, outside which nothing is read or deleted.
    pub fn new(
        state_dir: impl Into<PathBuf>,
        roots: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        Self {
            state_dir: state_dir.into(),
            roots: roots.into_iter().map(Into::into).collect(),
            rules: Rules {
                max_bytes: 64 << 20,
                per_app_secrets: false,
            },
            applications: Vec::new(),
            takeover: None,
            disks: SchedulerConfig::default(),
            tuning: Tuning {
                retention: None,
                retention_dry_run: false,
                sweep_interval: Duration::from_secs(60),
                max_stream_memory: 64 << 20,
                drain_idle_time: Duration::from_secs(30),
            },
            index_cache_size: 100 << 20,
            max_connections: usize::MAX,
            merging: Some(MergeConfig::default()),
            may_upgrade: false,
            forgets_deleted: false,
            extra_address: None,
            program: None,
            retention_veto: RetentionVeto(Arc::new(|_| false)),
        }
    }

    /// Applies `spark.shuffle.service.index.cache.size`, `spark.flintwire.maxConnections`, and
    /// `diskTimeout`, `drainIdleTime`, `sweepInterval`, `maxRegistrySize`, `maxStreamMemory`, `retention` and `retention.dryRun`
    /// after `spark.flintwire.shuffle.`, where they are set. It also applies those of
    /// [`merging`](Self::merging). An unknown key under `spark.flintwire.` is an error.
    pub fn with_spark(mut self, conf: &SparkConf) -> Result<Self, ConfError> {
        conf.check_keys()?;
        if let Some(bytes) = conf.size("spark.shuffle.service.index.cache.size", 1)? {
            self = self.index_cache_size(bytes);
        }
        let second = Duration::from_secs(1);
        let positive_time = |key| match conf.duration(key, second)? {
            Some(Duration::ZERO) => {
                let reason = "zero could mean never or at once: give a time such as 60s";
                Err(ConfError::invalid(key, reason))
            }
            time => Ok(time),
        };
        if let Some(interval) = positive_time("spark.flintwire.shuffle.sweepInterval")? {
            self = self.sweep_interval(interval);
        }
        if let Some(timeout) = positive_time("spark.flintwire.shuffle.diskTimeout")? {
            self = self.disk_timeout(timeout);
        }
        if let Some(time) = positive_time("spark.flintwire.shuffle.drainIdleTime")? {
            self = self.drain_idle_time(time);
        }
        if let Some(count) = conf.count("spark.flintwire.maxConnections")? {
            self = self.max_connections(count);
        }
        if let Some(bytes) = conf.size(Rules::MAX_BYTES_KEY, 1)? {
            self = self.max_registry_size(bytes);
        }
        if let Some(bytes) = conf.size("spark.flintwire.shuffle.maxStreamMemory", 1)? {
            self = self.max_stream_memory(bytes.try_into().unwrap_or(usize::MAX));
        }
        if let Some(time) = conf.duration("spark.flintwire.shuffle.retention", second)? {
            self = self.retention(Some(time));
        }
        if let Some(is_on) = conf.boolean("spark.flintwire.shuffle.retention.dryRun")? {
            self = self.retention_dry_run(is_on);
        }
        self.merging = merge::from_spark(self.merging, conf)?;
        Ok(self)
    }

    /// How to merge the blocks that maps push, for applications whose executors register a merge
    /// directory. `None` turns merging off. Its settings are `spark.shuffle.push.server.*` and
    /// `spark.flintwire.shuffle.merge.*`.
    #[must_use]
    pub fn merging(mut self, config: Option<MergeConfig>) -> Self {
        self.merging = config;
        self
    }

    /// Authenticates each application with the secret that [`Admin`](crate::Admin) has added for it,
    /// and refuses all others. The transport must authenticate; its own secret is not used.
    #[must_use]
    pub fn per_app_secrets(mut self, is_on: bool) -> Self {
        self.rules.per_app_secrets = is_on;
        self
    }

    /// Adds an application as [`Admin::add_application`](crate::Admin::add_application) does, but
    /// before the service listens. One that is invalid is logged and left out. One with a secret stops
    /// the start, unless [`per_app_secrets`](Self::per_app_secrets) is on.
    #[must_use]
    pub fn application(mut self, app_id: impl Into<String>, config: AppConfig) -> Self {
        self.applications.push((app_id.into(), config));
        self
    }

    /// Takes over the executors, secrets and finalized merges of Spark's own service, before the
    /// service listens. They are in its store unless it then has a [problem](crate::ShuffleService::problem).
    #[must_use]
    pub fn take_over(mut self, takeover: Takeover) -> Self {
        self.takeover = Some(takeover);
        self
    }

    pub(super) fn check_secrets(&self) -> Result<(), ServiceError> {
        match self
            .applications
            .iter()
            .find(|(_, app)| app.0.secret.is_some())
        {
            Some((app_id, _)) if !self.rules.per_app_secrets => {
                Err(ServiceError::Refused(format!(
                    "application {app_id:?} has a secret, which this service would not ask for: \
                     turn on per_app_secrets"
                )))
            }
            _ => Ok(()),
        }
    }

    /// How long one read, or other piece of work, may take a disk before its request fails. After a
    /// quarter of this, the disk is reported as hung. The default is 20 seconds.
    #[must_use]
    pub fn disk_timeout(mut self, timeout: Duration) -> Self {
        self.disks = self.disks.timeout(timeout);
        self
    }

    /// **Deletes the blocks** of an application once the service has run for this long without any
    /// use of it. Its executors can still write, and are served. `None`, the default, and zero keep
    /// blocks for ever.
    #[must_use]
    pub fn retention(mut self, time: Option<Duration>) -> Self {
        self.tuning.retention = time.filter(|time| !time.is_zero());
        self
    }

    /// Only logs what [`retention`](Self::retention) would delete.
    #[must_use]
    pub fn retention_dry_run(mut self, is_on: bool) -> Self {
        self.tuning.retention_dry_run = is_on;
        self
    }

    /// [`retention`](Self::retention) leaves an application alone while `must_keep` holds for its id.
    /// It is asked at each sweep, and must not block.
    #[must_use]
    pub fn retention_veto(
        mut self,
        must_keep: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.retention_veto = RetentionVeto(Arc::new(must_keep));
        self
    }

    /// How much memory registrations may take. No application may take more than it leaves free. The
    /// default is 64 MiB, which is room for about 30,000 executors with two directories each.
    #[must_use]
    pub fn max_registry_size(mut self, bytes: u64) -> Self {
        self.rules.max_bytes = bytes;
        self
    }

    /// How much memory the blocks that peers have opened and not yet fetched may take, on all
    /// connections together. See [`BlockHandler::max_stream_memory`](crate::BlockHandler::max_stream_memory).
    #[must_use]
    pub fn max_stream_memory(mut self, bytes: usize) -> Self {
        self.tuning.max_stream_memory = bytes;
        self
    }

    /// How much memory the offsets of index files may take, bookkeeping included. The default is
    /// Spark's 100 MiB; only what is used is allocated.
    #[must_use]
    pub fn index_cache_size(mut self, bytes: u64) -> Self {
        self.index_cache_size = bytes;
        self
    }

    /// How often to look for executors whose directories have vanished. The default is a minute,
    /// and the least 10 milliseconds.
    #[must_use]
    pub fn sweep_interval(mut self, interval: Duration) -> Self {
        self.tuning.sweep_interval = interval;
        self
    }

    /// Holds fewer connections than the process's limit on descriptors would allow.
    #[must_use]
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count;
        self
    }
}

/// # For the program around a service
impl ServiceConfig {
    /// [Takes over](crate::ShuffleService#upgrading) from a service that runs on the state directory,
    /// where that would otherwise be an error. If the start fails, that service goes on.
    #[must_use]
    pub fn upgrade(mut self, is_on: bool) -> Self {
        self.may_upgrade = is_on;
        self
    }

    /// How long a connection must have been idle before a service that has handed over closes it. A
    /// request that crosses the close is retried, which a longer time makes rarer. The default is 30
    /// seconds.
    #[must_use]
    pub fn drain_idle_time(mut self, time: Duration) -> Self {
        self.tuning.drain_idle_time = time;
        self
    }

    /// Also binds `address`, for the program's own use, and keeps it open through an upgrade.
    #[must_use]
    pub fn extra_listener(mut self, address: impl ToString) -> Self {
        self.extra_address = Some(address.to_string());
        self
    }

    /// Has `answer` called for each [`Admin::ask_program`](crate::Admin::ask_program), on a thread
    /// where it may block.
    #[must_use]
    pub fn on_program_request(
        mut self,
        answer: impl Fn(Value) -> Result<Value, String> + Send + Sync + 'static,
    ) -> Self {
        self.program = Some(Program(Arc::new(answer)));
        self
    }

    /// Forgets an application that has not been added since the start, once the directories that it is
    /// [confined to](AppConfig::confine_to) have been deleted. This is for a cluster manager that adds
    /// its running applications again at each start, and may have missed the end of others.
    #[must_use]
    pub fn forget_deleted_applications(mut self, is_on: bool) -> Self {
        self.forgets_deleted = is_on;
        self
    }
}
