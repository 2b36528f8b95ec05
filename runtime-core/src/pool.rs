use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::sync::lock;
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
    transport: Transport,
    peers: Arc<Mutex<HashMap<String, Peer>>>,
}

#[derive(Debug, Default)]
struct Peer {
    connections: Vec<Client>,
    /// They are taken in turn.
    next: usize,
    /// The index of the one that was dialled last.
    latest: usize,
}

impl Transport {
    /// A new, empty pool of connections.
    pub fn pool(&self) -> Pool {
        Pool::new(self.clone())
    }
}

impl Pool {
    pub(crate) fn new(transport: Transport) -> Self {
        Self {
            transport,
            peers: Arc::default(),
        }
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
        let client = self.pick(address, fail_fast)?;
        client.ready().await?;
        Ok(client)
    }

    fn pick(&self, address: String, fail_fast: bool) -> Result<Client, ConnectError> {
        let config = self.transport.config();
        let mut peers = lock(&self.peers);
        // Forgetting dead peers only when the table is about to grow keeps the cost constant per peer.
        if peers.len() == peers.capacity() && !peers.contains_key(&address) {
            peers.retain(|_, peer| {
                self.failed_recently(peer) || !peer.connections.iter().all(Client::is_closed)
            });
            let survivors = peers.len();
            peers.reserve(survivors);
        }
        let peer = peers.entry(address.clone()).or_default();
        let index = peer.next;
        let client = match peer.connections.get(index) {
            Some(client) if !client.is_closed() => client.clone(),
            _ if fail_fast && self.failed_recently(peer) => {
                match peer.connections.iter().find(|client| !client.is_closed()) {
                    Some(open) => return Ok(open.clone()),
                    None => {
                        return Err(ConnectError::FailedRecently {
                            address: address.into(),
                            window: config.fast_fail_window,
                        });
                    }
                }
            }
            _ => {
                let client = self.transport.dial(address, ());
                match peer.connections.get_mut(index) {
                    Some(closed) => *closed = client.clone(),
                    None => peer.connections.push(client.clone()),
                }
                peer.latest = index;
                client
            }
        };
        peer.next = (index + 1) % config.connections_per_peer;
        Ok(client)
    }

    fn failed_recently(&self, peer: &Peer) -> bool {
        let closure = peer
            .connections
            .get(peer.latest)
            .and_then(|client| client.shared.closure());
        matches!(closure, Some((Error::Connect(_), at)) if self.transport.now() - at < self.transport.config().fast_fail_window)
    }
}
