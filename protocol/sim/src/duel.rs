//! Two sessions that both ask and both answer, under any limits.

use std::collections::VecDeque;
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use bytes::Bytes;
use flintwire_protocol::connection::{
    Body, Call, ConnectionConfig, ConnectionError, InboundId, MergedBlockMeta, Request,
    RequestError, Response, SessionEvent,
};
use flintwire_protocol::wire::MergedBlockId;

use crate::script::chunk_id;
use crate::{Ask, SessionPair, Side, Size, Token, pattern};

/// The calls that each end makes, all at once, and how the ends are set up. Any bytes are a duel.
#[derive(Debug, Clone)]
pub struct Duel {
    setup: Setup,
    calls: [Vec<Plan>; 2],
}

/// How a duel ended. There is no third way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Every call had its outcome, and no time passed.
    Finished,
    /// The connection failed within a second, and named a deadlock as the cause.
    Deadlocked,
}

#[derive(Debug, Clone, Default, Arbitrary)]
struct Setup {
    concurrent_chunks: u8,
    link_size: u8,
    limits: [[u8; 5]; 2],
    /// How many messages each end's handler lets gather before it answers them, latest first.
    batch_size: [u8; 2],
    /// Whether each end has been asked something before the duel.
    #[arbitrary(default)]
    are_acquainted: bool,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
struct Plan {
    ask: Ask,
    size: Size,
    answer_size: Size,
    /// Whether the server's handler asks the client something before it answers.
    calls_back: bool,
}

/// A call's token.
#[derive(Debug, Clone, Copy)]
enum Purpose {
    Planned(usize),
    /// Made by the handler of a planned call, which answers once this has its outcome.
    Callback(InboundId, usize),
    Greeting,
}

/// The body of a callback or a greeting. No planned call has it.
const UNPLANNED: &str = "aside";

impl Duel {
    /// The duel that `bytes` spell.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let input = &mut Unstructured::new(bytes);
        let setup = input.arbitrary().unwrap_or_default();
        let mut calls = [Vec::new(), Vec::new()];
        for side in Side::BOTH.into_iter().cycle().take(200) {
            if !input.is_empty() {
                calls[side as usize].extend(input.arbitrary::<Plan>());
            }
        }
        Self { setup, calls }
    }

    /// The same duel within what flow control promises to finish: the same limit on parking, ends
    /// that know each other to ask, and no one-way message or upload. Handlers may then call back.
    #[must_use]
    pub fn evenly_matched(mut self) -> Self {
        self.setup.limits[1][0] = self.setup.limits[0][0];
        self.setup.are_acquainted = true;
        for plan in self.calls.iter_mut().flatten() {
            if matches!(plan.ask, Ask::OneWay | Ask::Upload | Ask::UploadPayload) {
                plan.ask = Ask::Rpc;
            }
        }
        self
    }

    /// Panics unless messages arrive in order and unchanged, no one-way message is lost, each call
    /// has one outcome with its own token, and the ends never stall.
    pub fn run(&self) -> Ending {
        let concurrent_chunks = usize::from(self.setup.concurrent_chunks % 4);
        let configs = (self.setup.limits)
            .map(|limits| config(limits).max_concurrent_chunks(concurrent_chunks));
        let mut pair = SessionPair::secured(configs, Default::default());
        pair.link_size = 64 + 8 * usize::from(self.setup.link_size);
        let mut run = DuelRun {
            duel: self,
            pair,
            ends: Default::default(),
        };
        if self.setup.are_acquainted {
            for side in Side::BOTH {
                run.submit(side, Call::Rpc(UNPLANNED.into()), Purpose::Greeting);
            }
            run.work();
        }
        for side in Side::BOTH {
            for (index, plan) in self.calls[side as usize].iter().enumerate() {
                run.submit(side, plan.call(index), Purpose::Planned(index));
            }
        }
        run.work();
        if run.has_finished() {
            return Ending::Finished;
        }
        run.pair.wait(Duration::from_secs(1));
        run.work();
        let causes = run.ends.each_ref().map(|end| end.closed.clone());
        assert!(
            causes.contains(&Some(ConnectionError::Deadlock)),
            "stalled: {causes:?}"
        );
        assert!(run.ends.iter().all(|end| end.open_calls == 0));
        Ending::Deadlocked
    }
}

struct DuelRun<'a> {
    duel: &'a Duel,
    pair: SessionPair<Purpose>,
    ends: [EndState; 2],
}

