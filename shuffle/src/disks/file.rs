use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use flintwire_protocol::disks::{JobKind, MapRead};
use flintwire_runtime::{Body, DiskJob, Failure, ReadQueue, is_shortage};
use rustix::fs::{FileType, Stat, fstat};
use rustix::io::Errno;

use super::AppQueue;

/// A regular file, and how it was when it was opened. It may be dropped anywhere: its disk closes it.
#[derive(Debug)]
pub(crate) struct OpenFile {
    /// `None` only while it is being dropped.
    file: Option<Arc<File>>,
    pub(crate) stamp: Stamp,
    /// Whether its stamp [was settled](Stamp::is_settled) before anything was read.
    pub(crate) was_settled: bool,
    path: PathBuf,
    queue: Arc<FileQueue>,
}

#[derive(Debug)]
struct FileQueue {
    queue: AppQueue,
    is_local: bool,
}

impl AppQueue {
    /// Opens a file on this disk, and calls `read` in the same job.
    pub(crate) async fn read_file<T: Send + 'static>(
        &self,
        path: PathBuf,
        read: impl FnOnce(OpenFile) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (queue, to_open) = (self.clone(), path.clone());
        let outcome = self.run(JobKind::Read, move || read(queue.open_blocking(to_open)?));
        (outcome.await).map_err(|error| io_failure("read", &path, &error))?
    }

    /// Opens a file, from a job on this disk.
    pub(crate) fn open_blocking(self, path: PathBuf) -> Result<OpenFile, Failure> {
        let opened = (self.disk.open_dirs.open(&path)).and_then(|file| match fstat(&file)? {
            stat if FileType::from_raw_mode(stat.st_mode).is_file() => Ok((file, Stamp::of(&stat))),
            _ => Err(io::Error::other("it is not a regular file")),
        });
        let (file, stamp) = opened.map_err(|error| io_failure("open", &path, &error))?;
        let is_local = self.disk.is_local(&file, stamp.device);
        let queue = self;
        Ok(OpenFile {
            file: Some(Arc::new(file)),
            stamp,
            was_settled: stamp.is_settled(),
            path,
            queue: Arc::new(FileQueue { queue, is_local }),
        })
    }
}

impl OpenFile {
    pub(crate) fn queue(&self) -> &AppQueue {
        &self.queue.queue
    }

    /// Whether a thread that is not its disk's may check it, and read its cached pages.
    pub(crate) fn allows_event_loop(&self) -> bool {
        self.queue.allows_event_loop()
    }

    /// Whether it has been neither written, renamed, replaced nor deleted since. Blocks, unless it
    /// [allows the event loop](Self::allows_event_loop).
    pub(crate) fn is_current(&self) -> bool {
        fstat(self.file()).is_ok_and(|now| now.st_nlink > 0 && Stamp::of(&now) == self.stamp)
    }

    /// Part of the file, which is read in its disk's queue.
    pub(crate) fn body(&self, bytes: Range<u64>) -> Result<Body, Failure> {
        let len = self.stamp.len;
        if bytes.end > len {
            return Err(self.fault(format_args!(
                "too short: {len} bytes, for a block at {bytes:?}"
            )));
        }
        let disk = &self.queue().disk;
        if disk.is_running_caller() {
            disk.usage.count_read(bytes.end.saturating_sub(bytes.start));
        }
        let mut body = Body::file_range(self.file().clone(), bytes);
        body.read_on(&self.queue);
        Ok(body)
    }

    /// Calls `read_block`, after asking the kernel for any neighbours that should come along.
    /// Blocks on the disk.
    pub(crate) fn with_neighbours<T>(
        &self,
        block: &MapRead<'_>,
        read_block: impl FnOnce() -> T,
    ) -> T {
        let neighbours = &self.queue().disk.neighbours;
        let window = neighbours.lock().plan(block, Instant::now());
        let started = Instant::now();
        if let Some(window) = window {
            start_reading(self.file(), window);
        }
        let (outcome, now) = (read_block(), Instant::now());
        neighbours.lock().handle_done(block, started, now);
        outcome
    }

    /// Blocks on the disk.
    pub(crate) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Failure> {
        (self.file().read_exact_at(buffer, offset)).map_err(|error| self.read_failure(error))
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

    fn file(&self) -> &Arc<File> {
        self.file.as_ref().expect("it has not been dropped")
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(file) = self.file.take().and_then(Arc::into_inner) {
            self.queue.close(file);
        }
    }
}

impl ReadQueue for FileQueue {
    fn submit(&self, job: DiskJob) {
        self.queue.submit(JobKind::Read, job);
    }

    fn close(&self, file: File) {
        self.queue.submit(JobKind::Close, DiskJob::close(file));
    }

    fn allows_event_loop(&self) -> bool {
        self.is_local && self.queue.disk.is_working()
    }
}

/// Has the kernel bring `bytes` into the page cache with one request. An error is left for a read
/// to find.
#[cfg(target_os = "linux")]
fn start_reading(file: &File, bytes: Range<u64>) {
    let len = (bytes.end - bytes.start).try_into().ok();
    let _ = rustix::fs::fadvise(file, bytes.start, len, rustix::fs::Advice::WillNeed);
}

#[cfg(not(target_os = "linux"))]
fn start_reading(_file: &File, _bytes: Range<u64>) {}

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

/// One version of one file. Any change moves the change time, which no program can set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    changed: Duration,
    pub(crate) len: u64,
}

impl Stamp {
    /// From `fstat`, which costs less than the `statx` of `File::metadata`.
    fn of(stat: &Stat) -> Self {
        let seconds = stat.st_ctime.try_into().unwrap_or(0);
        Self {
            device: stat.st_dev as _,
            inode: stat.st_ino as _,
            changed: Duration::new(seconds, stat.st_ctime_nsec as _),
            len: stat.st_size as _,
        }
    }

    /// Whether a change from now on is sure to give another stamp. Until the file system's clock
    /// has ticked it may not, so nothing may be cached by it.
    pub(crate) fn is_settled(&self) -> bool {
        let tick = match self.changed.subsec_nanos() {
            0 => Duration::from_secs(2),
            _ => Duration::from_millis(20),
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        now.is_ok_and(|now| now.saturating_sub(self.changed) >= tick)
    }
}
