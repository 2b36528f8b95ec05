use flintwire_protocol::blocks::BlockMessage;
use flintwire_runtime::{Body, Error, MergedBlockId};

use super::{BlockClient, BlockError};
use crate::{Bitmap, DirLayout, MergedPartition, SORT_SHUFFLE, ShuffleMergeId};

/// What a service said to a pushed block. A block that is refused is fetched as usual.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PushOutcome {
    /// The block was taken, or its map had been already. Only finalizing says what is merged.
    Accepted,
    /// The shuffle has been finalized.
    TooLate,
    /// The service had no room for the block, or was writing another to the same partition.
    Collision,
    /// The shuffle has a higher merge id.
    StaleMerge,
    /// The application is at another attempt.
    OtherAttempt,
}

/// # Push-based shuffle
impl BlockClient {
    /// The executor id under which to [`fetch`](Self::fetch) chunks of merged partitions.
    pub const MERGER: &str = "shuffle-push-merger";

    /// A client on the same connections that acts for this attempt of the application. Only YARN's
    /// cluster mode numbers attempts, from 1; the default is -1, for none.
    #[must_use]
    pub fn with_attempt(&self, attempt: i32) -> Self {
        Self {
            attempt,
            ..self.clone()
        }
    }

    /// Like [`register`](Self::register), and turns merging on for the application.
    ///
    /// The merged files go into a directory named `merge_dir` beside each one of `layout`. Make those
    /// first, with all their subdirectories, and let the service's user write to them.
    ///
    /// ```
    /// use flintwire_shuffle::*;
    ///
    /// # #[cfg(not(feature = "service"))] fn main() {}
    /// # #[cfg(feature = "service")]
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (state, dir) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let transport = flintwire_tokio::transport(Default::default());
    /// # let config = ServiceConfig::new(state.path(), [dir.path()]);
    /// # let running = ShuffleService::start(&transport, "127.0.0.1:0", config).await?;
    /// # let (service, root) = (running.local_addr(), dir.path().display());
    /// # let client = BlockClient::new(&transport, "app-1", ClientConfig::default());
    /// std::fs::create_dir_all(format!("{root}/blockmgr-1/00"))?;
    /// std::fs::create_dir_all(format!("{root}/merge_manager/00"))?;
    /// let layout = DirLayout::new([format!("{root}/blockmgr-1")], 1)?;
    /// client.register_for_merging(service, "7", &layout, "merge_manager").await?;
    ///
    /// // Maps 0 and 1 each have a block for partition 3.
    /// let merge = ShuffleMergeId::new(0, 0);
    /// client.push(service, merge, 0, [(3, "one")]).await?;
    /// client.push(service, merge, 1, [(3, "two")]).await?;
    /// let partitions = client.finalize_merge(service, merge).await?;
    /// assert!(partitions[0].maps.iter().eq([0, 1]));
    ///
    /// assert_eq!(client.merged_chunks(service, merge, 3).await?.len(), 1);
    /// let mut chunks = client.fetch(service, BlockClient::MERGER, [(merge.chunk(3, 0), 6)]);
    /// assert_eq!(chunks.next_block().await?.unwrap().into_bytes(), "onetwo");
    /// client.remove_merge(service, merge).await?;
    /// # Ok(()) }
    /// ```
    pub async fn register_for_merging(
        &self,
        address: impl ToString,
        exec_id: &str,
        layout: &DirLayout,
        merge_dir: &str,
    ) -> Result<(), BlockError> {
        let mut settings = serde_json::json!({ "mergeDir": merge_dir });
        if self.attempt != -1 {
            settings["attemptId"] = self.attempt.to_string().into();
        }
        let manager = format!("{SORT_SHUFFLE}:{settings}");
        self.register_as(address.to_string(), exec_id, layout, manager)
            .await
    }

    /// Pushes blocks of one map, each with its partition, and gives an outcome for each in order.
    ///
    /// `map_index` is the map's partition number, not its task attempt. Nothing is retried. After
    /// an error, any of the blocks may have been taken, and pushing them again is safe. An empty
    /// block is accepted, but not merged.
    pub async fn push(
        &self,
        address: impl ToString,
        merge: ShuffleMergeId,
        map_index: i32,
        blocks: impl IntoIterator<Item = (i32, impl Into<Body>)>,
    ) -> Result<Vec<PushOutcome>, BlockError> {
        let peer = self.pool.get(address).await?;
        let answers = Vec::from_iter((0..).zip(blocks).map(|(index, (reduce_id, data))| {
            let header = BlockMessage::PushBlockStream {
                app_id: self.app_id.to_string(),
                app_attempt_id: self.attempt,
                shuffle_id: merge.shuffle_id,
                shuffle_merge_id: merge.merge_id,
                map_index,
                reduce_id,
                index,
            };
            peer.upload(header.to_bytes(), data)
        }));
        let mut outcomes = Vec::with_capacity(answers.len());
        for answer in answers {
            let answer = BlockMessage::decode(&answer.await?)?;
            outcomes.push(PushOutcome::of(&answer).ok_or(BlockError::unfitting(&answer))?);
        }
        Ok(outcomes)
    }

