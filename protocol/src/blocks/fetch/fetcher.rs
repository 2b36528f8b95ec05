//! A fetch is a series of attempts, each on one connection:
//!
//! ```text
//! Disconnected -> Connecting -> Fetching -> Finished
//!      ^  ^                      |    |
//!      |  +------- Waiting <-----+    |    after a transient failure
//!      +------------------------------+    after a close that failed no block
//! ```
//!
//! Invariant: `released <= delivered <= requested`, as positions in the list of blocks. `delivered`
//! never goes back, and a failure counts only once all blocks before it are delivered, so each block
//! is delivered once, in order, however outcomes are ordered.
//!
//! Progress: when all delivered blocks have been released the window admits a block of any size, so
//! some step always awaits an outcome. A new attempt follows a retry, of which there is a limited
//! number, or an attempt that delivered a block.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::{FetchConfig, FetchFailure, FetchRequest, FetchStep, FetchTicket, batch};
use crate::blocks::{BlockId, BlockMessage, ExecutorId};
use crate::connection::{RequestError, Response, Retries};
use crate::wire::ChunkId;

/// Fetches blocks of one executor: each once, in the order asked for, within a window.
///
/// Take every step from [`poll_step`](Self::poll_step) after each call of the other methods. The
/// fetcher never looks into a block, so `B` is whatever the caller makes of one: its bytes, a file,
/// a length. `E` is the caller's error. The `fetch_blocks` example has a whole loop.
///
/// ```
/// use flintwire_protocol::blocks::*;
///
/// let (executor, block) = (ExecutorId::new("app-1", "7"), MapOutputId::new(0, 1).block(2));
/// let mut fetcher = Fetcher::<_, ()>::new(executor, [(block, 4)], FetchConfig::default());
/// let handle = BlockMessage::StreamHandle { stream_id: 5, num_chunks: 1 }.to_bytes();
/// while let Some(step) = fetcher.poll_step() {
///     match step {
///         FetchStep::Connect(ticket) => fetcher.handle_connected(ticket),
///         FetchStep::Open(ticket, _request) => fetcher.handle_opened(ticket, &handle),
///         FetchStep::Request(ticket, ..) => fetcher.handle_block(ticket, "data"),
///         FetchStep::Deliver(id, data) => assert_eq!((id, data), (block, "data")),
///         step => assert_eq!(step, FetchStep::Finish(Ok(()))),
///     }
/// }
/// ```
#[derive(Debug)]
pub struct Fetcher<B, E> {
    executor: ExecutorId,
    blocks: Arc<[(BlockId, u64)]>,
    config: FetchConfig,
    phase: Phase,
    attempt: Attempt<B, E>,
    retries: Retries,
    released: usize,
    delivered: usize,
    /// The expected bytes of the blocks from `released` to `requested`.
    window_bytes: u128,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Disconnected,
    Connecting,
    Fetching,
    /// Until this time, or for ever if the pause is too long for the clock.
    Waiting(Option<Instant>),
    Finished,
}

/// What is known on one connection.
#[derive(Debug)]
struct Attempt<B, E> {
    number: u64,
    /// The value of `delivered` when it began.
    first: usize,
    /// The blocks from `delivered` to `requested`, each `None` until it has arrived.
    arrivals: VecDeque<Option<B>>,
    /// The stream that is being requested, and perhaps the next, which is opened meanwhile.
    streams: VecDeque<RemoteStream>,
    /// The position after the last block of any stream.
    opened: usize,
    /// The failure that is earliest in the list.
    failure: Option<StepFailure<E>>,
    is_closed: bool,
}

#[derive(Debug)]
struct RemoteStream {
    positions: Range<usize>,
    /// Known once the peer has answered.
    id: Option<i64>,
}

#[derive(Debug)]
struct StepFailure<E> {
    position: usize,
    cause: FetchFailure<E>,
    /// When it happened, if it is transient.
    transient_at: Option<Instant>,
}

impl<B, E> Fetcher<B, E> {
    /// A fetch of `blocks`, each with its expected length, which need not be exact.
    pub fn new(
        executor: ExecutorId,
        blocks: impl Into<Arc<[(BlockId, u64)]>>,
        config: FetchConfig,
    ) -> Self {
        Self {
            executor,
            blocks: blocks.into(),
            retries: Retries::new(config.max_retries, config.retry_wait),
            config,
            phase: Phase::Disconnected,
            attempt: Attempt::new(0, 0),
            released: 0,
            delivered: 0,
            window_bytes: 0,
        }
    }

