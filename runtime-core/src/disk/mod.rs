//! Files, used so that a slow disk never stalls the event loop and cached data never pays for a
//! thread hop: each operation is tried from the kernel's caches first, and only then on a thread.
//!
//! overlayfs, FUSE and NFS cannot be asked for cached data only. There a thread has to look, so it
//! looks at much at a time.

mod dir;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
pub(crate) mod os;
mod queue;

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

pub(crate) use self::dir::Dir;
pub(crate) use self::queue::BodyFile;
pub use self::queue::{DiskJob, JobOutcome, ReadQueue};
use crate::Transport;

impl Transport {
    /// Reads exactly `len` bytes of `file` from `offset`: at once if they are in the page cache, and
    /// otherwise on a blocking thread.
    pub(crate) async fn read_file(
        &self,
        file: &BodyFile,
        offset: u64,
        len: usize,
    ) -> io::Result<Bytes> {
        let mut buffer = vec![0; len];
        let cached = file.on_event_loop();
        let cached = cached.map_or(0, |file| os::read_cached(file, &mut buffer, offset));
        if cached == len {
            return Ok(buffer.into());
        }
        let read = move |file: &File| finish_read(file, offset, buffer, cached);
        file.clone().blocking(self.clone(), read).await?
    }

    /// Drops `file` without making the event loop wait. The last close of a deleted file frees its
    /// blocks, which can take seconds, so that one is left to a blocking thread.
    pub(crate) fn close_file(&self, file: Arc<File>) {
        if let Some(file) = Arc::into_inner(file)
            && !file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
        {
            self.runtime().spawn_blocking(Box::new(move || drop(file)));
        }
    }
}

/// How much of a file range was lately in the page cache. `sendfile` cannot decline to wait for a
/// disk, so it is only given such a part.
#[derive(Clone, Copy)]
pub(crate) struct CachedPrefix {
    len: u64,
    seen_at: Instant,
}

impl CachedPrefix {
    /// Pages that have just been used are the last that the kernel evicts.
    const LASTS: Duration = Duration::from_secs(1);

    pub(crate) fn new(len: u64) -> Self {
        let seen_at = Instant::now();
        Self { len, seen_at }
    }

    /// How many bytes from `offset` on can still be relied on, if any.
    pub(crate) fn after(self, offset: u64) -> Option<u64> {
        (offset < self.len && self.seen_at.elapsed() < Self::LASTS).then(|| self.len - offset)
    }
}

/// The cache fills and empties in long runs, so a few bytes speak for a range.
pub(crate) fn looks_cached(file: &File, start: u64, len: u64) -> bool {
    const PROBE_STEP: usize = 256 * 1024;
    let mut probes = (0..len).step_by(PROBE_STEP).chain([len - 1]);
    probes.all(|offset| os::read_cached(file, &mut [0], start.saturating_add(offset)) == 1)
}

/// For a range that [looks cached](looks_cached). The call that declines to wait for a disk needs its
/// buffer zeroed, which for a large read costs more than the probes.
pub(crate) fn read_unzeroed(file: &File, start: u64, len: usize) -> Option<Bytes> {
    let mut piece = Vec::with_capacity(len);
    rustix::io::pread(file, spare_capacity(&mut piece), start).ok()?;
    (piece.len() == len).then(|| piece.into())
}

/// Brings a range into the page cache, and says how much of its start is there. A file that is too
/// short is left for [`check_range`] to report. This blocks.
pub(crate) fn fill_cache_or_fail(file: &File, start: u64, len: u64) -> io::Result<u64> {
    let filled = os::fill_cache(file, start, len);
    // Filling also stops where `sendfile` does not work, so only a read shows a fault of the file.
    if filled < len && start + filled < i64::MAX as u64 {
        file.read_at(&mut [0], start + filled)?;
    }
    Ok(filled)
}

/// Fills `buffer`, whose first `done` bytes have been read, with the file from `start`. This blocks.
pub(crate) fn finish_read(
    file: &File,
    start: u64,
    mut buffer: Vec<u8>,
    done: usize,
) -> io::Result<Bytes> {
    let len = buffer.len() as u64;
    if start.saturating_add(len) > i64::MAX as u64 {
        return Err(too_short(start, len));
    }
    match file.read_exact_at(&mut buffer[done..], start + done as u64) {
        Ok(()) => Ok(buffer.into()),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(too_short(start, len)),
        Err(error) => Err(error),
    }
}

/// Whether an error says that descriptors, memory or places in a queue have run out. That passes, so
/// answer with [`Failure::overloaded`](crate::Failure::overloaded), which Spark retries.
pub fn is_shortage(error: &io::Error) -> bool {
    use io::ErrorKind::{OutOfMemory, WouldBlock};
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS))
        || matches!(error.kind(), OutOfMemory | WouldBlock)
}

pub(crate) fn check_range(file: &File, start: u64, len: u64) -> io::Result<()> {
    // Reading nothing needs no disk, and still fails if the file is not open for reading.
    file.read_at(&mut [], 0)?;
    match file.metadata()?.len() >= start + len {
        true => Ok(()),
        false => Err(too_short(start, len)),
    }
}

fn too_short(start: u64, len: u64) -> io::Error {
    io::Error::new(
        io::ErrorKind::UnexpectedEof,
        format!("the file is too short for {len} bytes at offset {start}"),
    )
}
