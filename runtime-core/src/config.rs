use std::time::Duration;

use flintwire_protocol::connection::ConnectionConfig;
use flintwire_protocol::security::Security;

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
    pub(crate) max_partial_frame_bytes: usize,
    pub(crate) backlog: u32,
    pub(crate) socket_receive_buffer: Option<usize>,
    pub(crate) socket_send_buffer: Option<usize>,
    pub(crate) keepalive_accepted: bool,
    pub(crate) sendfile: bool,
}

impl Config {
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

    /// The same kind of authentication with other secrets, or `None` if it has no authentication.
    #[cfg(feature = "auth")]
    pub fn with_secrets(
        mut self,
        secrets: impl flintwire_protocol::security::Secrets,
    ) -> Option<Self> {
        self.security = self.security.with_secrets(secrets)?;
        Some(self)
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

    /// How many connections a server holds. A further one takes the place of an idle one, or waits
    /// if all are busy. An idle one costs a descriptor and a few KiB. The default is 65,536.
    #[must_use]
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = count.max(1);
        self
    }

    /// The memory that a server gives to large frames that have arrived only in part, over all its
    /// connections. Beyond it, the connection whose frame has not grown for longest is closed. The
    /// default is 1 GiB, which is eight of Spark's largest RPCs.
    #[must_use]
    pub fn max_partial_frame_bytes(mut self, bytes: usize) -> Self {
        self.max_partial_frame_bytes = bytes;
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
            connect_timeout: Some(Duration::from_secs(120)),
            connections_per_peer: 1,
            fast_fail_window: Duration::from_millis(4750),
            max_connections: 65_536,
            max_partial_frame_bytes: 1 << 30,
            backlog: 4096,
            socket_receive_buffer: None,
            socket_send_buffer: None,
            keepalive_accepted: false,
            sendfile: true,
        }
    }
}
