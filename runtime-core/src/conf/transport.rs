//! The transport's [`Config`], read from Spark's keys.

use std::time::Duration;

use crate::{ConfError, Config, Module, SparkConf};

impl Config {
    /// Reads the keys of `module`, and those that every module shares, those of security among
    /// them. An unknown key under `spark.flintwire.` is an error; other keys are ignored.
    pub fn from_spark(conf: &SparkConf, module: Module) -> Result<Self, ConfError> {
        let defaults = Self::default();
        let key = |suffix| conf.module_key(module, suffix);
        let connection = conf.connection_config(module)?;
        // The last of these that is set wins.
        let mut connect_timeout =
            conf.timeout("spark.network.timeout", defaults.connect_timeout)?;
        for suffix in ["io.connectionTimeout", "io.connectionCreationTimeout"] {
            connect_timeout = conf.timeout(&key(suffix), connect_timeout)?;
        }
        // Spark's way to ask for the system's default is any number that is not positive.
        let size = |suffix| {
            let size = conf.integer::<i32>(&key(suffix))?;
            Ok::<_, ConfError>(size.filter(|&size| size > 0).map(i32::unsigned_abs))
        };
        Ok(Self {
            connection,
            security: conf.security()?,
            connect_timeout,
            connections_per_peer: conf
                .count(&key("io.numConnectionsPerPeer"))?
                .unwrap_or(defaults.connections_per_peer),
            fast_fail_window: conf
                .duration(&key("io.retryWait"), Duration::from_secs(1))?
                .map_or(defaults.fast_fail_window, fast_fail_window),
            max_connections: conf
                .count("spark.flintwire.maxConnections")?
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

    /// See [`Security::always_encrypts`](crate::Security::always_encrypts).
    pub fn always_encrypts(&self) -> bool {
        self.security.always_encrypts()
    }

    /// For how long a connection may be silent. A peer with the same settings waits no longer.
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.connection.max_silence()
    }
}

/// Short of the wait, so that a retry that has waited does try.
fn fast_fail_window(retry_wait: Duration) -> Duration {
    retry_wait - retry_wait / 20
}
