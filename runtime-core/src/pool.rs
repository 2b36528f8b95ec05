use std::sync::Arc;

use flintwire_protocol::connection::{PoolStatus, PoolTable};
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
    transport: Transport,
    connections: Arc<Mutex<PoolTable<Client>>>,
}

impl Transport {
    /// A new, empty pool of connections.
    pub fn pool(&self) -> Pool {
        let config = self.config();
        let table = PoolTable::new(config.connections_per_peer, config.fast_fail_window, status);
        Pool {
            transport: self.clone(),
            connections: Arc::new(Mutex::new(table)),
        }
    }
}

impl Pool {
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
        let client = self.choose_or_dial(&address, fail_fast)?;
        client.ready().await?;
        Ok(client)
    }

    fn choose_or_dial(&self, address: &str, fail_fast: bool) -> Result<Client, ConnectError> {
        let mut table = self.connections.lock();
        if let Some(client) = table.next_in_turn(address) {
            return Ok(client.clone());
        }
        let now = self.transport.now();
        if fail_fast && table.failed_recently(address, now) {
            return (table.any_usable(address).cloned()).ok_or(ConnectError::FailedRecently {
                address: address.into(),
                window: self.transport.config().fast_fail_window,
            });
        }
        let client = self.transport.dial(address, ());
        table.insert(address, client.clone(), now);
        Ok(client)
    }
}

fn status(client: &Client) -> PoolStatus {
    match client.shared.closure() {
        None => PoolStatus::Usable,
        Some((Error::Connect(_), at)) => PoolStatus::ConnectFailed(at),
        Some(_) => PoolStatus::Closed,
    }
}
