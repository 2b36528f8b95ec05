//! Typed settings, and their reading from Spark's keys.

use std::fmt;
use std::time::Duration;

use flintwire_protocol::connection::ConnectionConfig;
use flintwire_protocol::security::Security;
use flintwire_protocol::wire::FrameLimits;

use crate::{ConfError, SparkConf};

const SECOND: Duration = Duration::from_secs(1);
const MIB: usize = 1 << 20;

/// The settings of a [`Transport`](crate::Transport).
///
/// ```
/// use std::time::Duration;
/// use flintwire_runtime::{Config, Module, SparkConf};
///
/// let typed = Config::default()
///     .connections_per_peer(2)
///     .connection(|c| c.idle_timeout(Some(Duration::from_secs(30))));
///
/// let mut conf = SparkConf::new();
/// conf.set("spark.rpc.io.numConnectionsPerPeer", "2").set("spark.network.timeout", "30s");
/// let from_keys = Config::from_spark(&conf, Module::Rpc)?;
/// # Ok::<(), flintwire_runtime::ConfError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) connection: ConnectionConfig,
    pub(crate) security: Security,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) connections_per_peer: usize,
    pub(crate) fast_fail_window: Duration,
    pub(crate) max_connections: usize,
    pub(crate) backlog: u32,
    pub(crate) socket_receive_buffer: Option<usize>,
    pub(crate) socket_send_buffer: Option<usize>,
    pub(crate) keepalive_accepted: bool,
    pub(crate) sendfile: bool,
}

/// Which family of Spark's `spark.<module>.io.*` keys applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Module {
    /// `spark.rpc.*`.
    Rpc,
    /// `spark.shuffle.*`.
    Shuffle,
    /// `spark.files.*`, for downloads. A key that is unset falls back on `spark.rpc.*`.
    Files,
}

impl Config {
    /// Reads the keys of `module`, and those that every module shares, [security](SparkConf::security)
    /// among them. Others are ignored.
    pub fn from_spark(conf: &SparkConf, module: Module) -> Result<Self, ConfError> {
        let key = |suffix| module.key(conf, suffix);
        let defaults = Self::default();
        let connection = connection_from_spark(conf, module)?;
        let connect_timeout = timeout(conf, &key("io.connectionCreationTimeout"))?
            .or(idle_timeout(conf, module)?)
            .unwrap_or(defaults.connect_timeout);
        // Spark's way to ask for the system's default is any number that is not positive.
        let size = |suffix| {
            let size = conf.integer::<i32>(&key(suffix))?;
            Ok::<_, ConfError>(size.filter(|&size| size > 0).map(i32::unsigned_abs))
        };
        Ok(Self {
            connection,
            security: conf.security()?,
            connect_timeout,
            connections_per_peer: count(conf, &key("io.numConnectionsPerPeer"))?
                .unwrap_or(defaults.connections_per_peer),
            fast_fail_window: conf
                .duration(&key("io.retryWait"), SECOND)?
                .map_or(defaults.fast_fail_window, fast_fail_window),
            max_connections: count(conf, "spark.flintwire.maxConnections")?
                .unwrap_or(defaults.max_connections),
            backlog: size("io.backLog")?.unwrap_or(defaults.backlog),
            socket_receive_buffer: size("io.receiveBuffer")?.map(|size| size as usize),
            socket_send_buffer: size("io.sendBuffer")?.map(|size| size as usize),
            keepalive_accepted: conf
                .boolean(&key("io.enableTcpKeepAlive"))?
                .unwrap_or(defaults.keepalive_accepted),
            sendfile: conf
                .boolean("spark.flintwire.sendfile")?
                .unwrap_or(defaults.sendfile),
        })
    }

    /// Changes the limits and timers of each connection.
    #[must_use]
    pub fn connection(mut self, change: impl FnOnce(ConnectionConfig) -> ConnectionConfig) -> Self {
        self.connection = change(self.connection);
        self
    }

    /// How connections authenticate and encrypt. By default they do neither.
    #[must_use]
    pub fn security(mut self, security: Security) -> Self {
        self.security = security;
        self
    }

    /// How long resolving a name and connecting may take. The default is 120 seconds.
    #[must_use]
    pub fn connect_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// How many connections a [`Pool`](crate::Pool) keeps to each peer. The default is one.
    #[must_use]
    pub fn connections_per_peer(mut self, count: usize) -> Self {
        self.connections_per_peer = count.max(1);
        self
    }

    /// How long after a failed attempt [`Pool::get_or_fail_fast`](crate::Pool::get_or_fail_fast)
    /// does not try again. The default is 4.75 seconds, just short of Spark's wait between retries.
    #[must_use]
    pub fn fast_fail_window(mut self, window: Duration) -> Self {
        self.fast_fail_window = window;
        self
    }

