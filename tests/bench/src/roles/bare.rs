//! The ceiling: the same bytes over blocking sockets, batched, with no framing, matching or runtime.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::Load;
use crate::meter::Meter;
use crate::shuffle_files::Shuffle;

/// The size of an RPC's header, and of a chunk request.
pub(super) const HEADER: usize = 21;

const BUFFER: usize = 256 * 1024;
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
    let mut meter = Meter::new(load.seconds);
    let mut batches = VecDeque::new();
    let (mut due, mut received) = (load.in_flight, 0);
    loop {
        if due > 0 {
            batches.push_back((Instant::now(), due));
            socket.write_all(&requests[..due * request_len])?;
        }
        let len = socket.read(buffer)?;
        ensure!(len > 0, "the server closed");
        (due, received) = ((received + len) / answer_len, (received + len) % answer_len);

        let mut answered = due;
        while let Some((sent, waiting)) = batches.front_mut().filter(|_| answered > 0) {
            let count = answered.min(*waiting);
            if meter.finished(*sent, count as u64).is_none() {
                return meter.report();
            }
            (answered, *waiting) = (answered - count, *waiting - count);
            if *waiting == 0 {
                batches.pop_front();
            }
        }
    }
}

fn accept() -> Result<TcpStream> {
    let listener = TcpListener::bind(super::LOOPBACK)?;
    super::announce(listener.local_addr()?);
    let (socket, _) = listener.accept()?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
