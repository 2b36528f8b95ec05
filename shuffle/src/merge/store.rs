use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_protocol::blocks::merge::{MergeAnswer, MergeError, MergeTarget, Merger};
use flintwire_protocol::disks::{Budget, DiskStatus};
use flintwire_runtime::{Body, Failure, Incoming, MergedBlockId, MergedBlockMeta, Transport};
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::driver::MergeDriver;
use super::metrics::Metrics;
use super::read::FinalizedPartition;
use super::registration;
use crate::handler::Merging;
use crate::metrics::Page;
use crate::registry::Registry;
use crate::{BlockId, BlockRequest, MergeConfig, ShuffleMergeId};

/// Merges into the directories that applications register.
#[derive(Debug)]
pub(crate) struct MergeStore {
    pub(super) driver: Arc<MergeDriver>,
    unsent_meta: Mutex<Budget>,
    metrics: Metrics,
}

impl MergeStore {
    pub(crate) fn new(
        transport: Transport,
        registry: Arc<Registry>,
        config: MergeConfig,
        page: &mut Page,
    ) -> Self {
        let mut merger = Merger::new(config);
        registration::restore(&registry, &mut merger);
        Self {
            driver: MergeDriver::new(transport, registry, merger),
            unsent_meta: Mutex::new(Budget::new(MAX_UNSENT_META_BYTES)),
            metrics: Metrics::new(page),
        }
    }

    /// The use and the limit of [`Merger::budgets`].
    pub(crate) fn limits(&self) -> [(usize, usize); 3] {
        (self.driver).inspect(|merger| merger.budgets().map(|it| (it.used(), it.limit())))
    }

    /// Fails if a write to one of the application's merge directories has run past its timeout.
    fn check_disks(&self, app_id: &str) -> Result<(), MergeError> {
        let owner = (self.driver).inspect(|merger| merger.owner(app_id).cloned())?;
        let mut dirs = owner.dirs.dirs.all().iter();
        let disks = &self.driver.registry.disks;
        let fault =
            dirs.find_map(|dir| disks.at(dir.anchor.as_ref()).fault_at(DiskStatus::Failing));
        fault.map_or(Ok(()), |fault| Err(MergeError::CannotWrite(fault)))
    }

    fn finalized(&self, block: &MergedBlockId) -> Result<FinalizedPartition<'_>, Failure> {
        if let Some(activity) = self.driver.registry.used_by(&block.app_id) {
            activity.check_not_blocked()?;
        }
        let merge = ShuffleMergeId::new(block.shuffle_id, block.shuffle_merge_id);
        let owner = (self.driver).inspect(|merger| merger.readable(&block.app_id, merge).cloned());
        let owner = owner.map_err(|error| {
            let (shuffle_id, merge_id) = (merge.shuffle_id, merge.merge_id);
            Failure::new(format_args!(
                "Cannot read shuffle {shuffle_id} with shuffleMergeId {merge_id}: {error}"
            ))
        })?;
        Ok(FinalizedPartition {
            disks: &self.driver.registry.disks,
            owner,
            merge,
            reduce_id: block.reduce_id,
        })
    }
}

