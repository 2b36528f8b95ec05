//! The transport's [`Config`], read from Spark's keys.

use std::fmt;
use std::time::Duration;

use flintwire_protocol::connection::ConnectionConfig;
use flintwire_protocol::wire::FrameLimits;

use super::{ConfError, SparkConf};
use crate::Config;

const SECOND: Duration = Duration::from_secs(1);
const MIB: usize = 1 << 20;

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
            max_partial_frame_bytes: defaults.max_partial_frame_bytes,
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
