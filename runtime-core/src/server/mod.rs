//! A listener and its connections.

mod accept;
mod connections;
mod eviction;
mod unix;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use self::connections::ConnectionTable;
use crate::driver::{self, Bind};
use crate::{Client, Handler, Transport, tcp};

/// A listener and the connections that it has accepted. Dropping it closes them all at once;
/// [`shutdown`](Self::shutdown) lets them finish.
///
/// A server that is at [`max_connections`](crate::Config::max_connections), or short of descriptors,
/// makes room for a new connection by closing an idle one: first those that have never sent a valid
/// message, and then the one that has been silent longest.
///
/// See [`Transport`] for an example.
#[must_use = "dropping a server closes it"]
pub struct Server {
    local_addr: SocketAddr,
    table: Arc<ConnectionTable>,
}

/// # Servers
impl Transport {
    /// Listens on `address`; port 0 takes any free one.
    pub async fn listen(
        &self,
        address: impl ToString,
        handler: impl Handler,
    ) -> io::Result<Server> {
        let address = address.to_string();
        self.listen_on(self.bind(address).await?, handler)
    }

    /// The socket that [`listen`](Self::listen) would serve on. It fails as that would, also if the
    /// security settings do not suit a server.
    pub async fn bind(&self, address: impl ToString) -> io::Result<TcpListener> {
        let address = address.to_string();
        self.check_server_security()?;
        tcp::bind(self, &address).await
    }

    /// Fails if no peer could complete a handshake with this end, as with TLS and no certificate.
    pub fn check_server_security(&self) -> io::Result<()> {
        driver::handshake(self, None)
            .map(drop)
            .map_err(io::Error::other)
    }

    /// Serves on the caller's own listener, whose backlog and buffer sizes stay as they are.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let transport = flintwire_tokio::transport(Default::default());
    /// let server = transport.listen_on(std::net::TcpListener::bind("127.0.0.1:0")?, ())?;
    /// server.shutdown(std::time::Duration::from_secs(5)).await;
    /// # Ok(()) }
    /// ```
    pub fn listen_on(&self, listener: TcpListener, handler: impl Handler) -> io::Result<Server> {
        self.listen_bound(listener, Arc::new(handler))
    }

    pub(crate) fn listen_bound(
        &self,
        listener: TcpListener,
        handler: impl Bind,
    ) -> io::Result<Server> {
        self.check_server_security()?;
        let local_addr = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let listener = self.runtime().listener(listener)?;
        let table = Arc::new(ConnectionTable::new(self.clone()));
        accept::spawn(&table, listener, handler);
        Ok(Server { local_addr, table })
    }
}

impl Server {
    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// A client for each connection, oldest first: to call back, or to read its counters.
    pub fn connections(&self) -> Vec<Client> {
        let mut connections = self.table.open_connections();
        connections.sort_unstable_by_key(Client::id);
        connections
    }

    /// How many idle or stalled connections it has closed to make room for others.
    pub fn evicted_connections(&self) -> u64 {
        self.table.lock().evicted
    }

    /// Closes its listener, and leaves its connections as they are. Those that are waiting to be
    /// accepted go to whoever else holds the same socket.
    pub fn stop_accepting(&self) {
        self.table.update(|state| state.is_accepting = false);
    }

    /// Closes the connections on which nothing is under way and no byte has moved for `time`.
    pub fn close_idle(&self, time: Duration) {
        let now = self.table.transport.now();
        for connection in self.table.open_connections() {
            (connection.shared).update(|state| state.session.shutdown_if_idle(time, now));
        }
    }

    /// Whether it has neither a listener nor a connection left.
    pub fn has_ended(&self) -> bool {
        self.table.lock().has_ended()
    }

    /// Stops accepting, closes each connection once nothing is under way on it, or after `grace`, and
    /// waits for that. Until then a connection is served as usual.
    pub async fn shutdown(&self, grace: Duration) {
        self.stop(self.table.transport.now().checked_add(grace));
        self.table.wait_until(|state| state.has_ended()).await;
    }

    fn stop(&self, deadline: Option<Instant>) {
        let connections: Vec<_> = self.table.update(|state| {
            state.stopping = true;
            (state.open.values().chain(state.finishing.values()))
                .cloned()
                .collect()
        });
        for connection in connections {
            connection.shared.stop(deadline);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop(Some(self.table.transport.now()));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("local_addr", &self.local_addr)
            .finish_non_exhaustive()
    }
}
