//! The asking side of the block protocol.

mod block;
mod error;
mod fetch;
mod merge;
#[cfg(feature = "reader")]
pub(crate) mod reader;

use std::path::PathBuf;
use std::sync::Arc;

use flintwire_protocol::blocks::BlockMessage;
pub use flintwire_protocol::blocks::FetchConfig as ClientConfig;
use flintwire_runtime::{Body, Bytes, Error, Pool, Transport};

pub use self::block::{Block, SavedBlock};
use self::block::{Destination, Directory, Memory};
pub use self::error::{BlockError, FetchError};
pub use self::fetch::Fetch;
pub use self::merge::PushOutcome;
use crate::{BlockId, DirLayout, ExecutorId, SORT_SHUFFLE};

/// One application's client of shuffle services and of executors' block ports. Cloning is cheap,
/// and clones share their connections.
///
/// ```no_run
/// use flintwire_shuffle::{BlockClient, ClientConfig, MapOutputId};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let transport = flintwire_tokio::transport(Default::default());
/// let client = BlockClient::new(&transport, "app-1", ClientConfig::default());
///
/// // Partition 3 of the hundred maps that executor 7 ran for shuffle 0, of about 4 KiB each.
/// let wanted = (0..100).map(|map_id| (MapOutputId::new(0, map_id).block(3), 4096));
/// let mut blocks = client.fetch("127.0.0.1:7337", "7", wanted);
/// while let Some(block) = blocks.next_block().await? {
///     println!("{} has {} bytes", block.id(), block.len());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct BlockClient {
    transport: Transport,
    pool: Pool,
    app_id: Arc<str>,
    /// The application's attempt, or -1 if it has none.
    attempt: i32,
    config: ClientConfig,
}

impl BlockClient {
    /// A client that acts, and where that is configured authenticates, as `app_id`.
    pub fn new(transport: &Transport, app_id: &str, config: ClientConfig) -> Self {
        let transport = transport.with_app_id(app_id);
        Self {
            pool: transport.pool(),
            transport,
            app_id: app_id.into(),
            attempt: -1,
            config,
        }
    }

    /// Tells the shuffle service at `address` where executor `exec_id` keeps its files, which must
    /// be laid out as Spark's sort-based shuffle does it. Make the directories first: a service
    /// forgets an executor that has none.
    ///
    /// ```
    /// use flintwire_shuffle::*;
    ///
    /// # #[cfg(not(feature = "service"))] fn main() {}
    /// # #[cfg(feature = "service")]
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (state, root) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let transport = flintwire_tokio::transport(Default::default());
    /// # let config = ServiceConfig::new(state.path(), [root.path()]);
    /// # let running = ShuffleService::start(&transport, "127.0.0.1:0", config).await?;
    /// # let (service, local_dir) = (running.local_addr(), root.path().to_str().unwrap());
    /// # let client = BlockClient::new(&transport, "app-1", ClientConfig::default());
    /// let (layout, map) = (DirLayout::new([local_dir], 64)?, MapOutputId::new(0, 0));
    /// let index = ShuffleIndex::from_lengths([3, 3]).to_bytes();
    /// for (name, content) in [(map.data_file(), &b"onetwo"[..]), (map.index_file(), &index)] {
    ///     let path = layout.path(&name);
    ///     std::fs::create_dir_all(path.parent().unwrap())?;
    ///     std::fs::write(path, content)?;
    /// }
    /// client.register(service, "7", &layout).await?;
    ///
    /// let mut blocks = client.fetch(service, "7", [(map.block(1), 3)]);
    /// assert_eq!(blocks.next_block().await?.unwrap().into_bytes(), "two");
    /// assert_eq!(client.remove(service, "7", [map.data_file(), map.index_file()]).await?, 2);
    /// # Ok(()) }
    /// ```
    pub async fn register(
        &self,
        address: impl ToString,
        exec_id: &str,
        layout: &DirLayout,
    ) -> Result<(), BlockError> {
        self.register_as(address.to_string(), exec_id, layout, SORT_SHUFFLE.into())
            .await
    }

    async fn register_as(
        &self,
        address: String,
        exec_id: &str,
        layout: &DirLayout,
        shuffle_manager: String,
    ) -> Result<(), BlockError> {
        let request = BlockMessage::RegisterExecutor {
            app_id: self.app_id.to_string(),
            exec_id: exec_id.into(),
            local_dirs: layout.dirs().into(),
            sub_dirs_per_local_dir: layout.sub_dirs(),
            shuffle_manager,
        };
        let (timeout, mut retries) = self.config.registration_policy();
        loop {
            let attempt = self
                .transport
                .timeout(timeout, self.rpc(&address, &request));
            let Err(error) = attempt.await.unwrap_or(Err(Error::TimedOut)) else {
                return Ok(());
            };
            let wait = retries.handle_failure(error.is_transient()).ok_or(error)?;
            self.transport.sleep(wait).await;
        }
    }

