//! Making TCP sockets, the same way on every runtime.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Poll;

use rustix::io::Errno;
use socket2::{Domain, SockRef, Type};

use crate::runtime::Socket;
use crate::{Config, ConnectError, Transport};

pub(crate) async fn connect(
    transport: &Transport,
    address: Arc<str>,
) -> Result<(Box<dyn Socket>, SocketAddr), ConnectError> {
    let attempt = try_each(transport, &address, |target| connect_to(transport, target));
    let result = match transport.config().connect_timeout {
        None => attempt.await,
        Some(timeout) => {
            let timed_out = || ConnectError::TimedOut {
                address: address.clone(),
                timeout,
            };
            transport
                .timeout(timeout, attempt)
                .await
                .ok_or_else(timed_out)?
        }
    };
    result.map_err(|error| ConnectError::Failed {
        address,
        cause: (&error).into(),
    })
}

pub(crate) async fn bind(transport: &Transport, address: &str) -> io::Result<TcpListener> {
    let config = transport.config();
    let bind_to = |target: SocketAddr| async move {
        let socket = new_socket(config, target)?;
        socket.set_reuse_address(true)?;
        socket.bind(&target.into())?;
        socket.listen(config.backlog.try_into().unwrap_or(i32::MAX))?;
        Ok(socket.into())
    };
    try_each(transport, address, bind_to).await
}

pub(crate) fn adopt_accepted(
    transport: &Transport,
    stream: TcpStream,
) -> io::Result<Box<dyn Socket>> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    if transport.config().keepalive_accepted {
        SockRef::from(&stream).set_keepalive(true)?;
    }
    transport.runtime().socket(stream)
}

/// Tries each address that `address` resolves to, until one works.
async fn try_each<T, F: Future<Output = io::Result<T>>>(
    transport: &Transport,
    address: &str,
    attempt: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let targets = match address.parse() {
        Ok(target) => vec![target].into_iter(),
        Err(_) => {
            let address = address.to_owned();
            transport
                .blocking(move || address.to_socket_addrs())
                .await?
        }
    };
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    for target in targets {
        match attempt(target).await {
            Ok(made) => return Ok(made),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn connect_to(
    transport: &Transport,
    target: SocketAddr,
) -> io::Result<(Box<dyn Socket>, SocketAddr)> {
    let socket = new_socket(transport.config(), target)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    match socket.connect(&target.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => return Err(error),
        _ => {}
    }
    let mut socket = transport.runtime().socket(socket.into())?;
    let unsupported = || Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
    poll_fn(|cx| {
        socket
            .poll_write_fd(cx, &mut check_connected)
            .unwrap_or_else(unsupported)
    })
    .await?;
    Ok((socket, target))
}

fn check_connected(fd: BorrowedFd<'_>) -> io::Result<usize> {
    let socket = SockRef::from(&fd);
    if let Some(error) = socket.take_error()? {
        return Err(error);
    }
    match socket.peer_addr() {
        // Retrying a closed local port can end with the system choosing that very port for us.
        Ok(peer) if peer == socket.local_addr()? => Err(io::ErrorKind::ConnectionRefused.into()),
        Ok(_) => Ok(0),
        Err(error) if error.kind() == io::ErrorKind::NotConnected => {
            Err(io::ErrorKind::WouldBlock.into())
        }
        Err(error) => Err(error),
    }
}

/// Buffer sizes must be set before the connection opens, when its window scale is fixed.
fn new_socket(config: &Config, target: SocketAddr) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(target), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    if let Some(size) = config.socket_receive_buffer {
        socket.set_recv_buffer_size(size)?;
    }
    if let Some(size) = config.socket_send_buffer {
        socket.set_send_buffer_size(size)?;
    }
    Ok(socket)
}
