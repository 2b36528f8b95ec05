//! Reads that wait in a handler's own queue, and not on the threads that all disks share.

use std::sync::{Arc, Weak};
use std::{fmt, io};

use futures::channel::oneshot;

/// Runs the reads of one disk, for [`Body::read_on`](crate::Body::read_on).
///
/// A read that hangs keeps its thread after its connection has closed. A queue with few threads
/// keeps the retries against one such disk from using up the runtime's blocking threads.
pub trait ReadQueue: Send + Sync {
    /// Has `read` run on a thread that may block. This itself must not block.
    fn submit(self: Arc<Self>, read: QueuedRead);

    /// Whether the disk has stopped answering. The event loop then does not look in the page cache:
    /// a look that misses starts a read, and waits if the device's own queue is full.
    fn is_stalled(&self) -> bool;
}

impl dyn ReadQueue {
    /// Submits `job` at once. Fails if the queue drops it, or if it panics.
    pub fn run<T, F>(self: Arc<Self>, job: F) -> impl Future<Output = io::Result<T>> + Send
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (waiter, (sender, outcome)) = (Arc::new(()), oneshot::channel());
        self.submit(QueuedRead {
            job: Box::new(move || drop(sender.send(job()))),
            waiter: Arc::downgrade(&waiter),
        });
        async move {
            let _waiter = waiter;
            (outcome.await)
                .map_err(|_| io::Error::other("the disk's queue did not finish the read"))
        }
    }
}

/// A job in a [`ReadQueue`].
pub struct QueuedRead {
    job: Box<dyn FnOnce() + Send>,
    waiter: Weak<()>,
}

impl QueuedRead {
    /// Does the read. This blocks.
    pub fn run(self) {
        (self.job)();
    }

    /// Whether anybody still waits for it. If not, it may be dropped without being run.
    pub fn is_wanted(&self) -> bool {
        self.waiter.strong_count() > 0
    }
}

impl fmt::Debug for QueuedRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueuedRead").finish_non_exhaustive()
    }
}
