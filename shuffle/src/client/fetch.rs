//! A fetch runs in a task of its own. A connection has one lane, so a caller that was slow to read
//! its blocks off it would hold up every other fetch from that peer.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use flintwire_protocol::blocks::BlockMessage;
use flintwire_runtime::{Bytes, ChunkId, Client, ConnectionError, Error, ResponseFuture};
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::future::{AbortHandle, MaybeDone, abortable, maybe_done};
use futures::task::AtomicWaker;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use tracing::info;

use super::block::Destination;
use super::{BlockClient, BlockError, ClientConfig, FetchError, request};
use crate::{BlockId, ExecutorId};

/// The blocks of a fetch, as a [`Stream`]: each once, in the order asked for.
///
/// It ends after the last block or after one error. Dropping it cancels the rest.
#[must_use = "dropping it cancels the fetch"]
pub struct Fetch<T> {
    shared: Arc<Shared>,
    arrivals: UnboundedReceiver<Result<T, BlockError>>,
    task: AbortHandle,
}

struct Shared {
    blocks: Vec<(BlockId, u64)>,
    /// How many the caller has been handed, which makes room for more requests.
    taken: AtomicUsize,
    task: AtomicWaker,
}

impl<T> Fetch<T> {
    /// The next block, or `None` at the end.
    pub async fn next_block(&mut self) -> Result<Option<T>, FetchError> {
        self.try_next().await
    }
}

impl<T> Stream for Fetch<T> {
    type Item = Result<T, FetchError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let taken = self.shared.taken.load(Ordering::Relaxed);
        let Some(&(block, _)) = self.shared.blocks.get(taken) else {
            return Poll::Ready(None);
        };
        // The task ends without a word only if its runtime is shutting down.
        let arrival = ready!(self.arrivals.poll_next_unpin(cx))
            .unwrap_or_else(|| Err(Error::Closed(ConnectionError::LocallyClosed).into()));
        let taken = if arrival.is_ok() {
            taken + 1
        } else {
            usize::MAX
        };
        self.shared.taken.store(taken, Ordering::Release);
        self.shared.task.wake();
        Poll::Ready(Some(arrival.map_err(|cause| FetchError { block, cause })))
    }
}

impl<T> Drop for Fetch<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T> fmt::Debug for Fetch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetch")
            .field("blocks", &self.shared.blocks.len())
            .finish_non_exhaustive()
    }
}

pub(super) fn start<D: Destination>(
    client: &BlockClient,
    (address, executor): (String, ExecutorId),
    blocks: Vec<(BlockId, u64)>,
    destination: D,
) -> Fetch<D::Block> {
    let shared = Arc::new(Shared {
        blocks,
        taken: AtomicUsize::new(0),
        task: AtomicWaker::new(),
    });
    let (sender, arrivals) = mpsc::unbounded();
    let fetcher = Fetcher {
        client: client.clone(),
        address,
        executor,
        destination,
        shared: shared.clone(),
        sender,
        delivered: 0,
    };
    let (work, task) = abortable(fetcher.run());
    client.transport.spawn(work.map(drop));
    Fetch {
        shared,
        arrivals,
        task,
    }
}

struct Fetcher<D: Destination> {
    client: BlockClient,
    address: String,
    executor: ExecutorId,
    destination: D,
    shared: Arc<Shared>,
    sender: UnboundedSender<Result<D::Block, BlockError>>,
    delivered: usize,
}

impl<D: Destination> Fetcher<D> {
    async fn run(mut self) {
        let mut retries = 0..self.client.config.max_retries;
        while self.delivered < self.shared.blocks.len() {
            match self.attempt().await {
                Ok(()) => {}
                Err(error) if error.is_transient() && retries.next().is_some() => {
                    info!(address = ?self.address, %error, "a fetch will try again");
                    self.client
                        .transport
                        .sleep(self.client.config.retry_wait)
                        .await;
                }
                Err(error) => return self.hand_over(Err(error)),
            }
        }
    }

