//! Where fetched blocks go: to memory or to files.

use std::path::{Path, PathBuf};
use std::slice;

use flintwire_protocol::blocks::FetchConfig;
use flintwire_runtime::{Bytes, Error, Incoming, ResponseFuture, Transport};
use futures::TryStreamExt;
use futures::future::Either;
use tracing::warn;

use crate::BlockId;

/// A block in memory.
///
/// A block of under 512 KiB has memory of its own, so keeping it keeps nothing else. A larger one is
/// in the pieces that it arrived in, of which the first and the last may share a read buffer with
/// other blocks.
#[derive(Debug, Clone)]
pub struct Block {
    id: BlockId,
    content: Content,
}

#[derive(Debug, Clone)]
enum Content {
    Whole(Bytes),
    Pieces(Vec<Bytes>),
}

impl Block {
    /// Which block it is.
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// Its content, without a copy. Where pieces are cut means nothing.
    pub fn pieces(&self) -> &[Bytes] {
        match &self.content {
            Content::Whole(bytes) => slice::from_ref(bytes),
            Content::Pieces(pieces) => pieces,
        }
    }

    /// Its content in one piece, which takes a copy if it has several.
    pub fn into_bytes(self) -> Bytes {
        match self.pieces() {
            [whole] => whole.clone(),
            pieces => pieces.concat().into(),
        }
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.pieces().iter().map(Bytes::len).sum()
    }

    /// Whether its length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A piece keeps alive the whole buffer that it was read into, and so parts of the blocks before and
    /// after. Only a large block outweighs those.
    fn detached_if_small(mut self) -> Self {
        if self.len() < COPY_BELOW {
            self.content = Content::Whole(self.pieces().concat().into());
        }
        self
    }
}

/// A block in a file, which is the caller's to delete.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SavedBlock {
    id: BlockId,
    path: PathBuf,
    len: u64,
}

impl SavedBlock {
    /// Which block it is.
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// The file, which has the block's name.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether its length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// A block that has been asked for, whole or in pieces.
pub(super) type Requested = Either<ResponseFuture<Bytes>, ResponseFuture<Incoming>>;

pub(super) trait Destination: Send + Sync + 'static {
    type Block: Send + 'static;

    /// Changes the settings to suit this destination.
    fn adapt(config: FetchConfig) -> FetchConfig {
        config
    }

    /// Disposes of a block that the caller will never be handed.
    fn discard(_block: Self::Block) {}

    fn receive(
        &self,
        id: BlockId,
        request: Requested,
    ) -> impl Future<Output = Result<Self::Block, Error>> + Send;
}

pub(super) struct Memory;

impl Destination for Memory {
    type Block = Block;

    async fn receive(&self, id: BlockId, request: Requested) -> Result<Block, Error> {
        let content = match request {
            Either::Left(whole) => Content::Whole(whole.await?),
            Either::Right(pieces) => Content::Pieces(pieces.await?.try_collect().await?),
        };
        Ok(Block { id, content }.detached_if_small())
    }
}

pub(super) struct Directory {
    pub(super) transport: Transport,
    pub(super) path: PathBuf,
    pub(super) progress: Box<dyn Fn(BlockId, u64) + Send + Sync>,
}

impl Destination for Directory {
    type Block = SavedBlock;

    fn adapt(config: FetchConfig) -> FetchConfig {
        config.streams_only(true)
    }

    fn discard(block: SavedBlock) {
        if let Err(error) = std::fs::remove_file(&block.path) {
            warn!(path = ?block.path, %error, "cannot delete a block that is no longer wanted");
        }
    }

    async fn receive(&self, id: BlockId, request: Requested) -> Result<SavedBlock, Error> {
        let Either::Right(pieces) = request else {
            unreachable!("a stream comes in pieces");
        };
        let path = self.path.join(id.to_string());
        let progress = |len| (self.progress)(id, len);
        let len = self
            .transport
            .save_new(pieces.await?, &path, progress)
            .await?;
        Ok(SavedBlock { id, path, len })
    }
}

/// Two read buffers.
const COPY_BELOW: usize = 512 << 10;
