use std::time::Duration;

use flintwire_protocol::rpc::{Dialect, JavaLimits};

use crate::{ConfError, SparkConf};

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);
const ASK_TIMEOUT: &str = "spark.rpc.askTimeout";
const LOOKUP_TIMEOUT: &str = "spark.rpc.lookupTimeout";
const NETWORK_TIMEOUT: &str = "spark.network.timeout";

/// The settings of an [`RpcEnv`](super::RpcEnv). Those of its connections are its transport's.
///
/// ```
/// use std::time::Duration;
/// use flintwire_runtime::{SparkConf, rpc::RpcConfig};
///
/// let typed = RpcConfig::default().ask_timeout(Duration::from_secs(5));
/// let from_keys = RpcConfig::from_spark(&SparkConf::from_iter([("spark.rpc.askTimeout", "5s")]))?;
/// # Ok::<(), flintwire_runtime::ConfError>(())
/// ```
#[derive(Debug, Clone)]
pub struct RpcConfig {
    pub(super) ask_timeout: Timeout,
    pub(super) lookup_timeout: Timeout,
    pub(super) ask_attempts: u32,
    pub(super) retry_wait: Duration,
    pub(super) advertised_host: Option<String>,
    pub(super) payload_limits: JavaLimits,
    pub(super) dialect: Dialect,
}

/// A duration, and the setting to name when it passes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Timeout {
    pub(super) duration: Duration,
    pub(super) setting: &'static str,
}

impl Timeout {
    fn new(duration: Duration, setting: &'static str) -> Self {
        Self { duration, setting }
    }
}

impl RpcConfig {
    /// Reads the keys that the setters name.
    pub fn from_spark(conf: &SparkConf) -> Result<Self, ConfError> {
        let defaults = Self::default();
        let timeout = |default: Timeout| {
            for setting in [default.setting, NETWORK_TIMEOUT] {
                // As for the transport, zero turns a timeout off.
                let or_never = |time: Duration| if time.is_zero() { Duration::MAX } else { time };
                if let Some(duration) = conf.duration(setting, SECOND)?.map(or_never) {
                    return Ok(Timeout { duration, setting });
                }
            }
            Ok::<_, ConfError>(default)
        };
        let retry_wait = conf.duration("spark.rpc.retry.wait", MILLISECOND)?;
        Ok(Self {
            ask_timeout: timeout(defaults.ask_timeout)?,
            lookup_timeout: timeout(defaults.lookup_timeout)?,
            ask_attempts: conf
                .integer("spark.rpc.numRetries")?
                .unwrap_or(defaults.ask_attempts),
            retry_wait: retry_wait.unwrap_or(defaults.retry_wait),
            ..defaults
        })
    }

    /// How long an ask may take, connecting included, and how long a send may wait to be queued.
    /// `spark.rpc.askTimeout`, or else `spark.network.timeout`; 120 seconds by default.
    #[must_use]
    pub fn ask_timeout(mut self, duration: Duration) -> Self {
        self.ask_timeout = Timeout::new(duration, ASK_TIMEOUT);
        self
    }

    /// The same for a look-up: `spark.rpc.lookupTimeout`.
    #[must_use]
    pub fn lookup_timeout(mut self, duration: Duration) -> Self {
        self.lookup_timeout = Timeout::new(duration, LOOKUP_TIMEOUT);
        self
    }

    /// How often [`ask_with_retries`](super::EndpointRef::ask_with_retries) asks at most, the first
    /// time included, as Spark counts. `spark.rpc.numRetries`; 3 by default.
    #[must_use]
    pub fn ask_attempts(mut self, attempts: u32) -> Self {
        self.ask_attempts = attempts;
        self
    }

    /// The pause before each retry. `spark.rpc.retry.wait`; 3 seconds by default.
    #[must_use]
    pub fn retry_wait(mut self, wait: Duration) -> Self {
        self.retry_wait = wait;
        self
    }

    /// The host by which others reach this environment. By default it is the one that it listens
    /// on, or the machine's name if it listens on all interfaces.
    #[must_use]
    pub fn advertised_host(mut self, host: impl Into<String>) -> Self {
        self.advertised_host = Some(host.into());
        self
    }

    /// What reading one message or reply may cost.
    #[must_use]
    pub fn payload_limits(mut self, limits: JavaLimits) -> Self {
        self.payload_limits = limits;
        self
    }

    /// The first guess at the classes of JVMs, such as [`RpcEnv::dialect`](super::RpcEnv::dialect)
    /// gave in an earlier run. A wrong guess is corrected.
    #[must_use]
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.dialect = dialect;
        self
    }
}

impl Default for RpcConfig {
    fn default() -> Self {
        Self {
            ask_timeout: Timeout::new(120 * SECOND, ASK_TIMEOUT),
            lookup_timeout: Timeout::new(120 * SECOND, LOOKUP_TIMEOUT),
            ask_attempts: 3,
            retry_wait: 3 * SECOND,
            advertised_host: None,
            payload_limits: JavaLimits::default(),
            dialect: Dialect::default(),
        }
    }
}
