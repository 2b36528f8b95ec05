use std::time::Duration;

use flintwire_protocol::blocks::reduce::AppSettings;
use flintwire_runtime::rpc::RpcConfig;
use flintwire_runtime::{ConfError, SparkConf};

use crate::ClientConfig;

/// The settings of a [`ShuffleReader`](super::ShuffleReader). The application's own settings, such
/// as its codec, come from its driver.
#[derive(Debug, Clone)]
pub struct ReaderConfig {
    pub(super) rpc: RpcConfig,
    pub(super) client: ClientConfig,
    pub(super) statuses_timeout: Duration,
    pub(super) max_statuses_len: usize,
    pub(super) max_block_len: usize,
    /// Stands in for what the driver does not tell.
    pub(super) assumed: AppSettings,
}

impl ReaderConfig {
    /// Reads the keys of [`RpcConfig`] and [`ClientConfig`]. A driver in local mode does not tell
    /// its settings, so for one of those the codecs and the serializer come from `conf` too.
    pub fn from_spark(conf: &SparkConf) -> Result<Self, ConfError> {
        Ok(Self {
            rpc: RpcConfig::from_spark(conf)?,
            client: ClientConfig::from_spark(conf)?,
            assumed: AppSettings::new(|key| conf.get(key)),
            ..Self::default()
        })
    }

    /// How to talk to the driver.
    #[must_use]
    pub fn rpc(mut self, config: RpcConfig) -> Self {
        self.rpc = config;
        self
    }

    /// How to fetch. Its limit on bytes in flight holds for all the hosts of one read together.
    #[must_use]
    pub fn client(mut self, config: ClientConfig) -> Self {
        self.client = config;
        self
    }

    /// How long to wait for a shuffle's statuses. A driver never answers for a shuffle that it does
    /// not know, so this is also how long that takes to find out. The default is 20 seconds.
    #[must_use]
    pub fn statuses_timeout(mut self, timeout: Duration) -> Self {
        self.statuses_timeout = timeout;
        self
    }

    /// How many bytes a shuffle's statuses may expand to. Reading them takes up to about three times
    /// their size. The default is 1 GiB, which is about 400,000 maps of 2,000 partitions.
    #[must_use]
    pub fn max_statuses_len(mut self, bytes: usize) -> Self {
        self.max_statuses_len = bytes;
        self
    }

    /// How many bytes one block may expand to. A read expands one block at a time. The default is
    /// 1 GiB.
    #[must_use]
    pub fn max_block_len(mut self, bytes: usize) -> Self {
        self.max_block_len = bytes;
        self
    }
}

impl Default for ReaderConfig {
    fn default() -> Self {
        Self {
            rpc: RpcConfig::default(),
            client: ClientConfig::default(),
            statuses_timeout: Duration::from_secs(20),
            max_statuses_len: 1 << 30,
            max_block_len: 1 << 30,
            assumed: AppSettings::default(),
        }
    }
}
