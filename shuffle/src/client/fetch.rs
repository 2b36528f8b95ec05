//! Carries out the steps of a [`Fetcher`], in a task of its own. A connection delivers in order, so a
//! caller that was slow to read its blocks off it would hold up every other fetch from that peer.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use flintwire_protocol::blocks::{FetchConfig, FetchRequest, FetchStep, FetchTicket, Fetcher};
use flintwire_runtime::{Bytes, Client, ConnectionError, Error, Pool, ResponseFuture, Transport};
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::future::{AbortHandle, Either, abortable};
use futures::task::AtomicWaker;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use tracing::info;

use super::block::{Destination, Requested};
use super::error::{BlockError, FetchError};
use crate::{BlockId, ExecutorId};

/// The blocks of a fetch, as a [`Stream`]: each once, in the order asked for.
///
/// It ends after the last block or after one error. Dropping it cancels the rest.
#[must_use = "dropping it cancels the fetch"]
pub struct Fetch<T> {
    blocks: Arc<[(BlockId, u64)]>,
    taken: Arc<TakenCount>,
    arrivals: UnboundedReceiver<Result<T, BlockError>>,
    task: AbortHandle,
    discard: fn(T),
}

/// How many blocks the caller has been handed, which makes room for more requests.
#[derive(Default)]
struct TakenCount {
    count: AtomicUsize,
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
        let Some(&(block, _)) = self.blocks.get(self.taken.get()) else {
            return Poll::Ready(None);
        };
        // The task ends without a result only if its runtime is shutting down.
        let arrival = ready!(self.arrivals.poll_next_unpin(cx))
            .unwrap_or_else(|| Err(Error::Closed(ConnectionError::LocallyClosed).into()));
        if arrival.is_ok() {
            self.taken.count.fetch_add(1, Ordering::Release);
            self.taken.task.wake();
        } else {
            self.blocks = Arc::default();
        }
        Poll::Ready(Some(arrival.map_err(|cause| FetchError { block, cause })))
    }
}

impl<T> Drop for Fetch<T> {
    fn drop(&mut self) {
        self.task.abort();
        self.arrivals.close();
        while let Ok(arrival) = self.arrivals.try_recv() {
            arrival.into_iter().for_each(self.discard);
        }
    }
}

impl<T> fmt::Debug for Fetch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetch")
            .field("blocks", &self.blocks.len())
            .finish_non_exhaustive()
    }
}

impl TakenCount {
    fn get(&self) -> usize {
        self.count.load(Ordering::Acquire)
    }
}

pub(super) fn start<D: Destination>(
    transport: &Transport,
    pool: Pool,
    config: &FetchConfig,
    (address, executor): (String, ExecutorId),
    blocks: Arc<[(BlockId, u64)]>,
    destination: D,
) -> Fetch<D::Block> {
    let config = D::adapt(config.clone());
    let (taken, (sender, arrivals)) = (Arc::<TakenCount>::default(), mpsc::unbounded());
    let driver = FetchDriver {
        fetcher: Fetcher::new(executor, blocks.clone(), config),
        transport: transport.clone(),
        pool,
        address,
        destination,
        sender,
        taken: taken.clone(),
        released: 0,
        peer: None,
        opening: None,
        requests: VecDeque::new(),
    };
    let (work, task) = abortable(driver.run());
    transport.spawn(work.map(drop));
    Fetch {
        blocks,
        taken,
        arrivals,
        task,
        discard: D::discard,
    }
}

struct FetchDriver<D: Destination> {
    fetcher: Fetcher<D::Block, Error>,
    transport: Transport,
    pool: Pool,
    address: String,
    destination: D,
    sender: UnboundedSender<Result<D::Block, BlockError>>,
    taken: Arc<TakenCount>,
    /// How many of the taken blocks the fetcher has been told of.
    released: usize,
    peer: Option<Client>,
    opening: Option<(FetchTicket, ResponseFuture<Bytes>)>,
    requests: VecDeque<(FetchTicket, BlockId, Requested)>,
}

