//! Data on its way from a connection to whoever reads it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io};

use bytes::{Buf, Bytes};
use futures::{AsyncBufRead, AsyncRead, Stream};
use parking_lot::Mutex;

use crate::Error;
use crate::sync::{register, wake_unlocked};

/// How much may wait unread before the connection stops reading: two reads' worth.
const BUFFER: usize = 512 * 1024;

/// What holding a piece costs besides its bytes, so that tiny ones are bounded too.
const PIECE_OVERHEAD: usize = 64;

/// The data of a download or an upload as it arrives: a [`Stream`] of pieces, and an [`AsyncRead`].
///
/// It ends cleanly only after exactly [`len`](Self::len) bytes. Dropping it discards the rest.
///
/// A connection delivers in order, so once 512 KiB wait here unread, everything behind them on the connection
/// waits too. Read downloads concurrently, or in the order in which they were requested.
pub struct Incoming {
    pipe: Arc<Mutex<Pipe>>,
    len: u64,
    /// What a reader has left of the latest piece.
    current: Bytes,
    yielded_error: bool,
}

/// The connection's end of an [`Incoming`].
pub(crate) struct IncomingSender(Arc<Mutex<Pipe>>);

#[derive(Default)]
struct Pipe {
    pieces: VecDeque<Bytes>,
    weight: usize,
    end: Option<Result<(), Error>>,
    abandoned: bool,
    reader: Option<Waker>,
    driver: Option<Waker>,
}

impl Incoming {
    /// The length of all the data, as the peer announced it.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether that length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The next piece, or `None` at the end. Where pieces are cut means nothing.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Error> {
        poll_fn(|cx| self.poll_piece(cx)).await
    }

    /// All the data that is left, unless its announced length is over `limit`.
    pub async fn read_all(mut self, limit: usize) -> Result<Bytes, Error> {
        if self.len > limit as u64 {
            return Err(Error::DataTooLarge {
                len: self.len,
                limit,
            });
        }
        let mut all = Vec::new();
        while let Some(piece) = self.next_piece().await? {
            if piece.len() as u64 == self.len {
                return Ok(piece);
            }
            all.extend_from_slice(&piece);
        }
        Ok(all.into())
    }

    pub(crate) fn pipe(len: u64) -> (IncomingSender, Self) {
        let pipe = Arc::<Mutex<Pipe>>::default();
        (
            IncomingSender(pipe.clone()),
            Self {
                pipe,
                len,
                current: Bytes::new(),
                yielded_error: false,
            },
        )
    }

    /// An error stays, so that no later call can take the data for complete.
    fn poll_piece(&mut self, cx: &Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        if !self.current.is_empty() {
            return Poll::Ready(Ok(Some(std::mem::take(&mut self.current))));
        }
        let mut pipe = self.pipe.lock();
        if let Some(piece) = pipe.pieces.pop_front() {
            pipe.weight -= piece.len() + PIECE_OVERHEAD;
            let driver = if pipe.weight < BUFFER {
                pipe.driver.take()
            } else {
                None
            };
            wake_unlocked(driver, pipe);
            return Poll::Ready(Ok(Some(piece)));
        }
        if let Some(end) = &pipe.end {
            return Poll::Ready(end.clone().map(|()| None));
        }
        register(&mut pipe.reader, cx.waker());
        Poll::Pending
    }
}

impl Stream for Incoming {
    type Item = Result<Bytes, Error>;

    /// It ends after an error, or `collect` and `for_each` would spin. The other ways to read repeat it.
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.yielded_error {
            return Poll::Ready(None);
        }
        let piece = ready!(self.poll_piece(cx));
        self.yielded_error = piece.is_err();
        Poll::Ready(piece.transpose())
    }
}

impl AsyncBufRead for Incoming {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        this.current = ready!(this.poll_piece(cx))?.unwrap_or_default();
        Poll::Ready(Ok(&this.current))
    }

    fn consume(mut self: Pin<&mut Self>, len: usize) {
        self.current.advance(len);
    }
}

impl AsyncRead for Incoming {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let len = ready!(self.as_mut().poll_fill_buf(cx))?
            .len()
            .min(buffer.len());
        self.current.copy_to_slice(&mut buffer[..len]);
        Poll::Ready(Ok(len))
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let mut pipe = self.pipe.lock();
        let driver = pipe.driver.take();
        *pipe = Pipe {
            abandoned: true,
            ..Pipe::default()
        };
        wake_unlocked(driver, pipe);
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}

impl IncomingSender {
    /// Says whether anybody still wants the data.
    pub(crate) fn push(&self, piece: Bytes) -> bool {
        let mut pipe = self.0.lock();
        if pipe.abandoned {
            return false;
        }
        pipe.weight += piece.len() + PIECE_OVERHEAD;
        pipe.pieces.push_back(piece);
        wake_unlocked(pipe.reader.take(), pipe);
        true
    }

    /// If there is no room, the task is woken when there is.
    pub(crate) fn has_room(&self, cx: &Context<'_>) -> bool {
        let mut pipe = self.0.lock();
        let has_room = pipe.weight < BUFFER;
        if !has_room {
            register(&mut pipe.driver, cx.waker());
        }
        has_room
    }

    /// The first end counts.
    pub(crate) fn end(&self, end: Result<(), Error>) {
        let mut pipe = self.0.lock();
        pipe.end.get_or_insert(end);
        wake_unlocked(pipe.reader.take(), pipe);
    }
}

impl Drop for IncomingSender {
    fn drop(&mut self) {
        self.end(Err(Error::Discarded));
    }
}
