//! Moves bytes between the socket and the core.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use flintwire_protocol::connection::Transmit;

use super::Core;
use super::payload::{Payload, Produced};
use super::read_buffer::ReadBuffers;
use crate::Transport;
use crate::disk::os;
use crate::runtime::Socket;

const MAX_SEGMENTS: usize = 64;

/// After this much, the other connections get a turn.
const WRITE_BUDGET: usize = 1024 * 1024;

/// Nor may tiny writes, of a trickling reader's say, go on for ever.
const MAX_WRITES: usize = 32;

pub(super) struct Wire {
    socket: Box<dyn Socket>,
    pub(super) buffers: ReadBuffers,
    /// Reported once the input is used up, since the peer's last words may explain it.
    write_error: Option<io::Error>,
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self {
            socket,
            buffers: ReadBuffers::default(),
            write_error: None,
        }
    }

    /// Reads once, if `has_room`. Says whether the core has news.
    pub(super) fn read(
        &mut self,
        cx: &mut Context<'_>,
        core: &mut Core,
        has_room: bool,
        now: Instant,
    ) -> bool {
        let read = match has_room && core.wants_read() {
            true => self.poll_read(cx, now),
            false => Poll::Pending,
        };
        let has_news = read.is_ready() || self.write_error.is_some();
        match (read, &self.write_error) {
            (Poll::Ready(Ok(input)), _) if !input.is_empty() => core.handle_input(input, now),
            (Poll::Ready(Err(error)), _) if error.kind() == io::ErrorKind::Interrupted => {}
            (_, Some(error)) => core.handle_io_error(error),
            (Poll::Ready(Err(error)), None) => core.handle_io_error(&error),
            (Poll::Ready(Ok(_)), None) => core.handle_eof(),
            (Poll::Pending, None) => {}
        }
        has_news
    }

    /// Writes until the socket or the core has no more, or the budget is spent. Says whether anything
    /// changed.
    pub(super) fn write(
        &mut self,
        cx: &mut Context<'_>,
        core: &mut Core,
        transport: &Transport,
        now: Instant,
    ) -> bool {
        let (mut written, mut steps) = (0, 0);
        while self.write_error.is_none() && written < WRITE_BUDGET && steps < MAX_WRITES {
            match self.poll_write_next(cx, core, transport, now) {
                Poll::Ready(Ok(Some(len))) => written += len,
                Poll::Ready(Ok(None)) | Poll::Pending => break,
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
                Poll::Ready(Err(error)) => self.write_error = Some(error),
            }
            steps += 1;
        }
        steps > 0
    }

    /// Closes the writing side and waits for the peer to do the same. Closing a socket with unread
    /// input resets it, which would destroy output that is still on its way.
    pub(super) async fn linger(
        &mut self,
        core: &mut Core,
        transport: &Transport,
    ) -> io::Result<()> {
        while poll_fn(|cx| self.poll_write_next(cx, core, transport, transport.now()))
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

    fn poll_read(&mut self, cx: &mut Context<'_>, now: Instant) -> Poll<io::Result<BytesMut>> {
        let (read, input) = (self.buffers).fill(now, |buffer| self.socket.poll_read(cx, buffer));
        read.map_ok(|()| input)
    }

    /// Takes one step, and gives the bytes that it wrote; `None` once all is written and flushed.
    fn poll_write_next(
        &mut self,
        cx: &mut Context<'_>,
        core: &mut Core,
        transport: &Transport,
        now: Instant,
    ) -> Poll<io::Result<Option<usize>>> {
        let sendfile = transport.config().sendfile && !core.is_encrypted();
        let written = match core.poll_transmit(now) {
            None => return self.socket.poll_flush(cx).map_ok(|()| None),
            Some(Transmit::Bytes {
                segments,
                next_payload,
                ..
            }) => {
                let more = sendfile
                    && next_payload.is_some_and(|payload| matches!(**payload, Payload::File(_)));
                ready!(self.poll_write_segments(cx, segments, more))?
            }
            Some(Transmit::Payload {
                token,
                offset,
                remaining,
                direct,
                ..
            }) => {
                let socket = (direct && sendfile).then_some(&mut *self.socket);
                match token.poll_produce(cx, transport, socket, (offset, remaining)) {
                    Poll::Pending => {
                        ready!(self.socket.poll_flush(cx))?;
                        return Poll::Pending;
                    }
                    Poll::Ready(Ok(Produced::Written(len))) => len,
                    Poll::Ready(Ok(Produced::Read(piece))) => {
                        core.feed_payload(piece);
                        0
                    }
                    Poll::Ready(Err(error)) => {
                        core.fail_payload(&error);
                        0
                    }
                }
            }
        };
        core.handle_written(written, now);
        Poll::Ready(Ok(Some(written)))
    }

    fn poll_write_segments(
        &mut self,
        cx: &mut Context<'_>,
        segments: &[Bytes],
        more: bool,
    ) -> Poll<io::Result<usize>> {
        let mut slices = [IoSlice::new(&[]); MAX_SEGMENTS];
        for (slice, segment) in slices.iter_mut().zip(segments) {
            *slice = IoSlice::new(segment);
        }
        let slices = &slices[..segments.len().min(MAX_SEGMENTS)];
        let corked = more
            .then(|| {
                self.socket
                    .poll_write_fd(cx, &mut |fd| os::send_more(fd, slices))
            })
            .flatten();
        match ready!(corked.unwrap_or_else(|| self.socket.poll_write(cx, slices)))? {
            0 => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            len => Poll::Ready(Ok(len)),
        }
    }
}