impl<D: Destination> FetchDriver<D> {
    async fn run(mut self) {
        loop {
            while self.released < self.taken.get() {
                self.fetcher.release();
                self.released += 1;
            }
            if self.requests.is_empty() && self.peer.as_ref().is_some_and(Client::is_closed) {
                self.fetcher.handle_close();
            }
            while let Some(step) = self.fetcher.poll_step() {
                match step {
                    FetchStep::Connect(ticket) => self.connect(ticket).await,
                    FetchStep::Open(ticket, body) => {
                        self.opening = Some((ticket, self.peer().rpc(body)))
                    }
                    FetchStep::Request(ticket, block, how) => self.request(ticket, block, how),
                    FetchStep::Deliver(_, block) => self.hand_over(Ok(block)),
                    FetchStep::Retry(error) => {
                        info!(address = ?self.address, %error, "a fetch will try again");
                        self.cancel_requests();
                    }
                    FetchStep::Finish(Ok(())) => return,
                    FetchStep::Finish(Err((_, failure))) => {
                        return self.hand_over(Err(BlockError::ending_fetch(failure)));
                    }
                }
            }
            self.wait().await;
        }
    }

    async fn connect(&mut self, ticket: FetchTicket) {
        self.cancel_requests();
        match self.pool.get(&self.address).await {
            Ok(peer) => {
                self.peer = Some(peer);
                self.fetcher.handle_connected(ticket);
            }
            Err(error) => self.report(ticket, error),
        }
    }

    fn request(&mut self, ticket: FetchTicket, block: BlockId, how: FetchRequest) {
        let request = match how {
            FetchRequest::Chunk(chunk) => Either::Left(self.peer().fetch_chunk(chunk)),
            FetchRequest::ChunkInPieces(chunk) => Either::Right(self.peer().download_chunk(chunk)),
            FetchRequest::Stream(name) => Either::Right(self.peer().download(name)),
        };
        self.requests.push_back((ticket, block, request));
    }

    /// Waits for the next timeout, answer, block or release that concerns the fetcher.
    async fn wait(&mut self) {
        if let Some(deadline) = self.fetcher.poll_timeout() {
            let transport = &self.transport;
            transport
                .sleep(deadline.saturating_duration_since(transport.now()))
                .await;
            return self.fetcher.handle_timeout(deadline);
        }
        // Blocks that lie unread ahead of the RPC's answer would keep it from ever arriving.
        let has_blocks_to_read = !self.requests.is_empty();
        let has_progressed = poll_fn(|cx| match self.poll_opening(cx) {
            true => Poll::Ready(true),
            false if has_blocks_to_read => Poll::Ready(false),
            false => {
                self.taken.task.register(cx.waker());
                match self.taken.get() > self.released {
                    true => Poll::Ready(true),
                    false => Poll::Pending,
                }
            }
        });
        if !has_progressed.await
            && let Some((ticket, id, request)) = self.requests.pop_front()
        {
            match self.destination.receive(id, request).await {
                Ok(block) => self.fetcher.handle_block(ticket, block),
                Err(error) => self.report(ticket, error),
            }
        }
    }

    /// Says whether the RPC that opens a stream has just had its outcome.
    fn poll_opening(&mut self, cx: &mut Context<'_>) -> bool {
        let Some((ticket, answer)) = &mut self.opening else {
            return false;
        };
        let (ticket, Poll::Ready(outcome)) = (*ticket, answer.poll_unpin(cx)) else {
            return false;
        };
        self.opening = None;
        match outcome {
            Ok(answer) => self.fetcher.handle_opened(ticket, &answer),
            Err(error) => self.report(ticket, error),
        }
        true
    }

    fn report(&mut self, ticket: FetchTicket, error: Error) {
        let (is_transient, now) = (error.is_transient(), self.transport.now());
        self.fetcher.handle_error(ticket, error, is_transient, now);
    }

    fn cancel_requests(&mut self) {
        self.opening = None;
        self.requests.clear();
    }

    fn peer(&self) -> &Client {
        (self.peer.as_ref()).expect("the fetcher connects before it asks")
    }

    fn hand_over(&self, arrival: Result<D::Block, BlockError>) {
        if let Err(unwanted) = self.sender.unbounded_send(arrival) {
            unwanted.into_inner().into_iter().for_each(D::discard);
        }
    }
}
