use std::future::poll_fn;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io};

use event_listener::Event;
use rustc_hash::FxHashMap;
use tracing::{debug, warn};

use crate::driver::{self, Link};
use crate::runtime::Listener;
use crate::sync::{lock, until, wait_for};
use crate::{Client, ConnectionId, Handler, Transport, tcp};

/// Out of descriptors, `accept` fails again at once; waiting keeps that from being a busy loop.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// A listener and the connections that it has accepted. Dropping it closes them all at once;
/// [`shutdown`](Self::shutdown) lets them finish.
///
/// See [`Transport`] for an example.
#[must_use = "dropping a server closes it"]
pub struct Server {
    local_addr: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    transport: Transport,
    state: Mutex<State>,
    changed: Event,
}

#[derive(Default)]
struct State {
    connections: FxHashMap<ConnectionId, Client>,
    stopping: bool,
    listener_closed: bool,
}

impl Server {
    pub(crate) fn start(
        transport: &Transport,
        listener: TcpListener,
        handler: Arc<impl Handler>,
    ) -> io::Result<Self> {
        // TLS without a certificate is better refused now than at each connection.
        driver::handshake(transport, None).map_err(io::Error::other)?;
        let local_addr = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let listener = transport.runtime().listener(listener)?;
        let shared = Arc::new(Shared {
            transport: transport.clone(),
            state: Mutex::default(),
            changed: Event::new(),
        });
        let place = Place {
            shared: shared.clone(),
            connection: None,
        };
        transport.spawn(async move {
            let shared = &place.shared;
            until(
                shared.wait_until(|state| state.stopping),
                accept(shared, listener, handler),
            )
            .await;
            drop(place);
        });
        Ok(Self { local_addr, shared })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// A client for each connection, oldest first: to call back, or to read its counters.
    pub fn connections(&self) -> Vec<Client> {
        let mut connections: Vec<_> = lock(&self.shared.state)
            .connections
            .values()
            .cloned()
            .collect();
        connections.sort_unstable_by_key(Client::id);
        connections
    }

    /// Stops accepting, closes each connection once nothing is under way on it, or after `grace`, and
    /// waits for that. Until then a connection is served as usual.
    pub async fn shutdown(&self, grace: Duration) {
        self.stop(self.shared.transport.now().checked_add(grace));
        self.shared
            .wait_until(|state| state.listener_closed && state.connections.is_empty())
            .await;
    }

    fn stop(&self, deadline: Option<Instant>) {
        self.shared.update(|state| state.stopping = true);
        for connection in self.connections() {
            connection.shared.stop(deadline);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop(Some(self.shared.transport.now()));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("local_addr", &self.local_addr)
            .finish_non_exhaustive()
    }
}

impl Shared {
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let output = change(&mut lock(&self.state));
        self.changed.notify(usize::MAX);
        output
    }

    async fn wait_until(&self, holds: impl Fn(&State) -> bool) {
        wait_for(&self.changed, || holds(&lock(&self.state)).then_some(())).await;
    }
}

async fn accept(shared: &Arc<Shared>, mut listener: Box<dyn Listener>, handler: Arc<impl Handler>) {
    let transport = &shared.transport;
    loop {
        shared
            .wait_until(|state| state.connections.len() < transport.config().max_connections)
            .await;
        let (stream, peer_addr) = match poll_fn(|cx| listener.poll_accept(cx)).await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                transport.sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };
        let socket = match tcp::adopt_accepted(transport, stream) {
            Ok(socket) => socket,
            Err(error) => {
                debug!(%error, %peer_addr, "dropped a connection");
                continue;
            }
        };
        let client = Client::new(transport.clone());
        {
            let mut state = lock(&shared.state);
            if state.stopping {
                return;
            }
            state.connections.insert(client.id(), client.clone());
        }
        let place = Place {
            shared: shared.clone(),
            connection: Some(client.id()),
        };
        driver::spawn_for(
            &client,
            Link::Accepted(socket, Some(peer_addr)),
            handler.clone(),
            place,
        );
    }
}

/// The place of a connection's task, or of the listener's, which ends however that task does.
struct Place {
    shared: Arc<Shared>,
    connection: Option<ConnectionId>,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.shared.update(|state| match self.connection {
            Some(id) => drop(state.connections.remove(&id)),
            None => state.listener_closed = true,
        });
    }
}
