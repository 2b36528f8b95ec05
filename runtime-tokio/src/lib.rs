//! Apache Spark's network stack on tokio. Start with [`transport`]; the rest is re-exported from
//! `flintwire-runtime`.
//!
//! | To | Start at |
//! |---|---|
//! | Make requests | [`Transport::connect`], [`Client`], [`Pool`] |
//! | Serve requests | [`Transport::listen`], [`Handler`], [`ChunkStreams`], [`transport_per_core`] |
//! | Serve and download files | [`FileServer`], [`Transport::download_file`] |
//! | Run and call named endpoints | [`rpc`] |
//! | Set limits, timeouts and security | [`Config`], [`SparkConf`], [`Security`] |
//!
//! ```
//! use flintwire_tokio::{Bytes, Client, Config, Failure, Handler};
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     async fn rpc(&self, _peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
//!         Ok(body)
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let transport = flintwire_tokio::transport(Config::default());
//!     let server = transport.listen("127.0.0.1:0", Echo).await?;
//!     let client = transport.connect(server.local_addr()).await?;
//!     assert_eq!(client.rpc("hello").await?, "hello");
//!     Ok(())
//! }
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

mod cores;

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use flintwire_runtime::runtime::{AsyncIo, BoxFuture, Listener, Runtime, Socket, WriteFd};
pub use flintwire_runtime::*;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, Interest};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

pub use self::cores::transport_per_core;

/// A transport on the current tokio runtime, which must have IO and time enabled.
///
/// # Panics
///
/// Outside a tokio runtime; [`transport_on`] works there.
pub fn transport(config: Config) -> Transport {
    transport_on(Handle::current(), config)
}

/// A transport on the given tokio runtime. Its futures can be awaited anywhere.
///
/// ```
/// use flintwire_tokio::{Config, transport_on};
///
/// let runtime = tokio::runtime::Runtime::new()?;
/// let transport = transport_on(runtime.handle().clone(), Config::default());
/// let server = futures::executor::block_on(transport.listen("127.0.0.1:0", ()))?;
/// futures::executor::block_on(transport.connect(server.local_addr()))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn transport_on(runtime: Handle, config: Config) -> Transport {
    Transport::new(Tokio(runtime), config)
}

/// Makes any tokio stream fit [`Transport::dial_over`] and [`Transport::accept_over`].
///
/// ```
/// use flintwire_tokio::{Config, socket, transport};
///
/// # #[tokio::main] async fn main() {
/// let (near, far) = tokio::io::duplex(4096);
/// let transport = transport(Config::default());
/// transport.accept_over(socket(far), ());
/// let client = transport.dial_over(socket(near), "in-memory:0", ());
/// assert!(client.rpc("refused by the empty handler").await.is_err());
/// # }
/// ```
pub fn socket(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> impl Socket {
    AsyncIo::new(stream.compat())
}

/// [`Body::reader`] for a tokio reader. See [`into_reader`] for an example.
pub fn body_from_reader(reader: impl AsyncRead + Send + 'static, len: u64) -> Body {
    Body::reader(reader.compat(), len)
}

/// A download or an upload as a tokio reader, for `tokio::io::copy` and the like.
///
/// ```
/// use flintwire_tokio::*;
///
/// struct Zeros;
///
/// impl Handler for Zeros {
///     async fn stream(&self, _: &Client, _: &str) -> Result<Body, Failure> {
///         Ok(body_from_reader(tokio::io::repeat(0), 1_000_000))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let transport = transport(Config::default());
/// let server = transport.listen("127.0.0.1:0", Zeros).await?;
/// let client = transport.connect(server.local_addr()).await?;
/// let mut reader = into_reader(client.download("zeros").await?);
/// assert_eq!(tokio::io::copy(&mut reader, &mut tokio::io::sink()).await?, 1_000_000);
/// # Ok(()) }
/// ```
pub fn into_reader(data: Incoming) -> impl AsyncBufRead + Send + Unpin {
    data.compat()
}

#[derive(Debug)]
struct Tokio(Handle);

impl Runtime for Tokio {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.0.spawn_blocking(job);
    }

    fn spawn_thread(&self, job: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        let runtime = self.0.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            let _context = runtime.enter();
            job();
        });
        thread.map(drop)
    }

    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        let _context = self.0.enter();
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }

    /// Unlike a plain wake, `yield_now` lets the runtime poll for IO first.
    fn yield_forever(&self) -> BoxFuture<'static, ()> {
        Box::pin(async {
            loop {
                tokio::task::yield_now().await;
            }
        })
    }

    fn socket(&self, stream: std::net::TcpStream) -> io::Result<Box<dyn Socket>> {
        let _context = self.0.enter();
        Ok(Box::new(Tcp(TcpStream::from_std(stream)?)))
    }

    fn listener(&self, listener: std::net::TcpListener) -> io::Result<Box<dyn Listener>> {
        let _context = self.0.enter();
        Ok(Box::new(Tcp(TcpListener::from_std(listener)?)))
    }
}

struct Tcp<T>(T);

impl Listener for Tcp<TcpListener> {
    fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<(std::net::TcpStream, SocketAddr)>> {
        let (stream, peer_addr) = ready!(self.0.poll_accept(cx))?;
        Poll::Ready(Ok((stream.into_std()?, peer_addr)))
    }
}

impl Socket for Tcp<TcpStream> {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<()>> {
        tokio_util::io::poll_read_buf(Pin::new(&mut self.0), cx, buffer).map_ok(drop)
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        segments: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let stream = Pin::new(&mut self.0);
        match segments {
            [segment] => stream.poll_write(cx, segment),
            _ => stream.poll_write_vectored(cx, segments),
        }
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }

    fn poll_write_fd(
        &mut self,
        cx: &mut Context<'_>,
        write: &mut WriteFd<'_>,
    ) -> Option<Poll<io::Result<usize>>> {
        let mut attempt = || loop {
            ready!(self.0.poll_write_ready(cx))?;
            match self.0.try_io(Interest::WRITABLE, || write(self.0.as_fd())) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        };
        Some(attempt())
    }
}
