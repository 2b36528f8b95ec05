//! The one task of a connection, from connecting to the end of its last handler call.

mod alarm;
mod callers;
mod look_ahead;
mod payload;
mod read_buffer;
mod responder;
mod service;
mod turn;
mod wire;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use flintwire_protocol::connection::{Connection, Handshake};
use futures::FutureExt;
use futures::future::{join, select};
use tracing::{Instrument, Span, debug, field, info_span, warn};

use self::service::{Bound, Service};
use self::turn::Driver;
use crate::client::Shared;
use crate::runtime::Socket;
use crate::sync::until;
use crate::{Client, ConnectionError, Error, Handler, Transport, tcp};

type Core = Connection<payload::Token>;

/// How long the peer gets to close its side once this end has said all it had to.
const LINGER: Duration = Duration::from_secs(1);

/// How a connection comes by its socket.
pub(crate) enum Link {
    Dial(Arc<str>),
    /// The caller has connected it, to this address.
    Connected(Box<dyn Socket>, Arc<str>),
    Accepted(Box<dyn Socket>, Option<SocketAddr>),
}

/// Starts a connection's task, which drops `guard` as it ends.
pub(crate) fn spawn(
    transport: &Transport,
    link: Link,
    handler: Arc<impl Handler>,
    guard: impl Send + 'static,
) -> Client {
    let client = Client::new(transport.clone());
    spawn_for(&client, link, handler, guard);
    client
}

/// The same, for a caller that needs the client before the task can run.
pub(crate) fn spawn_for(
    client: &Client,
    link: Link,
    handler: Arc<impl Handler>,
    guard: impl Send + 'static,
) {
    let service = Arc::new(Bound {
        handler,
        peer: client.clone(),
    });
    let lifeline = Lifeline(client.shared.clone());
    let span = info_span!("connection", id = %client.id(), peer = field::Empty);
    let task = async move {
        let _guard = guard;
        run(&lifeline.0, link, service).await;
    };
    client.transport().spawn(task.instrument(span));
}

/// The rare, large phases are boxed, so that an open connection does not carry their state.
async fn run(shared: &Arc<Shared>, link: Link, service: Arc<dyn Service>) {
    let mut driver = match open(shared, link, service).boxed().await {
        Ok(driver) => driver,
        Err(error) => {
            debug!(%error, "could not connect");
            return shared.close(error);
        }
    };
    let cause = poll_fn(|cx| driver.poll(cx)).await;
    wind_down(shared, driver, cause).boxed().await;
}

async fn open(
    shared: &Arc<Shared>,
    link: Link,
    service: Arc<dyn Service>,
) -> Result<Box<Driver>, Error> {
    let transport = &shared.transport;
    let (socket, peer_addr, dialled) = match link {
        Link::Connected(socket, address) => (socket, None, Some(address)),
        Link::Accepted(socket, peer_addr) => (socket, peer_addr, None),
        Link::Dial(address) => {
            let given_up = select(shared.cut_off().boxed(), shared.unwanted().boxed()).map(drop);
            let connected = until(given_up, tcp::connect(transport, address.clone())).await;
            let (socket, peer_addr) = connected.ok_or(ConnectionError::LocallyClosed)??;
            (socket, Some(peer_addr), Some(address))
        }
    };
    if let Some(peer_addr) = peer_addr {
        Span::current().record(
            "peer",
            field::display(shared.peer_addr.get_or_init(|| peer_addr)),
        );
    }
    let core = Core::secured(
        transport.config().connection.clone(),
        handshake(transport, dialled.as_deref())?,
        transport.now(),
    );
    Ok(Box::new(Driver::new(shared.clone(), core, socket, service)))
}

/// `dialled` is the address that this end connected to; `None` makes it the accepting end.
pub(crate) fn handshake(
    transport: &Transport,
    dialled: Option<&str>,
) -> Result<Handshake, ConnectionError> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)
        .map_err(|error| ConnectionError::Io((&io::Error::from(error)).into()))?;
    let security = &transport.config().security;
    Ok(match dialled {
        Some(address) => {
            let host = address
                .rsplit_once(':')
                .map_or(address, |(host, _port)| host);
            security.client(host.trim(), seed)?
        }
        None => security.server(seed)?,
    })
}

async fn wind_down(shared: &Shared, driver: Box<Driver>, cause: ConnectionError) {
    let Driver {
        mut core,
        mut wire,
        mut responder,
        drained,
        ..
    } = *driver;
    log_end(&cause, &core);
    shared.close(cause.clone().into());
    if shared.session.get().is_some() {
        responder.service.disconnected(&cause);
    }
    let last_words = drained || matches!(cause, ConnectionError::Security(_));
    let close_socket = async move {
        if last_words && core.stats().bytes_sent > 0 {
            shared
                .transport
                .timeout(LINGER, wire.linger(&mut core, &shared.transport))
                .await;
        }
        drop((wire, core));
        shared.release_socket();
    };
    until(shared.cut_off(), join(close_socket, responder.drain())).await;
}

fn log_end(cause: &ConnectionError, core: &Core) {
    use ConnectionError::{Idle, Io, LocallyClosed, PeerClosed};
    let stats = core.stats();
    match cause {
        PeerClosed | LocallyClosed | Idle | Io(_) => debug!(%cause, ?stats, "closed"),
        _ => warn!(%cause, "closed"),
    }
}

/// Tells the clients when the task is gone, even if it was dropped or panicked.
struct Lifeline(Arc<Shared>);

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.0.close(ConnectionError::LocallyClosed.into());
        self.0.release_socket();
    }
}
