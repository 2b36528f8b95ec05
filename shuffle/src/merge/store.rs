use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_protocol::blocks::merge::{
    BufferBudget, MergeAnswer, MergeError, MergeTarget, Merger,
};
use flintwire_runtime::{Body, Failure, Incoming, MergedBlockId, MergedBlockMeta, Transport};
use futures::future::BoxFuture;

use super::engine::Engine;
use super::metrics::Metrics;
use super::read::FinalizedPartition;
use super::unsent::Unsent;
use super::{records, registration};
use crate::disk::{Registry, Storage};
use crate::handler::Merging;
use crate::metrics::Page;
use crate::{BlockId, BlockRequest, MergeConfig, ShuffleMergeId};

/// Merges into the directories that applications register.
#[derive(Debug)]
pub(crate) struct MergeStore {
    engine: Arc<Engine>,
    buffers: BufferBudget,
    storage: Arc<Storage>,
    unsent_meta: Unsent,
    metrics: Metrics,
}

impl MergeStore {
    pub(crate) fn new(
        transport: Transport,
        registry: Arc<Registry>,
        storage: Arc<Storage>,
        config: MergeConfig,
        page: &mut Page,
    ) -> Self {
        let mut merger = Merger::new(config);
        records::restore(&registry, &mut merger);
        let buffers = merger.buffers().clone();
        let engine = Engine::new(transport, registry, merger);
        registration::follow(&engine);
        Self {
            engine,
            buffers,
            storage,
            unsent_meta: Unsent::default(),
            metrics: Metrics::new(page),
        }
    }

    fn finalized(&self, block: &MergedBlockId) -> Result<FinalizedPartition<'_>, Failure> {
        let merge = ShuffleMergeId::new(block.shuffle_id, block.shuffle_merge_id);
        let owner = (self.engine).inspect(|merger| merger.readable(&block.app_id, merge).cloned());
        let owner = owner.map_err(|error| {
            let (shuffle_id, merge_id) = (merge.shuffle_id, merge.merge_id);
            Failure::new(format_args!(
                "Cannot read shuffle {shuffle_id} with shuffleMergeId {merge_id}: {error}"
            ))
        })?;
        self.engine.registry.touch(&block.app_id);
        Ok(FinalizedPartition {
            storage: &self.storage,
            registry: &self.engine.registry,
            owner,
            id: (merge, block.reduce_id),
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
            let mut block = self.buffers.block(data.len());
            while let Some(piece) = (data.next_piece().await).map_err(|_| MergeError::Incomplete)? {
                block.extend(&piece);
            }
            let push = |merger: &mut Merger<_>| merger.push(target, map_index, reduce_id, block);
            let Some(answer) = self.engine.ask(push)? else {
                return Ok(());
            };
            match self
                .engine
                .transport
                .timeout(MAX_WAIT_FOR_WRITE, answer)
                .await
            {
                Some(answer) => answer.unwrap_or(Err(MergeError::TooLate)).map(drop),
                None => {
                    self.engine.tell(Merger::handle_slow_disk);
                    Ok(())
                }
            }
        })
    }

    fn finalize<'a>(&'a self, target: MergeTarget<'a>) -> BoxFuture<'a, MergeAnswer> {
        Box::pin(async move {
            let start = Instant::now();
            let answer = (self.engine).ask(|merger| merger.finalize(target).map(Some))?;
            let answer = answer.expect("a finalization has a ticket").await;
            self.metrics.finalize_latency.observe_since(start);
            answer.unwrap_or(Err(MergeError::TooLate))
        })
    }

    fn remove(&self, target: MergeTarget<'_>) -> Result<(), MergeError> {
        self.engine.tell(|merger| merger.remove_shuffle(target))
    }

    fn meta(&self, block: MergedBlockId) -> BoxFuture<'_, Result<MergedBlockMeta, Failure>> {
        Box::pin(async move {
            let start = Instant::now();
            let meta = self
                .finalized(&block)?
                .meta(self.unsent_meta.clone())
                .await?;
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
            self.finalized(&block)?.chunk(chunk_id).await
        }))
    }

    fn dirs(&self, app_id: &str) -> Result<Vec<String>, MergeError> {
        (self.engine).inspect(|merger| Ok(merger.owner(app_id)?.dirs.registered()))
    }

    fn update_metrics(&self) {
        self.metrics.update(&self.engine.inspect(Merger::stats));
    }
}

/// How long the answer to a push waits for the disk, and so holds up the requests behind it on its
/// connection. After that blocks may be refused, so it must outlast the pauses of a healthy disk.
const MAX_WAIT_FOR_WRITE: Duration = Duration::from_secs(2);
