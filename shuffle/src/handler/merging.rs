//! The messages of push-based shuffle, turned into calls on whatever merges.

use std::fmt;

use flintwire_protocol::blocks::merge::{MergeAnswer, MergeError, MergeTarget, ShuffleMergeId};
use flintwire_protocol::blocks::{BlockMessage, Refusal};
use flintwire_runtime::{Body, Bytes, Failure, Incoming, MergedBlockId, MergedBlockMeta};
use futures::future::BoxFuture;

use super::BlockRequest;

/// What a handler needs in order to merge. Every request has been authorized.
pub(crate) trait Merging: fmt::Debug + Send + Sync {
    /// Takes a block of the map and partition given.
    fn push<'a>(
        &'a self,
        target: MergeTarget<'a>,
        map_and_partition: (i32, i32),
        data: Incoming,
    ) -> BoxFuture<'a, Result<(), MergeError>>;

    fn finalize<'a>(&'a self, target: MergeTarget<'a>) -> BoxFuture<'a, MergeAnswer>;

    fn remove(&self, target: MergeTarget<'_>) -> Result<(), MergeError>;

    /// Which chunks a finalized partition has.
    fn meta(&self, block: MergedBlockId) -> BoxFuture<'_, Result<MergedBlockMeta, Failure>>;

    /// `None` if `request` is for any other kind of block than a chunk of a merged partition.
    fn read(&self, request: BlockRequest<'_>) -> Option<BoxFuture<'_, Result<Body, Failure>>>;

    /// The directories in which executors on this host find an application's merged files.
    fn dirs(&self, app_id: &str) -> Result<Vec<String>, Failure>;

    /// Brings its metrics up to date, before the page is rendered.
    fn update_metrics(&self);
}

/// The handler of a service that does not merge gives Spark's refusal.
pub(super) fn no_merging() -> Failure {
    Failure::new("Cannot handle shuffle block merge")
}

/// Answers `FinalizeShuffleMerge` or `RemoveShuffleMerge`.
pub(super) async fn answer(merging: &dyn Merging, request: BlockMessage) -> Result<Bytes, Failure> {
    let Some(target) = target_of(&request) else {
        return Err(unexpected(&request));
    };
    let ShuffleMergeId {
        shuffle_id,
        merge_id: shuffle_merge_id,
    } = target.merge;
    let refuse = |verb, error| {
        Failure::new(format_args!(
            "Cannot {verb} shuffle {shuffle_id} with shuffleMergeId {shuffle_merge_id}: {error}"
        ))
    };
    match request {
        BlockMessage::FinalizeShuffleMerge { .. } => {
            let partitions = merging.finalize(target).await;
            let partitions = partitions.map_err(|error| refuse("finalize", error))?;
            let statuses = BlockMessage::MergeStatuses {
                shuffle_id,
                shuffle_merge_id,
                reduce_ids: partitions.iter().map(|p| p.reduce_id).collect(),
                sizes: partitions.iter().map(|p| p.len as i64).collect(),
                bitmaps: partitions.into_iter().map(|p| p.maps).collect(),
            };
            Ok(statuses.to_bytes())
        }
        BlockMessage::RemoveShuffleMerge { .. } => {
            let removed = merging.remove(target);
            removed.map_err(|error| refuse("remove", error))?;
            Ok(Bytes::new())
        }
        _ => Err(unexpected(&request)),
    }
}

/// Answers an upload whose header is `PushBlockStream`.
pub(super) async fn push(
    merging: &dyn Merging,
    header: BlockMessage,
    data: Incoming,
) -> Result<Bytes, Failure> {
    let (
        Some(target),
        &BlockMessage::PushBlockStream {
            map_index,
            reduce_id,
            ..
        },
    ) = (target_of(&header), &header)
    else {
        return Err(unexpected(&header));
    };
    let Err(error) = merging.push(target, (map_index, reduce_id), data).await else {
        return Ok(Bytes::from_static(ACCEPTED));
    };
    let (shuffle_id, merge_id) = (target.merge.shuffle_id, target.merge.merge_id);
    let failure_block_id = format!("shufflePush_{shuffle_id}_{merge_id}_{map_index}_{reduce_id}");
    let Some(return_code) = error.return_code() else {
        return Err(Failure::new(format_args!(
            "{error} when merging {failure_block_id}"
        )));
    };
    let refusal = BlockMessage::BlockPushReturnCode {
        return_code,
        failure_block_id,
    };
    Ok(refusal.to_bytes())
}

fn target_of(message: &BlockMessage) -> Option<MergeTarget<'_>> {
    match *message {
        BlockMessage::PushBlockStream {
            ref app_id,
            app_attempt_id,
            shuffle_id,
            shuffle_merge_id,
            ..
        }
        | BlockMessage::FinalizeShuffleMerge {
            ref app_id,
            app_attempt_id,
            shuffle_id,
            shuffle_merge_id,
        }
        | BlockMessage::RemoveShuffleMerge {
            ref app_id,
            app_attempt_id,
            shuffle_id,
            shuffle_merge_id,
        } => {
            let merge = ShuffleMergeId::new(shuffle_id, shuffle_merge_id);
            Some(MergeTarget::new(app_id, app_attempt_id, merge))
        }
        _ => None,
    }
}

fn unexpected(message: &BlockMessage) -> Failure {
    Refusal::Unexpected(message.name()).into()
}

/// `BlockPushReturnCode` with code 0 and no name, which is too frequent to encode each time.
const ACCEPTED: &[u8] = &[18, 0, 0, 0, 0, 0];
