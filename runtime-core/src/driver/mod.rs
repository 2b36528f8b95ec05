//! The one task of a connection, from connecting to the end of its last handler call. The session
//! makes every decision; the task moves bytes, runs the handler and wakes callers.

mod bound_handler;
mod callers;
mod event_loop;
mod handler_calls;
mod read_buffer;
mod socket_io;
mod timer;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;

use flintwire_protocol::connection::Handshake;
use futures::FutureExt;
use futures::future::join;
use tracing::{Instrument, Span, debug, field, info_span, warn};

pub(crate) use self::bound_handler::{Bind, BoundHandler, DataRequest, Reply, Started};
use self::event_loop::Driver;
pub(crate) use self::socket_io::SocketIo;
use crate::client::SharedConnection;
use crate::runtime::Socket;
use crate::sync::until;
use crate::{Client, ConnectionError, Error, Stats, Transport, tcp};

/// How a connection comes by its socket.
pub(crate) enum SocketSource {
    Dial(Arc<str>),
    /// The caller has connected it, to this address.
    Connected(Box<dyn Socket>, Arc<str>),
    Accepted(Box<dyn Socket>, Option<SocketAddr>),
}

/// Starts the task of `client`'s connection. It calls `on_release` once the socket is closed, and
/// drops it once the handler's last call has ended too. `on_partial_frame` is told how much it holds
/// of a large frame that is still arriving.
pub(crate) fn spawn(
    client: &Client,
    source: SocketSource,
    handler: &dyn Bind,
    on_partial_frame: impl FnMut(usize) + Send + 'static,
    mut on_release: impl FnMut() + Send + 'static,
) {
    let mut driver = Driver::new(handler.bind(client.clone()), Box::new(on_partial_frame));
    let close_on_drop = CloseOnDrop(client.shared.clone());
    let span = info_span!("connection", id = %client.id(), peer = field::Empty);
    let task = async move {
        let shared = &*close_on_drop.0;
        // The rare, large phases are boxed, so that an open connection does not carry their state.
        let mut opening = Some(open(shared, source).boxed());
        let cause = poll_fn(|cx| {
            if let Some(Poll::Ready(io)) = opening.as_mut().map(|io| io.poll_unpin(cx)) {
                (*shared.io.lock(), opening) = (io, None);
            }
            driver.poll(cx, shared)
        });
        let cause = cause.await;
        drop(opening);
        wind_down(shared, &mut driver, cause, &mut on_release)
            .boxed()
            .await;
    };
    client.transport().spawn(task.instrument(span));
}

/// Connects the session, or else closes it.
async fn open(shared: &SharedConnection, source: SocketSource) -> Option<SocketIo> {
    let transport = &shared.transport;
    let is_tcp = matches!(
        source,
        SocketSource::Dial(_) | SocketSource::Accepted(_, Some(_))
    );
    match connect(shared, source).await {
        Ok((socket, handshake)) => {
            let now = transport.now();
            shared.lock().session.handle_connected(handshake, now);
            Some(SocketIo::new(socket, is_tcp, transport.config().sendfile))
        }
        Err(error) => {
            debug!(%error, "could not connect");
            shared.explain(error);
            shared.lock().session.close();
            None
        }
    }
}

async fn connect(
    shared: &SharedConnection,
    source: SocketSource,
) -> Result<(Box<dyn Socket>, Handshake), Error> {
    let (socket, peer_addr, dialled) = match source {
        SocketSource::Connected(socket, address) => (socket, None, Some(address)),
        SocketSource::Accepted(socket, peer_addr) => (socket, peer_addr, None),
        SocketSource::Dial(address) => {
            let (socket, peer_addr) = tcp::connect(&shared.transport, address.clone()).await?;
            (socket, Some(peer_addr), Some(address))
        }
    };
    if let Some(peer_addr) = peer_addr {
        let peer_addr = shared.peer_addr.get_or_init(|| peer_addr);
        Span::current().record("peer", field::display(peer_addr));
    }
    Ok((socket, handshake(&shared.transport, dialled.as_deref())?))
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

async fn wind_down(
    shared: &SharedConnection,
    driver: &mut Driver,
    cause: ConnectionError,
    on_release: &mut (dyn FnMut() + Send),
) {
    let stats = shared.lock().session.stats();
    log_end(&cause, stats);
    shared.announce_close(cause.clone());
    if shared.identity.get().is_some() {
        driver.calls.handler.disconnected(&cause);
    }
    let io = shared.io.lock().take();
    let linger = shared.lock().session.linger();
    let close_socket = async move {
        if let Some((io, time)) = io.zip(linger) {
            shared.transport.timeout(time, io.linger(shared)).await;
        }
        on_release();
        shared.release_socket();
    };
    until(
        shared.shutdown_expired(),
        join(close_socket, driver.calls.drain()),
    )
    .await;
}

fn log_end(cause: &ConnectionError, stats: Stats) {
    use ConnectionError::{FrameMemory, Idle, Io, LocallyClosed, PeerClosed};
    match cause {
        PeerClosed | LocallyClosed | Idle | FrameMemory | Io(_) => debug!(%cause, ?stats, "closed"),
        _ => warn!(%cause, "closed"),
    }
}

/// Tells the clients when the task is gone, even if it was dropped or panicked.
struct CloseOnDrop(Arc<SharedConnection>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.announce_close(ConnectionError::LocallyClosed);
        self.0.release_socket();
    }
}
