//! Moves bytes between the socket and the session.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use flintwire_protocol::connection::Transmit;
use parking_lot::MutexGuard;
use rustix::event::{PollFd, Timespec};

use super::read_buffer::{ReadBuffers, Received};
use crate::client::{ConnectionGuard, SharedConnection};
use crate::disk::os;
use crate::payload::{PayloadToken, Produced};
use crate::runtime::Socket;

const MAX_SEGMENTS: usize = 64;

/// Bounds the writes of one pass, however small a slow payload makes them.
const MAX_WRITES: usize = 32;

pub(crate) struct SocketIo {
    socket: Box<dyn Socket>,
    /// Whether it is the runtime's own, which any thread may write to.
    pub(crate) is_tcp: bool,
    /// What the session said when the connection's task last asked.
    pub(crate) wants_read: bool,
    sendfile: bool,
    pub(super) buffers: ReadBuffers,
    /// The session's next output, cloned so that it can be written without the lock.
    segments: Vec<Bytes>,
    /// The payload that is being sent.
    payload: Option<PayloadToken>,
    /// Whether the latest write found the socket or the payload not ready.
    pub(super) is_blocked: bool,
    is_unflushed: bool,
    /// Reported once the input is used up, since the peer's last message may explain it.
    write_error: Option<io::Error>,
}

/// What a read came to.
pub(super) enum Input {
    Bytes(Received),
    /// The socket has nothing for now.
    Empty,
    /// There is no room, so the socket was not asked.
    HeldBack,
    End,
    Failed(io::Error),
}

impl Input {
    /// Gives the number of bytes.
    pub(super) fn deliver(self, state: &mut ConnectionGuard<'_>, now: Instant) -> usize {
        match self {
            Self::Bytes(bytes) => {
                let len = bytes.as_ref().len();
                state.session.handle_input(bytes, now);
                return len;
            }
            Self::End => state.session.handle_eof(),
            Self::Failed(error) => state.session.handle_io_error(&error),
            Self::Empty | Self::HeldBack => {}
        }
        0
    }
}

impl SocketIo {
    pub(super) fn new(socket: Box<dyn Socket>, is_tcp: bool, sendfile: bool) -> Self {
        Self {
            socket,
            is_tcp,
            wants_read: false,
            sendfile,
            buffers: ReadBuffers::default(),
            segments: Vec::new(),
            payload: None,
            is_blocked: false,
            is_unflushed: false,
            write_error: None,
        }
    }

    #[inline(always)]
    pub(super) fn read(&mut self, cx: &mut Context<'_>) -> Input {
        if !self.wants_read {
            self.buffers.hold_back();
            return Input::HeldBack;
        }
        let input = match (self.buffers).fill(|buffer| self.socket.poll_read(cx, buffer)) {
            Poll::Ready(Ok(bytes)) if !bytes.as_ref().is_empty() => return Input::Bytes(bytes),
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {
                return Input::Bytes(Received::Owned(BytesMut::new()));
            }
            Poll::Ready(Ok(_)) => Input::End,
            Poll::Ready(Err(error)) => Input::Failed(error),
            Poll::Pending => Input::Empty,
        };
        self.write_error.take().map_or(input, Input::Failed)
    }