#[derive(Default)]
struct EndState {
    open_calls: usize,
    /// How many of the peer's lookups, and of its other planned calls, have been handed out.
    arrived: [usize; 2],
    /// The peer's planned calls that the handler holds.
    held: VecDeque<(InboundId, usize)>,
    /// The upload that is arriving, and its data so far.
    upload: Option<usize>,
    uploaded: Vec<u8>,
    /// A download can overtake an upload that was parked.
    downloaded: Vec<u8>,
    closed: Option<ConnectionError>,
}

impl DuelRun<'_> {
    fn submit(&mut self, side: Side, call: Call<Token>, purpose: Purpose) {
        self.pair[side].session.submit(call, purpose).unwrap();
        self.ends[side as usize].open_calls += 1;
    }

    /// Runs until nothing more happens. No time passes.
    fn work(&mut self) {
        loop {
            while self.step(Side::Client) | self.step(Side::Server) {}
            if Side::BOTH.map(|side| self.answer_held(side)) == [false; 2] {
                return;
            }
        }
    }

    fn step(&mut self, side: Side) -> bool {
        let happened = self.pair.step(side);
        while let Some(event) = self.pair[side].events.pop_front() {
            self.handle(side, event);
        }
        let batch_size = usize::from(self.duel.setup.batch_size[side as usize] % 4);
        happened | (self.ends[side as usize].held.len() > batch_size && self.answer_held(side))
    }

    fn handle(&mut self, side: Side, event: SessionEvent<Purpose>) {
        let end = &mut self.ends[side as usize];
        match event {
            SessionEvent::Request { id, request } if request == Request::Rpc(UNPLANNED.into()) => {
                self.pair[side].session.respond(id, UNPLANNED).unwrap();
            }
            SessionEvent::Request { id, request } => self.receive(side, id, Ok(request)),
            SessionEvent::OneWay { id, body } => self.receive(side, id, Err(body)),
            SessionEvent::UploadData { data, .. } => end.uploaded.extend(data),
            SessionEvent::DownloadData { data, .. } => end.downloaded.extend(data),
            SessionEvent::UploadEnd { id } => {
                let index = end.upload.take().unwrap();
                assert!(
                    std::mem::take(&mut end.uploaded)
                        == self.duel.calls[!side as usize][index].body(index)
                );
                end.held.push_back((id, index));
            }
            SessionEvent::Completed { token, outcome, .. } => self.complete(side, token, outcome),
            SessionEvent::Closed(cause) => end.closed = Some(cause),
            _ => {}
        }
    }

    /// Takes a request, or the body of a one-way message. Lookups keep their order among themselves,
    /// and so does all else.
    fn receive(&mut self, side: Side, id: InboundId, message: Result<Request, Bytes>) {
        let is_lookup = matches!(message, Ok(Request::Chunk(_) | Request::Stream(_)));
        let end = &mut self.ends[side as usize];
        let plans = self.duel.calls[!side as usize].iter().enumerate();
        let mut alike = plans.filter(|(_, plan)| plan.is_lookup() == is_lookup);
        let (index, plan) = alike.nth(end.arrived[usize::from(is_lookup)]).unwrap();
        end.arrived[usize::from(is_lookup)] += 1;
        assert!(
            message == plan.arrival(index),
            "call {index} arrived wrongly"
        );

        let may_call_back = self.duel.setup.are_acquainted && side == Side::Server;
        if matches!(message, Ok(Request::Upload { .. })) {
            end.upload = Some(index);
        } else if may_call_back && plan.calls_back {
            self.submit(
                side,
                Call::Rpc(UNPLANNED.into()),
                Purpose::Callback(id, index),
            );
        } else {
            end.held.push_back((id, index));
        }
    }

    fn answer_held(&mut self, side: Side) -> bool {
        let held = std::mem::take(&mut self.ends[side as usize].held);
        for &(id, index) in held.iter().rev() {
            let plan = self.duel.calls[!side as usize][index];
            let session = &mut self.pair[side].session;
            // The connection may have failed meanwhile.
            let _ = match plan.ask {
                Ask::OneWay => {
                    session.finish_one_way(id);
                    Ok(())
                }
                Ask::MergedBlockMeta => session.respond_merged_block_meta(id, plan.meta(index)),
                Ask::Stream => session.respond(id, payload(&plan.answer(index))),
                _ => session.respond(id, plan.answer(index)),
            };
        }
        !held.is_empty()
    }

    fn complete(&mut self, side: Side, token: Purpose, outcome: Result<Response, RequestError>) {
        let end = &mut self.ends[side as usize];
        end.open_calls -= 1;
        match (token, outcome) {
            (_, Err(error)) => assert!(matches!(error, RequestError::Closed(_)), "{error}"),
            (Purpose::Greeting, Ok(_)) => {}
            (Purpose::Callback(id, index), Ok(_)) => end.held.push_back((id, index)),
            (Purpose::Planned(index), Ok(response)) => {
                let plan = self.duel.calls[side as usize][index];
                let expected = match plan.ask {
                    Ask::OneWay => Response::Sent,
                    Ask::Chunk => Response::Chunk(plan.answer(index)),
                    Ask::MergedBlockMeta => Response::MergedBlockMeta(plan.meta(index)),
                    Ask::ChunkInPieces | Ask::Stream => {
                        assert!(std::mem::take(&mut end.downloaded) == plan.answer(index));
                        Response::Downloaded
                    }
                    _ => Response::Rpc(plan.answer(index)),
                };
                assert!(response == expected, "call {index} has another's answer");
            }
        }
    }

    fn has_finished(&self) -> bool {
        Side::BOTH.into_iter().all(|side| {
            let end = &self.ends[side as usize];
            assert_eq!(end.closed, None, "closed before any time had passed");
            end.open_calls == 0
                && end.arrived.iter().sum::<usize>() == self.duel.calls[!side as usize].len()
                && self.pair[side].session.is_quiet()
        })
    }
}

