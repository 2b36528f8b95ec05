//! What flintwire needs from an async runtime. Only an adapter, or a user with a stream of their
//! own, needs this module.

use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

pub use futures::future::BoxFuture;
use futures::{AsyncRead, AsyncWrite};

/// An executor, its clock and its reactor.
pub trait Runtime: Debug + Send + Sync + 'static {
    /// Runs `task` in the background.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Another runtime for the socket and the tasks of a connection that has just been accepted. A
    /// server with one runtime for each core spreads its connections this way.
    fn for_connection(&self) -> Option<Arc<dyn Runtime>> {
        None
    }

    /// Runs `job` on a thread where it may block.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);

    /// Runs `job`, which may block and may never end, where the runtime's timers and sockets work.
    /// An adapter should start a thread for it, since the default takes a blocking thread for good.
    fn spawn_thread(&self, job: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        self.spawn_blocking(job);
        Ok(())
    }

    /// The time by the clock that [`sleep_until`](Self::sleep_until) follows.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Resolves at `deadline`.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()>;

    /// A future that yields for ever: each poll has the task polled again, after other tasks have run.
    /// A busy task keeps one, so that yielding allocates nothing.
    fn yield_forever(&self) -> BoxFuture<'static, ()> {
        Box::pin(std::future::poll_fn(|cx| {
            cx.waker().wake_by_ref();
            Poll::Pending
        }))
    }

    /// Adopts a non-blocking stream, which may still be connecting.
    fn socket(&self, stream: TcpStream) -> io::Result<Box<dyn Socket>>;

    /// Adopts a non-blocking listener.
    fn listener(&self, listener: TcpListener) -> io::Result<Box<dyn Listener>>;
}

/// A source of connections.
pub trait Listener: Send + 'static {
    /// Accepts the next connection.
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>>;
}

/// A byte stream in both directions. [`AsyncIo`] makes one of any `futures` stream.
pub trait Socket: Send + 'static {
    /// Appends to `buffer`, within its spare capacity. Appending nothing means the stream's end.
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<()>>;

    /// Writes a leading part of `segments`, and says how much.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        segments: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;

    /// Sends on what has been written, for a stream that buffers.
    fn poll_flush(&mut self, _cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Closes the writing side.
    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Calls `write` on the descriptor once it is writable, and again whenever that fails with
    /// `WouldBlock`. This is the way to `sendfile`; `None` says that there is no descriptor.
    fn poll_write_fd(
        &mut self,
        _cx: &mut Context<'_>,
        _write: &mut WriteFd<'_>,
    ) -> Option<Poll<io::Result<usize>>> {
        None
    }
}

/// A system call that writes to a descriptor.
pub type WriteFd<'a> = dyn FnMut(BorrowedFd<'_>) -> io::Result<usize> + 'a;

/// A [`Socket`] over any stream with the `futures` IO traits.
#[derive(Debug)]
pub struct AsyncIo<T>(T);

impl<T> AsyncIo<T> {
    /// Wraps `stream`.
    pub fn new(stream: T) -> Self {
        Self(stream)
    }

    /// The stream.
    pub fn get_ref(&self) -> &T {
        &self.0
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for AsyncIo<T> {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<()>> {
        // These traits need the space zeroed before every attempt, so it is kept small.
        const READ_SIZE: usize = 32 * 1024;
        let start = buffer.len();
        buffer.resize(buffer.capacity().min(start + READ_SIZE), 0);
        let read = Pin::new(&mut self.0).poll_read(cx, &mut buffer[start..]);
        buffer.truncate(match read {
            Poll::Ready(Ok(len)) => start + len,
            _ => start,
        });
        read.map_ok(drop)
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        segments: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, segments)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(cx)
    }
}
