use std::path::PathBuf;
use std::time::Duration;

use flintwire_runtime::{ConfError, SparkConf};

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
    pub(crate) state_dir: PathBuf,
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) index_cache_size: u64,
    pub(super) sweep_interval: Duration,
    pub(super) max_connections: usize,
}

impl ServiceConfig {
    /// Registrations are kept in `state_dir`, which is made if need be. Executors' directories must
    /// lie in `roots`, outside which nothing is read or deleted.
    pub fn new(
        state_dir: impl Into<PathBuf>,
        roots: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        Self {
            state_dir: state_dir.into(),
            roots: roots.into_iter().map(Into::into).collect(),
            index_cache_size: 100 << 20,
            sweep_interval: Duration::from_secs(60),
            max_connections: usize::MAX,
        }
    }

    /// Applies `spark.shuffle.service.index.cache.size`, `spark.flintwire.shuffle.sweepInterval`
    /// and `spark.flintwire.maxConnections`, where they are set.
    pub fn with_spark(mut self, conf: &SparkConf) -> Result<Self, ConfError> {
        if let Some(bytes) = conf.size("spark.shuffle.service.index.cache.size", 1)? {
            self = self.index_cache_size(bytes);
        }
        let second = Duration::from_secs(1);
        if let Some(interval) = conf.duration("spark.flintwire.shuffle.sweepInterval", second)? {
            self = self.sweep_interval(interval);
        }
        if let Some(count) = conf.integer("spark.flintwire.maxConnections")? {
            self = self.max_connections(count);
        }
        Ok(self)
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
        self.sweep_interval = interval.max(Duration::from_millis(10));
        self
    }

    /// Holds fewer connections than the process's limit on descriptors would allow.
    #[must_use]
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count;
        self
    }
}
