use std::time::Duration;

/// The settings of a [`Fetcher`](super::Fetcher). The defaults are Spark's, where it has one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FetchConfig {
    pub(super) max_bytes_in_flight: u64,
    pub(super) max_blocks_in_flight: usize,
    pub(super) max_blocks_per_stream: usize,
    pub(super) max_retries: u32,
    pub(super) retry_wait: Duration,
    pub(super) streams_only: bool,
}

impl FetchConfig {
    /// How much may have been requested and not yet [released](super::Fetcher::release), by the
    /// expected lengths. A larger block goes alone. The default is 48 MiB.
    #[must_use]
    pub fn max_bytes_in_flight(mut self, bytes: u64) -> Self {
        self.max_bytes_in_flight = bytes;
        self
    }

    /// The same limit as a count. The default is 1,024.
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

    /// How often to try again after a transient failure. The default is 3.
    #[must_use]
    pub fn max_retries(mut self, count: u32) -> Self {
        self.max_retries = count;
        self
    }

    /// The pause before each retry. The default is 5 seconds.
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
        }
    }
}
