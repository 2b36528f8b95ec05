//! Reads that wait in a handler's own queue, and not on the threads that all disks share.

use std::fs::File;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;

use crate::Transport;

/// Runs the reads of one disk, for [`Body::read_on`](crate::Body::read_on).
///
/// A read that hangs keeps its thread after its connection has closed. A queue with few threads
/// keeps the retries against one such disk from using up the runtime's blocking threads.
pub trait ReadQueue: Send + Sync {
    /// Has `job` run on a thread that may block, or fails it. This itself must not block.
    fn submit(&self, job: DiskJob);

    /// Has `file` closed on such a thread. The last close of a deleted file frees its blocks, and
    /// any close on a FUSE or network file system waits for the server.
    fn close(&self, file: File);

    /// Whether the event loop may look at the file and read its cached pages. It may not if the disk
    /// has stopped answering, or if the file system asks a server even for those.
    fn allows_event_loop(&self) -> bool;
}

/// Work that blocks on a disk. Clones refer to the same job, so one thread can fail a job that
/// hangs on another.
#[derive(Clone)]
pub struct DiskJob(Arc<dyn Work>);

/// What a [`DiskJob`] gives. Dropping this cancels a job that has not started.
#[derive(Debug)]
pub struct JobOutcome<T>(oneshot::Receiver<io::Result<T>>);

impl DiskJob {
    /// A job that calls `work`.
    pub fn new<T, F>(work: F) -> (Self, JobOutcome<T>)
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let job = Awaited {
            work: Mutex::new(Some(work)),
            waiter: Mutex::new(Some(sender)),
        };
        (Self(Arc::new(job)), JobOutcome(receiver))
    }

    /// A job that closes `file`.
    pub fn close(file: File) -> Self {
        Self(Arc::new(Mutex::new(Some(file))))
    }

    /// Does the work, unless nobody waits for it any more. This blocks.
    pub fn run(&self) {
        self.0.run();
    }

    /// Gives `error` as the outcome at once. Work that has started goes on, and its result is dropped.
    pub fn fail(&self, error: io::Error) {
        self.0.fail(error);
    }
}

impl<T> Future for JobOutcome<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let lost = |_| Err(io::Error::other("the disk's job did not finish"));
        (self.0.poll_unpin(cx)).map(|outcome| outcome.unwrap_or_else(lost))
    }
}

impl fmt::Debug for DiskJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiskJob").finish_non_exhaustive()
    }
}

trait Work: Send + Sync {
    fn run(&self);

    fn fail(&self, _error: io::Error) {}
}

struct Awaited<T, F> {
    work: Mutex<Option<F>>,
    waiter: Mutex<Option<oneshot::Sender<io::Result<T>>>>,
}

impl<T, F> Awaited<T, F> {
    fn answer(&self, outcome: io::Result<T>) {
        let waiter = self.waiter.lock().take();
        drop(waiter.map(|waiter| waiter.send(outcome)));
    }
}

impl<T: Send, F: FnOnce() -> T + Send> Work for Awaited<T, F> {
    fn run(&self) {
        let is_wanted = (self.waiter.lock().as_ref()).is_some_and(|waiter| !waiter.is_canceled());
        let work = self.work.lock().take();
        if let Some(work) = work.filter(|_| is_wanted) {
            self.answer(Ok(work()));
        }
    }

    fn fail(&self, error: io::Error) {
        self.answer(Err(error));
    }
}

impl Work for Mutex<Option<File>> {
    fn run(&self) {
        drop(self.lock().take());
    }
}

/// The file of a body, with the queue that reads it, if any. That queue also closes it.
#[derive(Clone)]
pub(crate) struct BodyFile {
    /// `None` only while it is being dropped.
    file: Option<Arc<File>>,
    pub(crate) queue: Option<Arc<dyn ReadQueue>>,
}

impl BodyFile {
    pub(crate) fn new(file: Arc<File>) -> Self {
        let (file, queue) = (Some(file), None);
        Self { file, queue }
    }

    pub(crate) fn get(&self) -> &File {
        self.file.as_ref().expect("it has not been dropped")
    }

    /// The file, if the event loop may use it.
    pub(crate) fn on_event_loop(&self) -> Option<&File> {
        let is_allowed = (self.queue.as_ref()).is_none_or(|queue| queue.allows_event_loop());
        is_allowed.then(|| self.get())
    }

    /// Calls `work` in the file's queue, or else on the runtime's blocking threads.
    pub(crate) async fn blocking<T: Send + 'static>(
        self,
        transport: Transport,
        work: impl FnOnce(&File) -> T + Send + 'static,
    ) -> io::Result<T> {
        let Some(queue) = self.queue.clone() else {
            return Ok(transport.blocking(move || work(self.get())).await);
        };
        let (job, outcome) = DiskJob::new(move || work(self.get()));
        queue.submit(job);
        outcome.await
    }

    /// Drops it without making the event loop wait.
    pub(crate) fn close(mut self, transport: &Transport) {
        if let Some(file) = self.file.take_if(|_| self.queue.is_none()) {
            transport.close_file(file);
        }
    }
}

impl Drop for BodyFile {
    fn drop(&mut self) {
        if let Some(queue) = &self.queue
            && let Some(file) = self.file.take().and_then(Arc::into_inner)
        {
            queue.close(file);
        }
    }
}
