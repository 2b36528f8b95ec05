//! Where fetched blocks go: to memory or to files.

use std::path::{Path, PathBuf};
use std::slice;

use flintwire_runtime::{Bytes, ChunkId, Client, Error, Incoming, ResponseFuture, Transport};
use futures::TryStreamExt;
use futures::future::Either;

use crate::BlockId;

/// A block in memory, in the pieces that it arrived in.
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

pub(super) trait Destination: Send + Sync + 'static {
    type Request: Send;
    type Block: Send + 'static;

    fn request(&self, client: &Client, chunk: ChunkId, expected_len: u64) -> Self::Request;

    fn receive(
        &self,
        id: BlockId,
        request: Self::Request,
    ) -> impl Future<Output = Result<Self::Block, Error>> + Send;
}

pub(super) struct Memory;

impl Destination for Memory {
    type Request = Either<ResponseFuture<Bytes>, ResponseFuture<Incoming>>;
    type Block = Block;

    fn request(&self, client: &Client, chunk: ChunkId, expected_len: u64) -> Self::Request {
        match expected_len {
            ..=WHOLE_UP_TO => Either::Left(client.fetch_chunk(chunk)),
            len if len <= CHUNK_UP_TO => Either::Right(client.download_chunk(chunk)),
            _ => Either::Right(client.download(chunk.to_string())),
        }
    }

    async fn receive(&self, id: BlockId, request: Self::Request) -> Result<Block, Error> {
        let content = match request {
            Either::Left(whole) => Content::Whole(whole.await?),
            Either::Right(pieces) => Content::Pieces(pieces.await?.try_collect().await?),
        };
        Ok(Block { id, content })
    }
}

pub(super) struct Directory {
    pub(super) transport: Transport,
    pub(super) path: PathBuf,
}

impl Destination for Directory {
    type Request = ResponseFuture<Incoming>;
    type Block = SavedBlock;

    fn request(&self, client: &Client, chunk: ChunkId, _: u64) -> Self::Request {
        client.download(chunk.to_string())
    }

    async fn receive(&self, id: BlockId, request: Self::Request) -> Result<SavedBlock, Error> {
        let path = self.path.join(id.to_string());
        let len = self.transport.save(request.await?, &path, |_| {}).await?;
        Ok(SavedBlock { id, path, len })
    }
}

/// A larger block seldom arrives in one read, and joining its pieces would be a copy.
const WHOLE_UP_TO: u64 = 64 << 10;

/// A frame ends at 2 GiB, and Spark's sizes are estimates, so a block near that goes as a stream.
const CHUNK_UP_TO: u64 = 1 << 30;
