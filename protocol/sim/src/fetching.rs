//! A [`Fetcher`] and a [`BlockServer`] at the ends of a simulated pair, whose connection may be cut,
//! refused or evicted at any point.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use arbitrary::{Arbitrary, Unstructured};
use bytes::Bytes;
use flintwire_protocol::blocks::{
    BlockCommand, BlockId, BlockMessage, BlockServer, ExecutorId, FetchConfig, FetchFailure,
    FetchStep, FetchTicket, Fetcher, MapOutputId, Refusal, StreamLimits, StreamOwner,
};
use flintwire_protocol::connection::{
    Call, ConnectionConfig, ConnectionError, Request, RequestError, RequestId, Response,
    SessionEvent,
};

use crate::{SessionPair, Side, pattern};

/// One fetch, and what befalls it.
#[derive(Debug, Clone, Default, Arbitrary)]
pub struct FetchScript {
    window_bytes: u16,
    window_blocks: u8,
    blocks_per_stream: u8,
    link_size: u8,
    max_outstanding: u8,
    streams_only: bool,
    /// How many times the fetch may try again, modulo 8.
    pub retries: u8,
    /// The position of a block that the server lacks, if there is one there.
    pub missing: u8,
    #[arbitrary(with = Wanted::list)]
    blocks: Vec<Wanted>,
    /// What happens first. After these, everything works and the reader keeps up.
    #[arbitrary(default)]
    pub ops: Vec<FetchOp>,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
struct Wanted {
    kind: u8,
    len: u8,
    /// What the fetcher is told, which need not be true.
    expected_len: u8,
}

impl Wanted {
    fn list(input: &mut Unstructured<'_>) -> arbitrary::Result<Vec<Self>> {
        let count = input.int_in_range(0..=40)?;
        (0..count).map(|_| input.arbitrary()).collect()
    }
}

/// One step of a [`FetchScript`].
#[derive(Debug, Clone, Copy, Arbitrary)]
pub enum FetchOp {
    /// An end writes up to this many bytes, and the other reads them.
    Move(Side, u8),
    /// Bytes move until nothing more happens.
    Settle,
    /// The reader is done with a block.
    Release,
    /// The pause before a retry passes.
    Wait,
    /// The connection breaks once an end has written this many more bytes.
    Cut(Side, u8),
    /// The next attempt to connect fails.
    Refuse,
    /// Another host opens a stream, for which the fetch's streams may have to give way.
    Crowd,
}

/// How a [`FetchScript`] went.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FetchTally {
    /// How many blocks were asked for.
    pub wanted: usize,
    /// How many were delivered.
    pub delivered: usize,
    /// How often the fetch tried again.
    pub retries: usize,
    /// How often a connection lost its streams to another's.
    pub evictions: u64,
}

impl FetchScript {
    /// The script that any bytes stand for.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let input = &mut Unstructured::new(bytes);
        let script: Self = input.arbitrary().unwrap_or_default();
        let ops = std::iter::from_fn(|| (!input.is_empty()).then(|| input.arbitrary().ok())?);
        let ops = ops.take(256).collect();
        Self { ops, ..script }
    }

    /// Runs it, and panics unless all of this holds:
    ///
    /// - Each block is delivered once, in order, with its own bytes.
    /// - What has been requested and not released fits the window, or is one block.
    /// - The fetch ends. It fails only at the missing block, or when its retries have run out.
    /// - The server keeps to its budget, and holds nothing once the connections have closed.
    pub fn run(&self) -> FetchTally {
        let mut run = FetchRun::new(self);
        for &op in &self.ops {
            run.apply(op);
        }
        while !run.is_finished {
            let moved = [FetchOp::Settle, FetchOp::Release, FetchOp::Wait].map(|op| run.apply(op));
            assert!(
                moved.contains(&true),
                "the fetch has stalled: {:?}",
                run.fetcher
            );
        }
        run.server.handle_close(&run.connection);
        run.server.handle_close(&CROWD);
        assert_eq!(run.server.streams().memory(), 0);
        run.tally.evictions = run.server.streams().evictions();
        run.tally
    }

    /// Where another host competes, the server has room for only a few streams.
    fn budget(&self) -> usize {
        let is_crowded = self.ops.iter().any(|op| matches!(op, FetchOp::Crowd));
        if is_crowded { 2000 } else { 1 << 20 }
    }

    fn id(&self, position: usize) -> BlockId {
        let (index, map) = (position as i32, MapOutputId::new(1, position as i64 / 3));
        match self.blocks[position].kind % 8 {
            0 => BlockId::Rdd {
                rdd_id: 1,
                split: index,
            },
            1 => map.batch(index, index + 2),
            2 => MapOutputId::new(2, 0).block(index),
            3 => BlockId::ShuffleChunk {
                shuffle_id: 1,
                shuffle_merge_id: 0,
                reduce_id: index / 2,
                chunk_id: index,
            },
            _ => map.block(index),
        }
    }

    fn position(&self, block: BlockId) -> usize {
        let position = (0..self.blocks.len()).find(|&position| self.id(position) == block);
        position.expect("a block that was asked for")
    }

    fn content(&self, position: usize) -> Bytes {
        pattern(position, self.blocks[position].len.into())
    }

    /// Some are said to be large enough to come in pieces, or as streams.
    fn expected_len(&self, position: usize) -> u64 {
        match self.blocks[position].expected_len {
            255 => u64::MAX,
            240.. => 1 << 20,
            len => len.into(),
        }
    }
}

