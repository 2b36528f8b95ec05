//! Reads the blocks that peers ask for, and those that [`ReadAhead`] expects them to.

use std::sync::Arc;

use flintwire_protocol::blocks::{BlockRead, ReadAhead};
use flintwire_runtime::{Body, Failure};
use futures::channel::oneshot;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use super::lookup::{Access, Disk, DiskJob, Found, Lookup, ReadJob, Sender, Stop, Storage};
use super::registry::Registry;
use super::tables::Executor;
use super::turns::Counted;
use crate::BlockRequest;
use crate::metrics::Page;

#[derive(Debug)]
pub(super) struct BlockReader {
    pub(super) storage: Arc<Storage>,
    registry: Arc<Registry>,
    ahead: Mutex<ReadAhead<Receiver>>,
    waiting_blocks: Gauge,
    early_blocks: Gauge,
}

type Receiver = oneshot::Receiver<Result<Found, Failure>>;

impl BlockReader {
    /// Holds at most `max_early_blocks` that have not been asked for.
    pub(super) fn new(
        storage: Storage,
        registry: Arc<Registry>,
        max_early_blocks: usize,
        page: &mut Page,
    ) -> Self {
        Self {
            storage: Arc::new(storage),
            registry,
            ahead: Mutex::new(ReadAhead::new(max_early_blocks)),
            waiting_blocks: page.gauge("queued_opens", "Blocks that wait for a disk"),
            early_blocks: page.gauge("read_ahead_blocks", "Blocks read ahead of their requests"),
        }
    }

    pub(super) fn update_gauges(&self) {
        self.early_blocks.set(self.ahead.lock().held() as i64);
    }

    /// Lets go of the files and the blocks that are held for requests which may never come.
    pub(super) fn tidy(&self) {
        let expired = self.ahead.lock().expire(self.storage.transport.now());
        drop(expired);
        self.storage.close_files();
        self.storage.disks.prune();
    }

    pub(super) async fn read(
        &self,
        executor: Arc<Executor>,
        request: BlockRequest<'_>,
    ) -> Result<Body, Failure> {
        let early = self.ahead.lock().take(request.source.read);
        if let Some((receiver, is_batch_due)) = early {
            if is_batch_due {
                self.read_ahead(&executor, request, Access::PageCache);
            }
            // An early failure is not passed on, since its cause may have gone.
            if let Ok(Ok(found)) = receiver.await
                && found.is_current(&executor, request.asked_at, self.storage.transport.now())
            {
                return Ok(found.body);
            }
        }
        let mut lookup = Lookup::new(executor.clone(), request.block, Some(request.asked_at));
        let disk = match lookup.advance(&self.storage, Access::PageCache) {
            Ok(found) => return Ok(found.body),
            Err(Stop::Failed(failure)) => return Err(failure),
            Err(Stop::NeedsDisk(disk)) => disk,
        };
        let (sender, receiver) = oneshot::channel();
        disk.push(self.job(lookup, sender));
        self.read_ahead(&executor, request, Access::Memory);
        disk.start();
        Ok(receiver.await??.body)
    }

    /// Starts a batch. Once one of its blocks needs a disk, the rest go along without a look at the
    /// page cache: that thread has to be woken anyway.
    fn read_ahead(&self, executor: &Arc<Executor>, request: BlockRequest<'_>, mut access: Access) {
        let (mut first_miss, mut refused, mut disks) = (None, Vec::new(), Vec::new());
        for (block, sender) in self.plan(request) {
            let executor = match block.executor() == request.executor {
                true => Some(executor.clone()),
                false => self.registry.executor(block.executor()),
            };
            let Some(executor) = executor else { continue };
            let mut lookup = Lookup::new(executor, block.block(), None);
            match lookup.advance(&self.storage, access) {
                Ok(found) => drop(sender.send(Ok(found))),
                Err(Stop::Failed(_)) => {}
                Err(Stop::NeedsDisk(disk)) if disk.is_backed_up() => refused.push(block),
                Err(Stop::NeedsDisk(disk)) => {
                    disk.push(self.job(lookup, sender));
                    first_miss.get_or_insert(block);
                    access = Access::Memory;
                    if !disks.iter().any(|known| Arc::ptr_eq(known, &disk)) {
                        disks.push(disk);
                    }
                }
            }
        }
        disks.iter().for_each(Disk::start);
        let mut ahead = self.ahead.lock();
        first_miss.inspect(|block| ahead.handle_miss(block));
        // Or the readers of one slow disk would use up the room of all the others.
        refused.iter().for_each(|block| drop(ahead.take(block)));
    }

    fn plan(&self, request: BlockRequest<'_>) -> Vec<(BlockRead, Sender)> {
        let (mut batch, source) = (Vec::new(), request.source);
        let (now, server) = (self.storage.transport.now(), source.server());
        (self.ahead.lock()).plan(&server, &source.connection, source.read, now, |block| {
            let (sender, receiver) = oneshot::channel();
            batch.push((block, sender));
            receiver
        });
        batch
    }

    fn job(&self, lookup: Lookup, sender: Sender) -> DiskJob {
        DiskJob::Lookup(ReadJob {
            storage: self.storage.clone(),
            lookup,
            sender,
            waiting: Counted::new(&self.waiting_blocks),
        })
    }
}
