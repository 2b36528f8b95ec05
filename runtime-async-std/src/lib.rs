//! Apache Spark's network stack on async-std. Start with [`transport`]; the rest is re-exported from
//! `flintwire-runtime`.
//!
//! async-std is discontinued upstream. This adapter is for programs that already run on it, and
//! nothing else in flintwire depends on it.
//!
//! | To | Start at |
//! |---|---|
//! | Make requests | [`Transport::connect`], [`Client`], [`Pool`] |
//! | Serve requests | [`Transport::listen`], [`Handler`], [`ChunkStreams`] |
//! | Serve and download files | [`FileServer`], [`Transport::download_file`] |
//! | Run and call named endpoints | [`rpc`] |
//! | Set limits, timeouts and security | [`Config`], [`SparkConf`], [`Security`] |
//!
//! ```
//! use flintwire_async_std::{Bytes, Client, Config, Failure, Handler};
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     async fn rpc(&self, _peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
//!         Ok(body)
//!     }
//! }
//!
//! async_std::task::block_on(async {
//!     let transport = flintwire_async_std::transport(Config::default());
//!     let server = transport.listen("127.0.0.1:0", Echo).await?;
//!     let client = transport.connect(server.local_addr()).await?;
//!     assert_eq!(client.rpc("hello").await?, "hello");
//!     Ok::<(), Box<dyn std::error::Error>>(())
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Features
//!
//! | Feature | On by default | Adds |
//! |---|---|---|
//! | `auth` | Yes | SASL, and AES with a shared secret |
//! | `tls` | Yes | TLS, with PEM files and PKCS#12 stores |
//! | `serde` | Yes | Typed RPC payloads |
//! | `deploy` | No | The messages of Spark's standalone Master and Worker, as Rust types |
//! | `tower` | No | Clients and endpoint references as tower services, and a service as a handler |

use std::io::{self, IoSlice, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use async_io::{Async, Timer};
use flintwire_runtime::runtime::{AsyncIo, BoxFuture, Listener, Runtime, Socket, WriteFd};
pub use flintwire_runtime::*;
use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};

/// A transport on async-std's global executor.
pub fn transport(config: Config) -> Transport {
    Transport::new(AsyncStd, config)
}

/// Makes any async-std stream fit [`Transport::dial_over`] and [`Transport::accept_over`].
///
/// ```
/// use async_std::os::unix::net::UnixStream;
/// use flintwire_async_std::{Config, Error, socket, transport};
///
/// let (near, far) = UnixStream::pair()?;
/// let transport = transport(Config::default());
/// transport.accept_over(socket(far), ());
/// let client = transport.dial_over(socket(near), "local:0", ());
/// let answer = async_std::task::block_on(client.rpc("refused by the empty handler"));
/// assert!(matches!(answer, Err(Error::Remote(_))));
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn socket(
    stream: impl async_std::io::Read + async_std::io::Write + Unpin + Send + 'static,
) -> impl Socket {
    AsyncIo::new(stream)
}

#[derive(Debug)]
struct AsyncStd;

impl Runtime for AsyncStd {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        async_std::task::spawn(task);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        async_std::task::spawn_blocking(job);
    }

    fn spawn_thread(&self, job: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        std::thread::Builder::new().spawn(job).map(drop)
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            Timer::at(deadline).await;
        })
    }

    fn socket(&self, stream: TcpStream) -> io::Result<Box<dyn Socket>> {
        Ok(Box::new(Tcp::new(stream)?))
    }

    fn listener(&self, listener: TcpListener) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(Tcp::new(listener)?))
    }
}

/// On async-std's reactor directly, since its own sockets do not tell when they are writable.
struct Tcp<T> {
    io: Async<T>,
    /// Whether the latest read left nothing behind, so that another would be a wasted system call.
    is_drained: bool,
}

impl<T: AsFd> Tcp<T> {
    fn new(io: T) -> io::Result<Self> {
        Ok(Self {
            io: Async::new_nonblocking(io)?,
            is_drained: false,
        })
    }

    fn retry<R>(
        &self,
        cx: &mut Context<'_>,
        wait: fn(&Async<T>, &mut Context<'_>) -> Poll<io::Result<()>>,
        mut attempt: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        loop {
            match attempt(self.io.get_ref()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ready!(wait(&self.io, cx))?
                }
                result => return Poll::Ready(result),
            }
        }
    }
}

impl Listener for Tcp<TcpListener> {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        self.retry(cx, Async::poll_readable, TcpListener::accept)
    }
}

impl Socket for Tcp<TcpStream> {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<()>> {
        if self.is_drained {
            ready!(self.io.poll_readable(cx))?;
        }
        let read = self.retry(cx, Async::poll_readable, |stream| {
            recv(stream, spare_capacity(buffer), RecvFlags::empty())?;
            Ok(())
        });
        self.is_drained = buffer.len() < buffer.capacity();
        read
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        segments: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.retry(cx, Async::poll_writable, |mut stream| {
            stream.write_vectored(segments)
        })
    }

    fn poll_shutdown(&mut self, _cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.io.get_ref().shutdown(Shutdown::Write))
    }

    fn poll_write_fd(
        &mut self,
        cx: &mut Context<'_>,
        write: &mut WriteFd<'_>,
    ) -> Option<Poll<io::Result<usize>>> {
        Some(self.retry(cx, Async::poll_writable, |stream| write(stream.as_fd())))
    }
}
