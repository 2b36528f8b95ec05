//! Carries out the steps of a [`PartitionReader`]. Each fetch runs in a task of its own, so those
//! that the budget has admitted go on while the caller works on a block.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use flintwire_protocol::blocks::reduce::{
    BlockFormat, Contents, Location, PartitionReader, ReadStep, ReadTicket, UnpackError,
};
use flintwire_runtime::Bytes;
use futures::stream::{self, BoxStream, SelectAll};
use futures::{Stream, StreamExt, TryStreamExt};
use tracing::warn;

use super::ReadError;
use crate::{Bitmap, Block, BlockClient, BlockError, BlockId, FetchError};

/// The blocks of a range of partitions, as a [`Stream`]. Each map's records come exactly once.
///
/// It ends after the last block or after one error. Dropping it cancels the rest.
#[must_use = "nothing is read until it is polled"]
pub struct PartitionBlocks(BoxStream<'static, Result<PartitionBlock, ReadError>>);

/// The records of one map for one partition, or of several maps if it is a merged chunk.
#[derive(Debug, Clone)]
pub struct PartitionBlock {
    id: BlockId,
    contents: Contents,
    data: Bytes,
}

impl PartitionBlocks {
    /// The next block, or `None` at the end. Dropping the future loses no block.
    pub async fn next_block(&mut self) -> Result<Option<PartitionBlock>, ReadError> {
        self.try_next().await
    }

    pub(super) fn new(reader: PartitionReader, client: &BlockClient, unpacker: Unpacker) -> Self {
        let read = Read {
            reader,
            client: client.clone(),
            chunk_client: BlockClient {
                config: client.config.clone().max_retries(0),
                ..client.clone()
            },
            unpacker: unpacker.into(),
            outcomes: SelectAll::new(),
        };
        let blocks = stream::try_unfold(read, |mut read| async {
            Ok(read.next_block().await?.map(|block| (block, read)))
        });
        Self(blocks.fuse().boxed())
    }
}

impl Stream for PartitionBlocks {
    type Item = Result<PartitionBlock, ReadError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for PartitionBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionBlocks").finish_non_exhaustive()
    }
}

impl PartitionBlock {
    /// Which block or chunk it is.
    pub fn id(&self) -> BlockId {
        self.id
    }

    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.contents.partition
    }

    /// The indexes of the maps whose records it holds, in ascending order. A merged chunk may hold
    /// their records in another order.
    pub fn maps(&self) -> &[u32] {
        &self.contents.maps
    }

    /// The records, as the shuffle's serializer wrote them.
    pub fn data(&self) -> &Bytes {
        &self.data
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plain,
    Compressed,
}

pub(super) struct Unpacker {
    pub(super) format: BlockFormat,
    pub(super) max_len: usize,
    pub(super) form: Form,
}

impl Unpacker {
    fn unpack(&self, block: Block) -> Result<Bytes, UnpackError> {
        let is_chunk = matches!(block.id(), BlockId::ShuffleChunk { .. });
        let compressed = self.format.decrypt(block.into_bytes())?;
        if self.form == Form::Plain {
            return self.format.decompress(compressed, self.max_len);
        } else if is_chunk {
            self.format.decompress(compressed.clone(), self.max_len)?;
        }
        Ok(compressed)
    }
}

struct Read {
    reader: PartitionReader,
    client: BlockClient,
    /// Makes no retries, since a chunk's blocks can be had elsewhere at once.
    chunk_client: BlockClient,
    unpacker: Arc<Unpacker>,
    outcomes: SelectAll<BoxStream<'static, (ReadTicket, Arc<Location>, Outcome)>>,
}

enum Outcome {
    Listed(Result<Vec<Bitmap>, BlockError>),
    Fetched(Result<Block, FetchError>),
}

impl Read {
    async fn next_block(&mut self) -> Result<Option<PartitionBlock>, ReadError> {
        loop {
            self.take_steps();
            if self.reader.is_finished() {
                return Ok(None);
            }
            let next = self.outcomes.next().await;
            let (ticket, location, outcome) = next.expect("an unfinished read awaits an outcome");
            match outcome {
                Outcome::Listed(Ok(chunks)) => {
                    if !self.reader.handle_chunk_list(ticket, &chunks) {
                        warn!(%location, "a list of merged chunks is unusable; {FALLING_BACK}");
                    }
                }
                Outcome::Listed(Err(error)) => {
                    let _always = self.reader.handle_failure(ticket, is_down(&error));
                    warn!(%location, %error, "cannot list merged chunks; {FALLING_BACK}");
                }
                Outcome::Fetched(Ok(block)) => {
                    if let Some(block) = self.accept(ticket, &location, block).await? {
                        self.take_steps();
                        return Ok(Some(block));
                    }
                }
                Outcome::Fetched(Err(error)) => {
                    if !self.reader.handle_failure(ticket, is_down(&error.cause)) {
                        return Err(ReadError::Fetch((*location).clone(), error.into()));
                    }
                    warn!(%location, %error, "a merged chunk has failed; {FALLING_BACK}");
                }
            }
        }
    }

    /// Unpacks a block, and gives `None` for a merged chunk that has had to fall back.
    async fn accept(
        &mut self,
        ticket: ReadTicket,
        location: &Location,
        block: Block,
    ) -> Result<Option<PartitionBlock>, ReadError> {
        let id = block.id();
        let unpacked = if block.len() <= UNPACK_IN_PLACE_UP_TO {
            self.unpacker.unpack(block)
        } else {
            let unpacker = self.unpacker.clone();
            (self
                .client
                .transport
                .blocking(move || unpacker.unpack(block)))
            .await
        };
        match unpacked {
            Ok(data) => {
                let contents = self.reader.handle_block(ticket);
                Ok(contents.map(|contents| PartitionBlock { id, contents, data }))
            }
            Err(error) if self.reader.handle_corrupt(ticket) => {
                warn!(%location, %error, "cannot unpack {id}; {FALLING_BACK}");
                Ok(None)
            }
            Err(error) => Err(ReadError::Unpack(location.clone(), id, error.into())),
        }
    }

    fn take_steps(&mut self) {
        while let Some(step) = self.reader.poll_step() {
            let (ticket, location, outcomes) = match step {
                ReadStep::ListChunks {
                    ticket,
                    location,
                    merge,
                    partition,
                } => {
                    let (client, address) = (self.client.clone(), location.address.to_string());
                    let list = async move { client.merged_chunks(address, merge, partition).await };
                    (
                        ticket,
                        location,
                        stream::once(list).map(Outcome::Listed).boxed(),
                    )
                }
                ReadStep::Fetch {
                    ticket,
                    location,
                    blocks,
                    is_merged,
                } => {
                    let client = if is_merged {
                        &self.chunk_client
                    } else {
                        &self.client
                    };
                    let fetch = client.fetch(&location.address, &location.exec_id, blocks);
                    (ticket, location, fetch.map(Outcome::Fetched).boxed())
                }
            };
            let location = Arc::new(location);
            let outcomes = outcomes.map(move |outcome| (ticket, location.clone(), outcome));
            self.outcomes.push(outcomes.boxed());
        }
    }
}

fn is_down(error: &BlockError) -> bool {
    matches!(error, BlockError::Transport(error) if error.is_transient())
}

const FALLING_BACK: &str = "fetching the original blocks instead";
/// A larger block would keep the runtime's other tasks waiting, so it goes to a blocking thread.
const UNPACK_IN_PLACE_UP_TO: usize = 256 << 10;