    /// Writes until the socket or the session has no more, or `budget` is spent. Gives the number of
    /// bytes, of which there may be one write's worth whatever the budget.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut ConnectionGuard<'_>,
        budget: usize,
        now: Instant,
    ) -> usize {
        let mut written = 0;
        for _ in 0..MAX_WRITES {
            if self.write_error.is_some() {
                break;
            } else if !self.is_unflushed && !state.session.may_have_output() {
                self.is_blocked = false;
                return written;
            }
            let step = self.poll_write_next(cx, state, now);
            self.is_blocked = step.is_pending();
            match step {
                Poll::Ready(Ok(Some(len))) => written += len,
                Poll::Ready(Ok(None)) | Poll::Pending => return written,
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
                Poll::Ready(Err(error)) => {
                    self.write_error = Some(error);
                    state.session.handle_hangup();
                }
            }
            if written > budget {
                break;
            }
        }
        // There may be nothing left but to flush, so the task must come back.
        written.max(budget)
    }

    /// Whether there is output that the socket has not refused.
    #[inline(always)]
    pub(crate) fn has_work(&self, state: &mut ConnectionGuard<'_>, now: Instant) -> bool {
        !self.is_blocked && state.session.poll_transmit(now).is_some()
    }

    pub(super) fn check_for_hangup(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut ConnectionGuard<'_>,
    ) {
        let check = || self.socket.poll_write_fd(cx, &mut count_hangups);
        if state.session.poll_hangup_check()
            && let Some(Poll::Ready(Ok(1..))) = MutexGuard::unlocked(state, check)
        {
            state.session.handle_hangup();
        }
    }

    /// Writes what is left, closes the writing side, and waits for the peer to do the same.
    pub(super) async fn linger(mut self, shared: &SharedConnection) -> io::Result<()> {
        let now = shared.transport.now();
        while poll_fn(|cx| self.poll_write_next(cx, &mut shared.lock(), now))
            .await?
            .is_some()
        {}
        poll_fn(|cx| self.socket.poll_shutdown(cx)).await?;
        let mut discarded = Vec::with_capacity(1024);
        poll_fn(|cx| {
            discarded.clear();
            ready!(self.socket.poll_read(cx, &mut discarded))?;
            if discarded.is_empty() {
                return Poll::Ready(Ok(()));
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    /// Takes one step, and gives the bytes that it wrote; `None` once all is written and flushed.
    fn poll_write_next(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut ConnectionGuard<'_>,
        now: Instant,
    ) -> Poll<io::Result<Option<usize>>> {
        let sendfile = self.sendfile && !state.session.is_encrypted();
        let written = match state.session.poll_transmit(now) {
            None if !self.is_unflushed => return Poll::Ready(Ok(None)),
            None => {
                ready!(MutexGuard::unlocked(state, || self.socket.poll_flush(cx)))?;
                self.is_unflushed = false;
                return Poll::Ready(Ok(None));
            }
            Some(Transmit::Bytes {
                segments,
                next_payload,
                ..
            }) => {
                let more = sendfile && next_payload.is_some_and(PayloadToken::is_file);
                self.segments
                    .extend(segments.iter().take(MAX_SEGMENTS).cloned());
                ready!(MutexGuard::unlocked(state, || self.poll_write_segments(cx, more)))?
            }
            Some(Transmit::Payload {
                token,
                offset,
                remaining,
                direct,
                ..
            }) => {
                let payload = token.take().or_else(|| self.payload.take());
                let mut payload = payload.expect("an unfinished payload is kept here");
                let socket = (direct && sendfile).then_some(&mut *self.socket);
                let produced = MutexGuard::unlocked(state, || {
                    payload.poll_produce(cx, socket, (offset, remaining))
                });
                if !matches!(&produced, Poll::Ready(Ok(piece)) if piece.len() as u64 == remaining) {
                    self.payload = Some(payload);
                }
                match produced {
                    Poll::Pending => {
                        ready!(MutexGuard::unlocked(state, || self.socket.poll_flush(cx)))?;
                        return Poll::Pending;
                    }
                    Poll::Ready(Ok(Produced::Written(len))) => len,
                    Poll::Ready(Ok(Produced::Read(piece))) => {
                        state.session.feed_payload(piece);
                        0
                    }
                    Poll::Ready(Err(error)) => {
                        state.session.fail_payload(&error);
                        0
                    }
                }
            }
        };
        state.session.handle_written(written, now);
        Poll::Ready(Ok(Some(written)))
    }

    fn poll_write_segments(&mut self, cx: &mut Context<'_>, more: bool) -> Poll<io::Result<usize>> {
        let socket = &mut self.socket;
        let mut write = |slices: &[IoSlice<'_>]| {
            let corked =
                more.then(|| socket.poll_write_fd(cx, &mut |fd| os::send_more(fd, slices)));
            (corked.flatten()).unwrap_or_else(|| socket.poll_write(cx, slices))
        };
        let written = match &self.segments[..] {
            [segment] => write(&[IoSlice::new(segment)]),
            segments => write(&Vec::from_iter(
                segments.iter().map(|segment| IoSlice::new(segment)),
            )),
        };
        self.segments.clear();
        match ready!(written)? {
            0 => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            len => {
                // An error comes again with the next flush.
                self.is_unflushed = !matches!(self.socket.poll_flush(cx), Poll::Ready(Ok(())));
                Poll::Ready(Ok(len))
            }
        }
    }
}

/// One if the peer has closed or reset the socket, and otherwise zero.
fn count_hangups(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut probe = [PollFd::new(&socket, os::PEER_CLOSED)];
    Ok(rustix::event::poll(&mut probe, Some(&Timespec::default()))?)
}