    /// Fetches the blocks that are still missing, for as long as one connection lasts.
    async fn attempt(&mut self) -> Result<(), BlockError> {
        let peer = self.client.pool.get(&self.address).await?;
        let first = self.delivered;
        let mut window = Window::new(self.shared.clone(), first);
        let mut requests = VecDeque::new();
        // The next stream is opened while the one before it is read.
        let mut opening = self.open(&peer, self.delivered);
        let (mut stream_id, mut chunks) = (0, 0..0);
        loop {
            // A peer closes a connection that a slow caller leaves idle. No request has failed.
            if requests.is_empty() && self.delivered > first && peer.is_closed() {
                return Ok(());
            }
            while !chunks.is_empty()
                && let Some(len) = window.admit(&self.client.config)
            {
                let chunk = ChunkId::new(stream_id, chunks.start);
                requests.push_back(self.destination.request(&peer, chunk, len));
                chunks.start += 1;
            }
            if chunks.is_empty()
                && let Some(next) = &mut opening
                // Waiting for it while blocks ahead of it on the wire lie unread would never end.
                && let Some(opened) = next.outcome(requests.is_empty()).await?
            {
                (stream_id, chunks) = opened;
                opening = self.open(&peer, window.requested + chunks.len());
            } else if let Some(request) = requests.pop_front() {
                let (id, _) = self.shared.blocks[self.delivered];
                let block = self.destination.receive(id, request).await?;
                self.delivered += 1;
                self.hand_over(Ok(block));
            } else if chunks.is_empty() {
                return Ok(());
            } else {
                window.room_made().await;
            }
        }
    }

    fn open(&self, peer: &Client, first: usize) -> Option<Opening> {
        let blocks = Some(&self.shared.blocks[first..]).filter(|blocks| !blocks.is_empty())?;
        let (request, count) = request::open_stream(&self.executor, blocks);
        let answer = maybe_done(peer.rpc(request.to_bytes()));
        Some(Opening { answer, count })
    }

    fn hand_over(&self, arrival: Result<D::Block, BlockError>) {
        // If the caller has gone, this task is about to be aborted.
        let _ = self.sender.unbounded_send(arrival);
    }
}

/// A stream that has been asked for.
struct Opening {
    answer: MaybeDone<ResponseFuture<Bytes>>,
    count: usize,
}

impl Opening {
    /// The stream and its chunks. A failure stays back until the blocks before it are delivered.
    async fn outcome(&mut self, is_next: bool) -> Result<Option<(i64, Range<i32>)>, BlockError> {
        if is_next {
            (&mut self.answer).await;
        } else {
            (&mut self.answer).now_or_never();
        }
        let Some(answer) = Pin::new(&mut self.answer).output_mut() else {
            return Ok(None);
        };
        let handle = answer.clone().map_err(BlockError::from).and_then(|body| {
            match BlockMessage::decode(&body)? {
                BlockMessage::StreamHandle {
                    stream_id,
                    num_chunks,
                } if usize::try_from(num_chunks) == Ok(self.count) => {
                    Ok((stream_id, 0..num_chunks))
                }
                other => Err(BlockError::unfitting(&other)),
            }
        });
        if is_next {
            handle.map(Some)
        } else {
            Ok(handle.ok())
        }
    }
}

/// The blocks that have been requested, and that the caller has yet to take.
struct Window {
    shared: Arc<Shared>,
    taken: usize,
    requested: usize,
    bytes: u128,
}

impl Window {
    fn new(shared: Arc<Shared>, requested: usize) -> Self {
        let taken = shared.taken.load(Ordering::Acquire);
        let bytes = bytes_of(&shared.blocks[taken..requested]);
        Self {
            shared,
            taken,
            requested,
            bytes,
        }
    }

    /// Counts the next block in and gives its length, if there is room for it.
    fn admit(&mut self, config: &ClientConfig) -> Option<u64> {
        let taken = self.shared.taken.load(Ordering::Acquire);
        self.bytes -= bytes_of(&self.shared.blocks[self.taken..taken]);
        self.taken = taken;

        let (_, len) = self.shared.blocks[self.requested];
        let (count, bytes) = (self.requested - taken, self.bytes + u128::from(len));
        let fits =
            count < config.max_blocks_in_flight && bytes <= config.max_bytes_in_flight.into();
        (fits || count == 0).then(|| {
            (self.requested, self.bytes) = (self.requested + 1, bytes);
            len
        })
    }

    async fn room_made(&self) {
        poll_fn(|cx| {
            self.shared.task.register(cx.waker());
            match self.shared.taken.load(Ordering::Acquire) == self.taken {
                true => Poll::Pending,
                false => Poll::Ready(()),
            }
        })
        .await;
    }
}

fn bytes_of(blocks: &[(BlockId, u64)]) -> u128 {
    blocks.iter().map(|&(_, len)| u128::from(len)).sum()
}
