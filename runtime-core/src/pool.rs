use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Client, ConnectError, Error, Transport};

/// Connections by address, opened on demand and shared by all callers. Cloning is cheap.
///
/// Callers that need the same new connection share one attempt, and one that has closed is replaced.
/// Addresses are compared as written. Keep the [`Client`] for as long as you read a chunk stream that
/// it opened: the next call may give another connection.
///
/// ```
/// # use flintwire_tokio::*;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let transport = transport(Config::default());
/// # let server = transport.listen("127.0.0.1:0", ()).await?;
/// let pool = transport.pool();
/// let first = pool.get(server.local_addr()).await?;
/// let second = pool.get(server.local_addr()).await?;
/// assert_eq!(first.id(), second.id());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Pool {
    connections: Arc<Mutex<PoolTable<Client>>>,
}

impl Transport {
    /// A new, empty pool of connections.
    pub fn pool(&self) -> Pool {
        Pool::new(self.clone())
    }
}

impl Pool {
    pub(crate) fn new(transport: Transport) -> Self {
        let per_peer = transport.config().connections_per_peer;
        let connections = Arc::new(Mutex::new(PoolTable::new(transport, per_peer)));
        Self { connections }
    }

    /// A connection to `address`.
    pub async fn get(&self, address: impl ToString) -> Result<Client, Error> {
        self.connection(address.to_string(), false).await
    }

    /// The same, but if a new connection is needed and an attempt failed within the
    /// [fast-fail window](crate::Config::fast_fail_window), it fails without trying.
    pub async fn get_or_fail_fast(&self, address: impl ToString) -> Result<Client, Error> {
        self.connection(address.to_string(), true).await
    }

    async fn connection(&self, address: String, fail_fast: bool) -> Result<Client, Error> {
        let client = {
            let mut table = self.connections.lock();
            match fail_fast && table.would_redial_too_soon(&address) {
                true => table.open(&address).ok_or(ConnectError::FailedRecently {
                    address: address.into(),
                    window: table.transport.config().fast_fail_window,
                })?,
                false => table.get_or_dial(&address, |transport| transport.dial(&address, ())),
            }
        };
        client.ready().await?;
        Ok(client)
    }
}

/// A connection, with whatever its user keeps beside it.
pub(crate) trait Pooled: Clone {
    fn client(&self) -> &Client;
}

impl Pooled for Client {
    fn client(&self) -> &Client {
        self
    }
}

/// The connections of a [`Pool`] or of an RPC environment.
#[derive(Debug)]
pub(crate) struct PoolTable<C> {
    transport: Transport,
    connections_per_peer: usize,
    peers: HashMap<String, PeerConnections<C>>,
}

#[derive(Debug)]
struct PeerConnections<C> {
    connections: Vec<C>,
    /// The index of the connection whose turn is next.
    next: usize,
    /// The index of the connection that was dialled last.
    latest: usize,
}

impl<C: Pooled> PoolTable<C> {
    pub(crate) fn new(transport: Transport, connections_per_peer: usize) -> Self {
        Self {
            transport,
            connections_per_peer,
            peers: HashMap::new(),
        }
    }

    /// The next connection to `address` in turn. `dial` makes it, if it is missing or has closed.
    pub(crate) fn get_or_dial(&mut self, address: &str, dial: impl FnOnce(&Transport) -> C) -> C {
        // Forgetting dead peers only when the table is about to grow keeps the cost constant per peer.
        if self.peers.len() == self.peers.capacity() && !self.peers.contains_key(address) {
            (self.peers).retain(|_, peer| peer.failed_recently() || peer.open().is_some());
            self.peers.reserve(self.peers.len());
        }
        let peer = (self.peers.entry(address.to_owned())).or_insert_with(|| PeerConnections {
            connections: Vec::new(),
            next: 0,
            latest: 0,
        });
        let index = peer.next;
        if peer.needs_dialling() {
            let connection = dial(&self.transport);
            match peer.connections.get_mut(index) {
                Some(closed) => *closed = connection,
                None => peer.connections.push(connection),
            }
            peer.latest = index;
        }
        peer.next = (index + 1) % self.connections_per_peer;
        peer.connections[index].clone()
    }

    /// A connection to `address` that is open or connecting.
    pub(crate) fn open(&self, address: &str) -> Option<C> {
        self.peers.get(address)?.open().cloned()
    }

    pub(crate) fn clients(&self) -> impl Iterator<Item = &Client> {
        (self.peers.values()).flat_map(|peer| peer.connections.iter().map(C::client))
    }

    fn would_redial_too_soon(&self, address: &str) -> bool {
        (self.peers.get(address))
            .is_some_and(|peer| peer.needs_dialling() && peer.failed_recently())
    }
}

impl<C: Pooled> PeerConnections<C> {
    fn open(&self) -> Option<&C> {
        (self.connections.iter()).find(|connection| !connection.client().is_closed())
    }

    fn needs_dialling(&self) -> bool {
        (self.connections.get(self.next)).is_none_or(|connection| connection.client().is_closed())
    }

    fn failed_recently(&self) -> bool {
        let Some(client) = self.connections.get(self.latest).map(C::client) else {
            return false;
        };
        let (transport, closure) = (client.transport(), client.shared.closure());
        matches!(closure, Some((Error::Connect(_), at)) if transport.now() - at < transport.config().fast_fail_window)
    }
}
