use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flintwire_runtime::{Body, Failure, Transport};
use rustix::io::Errno;

use super::nofollow;

/// A regular file, and how it was when it was opened.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub(crate) file: Arc<File>,
    pub(crate) stamp: Stamp,
    /// Whether its stamp [was settled](Stamp::is_settled) before anything was read.
    pub(super) was_settled: bool,
    pub(super) path: PathBuf,
    /// Dropped after `file`.
    closer: Option<Closer>,
}

/// Keeps the last close of a deleted file, which can take seconds, off the event loop.
#[derive(Debug)]
struct Closer(Option<Arc<File>>, Transport);

impl Drop for Closer {
    fn drop(&mut self) {
        if let Some(file) = self.0.take() {
            self.1.close_file(file);
        }
    }
}

impl OpenFile {
    /// Makes it safe to drop on the event loop.
    pub(super) fn with_deferred_close(mut self, transport: &Transport) -> Self {
        self.closer = Some(Closer(Some(self.file.clone()), transport.clone()));
        self
    }

    pub(super) fn open_blocking(path: PathBuf) -> Result<Self, Failure> {
        let opened = nofollow::open(&path).and_then(|file| match file.metadata()? {
            metadata if metadata.is_file() => Ok((Arc::new(file), Stamp::of(&metadata))),
            _ => Err(io::Error::other("it is not a regular file")),
        });
        let (file, stamp) = opened.map_err(|error| io_failure("open", &path, &error))?;
        Ok(Self {
            file,
            stamp,
            was_settled: stamp.is_settled(),
            path,
            closer: None,
        })
    }

    /// Whether it has been neither written, renamed, replaced nor deleted since.
    pub(super) fn is_current(&self) -> bool {
        let metadata = self.file.metadata();
        metadata.is_ok_and(|now| now.nlink() > 0 && Stamp::of(&now) == self.stamp)
    }

    pub(crate) fn body(&self, bytes: Range<u64>) -> Result<Body, Failure> {
        let len = self.stamp.len;
        if bytes.end > len {
            return Err(self.fault(format_args!(
                "too short: {len} bytes, for a block at {bytes:?}"
            )));
        }
        Ok(Body::file_range(self.file.clone(), bytes))
    }

    /// Blocks on the disk.
    pub(crate) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Failure> {
        (self.file.read_exact_at(buffer, offset)).map_err(|error| self.read_failure(error))
    }

    pub(crate) fn read_failure(&self, error: io::Error) -> Failure {
        io_failure("read", &self.path, &error)
    }

    pub(crate) fn fault(&self, what: impl std::fmt::Display) -> Failure {
        Failure::new(format_args!(
            "Failed to read file: {}: {what}",
            self.path.display()
        ))
    }
}

pub(crate) fn io_failure(verb: &str, path: &Path, error: &io::Error) -> Failure {
    let text = |cause: &dyn std::fmt::Display| {
        format!("Failed to {verb} file: {}: {cause}", path.display())
    };
    match Errno::from_io_error(error) {
        _ if is_shortage(error) => Failure::overloaded(text(error)),
        Some(Errno::LOOP) => Failure::new(text(&"it is a link")),
        _ => Failure::new(text(error)),
    }
}

/// A shortage of descriptors or memory passes, so it must not reach a client as a final answer.
pub(super) fn is_shortage(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS))
        || matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::WouldBlock)
}

/// One version of one file. Any change moves the change time, which no program can set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    changed: Duration,
    pub(crate) len: u64,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let seconds = metadata.ctime().try_into().unwrap_or(0);
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            changed: Duration::new(seconds, metadata.ctime_nsec() as u32),
            len: metadata.len(),
        }
    }

    /// Whether a change from now on is sure to give another stamp. Until the file system's clock
    /// has ticked it may not, so nothing may be cached by it.
    pub(super) fn is_settled(&self) -> bool {
        let tick = match self.changed.subsec_nanos() {
            0 => Duration::from_secs(2),
            _ => Duration::from_millis(20),
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        now.is_ok_and(|now| now.saturating_sub(self.changed) >= tick)
    }
}
