//! For systems without Linux's calls: nothing counts as cached, so every file goes by a thread.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;

pub(crate) fn read_cached(_file: &File, _buffer: &mut [u8], _offset: u64) -> usize {
    0
}

pub(crate) fn fill_cache(_file: &File, _start: u64, _len: u64) -> u64 {
    0
}

pub(super) fn open_beneath(
    _dir: &File,
    _path: &Path,
    _flags: rustix::fs::OFlags,
    _cached_only: bool,
) -> Option<io::Result<File>> {
    None
}

pub(crate) fn sendfile(
    _socket: BorrowedFd<'_>,
    _file: &File,
    _offset: u64,
    _len: usize,
) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn send_more(socket: BorrowedFd<'_>, segments: &[IoSlice<'_>]) -> io::Result<usize> {
    Ok(rustix::io::writev(socket, segments)?)
}

/// Only a reset shows before the input has been read to its end.
pub(crate) const PEER_CLOSED: rustix::event::PollFlags = rustix::event::PollFlags::HUP;
