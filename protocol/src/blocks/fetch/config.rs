use std::time::Duration;

#[cfg(feature = "conf")]
use crate::conf::{ConfError, Environment, Settings};
use crate::connection::Retries;

/// The settings of a client of block services, and so of a [`Fetcher`](super::Fetcher).
/// `flintwire-shuffle` exports it as `ClientConfig`. The defaults are Spark's, where it has one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FetchConfig {
    pub(super) max_bytes_in_flight: u64,
    pub(super) max_blocks_in_flight: usize,
    pub(super) max_blocks_per_stream: usize,
    pub(super) max_retries: u32,
    pub(super) retry_wait: Duration,
    pub(super) streams_only: bool,
    registration_timeout: Duration,
    registration_attempts: u32,
}

impl FetchConfig {
    /// Reads the keys that the setters name.
    #[cfg(feature = "conf")]
    pub fn from_spark(conf: &Settings<impl Environment>) -> Result<Self, ConfError> {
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
            ..default
        })
    }

    /// How much one fetch may have requested and not yet [released](super::Fetcher::release), by the
    /// expected lengths. A larger block goes alone. `spark.reducer.maxSizeInFlight`; 48 MiB.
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

    /// How many blocks one request names, which bounds what the peer holds for it. The default is
    /// 8,192, and the least 1.
    #[must_use]
    pub fn max_blocks_per_stream(mut self, count: usize) -> Self {
        self.max_blocks_per_stream = count.max(1);
        self
    }

    /// How often one fetch tries again after a transient failure. `spark.shuffle.io.maxRetries`; 3.
    #[must_use]
    pub fn max_retries(mut self, count: u32) -> Self {
        self.max_retries = count;
        self
    }

    /// The pause before a fetch or a registration tries again. `spark.shuffle.io.retryWait`; 5 seconds.
    #[must_use]
    pub fn retry_wait(mut self, wait: Duration) -> Self {
        self.retry_wait = wait;
        self
    }

    /// Asks for every block as a stream, which carries any length, for blocks that go to disk or
    /// whose lengths are unknown. By default only blocks expected to exceed 1 GiB are.
    #[must_use]
    pub fn streams_only(mut self, streams_only: bool) -> Self {
        self.streams_only = streams_only;
        self
    }

    /// How long each attempt to register may take. `spark.shuffle.registration.timeout`; 5 seconds.
    #[must_use]
    pub fn registration_timeout(mut self, timeout: Duration) -> Self {
        self.registration_timeout = timeout;
        self
    }

    /// How many attempts to register there are. `spark.shuffle.registration.maxAttempts`; 3.
    #[must_use]
    pub fn registration_attempts(mut self, count: u32) -> Self {
        self.registration_attempts = count;
        self
    }

    /// The limits on bytes and on blocks in flight.
    #[cfg(feature = "reader")]
    pub(crate) fn window(&self) -> (u64, usize) {
        (self.max_bytes_in_flight, self.max_blocks_in_flight)
    }

    /// How long each attempt to register may take, and when to make another.
    pub fn registration_policy(&self) -> (Duration, Retries) {
        let retries = Retries::for_attempts(self.registration_attempts, self.retry_wait);
        (self.registration_timeout, retries)
    }
}

impl Default for FetchConfig {
    fn default() -> Self {
        Self {
            max_bytes_in_flight: 48 << 20,
            max_blocks_in_flight: 1024,
            max_blocks_per_stream: 8192,
            max_retries: 3,
            retry_wait: Duration::from_secs(5),
            streams_only: false,
            registration_timeout: Duration::from_secs(5),
            registration_attempts: 3,
        }
    }
}