    /// What to do next, or `None` until there is news.
    pub fn poll_step(&mut self) -> Option<FetchStep<B, E>> {
        if self.phase == Phase::Finished {
            return None;
        }
        if let Some(block) = self.attempt.arrivals.front_mut().and_then(Option::take) {
            self.attempt.arrivals.pop_front();
            self.delivered += 1;
            return Some(FetchStep::Deliver(self.blocks[self.delivered - 1].0, block));
        }
        if self.delivered == self.blocks.len() {
            self.phase = Phase::Finished;
            return Some(FetchStep::Finish(Ok(())));
        }
        // A peer closes a connection that a slow reader leaves idle, which must cost no retry.
        let (attempt, delivered) = (&mut self.attempt, self.delivered);
        if attempt.is_closed && attempt.arrivals.is_empty() && delivered > attempt.first {
            self.end_attempt(Phase::Disconnected);
        } else if let Some(failure) = attempt
            .failure
            .take_if(|failure| failure.position <= delivered)
        {
            return Some(self.retry_or_finish(failure));
        }
        match self.phase {
            Phase::Disconnected if self.has_room() => {
                self.phase = Phase::Connecting;
                Some(FetchStep::Connect(self.ticket(self.delivered)))
            }
            Phase::Fetching => self.request_block().or_else(|| self.open_stream()),
            _ => None,
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.phase {
            Phase::Waiting(until) => until,
            _ => None,
        }
    }

    /// Ends the pause before a retry, if it is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        if self.poll_timeout().is_some_and(|until| until <= now) {
            self.phase = Phase::Disconnected;
        }
    }

    /// There is a connection for [`FetchStep::Connect`].
    pub fn handle_connected(&mut self, ticket: FetchTicket) {
        if self.is_current(ticket) && self.phase == Phase::Connecting {
            self.phase = Phase::Fetching;
        }
    }

    /// The peer has answered the RPC of a [`FetchStep::Open`].
    pub fn handle_opened(&mut self, ticket: FetchTicket, answer: &[u8]) {
        let is_current = self.is_current(ticket);
        let mut streams = self.attempt.streams.iter_mut();
        let stream = streams.find(|stream| is_current && stream.positions.start == ticket.position);
        let Some(stream) = stream else { return };
        let cause = match BlockMessage::decode(answer) {
            Ok(BlockMessage::StreamHandle {
                stream_id,
                num_chunks,
            }) if usize::try_from(num_chunks) == Ok(stream.positions.len()) => {
                return stream.id = Some(stream_id);
            }
            Ok(other) => FetchFailure::Unfitting(other.name()),
            Err(error) => FetchFailure::Unreadable(error),
        };
        self.record_failure(ticket, cause, None);
    }

    /// The block of a [`FetchStep::Request`] has arrived in full.
    pub fn handle_block(&mut self, ticket: FetchTicket, block: B) {
        if self.is_current(ticket)
            && let Some(index) = ticket.position.checked_sub(self.delivered)
            && let Some(arrival) = self.attempt.arrivals.get_mut(index)
        {
            *arrival = Some(block);
        }
    }

    /// A step has failed. A failure to connect is transient, and for a request
    /// [`RequestError::is_transient`] tells.
    pub fn handle_error(
        &mut self,
        ticket: FetchTicket,
        error: E,
        is_transient: bool,
        now: Instant,
    ) {
        self.record_failure(
            ticket,
            FetchFailure::Request(error),
            is_transient.then_some(now),
        );
    }

    /// Takes the outcome of the [`Session`](crate::connection::Session) call for any step, in place
    /// of the three methods above. If a block has arrived, `block` makes the `B` for it.
    ///
    /// The response holds the block only if it is a [`Response::Chunk`]. A block that is expected to
    /// exceed 64 KiB has come in pieces before, which the caller must collect, in the token for example:
    ///
    /// ```
    /// # use std::time::Instant;
    /// # use flintwire_protocol::{blocks::*, connection::*};
    /// fn handle_event(
    ///     session: &mut Session<(FetchTicket, Vec<u8>)>,
    ///     fetcher: &mut Fetcher<Vec<u8>, RequestError>,
    /// ) {
    ///     match session.poll_event() {
    ///         Some(SessionEvent::DownloadData { id, data }) => {
    ///             if let Some((_, pieces)) = session.token_mut(id) {
    ///                 pieces.extend_from_slice(&data);
    ///             }
    ///         }
    ///         Some(SessionEvent::Completed { token: (ticket, pieces), outcome, .. }) => {
    ///             let block = |response| match response {
    ///                 Response::Chunk(whole) => whole.into(),
    ///                 _ => pieces,
    ///             };
    ///             fetcher.handle_outcome(ticket, outcome, block, Instant::now());
    ///         }
    ///         _ => {}
    ///     }
    /// }
    /// ```
    pub fn handle_outcome(
        &mut self,
        ticket: FetchTicket,
        outcome: Result<Response, RequestError>,
        block: impl FnOnce(Response) -> B,
        now: Instant,
    ) where
        E: From<RequestError>,
    {
        match outcome {
            Ok(Response::Rpc(answer)) => self.handle_opened(ticket, &answer),
            Ok(response) => self.handle_block(ticket, block(response)),
            Err(error) => {
                let is_transient = error.is_transient();
                self.handle_error(ticket, error.into(), is_transient, now);
            }
        }
    }

    /// The connection of the latest [`FetchStep::Connect`] has ended. The errors of its requests
    /// must still be reported.
    pub fn handle_close(&mut self) {
        self.attempt.is_closed |= self.phase == Phase::Fetching;
    }

    /// Takes the oldest delivered block out of the window, which makes room for more requests.
    pub fn release(&mut self) {
        if self.released < self.delivered {
            self.window_bytes -= u128::from(self.blocks[self.released].1);
            self.released += 1;
        }
    }

    fn request_block(&mut self) -> Option<FetchStep<B, E>> {
        let position = self.requested();
        let stream = self.attempt.streams.front()?;
        let chunk = ChunkId::new(stream.id?, (position - stream.positions.start) as i32);
        if !self.is_before_failure(position) || !self.has_room() {
            return None;
        }
        if position + 1 == stream.positions.end {
            self.attempt.streams.pop_front();
        }
        let (block, len) = self.blocks[position];
        self.window_bytes += u128::from(len);
        self.attempt.arrivals.push_back(None);
        let request = FetchRequest::new(chunk, len, self.config.streams_only);
        Some(FetchStep::Request(self.ticket(position), block, request))
    }

    fn open_stream(&mut self) -> Option<FetchStep<B, E>> {
        let (first, streams) = (self.attempt.opened, &self.attempt.streams);
        let is_due = streams.len() < 2 && streams.iter().all(|stream| stream.id.is_some());
        if !is_due || first == self.blocks.len() || !self.is_before_failure(first) {
            return None;
        }
        let blocks = self.blocks[first..].iter().map(|&(block, _)| block);
        let blocks = blocks.take(self.config.max_blocks_per_stream);
        let (request, count) = batch::open_stream(&self.executor, blocks);
        self.attempt.opened += count;
        self.attempt.streams.push_back(RemoteStream {
            positions: first..first + count,
            id: None,
        });
        Some(FetchStep::Open(self.ticket(first), request.to_bytes()))
    }

    fn retry_or_finish(&mut self, failure: StepFailure<E>) -> FetchStep<B, E> {
        let wait = self.retries.handle_failure(failure.transient_at.is_some());
        match (failure.cause, failure.transient_at.zip(wait)) {
            (FetchFailure::Request(error), Some((at, wait))) => {
                self.end_attempt(Phase::Waiting(at.checked_add(wait)));
                FetchStep::Retry(error)
            }
            (cause, _) => {
                self.end_attempt(Phase::Finished);
                FetchStep::Finish(Err((self.blocks[self.delivered].0, cause)))
            }
        }
    }

    fn end_attempt(&mut self, next: Phase) {
        let abandoned = self.blocks[self.delivered..self.requested()].iter();
        self.window_bytes -= abandoned.map(|&(_, len)| u128::from(len)).sum::<u128>();
        self.attempt = Attempt::new(self.attempt.number + 1, self.delivered);
        self.phase = next;
    }

    fn record_failure(&mut self, ticket: FetchTicket, cause: FetchFailure<E>, at: Option<Instant>) {
        if self.is_current(ticket) && self.is_before_failure(ticket.position) {
            self.attempt.failure = Some(StepFailure {
                position: ticket.position,
                cause,
                transient_at: at,
            });
        }
    }

    /// Whether the window admits the next block. There must be one.
    fn has_room(&self) -> bool {
        let (count, (_, len)) = (
            self.requested() - self.released,
            self.blocks[self.requested()],
        );
        let bytes = self.window_bytes + u128::from(len);
        count == 0
            || (count < self.config.max_blocks_in_flight
                && bytes <= self.config.max_bytes_in_flight.into())
    }

    fn requested(&self) -> usize {
        self.delivered + self.attempt.arrivals.len()
    }

    fn is_before_failure(&self, position: usize) -> bool {
        (self.attempt.failure.as_ref()).is_none_or(|failure| position < failure.position)
    }

    fn is_current(&self, ticket: FetchTicket) -> bool {
        ticket.attempt == self.attempt.number
    }

    fn ticket(&self, position: usize) -> FetchTicket {
        let attempt = self.attempt.number;
        FetchTicket { attempt, position }
    }
}

impl<B, E> Attempt<B, E> {
    fn new(number: u64, first: usize) -> Self {
        Self {
            number,
            first,
            arrivals: VecDeque::new(),
            streams: VecDeque::new(),
            opened: first,
            failure: None,
            is_closed: false,
        }
    }
}