struct FetchRun<'s> {
    script: &'s FetchScript,
    fetcher: Fetcher<Bytes, RequestError>,
    server: BlockServer<u32>,
    pair: Option<SessionPair<FetchTicket>>,
    /// The server's key for the connection of `pair`.
    connection: u32,
    downloads: HashMap<RequestId, Vec<u8>>,
    now: Instant,
    refuses: bool,
    released: usize,
    is_finished: bool,
    tally: FetchTally,
}

impl<'s> FetchRun<'s> {
    fn new(script: &'s FetchScript) -> Self {
        let wanted = script.blocks.len();
        let blocks = Vec::from_iter((0..wanted).map(|at| (script.id(at), script.expected_len(at))));
        let config = FetchConfig::default()
            .max_bytes_in_flight(script.window_bytes.into())
            .max_blocks_in_flight((script.window_blocks % 16).into())
            .max_blocks_per_stream((script.blocks_per_stream % 16).into())
            .max_retries((script.retries % 8).into())
            .retry_wait(RETRY_WAIT)
            .streams_only(script.streams_only);
        Self {
            script,
            fetcher: Fetcher::new(ExecutorId::new("app", "1"), blocks, config),
            server: BlockServer::new(StreamLimits::default().max_memory(script.budget()), 0),
            pair: None,
            connection: CROWD + 1,
            downloads: HashMap::new(),
            now: Instant::now(),
            refuses: false,
            released: 0,
            is_finished: false,
            tally: FetchTally {
                wanted,
                ..FetchTally::default()
            },
        }
    }

    /// Says whether anything happened.
    fn apply(&mut self, op: FetchOp) -> bool {
        let mut moved = false;
        match (op, &mut self.pair) {
            (FetchOp::Move(side, max), Some(pair)) => {
                pair.write(side, max.into(), true);
                pair.read(!side, usize::MAX);
                pair.poll(!side, usize::MAX);
            }
            (FetchOp::Settle, Some(pair)) => moved = pair.settle(),
            (FetchOp::Cut(side, bytes), Some(pair)) => {
                pair[side].breaks_after = pair[side].breaks_after.min(bytes.into())
            }
            (FetchOp::Release, _) if self.released < self.tally.delivered => {
                self.fetcher.release();
                self.released += 1;
                moved = true;
            }
            (FetchOp::Wait, _) => {
                moved = self.fetcher.poll_timeout().is_some();
                self.now += RETRY_WAIT;
                self.fetcher.handle_timeout(self.now);
            }
            (FetchOp::Refuse, _) => self.refuses = true,
            (FetchOp::Crowd, _) => self.crowd(),
            _ => {}
        }
        moved |= self.serve() | self.receive();
        while let Some(step) = self.fetcher.poll_step() {
            assert!(!self.is_finished, "a step came after the last");
            self.take(step);
            moved = true;
        }
        assert!(self.server.streams().memory() <= self.script.budget());
        moved
    }

    fn take(&mut self, step: FetchStep<Bytes, RequestError>) {
        let (script, delivered) = (self.script, self.tally.delivered);
        match step {
            FetchStep::Connect(ticket) => self.connect(ticket),
            FetchStep::Open(ticket, request) => self.submit(Call::Rpc(request), ticket),
            FetchStep::Request(ticket, block, request) => {
                let window = self.released..script.position(block) + 1;
                let bytes: u128 = window
                    .clone()
                    .map(|at| u128::from(script.expected_len(at)))
                    .sum();
                let fits = window.len() <= (script.window_blocks % 16).into()
                    && bytes <= script.window_bytes.into();
                assert!(window.end > delivered && (fits || window.len() == 1));
                self.submit(request.into(), ticket);
            }
            FetchStep::Deliver(block, content) => {
                assert_eq!(
                    (block, content),
                    (script.id(delivered), script.content(delivered))
                );
                self.tally.delivered += 1;
            }
            FetchStep::Retry(error) => {
                assert!(error.is_transient());
                self.tally.retries += 1;
            }
            FetchStep::Finish(end) => {
                self.is_finished = true;
                let Err((block, FetchFailure::Request(error))) = end else {
                    return assert_eq!((end, delivered), (Ok(()), script.blocks.len()));
                };
                assert_eq!(block, script.id(delivered));
                match error.is_transient() {
                    true => assert_eq!(self.tally.retries, (script.retries % 8).into()),
                    false => assert_eq!(delivered, script.missing.into(), "{error}"),
                }
            }
        }
    }

