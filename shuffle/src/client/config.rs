use std::time::Duration;

use flintwire_protocol::blocks::FetchConfig;
use flintwire_runtime::{ConfError, SparkConf};

/// The settings of a [`BlockClient`](crate::BlockClient), besides those of its transport. The
/// defaults are Spark's.
///
/// ```
/// let config = flintwire_shuffle::ClientConfig::default().max_bytes_in_flight(8 << 20);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientConfig {
    max_bytes_in_flight: u64,
    max_blocks_in_flight: usize,
    max_retries: u32,
    pub(super) retry_wait: Duration,
    pub(super) registration_timeout: Duration,
    pub(super) registration_attempts: u32,
}

impl ClientConfig {
    /// Reads the keys that the setters name.
    ///
    /// ```
    /// use flintwire_shuffle::ClientConfig;
    /// use flintwire_tokio::SparkConf;
    ///
    /// let conf = SparkConf::from_iter([("spark.reducer.maxSizeInFlight", "8m")]);
    /// let config = ClientConfig::from_spark(&conf)?;
    /// assert_eq!(config, ClientConfig::default().max_bytes_in_flight(8 << 20));
    /// # Ok::<(), flintwire_tokio::ConfError>(())
    /// ```
    pub fn from_spark(conf: &SparkConf) -> Result<Self, ConfError> {
        let (second, millisecond) = (Duration::from_secs(1), Duration::from_millis(1));
        let default = Self::default();
        Ok(Self {
            max_bytes_in_flight: (conf.size("spark.reducer.maxSizeInFlight", 1 << 20)?)
                .unwrap_or(default.max_bytes_in_flight),
            max_blocks_in_flight: (conf.integer("spark.reducer.maxBlocksInFlightPerAddress")?)
                .unwrap_or(default.max_blocks_in_flight),
            max_retries: (conf.integer("spark.shuffle.io.maxRetries")?)
                .unwrap_or(default.max_retries),
            retry_wait: (conf.duration("spark.shuffle.io.retryWait", second)?)
                .unwrap_or(default.retry_wait),
            registration_timeout: (conf
                .duration("spark.shuffle.registration.timeout", millisecond)?)
            .unwrap_or(default.registration_timeout),
            registration_attempts: (conf.integer("spark.shuffle.registration.maxAttempts")?)
                .unwrap_or(default.registration_attempts),
        })
    }

    /// How much one fetch may have requested and not yet handed over, by the sizes that the caller
    /// gave. A larger block goes alone. `spark.reducer.maxSizeInFlight`; 48 MiB.
    #[must_use]
    pub fn max_bytes_in_flight(mut self, bytes: u64) -> Self {
        self.max_bytes_in_flight = bytes;
        self
    }

    /// The same limit as a count. `spark.reducer.maxBlocksInFlightPerAddress`; 1,024, where Spark
    /// has no limit.
    #[must_use]
    pub fn max_blocks_in_flight(mut self, count: usize) -> Self {
        self.max_blocks_in_flight = count;
        self
    }

    /// How often one fetch tries again after its connection has failed.
    /// `spark.shuffle.io.maxRetries`; 3.
    #[must_use]
    pub fn max_retries(mut self, count: u32) -> Self {
        self.max_retries = count;
        self
    }

    /// The pause before a fetch or a registration tries again. `spark.shuffle.io.retryWait`;
    /// 5 seconds.
    #[must_use]
    pub fn retry_wait(mut self, wait: Duration) -> Self {
        self.retry_wait = wait;
        self
    }

    /// How long each attempt to register may take. `spark.shuffle.registration.timeout`; 5 seconds.
    #[must_use]
    pub fn registration_timeout(mut self, timeout: Duration) -> Self {
        self.registration_timeout = timeout;
        self
    }

    /// How many attempts there are. `spark.shuffle.registration.maxAttempts`; 3.
    #[must_use]
    pub fn registration_attempts(mut self, count: u32) -> Self {
        self.registration_attempts = count;
        self
    }

    pub(super) fn for_fetch(&self) -> FetchConfig {
        FetchConfig::default()
            .max_bytes_in_flight(self.max_bytes_in_flight)
            .max_blocks_in_flight(self.max_blocks_in_flight)
            .max_retries(self.max_retries)
            .retry_wait(self.retry_wait)
    }
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self {
            max_bytes_in_flight: 48 << 20,
            max_blocks_in_flight: 1024,
            max_retries: 3,
            retry_wait: Duration::from_secs(5),
            registration_timeout: Duration::from_secs(5),
            registration_attempts: 3,
        }
    }
}