    /// Ends the merging of a shuffle at one service, and gives the partitions that it has merged
    /// blocks into, in ascending order. It can be done once.
    pub async fn finalize_merge(
        &self,
        address: impl ToString,
        merge: ShuffleMergeId,
    ) -> Result<Vec<MergedPartition>, BlockError> {
        let request = BlockMessage::FinalizeShuffleMerge {
            app_id: self.app_id.to_string(),
            app_attempt_id: self.attempt,
            shuffle_id: merge.shuffle_id,
            shuffle_merge_id: merge.merge_id,
        };
        match BlockMessage::decode(&self.rpc(&address.to_string(), &request).await?)? {
            BlockMessage::MergeStatuses {
                shuffle_id,
                shuffle_merge_id,
                bitmaps,
                reduce_ids,
                sizes,
            } if ShuffleMergeId::new(shuffle_id, shuffle_merge_id) == merge
                && [reduce_ids.len(), sizes.len()] == [bitmaps.len(); 2]
                && sizes.iter().all(|&size| size >= 0) =>
            {
                let rows = reduce_ids.into_iter().zip(bitmaps).zip(sizes);
                let mut partitions = Vec::from_iter(rows.map(|((reduce_id, maps), size)| {
                    MergedPartition::new(reduce_id, maps, size.unsigned_abs())
                }));
                partitions.sort_unstable_by_key(|partition| partition.reduce_id);
                Ok(partitions)
            }
            other => Err(BlockError::unfitting(&other)),
        }
    }

    /// The maps in each chunk of a finalized partition. Fetch a [chunk](ShuffleMergeId::chunk) by
    /// its position in this list, from the executor [`MERGER`](Self::MERGER).
    pub async fn merged_chunks(
        &self,
        address: impl ToString,
        merge: ShuffleMergeId,
        reduce_id: i32,
    ) -> Result<Vec<Bitmap>, BlockError> {
        let block = MergedBlockId {
            app_id: self.app_id.to_string(),
            shuffle_id: merge.shuffle_id,
            shuffle_merge_id: merge.merge_id,
            reduce_id,
        };
        let peer = self.pool.get(address).await?;
        let meta = peer.fetch_merged_block_meta(block).await?;
        match Bitmap::decode_all(&meta.bitmaps)? {
            chunks if chunks.len().try_into() == Ok(meta.num_chunks) => Ok(chunks),
            _ => Err(BlockError::Unfitting("MergedBlockMetaSuccess")),
        }
    }

    /// Asks a service to delete a shuffle's merged files. Merge id -1 means the current one.
    /// Success means that the service has read the request; it may delete the files a little later.
    pub async fn remove_merge(
        &self,
        address: impl ToString,
        merge: ShuffleMergeId,
    ) -> Result<(), BlockError> {
        let request = BlockMessage::RemoveShuffleMerge {
            app_id: self.app_id.to_string(),
            app_attempt_id: self.attempt,
            shuffle_id: merge.shuffle_id,
            shuffle_merge_id: merge.merge_id,
        };
        let peer = self.pool.get(address).await?;
        peer.send(request.to_bytes()).await?;
        // That request has no answer, so this asks for nothing behind it. Any answer shows that both
        // have arrived.
        let nothing = BlockMessage::GetLocalDirsForExecutors {
            app_id: self.app_id.to_string(),
            exec_ids: Vec::new(),
        };
        match peer.rpc(nothing.to_bytes()).await {
            Ok(_) | Err(Error::Remote(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl PushOutcome {
    fn of(answer: &BlockMessage) -> Option<Self> {
        let BlockMessage::BlockPushReturnCode { return_code, .. } = answer else {
            return None;
        };
        match return_code {
            0 => Some(Self::Accepted),
            1 => Some(Self::TooLate),
            2 => Some(Self::Collision),
            3 => Some(Self::StaleMerge),
            4 => Some(Self::OtherAttempt),
            _ => None,
        }
    }
}
