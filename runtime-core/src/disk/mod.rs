//! Files, used so that a slow disk never stalls the event loop and cached data never pays for a
//! thread hop: each operation is tried from the kernel's caches first, and only then on a thread.

mod dir;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
pub(crate) mod os;

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use bytes::Bytes;
use rustix::io::Errno;

pub(crate) use self::dir::Dir;
use crate::Transport;

impl Transport {
    /// Reads exactly `len` bytes of `file` from `offset`: at once if they are in the page cache, and
    /// otherwise on a blocking thread.
    pub async fn read_file(&self, file: &Arc<File>, offset: u64, len: usize) -> io::Result<Bytes> {
        if offset.saturating_add(len as u64) > i64::MAX as u64 {
            return Err(too_short(offset, len as u64));
        }
        let mut buffer = vec![0; len];
        let cached = os::read_cached(file, &mut buffer, offset);
        if cached == len {
            return Ok(buffer.into());
        }
        let file = file.clone();
        self.blocking(move || {
            match file.read_exact_at(&mut buffer[cached..], offset + cached as u64) {
                Ok(()) => Ok(buffer.into()),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    Err(too_short(offset, len as u64))
                }
                Err(error) => Err(error),
            }
        })
        .await
    }

    /// Drops `file` without making the event loop wait. The last close of a deleted file frees its
    /// blocks, which can take seconds, so that one is left to a blocking thread.
    pub fn close_file(&self, file: Arc<File>) {
        if let Some(file) = Arc::into_inner(file)
            && !file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
        {
            self.runtime().spawn_blocking(Box::new(move || drop(file)));
        }
    }
}

/// Whether the process or the system has run out of descriptors or memory, which passes.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    let shortages = [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM];
    Errno::from_io_error(error).is_some_and(|errno| shortages.contains(&errno))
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