impl Plan {
    fn is_lookup(&self) -> bool {
        matches!(self.ask, Ask::Chunk | Ask::ChunkInPieces | Ask::Stream)
    }

    fn body(&self, index: usize) -> Bytes {
        pattern(2 * index, self.size.get().min(MAX_LEN))
    }

    fn answer(&self, index: usize) -> Bytes {
        pattern(2 * index + 1, self.answer_size.get().min(MAX_LEN))
    }

    fn meta(&self, index: usize) -> MergedBlockMeta {
        MergedBlockMeta {
            num_chunks: 1,
            bitmaps: self.answer(index),
        }
    }

    fn call(&self, index: usize) -> Call<Token> {
        let (body, meta) = (self.body(index), Bytes::new());
        match self.ask {
            Ask::Rpc => Call::Rpc(body),
            Ask::OneWay => Call::OneWay(body),
            Ask::Chunk => Call::Chunk(chunk_id(index)),
            Ask::ChunkInPieces => Call::ChunkInPieces(chunk_id(index)),
            Ask::Stream => Call::Stream(index.to_string()),
            Ask::Upload => Call::Upload {
                meta,
                data: body.into(),
            },
            Ask::UploadPayload => Call::Upload {
                meta,
                data: payload(&body),
            },
            Ask::MergedBlockMeta => Call::MergedBlockMeta(MergedBlockId {
                app_id: "app".into(),
                shuffle_id: 1,
                shuffle_merge_id: 2,
                reduce_id: index as i32,
            }),
        }
    }

    fn arrival(&self, index: usize) -> Result<Request, Bytes> {
        Ok(match self.call(index) {
            Call::Rpc(body) => Request::Rpc(body),
            Call::Chunk(chunk) | Call::ChunkInPieces(chunk) => Request::Chunk(chunk),
            Call::Stream(name) => Request::Stream(name),
            Call::MergedBlockMeta(block) => Request::MergedBlockMeta(block),
            Call::Upload { meta, .. } => {
                let len = self.body(index).len() as u64;
                Request::Upload { meta, len }
            }
            _ => return Err(self.body(index)),
        })
    }
}

fn payload(content: &[u8]) -> Body<Token> {
    Body::Payload {
        token: content.into(),
        len: content.len() as u64,
    }
}

fn config([parked, send_buffer, pending_bytes, pending, outstanding]: [u8; 5]) -> ConnectionConfig {
    let bytes = |limit: u8| 1 << (limit % 16);
    let count = |limit: u8| 1 << (limit % 8);
    ConnectionConfig::default()
        .max_parked_bytes(bytes(parked))
        .send_buffer(bytes(send_buffer))
        .max_pending_bytes(bytes(pending_bytes))
        .max_pending_requests(count(pending))
        .max_outstanding_requests(count(outstanding))
}

/// Past the sizes at which a session stops copying, and small enough for a narrow link to be quick.
const MAX_LEN: usize = 20_000;
