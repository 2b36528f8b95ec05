//! The ceiling: the same bytes over blocking sockets, batched, with no framing, matching or runtime.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use rustix::buffer::spare_capacity;

use super::Load;
use crate::meter::Meter;
use crate::shuffle_files::Shuffle;

/// The size of an RPC's header, and of a chunk request.
pub(super) const HEADER: usize = 21;

pub(super) const BUFFER: usize = 256 * 1024;
const PAGE: usize = 4096;

pub(super) fn echo() -> Result<()> {
    let mut socket = accept()?;
    let mut buffer = vec![0; BUFFER];
    while let len @ 1.. = socket.read(&mut buffer)? {
        socket.write_all(&buffer[..len])?;
    }
    Ok(())
}

/// Answers each request with the next block, from files that stay open.
pub(super) fn serve_blocks(local_dir: &Path) -> Result<()> {
    let shuffle = Shuffle::LARGE;
    let files = (0..shuffle.maps)
        .map(|map| File::open(shuffle.data_file(local_dir, map)))
        .collect::<Result<Vec<_>, _>>()?;
    let mut socket = accept()?;
    for (map, partition) in shuffle.blocks().cycle() {
        socket.read_exact(&mut [0; HEADER])?;
        let mut offset = u64::from(partition) * shuffle.block_size as u64;
        let end = offset + shuffle.block_size as u64;
        while let left @ 1.. = (end - offset) as usize {
            ensure!(
                rustix::fs::sendfile(&socket, &files[map as usize], Some(&mut offset), left)? > 0,
                "short file"
            );
        }
    }
    Ok(())
}

/// Keeps each block in memory of its own until it is whole, as a client must.
pub(super) fn fetch_blocks(load: &Load) -> Result<()> {
    let mut socket = TcpStream::connect(load.server)?;
    socket.set_nodelay(true)?;
    socket.write_all(&vec![0; HEADER * load.in_flight])?;
    let (mut meter, start) = (Meter::new(load.seconds), Instant::now());
    while meter.finished(start, 1).is_some() {
        // It starts half a page in, for the reason given in `ask`.
        let mut block = Vec::with_capacity(PAGE / 2 + load.size);
        block.resize(PAGE / 2, 0);
        while block.len() < block.capacity() {
            let len = rustix::io::read(&socket, spare_capacity(&mut block))?;
            ensure!(len > 0, "the server closed");
        }
        socket.write_all(&[0; HEADER])?;
    }
    meter.report()
}

/// Sends as many requests, in one write, as the latest read answered.
pub(super) fn ask(load: &Load, request_len: usize, answer_len: usize) -> Result<()> {
    let mut socket = TcpStream::connect(load.server)?;
    socket.set_nodelay(true)?;
    let (requests, mut buffer) = (
        vec![0; request_len * load.in_flight],
        vec![0; BUFFER + 2 * PAGE],
    );
    // Some AMD processors copy slowly to an address just past the source's place in its page, which
    // is where the allocator puts a large buffer.
    let half_a_page_in = buffer.as_ptr().align_offset(PAGE) + PAGE / 2;
    let buffer = &mut buffer[half_a_page_in..][..BUFFER];
    let mut pipeline = Pipeline::new(load, answer_len);
    loop {
        socket.write_all(&requests[..pipeline.send() * request_len])?;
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
