//! The system calls that ask for cached data only, and those that skip a copy.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, ReadWriteFlags};
use rustix::net::{SendAncillaryBuffer, SendFlags};

const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// Reads as much of the start of `buffer` as needs no disk. Errors are left for a blocking read to
/// find.
pub(crate) fn read_cached(file: &File, buffer: &mut [u8], offset: u64) -> usize {
    // To the system call, the largest offset means "the file's own position".
    if i64::try_from(offset).is_err() {
        return 0;
    }
    match rustix::io::preadv2(
        file,
        &mut [IoSliceMut::new(buffer)],
        offset,
        ReadWriteFlags::NOWAIT,
    ) {
        Ok(len) => len,
        // tmpfs does not take the flag, and has no disk to wait for.
        Err(Errno::OPNOTSUPP)
            if rustix::fs::fstatfs(file).is_ok_and(|fs| fs.f_type == TMPFS_MAGIC) =>
        {
            file.read_at(buffer, offset).unwrap_or(0)
        }
        Err(_) => 0,
    }
}

/// Brings a range into the page cache without copying it, and says how much of its start is there.
/// Errors are left for a read to find. This blocks.
pub(crate) fn fill_cache(file: &File, start: u64, len: u64) -> u64 {
    let (sink, mut offset) = (File::options().write(true).open("/dev/null"), start);
    while let (Ok(sink), left @ 1..) = (&sink, len - (offset - start))
        && let Ok(1..) = rustix::fs::sendfile(sink, file, Some(&mut offset), left as usize)
    {}
    offset - start
}

/// Opens `path`, which the kernel keeps beneath `dir`. `cached_only` fails rather than wait for a disk.
pub(super) fn open_beneath(
    dir: &File,
    path: &Path,
    flags: OFlags,
    cached_only: bool,
) -> Option<io::Result<File>> {
    let mut resolve = ResolveFlags::BENEATH;
    resolve.set(ResolveFlags::CACHED, cached_only);
    match rustix::fs::openat2(dir, path, flags, Mode::empty(), resolve) {
        // A kernel before 5.6, or a sandbox that does not know the call.
        Err(Errno::NOSYS | Errno::PERM) => None,
        opened => Some(opened.map(File::from).map_err(Into::into)),
    }
}

pub(crate) fn sendfile(
    socket: BorrowedFd<'_>,
    file: &File,
    mut offset: u64,
    len: usize,
) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(socket, file, Some(&mut offset), len)?)
}

/// The event that tells of a peer's close before the input has been read to its end.
pub(crate) const PEER_CLOSED: rustix::event::PollFlags = rustix::event::PollFlags::RDHUP;

/// Writes `segments`, and lets them share a packet with what is written next.
pub(crate) fn send_more(socket: BorrowedFd<'_>, segments: &[IoSlice<'_>]) -> io::Result<usize> {
    let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
    Ok(rustix::net::sendmsg(
        socket,
        segments,
        &mut SendAncillaryBuffer::default(),
        flags,
    )?)
}