    /// How many connections a server holds; further ones wait in the listener's backlog. An idle one
    /// costs a descriptor and a few KiB. The default is 65,536.
    #[must_use]
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count.max(1);
        self
    }

    /// How many connections may wait to be accepted. The default is 4,096, which the system may cut.
    #[must_use]
    pub fn backlog(mut self, count: u32) -> Self {
        self.backlog = count;
        self
    }

    /// `SO_RCVBUF`. The default, `None`, lets the system tune it.
    #[must_use]
    pub fn socket_receive_buffer(mut self, bytes: Option<usize>) -> Self {
        self.socket_receive_buffer = bytes;
        self
    }

    /// `SO_SNDBUF`. The default, `None`, lets the system tune it.
    #[must_use]
    pub fn socket_send_buffer(mut self, bytes: Option<usize>) -> Self {
        self.socket_send_buffer = bytes;
        self
    }

    /// `SO_KEEPALIVE` on accepted sockets; connecting ones always have it. Off by default.
    #[must_use]
    pub fn keepalive_accepted(mut self, keepalive: bool) -> Self {
        self.keepalive_accepted = keepalive;
        self
    }

    /// Whether large file ranges go by `sendfile` where they can: on Linux, with no cipher. On by
    /// default. Otherwise they are read into memory a piece at a time.
    #[must_use]
    pub fn sendfile(mut self, sendfile: bool) -> Self {
        self.sendfile = sendfile;
        self
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            connection: ConnectionConfig::default(),
            security: Security::default(),
            connect_timeout: Some(120 * SECOND),
            connections_per_peer: 1,
            fast_fail_window: fast_fail_window(5 * SECOND),
            max_connections: 65_536,
            backlog: 4096,
            socket_receive_buffer: None,
            socket_send_buffer: None,
            keepalive_accepted: false,
            sendfile: true,
        }
    }
}

impl Module {
    /// The key in force for `spark.<module>.<suffix>`.
    pub(crate) fn key(self, conf: &SparkConf, suffix: &str) -> String {
        let key = format!("spark.{self}.{suffix}");
        match self {
            Self::Files if conf.get(&key).is_none() => Self::Rpc.key(conf, suffix),
            _ => key,
        }
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rpc => "rpc",
            Self::Shuffle => "shuffle",
            Self::Files => "files",
        })
    }
}

fn connection_from_spark(conf: &SparkConf, module: Module) -> Result<ConnectionConfig, ConfError> {
    let mut config = ConnectionConfig::default().frame_limits(frame_limits_from_spark(conf)?);
    if let Some(timeout) = idle_timeout(conf, module)? {
        config = config.idle_timeout(timeout);
    }
    let sasl_timeout = timeout(conf, &module.key(conf, "sasl.timeout"))?;
    if let Some(timeout) = timeout(conf, "spark.network.auth.rpcTimeout")?.or(sasl_timeout) {
        config = config.handshake_timeout(timeout);
    }
    if let Some(count) = count(conf, "spark.flintwire.maxOutstandingRequests")? {
        config = config.max_outstanding_requests(count);
    }
    if let Some(count) = count(conf, "spark.flintwire.maxPendingRequests")? {
        config = config.max_pending_requests(count);
    }
    Ok(config)
}

fn frame_limits_from_spark(conf: &SparkConf) -> Result<FrameLimits, ConfError> {
    let mut limits = FrameLimits::default();
    let key = "spark.rpc.message.maxSize";
    match count(conf, key)? {
        Some(2048..) => {
            return Err(ConfError::invalid(
                key,
                "it counts MiB, and must be at most 2047",
            ));
        }
        // Spark does not count the envelope.
        Some(mebibytes) => limits = limits.max_rpc_size((mebibytes + 1) * MIB),
        None => {}
    }
    if let Some(size) = conf.size("spark.flintwire.maxChunkSize", 1)? {
        limits = limits.max_chunk_size(size.try_into().unwrap_or(usize::MAX));
    }
    Ok(limits)
}

fn idle_timeout(conf: &SparkConf, module: Module) -> Result<Option<Option<Duration>>, ConfError> {
    let shared = timeout(conf, "spark.network.timeout")?;
    Ok(timeout(conf, &module.key(conf, "io.connectionTimeout"))?.or(shared))
}

/// `None` if the key is unset, and `Some(None)` if it turns the timeout off.
fn timeout(conf: &SparkConf, key: &str) -> Result<Option<Option<Duration>>, ConfError> {
    Ok(conf
        .duration(key, SECOND)?
        .map(|timeout| Some(timeout).filter(|timeout| !timeout.is_zero())))
}

fn count(conf: &SparkConf, key: &str) -> Result<Option<usize>, ConfError> {
    match conf.integer(key)? {
        Some(0) => Err(ConfError::invalid(key, "it must be at least 1")),
        count => Ok(count),
    }
}

/// Short of the wait, so that a retry that has waited does try.
fn fast_fail_window(retry_wait: Duration) -> Duration {
    retry_wait - retry_wait / 20
}