    /// Starts to fetch blocks of executor `exec_id` into memory.
    ///
    /// Each comes with its expected length, such as Spark's map statuses give. That need not be
    /// exact, but the cap on bytes in flight is only as true as it is, and it picks the kind of
    /// request: a block of hundreds of MiB fails if it was said to be small.
    ///
    /// If the connection fails, the blocks still missing are asked for again. A failure that the
    /// peer sends is final.
    pub fn fetch(
        &self,
        address: impl ToString,
        exec_id: &str,
        blocks: impl IntoIterator<Item = (BlockId, u64)>,
    ) -> Fetch<Block> {
        self.fetch_to(address, exec_id, blocks, Memory)
    }

    /// Like [`fetch`](Self::fetch), but each block, of any size, becomes a file of its name in `dir`.
    /// `dir` must exist, and the fetch fails if it has a file of that name already. A file appears
    /// only when it is complete. Dropping the fetch deletes the files that it has not handed over.
    pub fn fetch_to_dir(
        &self,
        address: impl ToString,
        exec_id: &str,
        blocks: impl IntoIterator<Item = (BlockId, u64)>,
        dir: impl Into<PathBuf>,
    ) -> Fetch<SavedBlock> {
        self.fetch_to_dir_with_progress(address, exec_id, blocks, dir, |_, _| {})
    }

    /// The same, and `progress` is told which block is arriving and how many of its bytes are saved.
    pub fn fetch_to_dir_with_progress(
        &self,
        address: impl ToString,
        exec_id: &str,
        blocks: impl IntoIterator<Item = (BlockId, u64)>,
        dir: impl Into<PathBuf>,
        progress: impl Fn(BlockId, u64) + Send + Sync + 'static,
    ) -> Fetch<SavedBlock> {
        let directory = Directory {
            transport: self.transport.clone(),
            path: dir.into(),
            progress: Box::new(progress),
        };
        self.fetch_to(address, exec_id, blocks, directory)
    }

    /// Has a shuffle service delete files of executor `exec_id`, such as `rdd_9_0` or
    /// [`shuffle_0_0_0.data`](crate::MapOutputId::data_file), and gives how many it deleted.
    pub async fn remove(
        &self,
        address: impl ToString,
        exec_id: &str,
        file_names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<usize, BlockError> {
        let request = BlockMessage::RemoveBlocks {
            app_id: self.app_id.to_string(),
            exec_id: exec_id.into(),
            block_ids: file_names.into_iter().map(Into::into).collect(),
        };
        match BlockMessage::decode(&self.rpc(&address.to_string(), &request).await?)? {
            BlockMessage::BlocksRemoved {
                num_removed_blocks: count @ 0..,
            } => Ok(count as usize),
            other => Err(BlockError::unfitting(&other)),
        }
    }

    /// Stores a block on the executor whose block port is at `address`.
    ///
    /// `metadata` is the block's storage level and class tag in the application's serializer: a
    /// `Tuple2` for Spark 3.5, and a `BlockReplicationMetadata` for Spark 4.3.
    pub async fn upload(
        &self,
        address: impl ToString,
        block: BlockId,
        metadata: impl Into<Bytes>,
        data: impl Into<Body>,
    ) -> Result<(), BlockError> {
        let header = BlockMessage::UploadBlockStream {
            block_id: block.to_string(),
            metadata: metadata.into(),
        };
        let peer = self.pool.get(address).await?;
        peer.upload(header.to_bytes(), data).await?;
        Ok(())
    }

    fn fetch_to<D: Destination>(
        &self,
        address: impl ToString,
        exec_id: &str,
        blocks: impl IntoIterator<Item = (BlockId, u64)>,
        destination: D,
    ) -> Fetch<D::Block> {
        let source = (
            address.to_string(),
            ExecutorId::new(self.app_id.clone(), exec_id),
        );
        let (pool, blocks) = (self.pool.clone(), blocks.into_iter().collect());
        fetch::start(
            &self.transport,
            pool,
            &self.config,
            source,
            blocks,
            destination,
        )
    }

    async fn rpc(&self, address: &str, request: &BlockMessage) -> Result<Bytes, Error> {
        let peer = self.pool.get(address).await?;
        peer.rpc(request.to_bytes()).await
    }
}