impl Merging for MergeStore {
    fn push<'a>(
        &'a self,
        target: MergeTarget<'a>,
        (map_index, reduce_id): (i32, i32),
        mut data: Incoming,
    ) -> BoxFuture<'a, Result<(), MergeError>> {
        Box::pin(async move {
            let (transport, len) = (&self.driver.transport, data.len());
            let activity = self.driver.registry.used_by(target.app_id);
            if let Some(Err(blocked)) = activity.as_ref().map(|it| it.check_not_blocked()) {
                return Err(MergeError::CannotWrite(blocked.text().into()));
            }
            let mut block =
                (self.driver).inspect(|merger| merger.buffer(target.app_id, data.len()));
            while let Some(piece) = (data.next_piece().await).map_err(|_| MergeError::Incomplete)? {
                block.extend_with(piece);
            }
            let push = |merger: &mut Merger<_>| merger.push(target, map_index, reduce_id, block);
            let answer = self.driver.request(push);
            // A pusher sends only so much before it has answers, so holding those back slows it.
            if let Some(activity) = activity {
                activity.take_push(transport, len).await;
            }
            let Some(answer) = answer? else {
                return Ok(());
            };
            match transport.timeout(MAX_WAIT_FOR_WRITE, answer).await {
                Some(answer) => answer.unwrap_or(Err(MergeError::TooLate)).map(drop),
                None => {
                    self.driver.update(|merger| merger.handle_slow_disk(target));
                    Ok(())
                }
            }
        })
    }

    fn finalize<'a>(&'a self, target: MergeTarget<'a>) -> BoxFuture<'a, MergeAnswer> {
        Box::pin(async move {
            let start = Instant::now();
            self.driver.registry.touch(target.app_id);
            let pending = (self.driver).request(|merger| merger.finalize(target).map(Some))?;
            let mut pending = pending.expect("a finalization has a ticket");
            let answer = loop {
                let wait = self
                    .driver
                    .transport
                    .timeout(MAX_WAIT_FOR_WRITE, &mut pending);
                match wait.await {
                    Some(answer) => break answer,
                    None => self.check_disks(target.app_id)?,
                }
            };
            self.metrics.finalize_latency.observe_since(start);
            answer.unwrap_or(Err(MergeError::TooLate))
        })
    }

    fn remove(&self, target: MergeTarget<'_>) -> Result<(), MergeError> {
        self.driver.registry.touch(target.app_id);
        self.driver.update(|merger| merger.remove_shuffle(target))
    }

    fn meta(&self, block: MergedBlockId) -> BoxFuture<'_, Result<MergedBlockMeta, Failure>> {
        Box::pin(async move {
            let start = Instant::now();
            let partition = self.finalized(&block)?;
            let memory = self.unsent_meta.lock().share(&block.app_id);
            let meta = partition.meta(memory).await?;
            self.metrics.meta_latency.observe_since(start);
            Ok(meta)
        })
    }

    fn read(&self, request: BlockRequest<'_>) -> Option<BoxFuture<'_, Result<Body, Failure>>> {
        let BlockId::ShuffleChunk {
            shuffle_id,
            shuffle_merge_id,
            reduce_id,
            chunk_id,
        } = request.block
        else {
            return None;
        };
        let app_id = request.executor.app_id().into();
        let block = MergedBlockId {
            app_id,
            shuffle_id,
            shuffle_merge_id,
            reduce_id,
        };
        Some(Box::pin(async move {
            let (registry, transport) = (&self.driver.registry, &self.driver.transport);
            let chunk = async { self.finalized(&block)?.chunk(chunk_id).await };
            let body = (chunk.await).inspect_err(|it| registry.note_failure(&block.app_id, it))?;
            if let Some(activity) = registry.used_by(&block.app_id) {
                activity.serve(transport, request.block, body.len()).await;
            }
            Ok(body)
        }))
    }

    fn dirs(&self, app_id: &str) -> Result<Vec<String>, Failure> {
        self.driver.registry.touch(app_id);
        let owner = (self.driver).inspect(|merger| merger.owner(app_id).cloned())?;
        // A reader on this host opens the files itself, and would not notice one that is cut short.
        match owner.dirs.may_have_lost_writes {
            true => Err("The host has restarted since these files were merged".into()),
            false => Ok(owner.dirs.dirs.registered()),
        }
    }

    fn update_metrics(&self) {
        self.metrics.update(&self.driver.inspect(Merger::stats));
    }
}

/// How long the answer to a push waits for the disk, and so holds up the requests behind it on its
/// connection. After that blocks may be refused, so it must outlast the pauses of a healthy disk.
const MAX_WAIT_FOR_WRITE: Duration = Duration::from_secs(2);

/// The memory for meta files that have been read and not yet sent.
const MAX_UNSENT_META_BYTES: usize = 64 << 20;