    fn connect(&mut self, ticket: FetchTicket) {
        self.server.handle_close(&self.connection);
        self.downloads.clear();
        self.pair = None;
        if std::mem::take(&mut self.refuses) {
            let error = RequestError::Closed(ConnectionError::Truncated);
            return self.fetcher.handle_error(ticket, error, true, self.now);
        }
        let outstanding = 1 + usize::from(self.script.max_outstanding % 32);
        let mut pair =
            SessionPair::new(ConnectionConfig::default().max_outstanding_requests(outstanding));
        pair.link_size = 16 + 4 * usize::from(self.script.link_size);
        (self.pair, self.connection) = (Some(pair), self.connection + 1);
        self.fetcher.handle_connected(ticket);
    }

    fn submit(&mut self, call: Call<crate::Token>, ticket: FetchTicket) {
        let pair = self.pair.as_mut().expect("a connection before a request");
        if pair.client.session.submit(call, ticket).is_err() {
            let error = RequestError::Closed(ConnectionError::LocallyClosed);
            self.fetcher.handle_error(ticket, error, true, self.now);
        }
    }

    fn receive(&mut self) -> bool {
        let events = self.events(Side::Client);
        let moved = !events.is_empty();
        for event in events {
            match event {
                SessionEvent::DownloadData { id, data } => {
                    self.downloads.entry(id).or_default().extend(data)
                }
                SessionEvent::Completed { id, token, outcome } => {
                    let pieces = self.downloads.remove(&id).unwrap_or_default();
                    let block = |response| match response {
                        Response::Chunk(whole) => whole,
                        _ => pieces.into(),
                    };
                    self.fetcher.handle_outcome(token, outcome, block, self.now);
                }
                SessionEvent::Closed(_) => self.fetcher.handle_close(),
                _ => {}
            }
        }
        moved
    }

    fn serve(&mut self) -> bool {
        let events = self.events(Side::Server);
        let moved = !events.is_empty();
        for event in events {
            let SessionEvent::Request { id, request } = event else {
                continue;
            };
            let answer = self.answer(request);
            let session = &mut self.pair.as_mut().unwrap().server.session;
            // These fail if the connection has closed since the request came.
            let _ = match answer {
                Ok(Some(body)) => session.respond(id, body),
                Ok(None) => session.fail(id, "no such block"),
                Err(refusal) => {
                    assert!(refusal.is_overload(), "a fetcher was refused: {refusal}");
                    session.close();
                    Ok(())
                }
            };
        }
        moved
    }

    fn answer(&mut self, request: Request) -> Result<Option<Bytes>, Refusal> {
        let read = match request {
            Request::Rpc(body) => return self.open(self.connection, &body).map(Some),
            Request::Chunk(chunk) => self.server.handle_chunk(&self.connection, chunk)?,
            Request::Stream(name) => self.server.handle_stream(&self.connection, &name)?,
            other => panic!("a fetcher sent {other:?}"),
        };
        let position = self.script.position(read.block());
        Ok((position != self.script.missing.into()).then(|| self.script.content(position)))
    }

    fn open(&mut self, connection: u32, body: &[u8]) -> Result<Bytes, Refusal> {
        let BlockCommand::Open(stream) = BlockCommand::decode(body, Some("app"))? else {
            panic!("the request opens no stream");
        };
        let host = Ipv4Addr::new(10, 0, 0, (connection == CROWD).into());
        let owner = StreamOwner::new(connection, Some(host.into()));
        Ok(self.server.open(owner, stream)?.to_bytes())
    }

    fn crowd(&mut self) {
        let (app_id, exec_id, block_ids) = ("app".into(), "2".into(), vec!["rdd_0_0".into()]);
        let request = BlockMessage::OpenBlocks {
            app_id,
            exec_id,
            block_ids,
        };
        if let Err(refusal) = self.open(CROWD, &request.to_bytes()) {
            assert!(refusal.is_overload());
            self.server.handle_close(&CROWD);
        }
    }

    fn events(&mut self, side: Side) -> Vec<SessionEvent<FetchTicket>> {
        let events = self.pair.as_mut().map(|pair| pair[side].events.drain(..));
        events.into_iter().flatten().collect()
    }
}

/// The server's key for the other host's connection.
const CROWD: u32 = 0;
const RETRY_WAIT: Duration = Duration::from_secs(5);
