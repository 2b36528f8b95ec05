//! Making TCP sockets, the same way on every runtime.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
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
    let attempt = async {
        let mut failure = no_address();
        for target in resolve(transport, &address).await? {
            match connect_to(transport, target).await {
                Ok(connected) => return Ok(connected),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    };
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
    bind_first(transport.config(), resolve(transport, address).await?)
}

/// Of a name's addresses a JVM dials only one, the first that is IPv4, so that is the one to bind.
/// The next is tried if this host lacks it, but not if its port is taken: a JVM would then reach
/// another program.
fn bind_first(config: &Config, mut targets: Vec<SocketAddr>) -> io::Result<TcpListener> {
    targets.sort_by_key(SocketAddr::is_ipv6);
    let mut outcome = Err(no_address());
    for target in targets {
        outcome = bind_to(config, target);
        if !matches!(&outcome, Err(error) if error.kind() != io::ErrorKind::AddrInUse) {
            break;
        }
    }
    outcome
}

fn bind_to(config: &Config, target: SocketAddr) -> io::Result<TcpListener> {
    let socket = new_socket(config, target)?;
    socket.set_reuse_address(true)?;
    if target.ip() == Ipv6Addr::UNSPECIFIED {
        // As in a JVM, `[::]` takes IPv4 too, whatever the system's default.
        socket.set_only_v6(false)?;
    }
    socket.bind(&target.into())?;
    socket.listen(config.backlog.try_into().unwrap_or(i32::MAX))?;
    Ok(socket.into())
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

async fn resolve(transport: &Transport, address: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(target) = address.parse() {
        return Ok(vec![target]);
    }
    let address = address.to_owned();
    let targets = transport.blocking(move || address.to_socket_addrs());
    Ok(targets.await?.collect())
}

fn no_address() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the name has no address")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_both_kinds_of_address_is_bound_where_a_jvm_dials_it() {
        let bind = |port: u16| {
            let targets =
                ["[::1]", "127.0.0.1"].map(|host| format!("{host}:{port}").parse().unwrap());
            bind_first(&Config::default(), targets.into())
        };
        let first = bind(0).unwrap();
        let address = first.local_addr().unwrap();
        assert_eq!(address.ip().to_string(), "127.0.0.1");
        assert_eq!(
            bind(address.port()).unwrap_err().kind(),
            io::ErrorKind::AddrInUse
        );
    }
}
