//! Reads the blocks that peers ask for, and those that [`ReadAhead`] expects them to.

mod diagnose;
mod index;
mod lookup;
mod output;

use std::sync::Arc;
use std::time::Instant;

use flintwire_protocol::blocks::ReadAhead;
use flintwire_runtime::{Body, Failure, Transport};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use quick_cache::sync::Cache;

use self::index::IndexCache;
use self::lookup::{Access, Lookup, Progress, Sources, Stop};
use self::output::BlockFiles;
use crate::BlockRequest;
use crate::metrics::Page;
use crate::registry::{Executor, Registry};

#[derive(Debug)]
pub(crate) struct BlockReader {
    sources: Arc<Sources>,
    registry: Arc<Registry>,
    ahead: Mutex<ReadAhead<Progress>>,
    early_blocks: Gauge,
    index_bytes: Gauge,
    open_outputs: Gauge,
}

impl BlockReader {
    /// Keeps at most `descriptors` open between requests, and as many again for the blocks that it
    /// reads ahead.
    pub(crate) fn new(
        transport: Transport,
        registry: Arc<Registry>,
        index_cache_size: u64,
        descriptors: usize,
        page: &mut Page,
    ) -> Self {
        let sources = Sources {
            transport,
            disks: registry.disks.clone(),
            indexes: IndexCache::new(index_cache_size),
            open_outputs: Cache::new(descriptors / 2),
        };
        Self {
            sources: Arc::new(sources),
            registry,
            ahead: Mutex::new(ReadAhead::new(MAX_EARLY_BLOCKS.min(descriptors / 2))),
            early_blocks: page.gauge("read_ahead_blocks", "Blocks read ahead of their requests"),
            index_bytes: page.gauge("index_cache_bytes", "Memory that the index cache holds"),
            open_outputs: page.gauge("open_map_outputs", "Map outputs kept open"),
        }
    }

    pub(crate) fn update_gauges(&self) {
        self.early_blocks.set(self.ahead.lock().held() as i64);
        (self.index_bytes).set(self.sources.indexes.bytes_used() as i64);
        (self.open_outputs).set(self.sources.open_outputs.len() as i64);
    }

    /// Lets go of the files and the blocks that are held for requests which may never come.
    pub(crate) fn release_unused(&self) {
        let expired = self.ahead.lock().expire(self.sources.transport.now());
        drop(expired);
        self.sources.close_unused_files();
    }

    pub(crate) async fn read(
        &self,
        executor: Arc<Executor>,
        request: BlockRequest<'_>,
    ) -> Result<Body, Failure> {
        let early = (request.source).and_then(|source| self.ahead.lock().take(source.read));
        if let Some((progress, is_batch_due)) = early {
            if is_batch_due {
                self.read_ahead(&executor, request, Access::PageCache);
            }
            // An early failure is not passed on, since its cause may have gone.
            if let Ok(found) = progress.finish().await
                && found.serial == executor.serial
                && self
                    .is_current(found.files.as_ref(), request.asked_at)
                    .await
            {
                return Ok(found.body);
            }
        }
        let mut lookup = Lookup::new(executor.clone(), request.block, Some(request.asked_at));
        let progress = match lookup.advance(&self.sources, Access::PageCache) {
            Ok(found) => return Ok(found.body),
            Err(Stop::Failed(failure)) => return Err(failure),
            Err(Stop::NeedsDisk(queue)) => lookup.submit(&self.sources, &queue),
        };
        self.read_ahead(&executor, request, Access::Memory);
        Ok(progress.finish().await?.body)
    }

    /// Whether a block that was read ahead is sure to be what a lookup at `asked_at` would find.
    async fn is_current(&self, files: Option<&Arc<BlockFiles>>, asked_at: Instant) -> bool {
        match files.filter(|files| files.were_settled()) {
            Some(files) if files.allow_event_loop() => {
                files.is_current(asked_at, self.sources.transport.now())
            }
            Some(files) => files.check_on_disks(asked_at).await,
            None => false,
        }
    }

    /// Starts a batch. Once one of its blocks needs a disk, the rest go along without a look at the
    /// page cache: that thread has to be woken anyway.
    fn read_ahead(&self, executor: &Arc<Executor>, request: BlockRequest<'_>, mut access: Access) {
        let (now, Some(source)) = (self.sources.transport.now(), request.source) else {
            return;
        };
        let batch = {
            let server = source.server();
            (self.ahead.lock()).plan(&server, &source.connection, source.read)
        };
        let started = Vec::from_iter(batch.into_iter().filter_map(|planned| {
            let block = planned.block();
            let executor = match block.executor() == request.executor {
                true => executor.clone(),
                false => self.registry.executor(block.executor()).ok()?,
            };
            let mut lookup = Lookup::new(executor, block.block(), None);
            let (progress, needs_disk) = match lookup.advance(&self.sources, access) {
                Ok(found) => (Progress::Ended(Ok(found)), false),
                Err(Stop::Failed(failure)) => (Progress::Ended(Err(failure)), false),
                // Or the readers of one slow disk would use up the room for all other disks.
                Err(Stop::NeedsDisk(queue)) if queue.is_backed_up() => return None,
                Err(Stop::NeedsDisk(queue)) => {
                    access = Access::Memory;
                    (lookup.submit(&self.sources, &queue), true)
                }
            };
            Some((planned, progress, needs_disk))
        }));
        self.ahead.lock().handle_started(started, now);
    }
}

/// Blocks that are read ahead, over all connections. Each takes up to 64 KiB, or 1 MiB of the page
/// cache. One application gets half of them, which take at most 32 MiB.
const MAX_EARLY_BLOCKS: usize = 1024;
