//! The ceiling: the same bytes over blocking sockets, batched, with no framing, matching or runtime.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::{TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::time::Instant;

use anyhow::{Result, ensure};
use rustix::event::epoll;

use super::Load;
use crate::contender::Contender;
use crate::meter::Meter;

/// The size of an RPC's header, and of a chunk request.
pub(super) const HEADER: usize = 21;

pub(super) const BUFFER: usize = 256 * 1024;
pub(super) const PAGE: usize = 4096;

pub(super) fn echo(contender: Contender) -> Result<()> {
    let mut socket = accept()?;
    let (wait, mut buffer) = (waiter(contender, &socket)?, vec![0; BUFFER]);
    while let len @ 1.. = wait().and_then(|()| Ok(socket.read(&mut buffer)?))? {
        socket.write_all(&buffer[..len])?;
    }
    Ok(())
}

/// What comes before each read: nothing, or the `epoll_wait` that any event loop needs.
fn waiter(contender: Contender, socket: &TcpStream) -> Result<impl Fn() -> Result<()> + use<>> {
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let uses_epoll = contender == Contender::BareEpoll;
    if uses_epoll {
        epoll::add(
            &poller,
            socket,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )?;
    }
    Ok(move || {
        if uses_epoll {
            epoll::wait(&poller, &mut [MaybeUninit::uninit()], None)?;
        }
        Ok(())
    })
}

/// Sends as many requests, in one write, as the latest read answered.
pub(super) fn ask(contender: Contender, load: &Load) -> Result<()> {
    let mut socket = TcpStream::connect(load.server)?;
    socket.set_nodelay(true)?;
    let (wait, frame_len) = (waiter(contender, &socket)?, HEADER + load.size);
    let (requests, mut buffer) = (
        vec![0; frame_len * load.in_flight],
        vec![0; BUFFER + 2 * PAGE],
    );
    // Some AMD processors copy slowly to an address just past the source's place in its page, which
    // is where the allocator puts a large buffer.
    let half_a_page_in = buffer.as_ptr().align_offset(PAGE) + PAGE / 2;
    let buffer = &mut buffer[half_a_page_in..][..BUFFER];
    let mut pipeline = Pipeline::new(load, frame_len);
    loop {
        socket.write_all(&requests[..pipeline.send() * frame_len])?;
        wait()?;
        let len = socket.read(buffer)?;
        ensure!(len > 0, "the server closed");
        if pipeline.receive(len).is_break() {
            return pipeline.report();
        }
    }
}

/// Times requests by counting the bytes of their answers.
pub(super) struct Pipeline {
    meter: Meter,
    answer_len: usize,
    /// When each batch was sent, and how many of its requests are unanswered.
    batches: VecDeque<(Instant, usize)>,
    /// How many requests to send next.
    due: usize,
    /// How much of the next answer has come.
    received: usize,
}

impl Pipeline {
    pub(super) fn new(load: &Load, answer_len: usize) -> Self {
        Self {
            meter: Meter::new(load.seconds),
            answer_len,
            batches: VecDeque::new(),
            due: load.in_flight,
            received: 0,
        }
    }

    /// Gives the number of requests to write now.
    pub(super) fn send(&mut self) -> usize {
        if self.due > 0 {
            self.batches.push_back((Instant::now(), self.due));
        }
        self.due
    }

    /// Takes the length of a read, and breaks when it is time to stop.
    pub(super) fn receive(&mut self, len: usize) -> ControlFlow<()> {
        let total = self.received + len;
        (self.due, self.received) = (total / self.answer_len, total % self.answer_len);
        let mut answered = self.due;
        while let Some((sent, waiting)) = self.batches.front_mut().filter(|_| answered > 0) {
            let count = answered.min(*waiting);
            if self.meter.finished(*sent, count as u64).is_none() {
                return ControlFlow::Break(());
            }
            (answered, *waiting) = (answered - count, *waiting - count);
            if *waiting == 0 {
                self.batches.pop_front();
            }
        }
        ControlFlow::Continue(())
    }

    pub(super) fn report(&self) -> Result<()> {
        self.meter.report()
    }
}

pub(super) fn accept() -> Result<TcpStream> {
    let listener = TcpListener::bind(super::LOOPBACK)?;
    super::announce(listener.local_addr()?);
    let (socket, _) = listener.accept()?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
