//! Carries out a script, and checks what must hold for every script.

use std::io;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use flintwire_protocol::connection::{
    AnswerError, Body, Call, ConnectionError, Handshake, InboundId, MergedBlockMeta, Request,
    RequestError, Response, SendError,
};
use flintwire_protocol::wire::MergedBlockId;

use crate::ledger::{Entry, Ledger};
use crate::script::{IDLE_TIMEOUT, chunk_id, stream_name};
use crate::{Answer, Ask, Event, Mishap, Op, Pair, Script, Side, Size, Token, pattern};

/// What a run came to, so that a test can tell that it proved something.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    /// Requests that succeeded.
    pub succeeded: usize,
    /// Requests that failed because the connection ended.
    pub cut_off: usize,
    /// Requests that failed for another reason.
    pub failed: usize,
    /// Whether the connection was still open when all the work was done.
    pub survived: bool,
}

impl Script {
    /// [`run_secured`](Self::run_secured) with no security.
    pub fn run(&self) -> Tally {
        self.run_secured(Handshake::default(), Handshake::default())
    }

    /// Makes the calls, lets both ends finish their work, and closes. Panics unless:
    ///
    /// - messages arrive in order and unchanged, and each request has exactly one outcome, which is
    ///   what the other end answered;
    /// - the connection survives, with no deadlock and nothing lost, if there was no mishap;
    /// - all tables end empty, and all payload tokens are dropped.
    pub fn run_secured(&self, client: Handshake, server: Handshake) -> Tally {
        let configs = Side::BOTH.map(|side| self.limits.config(side));
        let mut run = Run::new(
            Pair::secured(configs, [client, server]),
            self.limits.idle_timeout,
        );
        if let Some(size) = self.limits.link_size {
            run.pair.link_size = 16 + 8 * usize::from(size);
        }

        // Under AES a server says nothing until its client has.
        run.ask(Side::Client, Ask::OneWay, 0);
        for op in &self.ops {
            run.apply(op);
            run.check_events();
        }
        if run.ledgers[Side::Client as usize].entries[0].is_withdrawn {
            run.ask(Side::Client, Ask::OneWay, 0);
        }
        run.finish_work();
        run.tally.survived = run.closed.iter().all(Option::is_none);
        if !run.troubled {
            run.check_nothing_is_left();
        }
        run.close();
        run.tally
    }
}

struct Run {
    pair: Pair,
    /// By the side that asks.
    ledgers: [Ledger; 2],
    established: [bool; 2],
    holds_one_ways: [bool; 2],
    unfinished_one_ways: [Vec<InboundId>; 2],
    closed: [Option<ConnectionError>; 2],
    /// Whether anything has happened that may end the connection.
    troubled: bool,
    times_out: bool,
    tokens: Vec<Weak<[u8]>>,
    /// How many more bytes of content the script may use, which keeps every run short.
    budget: usize,
    tally: Tally,
}

impl Run {
    fn new(pair: Pair, times_out: bool) -> Self {
        Self {
            budget: 1 << 20,
            pair,
            ledgers: Default::default(),
            established: [false; 2],
            holds_one_ways: [false; 2],
            unfinished_one_ways: Default::default(),
            closed: [None, None],
            troubled: false,
            times_out,
            tokens: Vec::new(),
            tally: Tally::default(),
        }
    }

    fn apply(&mut self, op: &Op) {
        match *op {
            Op::Ask(side, ask, size) => self.ask(side, ask, size.get()),
            Op::Burst(side, ask, size, n) => {
                (0..n % 8).for_each(|_| self.ask(side, ask, size.get()))
            }
            Op::Answer(side, pick, answer, size) => {
                if let Some(id) = picked(self.ledgers[!side as usize].pending.keys(), pick) {
                    self.answer(side, id, answer, size.get());
                }
            }
            Op::AnswerAll(side, answer, size) => _ = self.answer_all(side, answer, size),
            Op::Cancel(side, pick) => self.cancel(side, pick),
            Op::Deadline(side, pick, seconds) => {
                let time = Duration::from_secs(u64::from(seconds % 8));
                self.set_deadline(side, pick, self.pair.now + time);
            }
            Op::HoldOneWays(side, holds) => self.holds_one_ways[side as usize] = holds,
            Op::Write { side, max, direct } => _ = self.pair.write(side, max.get(), direct),
            Op::Read(side, max) => _ = self.pair.read(side, max.get()),
            Op::Poll(side, count) => _ = self.pair.poll(side, usize::from(count % 4) + 1),
            Op::Step(side) => _ = self.pair.step(side),
            Op::Settle => _ = self.pair.settle(),
            Op::Wait(seconds) => self.wait(Duration::from_secs(u64::from(seconds % 8))),
            Op::Mishap(side, ref mishap) => self.suffer(side, mishap),
        }
    }

    fn ask(&mut self, side: Side, ask: Ask, len: usize) {
        let index = self.ledgers[side as usize].entries.len();
        let data = self.content(2 * index, len);
        let upload = self.body(&data, ask == Ask::UploadPayload);
        let session = &mut self.pair[side].session;
        let (chunk, name) = (chunk_id(index), stream_name(index));
        let (request, call) = match ask {
            Ask::OneWay => (None, Call::OneWay(data.clone())),
            Ask::Rpc => (Some(Request::Rpc(data.clone())), Call::Rpc(data.clone())),
            Ask::Chunk => (Some(Request::Chunk(chunk)), Call::Chunk(chunk)),
            Ask::ChunkInPieces => (Some(Request::Chunk(chunk)), Call::ChunkInPieces(chunk)),
            Ask::Stream => (Some(Request::Stream(name.clone())), Call::Stream(name)),
            Ask::Upload | Ask::UploadPayload => {
                let (meta, len) = (pattern(index, index % 5), data.len() as u64);
                let call = Call::Upload {
                    meta: meta.clone(),
                    data: upload,
                };
                (Some(Request::Upload { meta, len }), call)
            }
            Ask::MergedBlockMeta => {
                let block = MergedBlockId {
                    app_id: name,
                    shuffle_id: 1,
                    shuffle_merge_id: 2,
                    reduce_id: index as i32,
                };
                (
                    Some(Request::MergedBlockMeta(block.clone())),
                    Call::MergedBlockMeta(block),
                )
            }
        };
        let ledger = &mut self.ledgers[side as usize];
        match session.submit(call, ()) {
            Ok(id) => {
                assert!(self.closed[side as usize].is_none());
                assert!(ledger.outstanding.insert(id, index).is_none());
                let in_pieces = matches!(ask, Ask::ChunkInPieces | Ask::Stream);
                ledger.entries.push(Entry {
                    request,
                    data,
                    in_pieces,
                    ..Entry::default()
                });
            }
            Err(error) => assert!(self.troubled && matches!(error, SendError::Closed(_))),
        }
    }

    fn cancel(&mut self, side: Side, pick: u8) {
        let (ledger, session) = (
            &mut self.ledgers[side as usize],
            &mut self.pair[side].session,
        );
        if let Some(id) = picked(ledger.outstanding.keys(), pick) {
            let (entry, waiting) = (
                &mut ledger.entries[ledger.outstanding[&id]],
                session.stats().waiting_calls,
            );
            session.cancel(id);
            entry.cancelled = true;
            entry.is_withdrawn |= session.stats().waiting_calls < waiting;
        }
    }

    fn set_deadline(&mut self, side: Side, pick: u8, deadline: Instant) {
        let ledger = &mut self.ledgers[side as usize];
        if let Some(id) = picked(ledger.outstanding.keys(), pick) {
            let entry = &mut ledger.entries[ledger.outstanding[&id]];
            entry.deadline = Some(entry.deadline.unwrap_or(deadline).min(deadline));
            entry.current_deadline = Some(deadline);
            self.pair[side].session.set_deadline(id, deadline);
        }
    }

    fn answer(&mut self, side: Side, id: InboundId, answer: Answer, len: usize) {
        let pending = self.ledgers[!side as usize].pending.remove(&id).unwrap();
        let content = self.content(2 * pending.index + 1, len);
        let body = self.body(&content, answer == Answer::Payload);
        let meta = MergedBlockMeta {
            num_chunks: pending.index as i32,
            bitmaps: content.clone(),
        };
        let error = format!("no {}", pending.index);

        let session = &mut self.pair[side].session;
        let is_meta = matches!(pending.request, Request::MergedBlockMeta(_));
        let result = match answer {
            Answer::Failure => session.fail(id, &error),
            _ if is_meta == (answer == Answer::WrongKind) => session.respond(id, body),
            _ => session.respond_merged_block_meta(id, meta.clone()),
        };
        assert_eq!(session.fail(id, "again"), Err(AnswerError::NotPending));
        match result {
            Err(AnswerError::NotPending) => return assert!(self.troubled),
            _ if answer == Answer::WrongKind => assert_eq!(result, Err(AnswerError::WrongKind)),
            _ => assert_eq!(result, Ok(())),
        }

        let Some(entry) = self.ledgers[!side as usize].entries.get_mut(pending.index) else {
            return;
        };
        let response = match pending.request {
            _ if entry.in_pieces => Response::Downloaded,
            Request::Chunk(_) => Response::Chunk(content.clone()),
            Request::MergedBlockMeta(_) => Response::MergedBlockMeta(meta),
            _ => Response::Rpc(content.clone()),
        };
        entry.answer = Some(match answer {
            Answer::Bytes | Answer::Payload => Ok((response, content)),
            Answer::Failure => Err(error),
            Answer::WrongKind => Err(AnswerError::WrongKind.to_string()),
        });
    }

    /// Answers all but the uploads that are still arriving, latest first.
    fn answer_all(&mut self, side: Side, answer: Answer, size: Size) -> bool {
        let pending = self.ledgers[!side as usize].pending.iter().rev();
        let ready = pending.filter(|(_, pending)| pending.upload.is_none());
        let ids: Vec<_> = ready.map(|(id, _)| *id).collect();
        for &id in &ids {
            self.answer(side, id, answer, size.get());
        }
        !ids.is_empty()
    }

    fn wait(&mut self, time: Duration) {
        let waiting = Side::BOTH.map(|side| self.pair[side].session.stats().waiting_calls);
        self.pair.wait(time);
        for (ledger, count) in self.ledgers.iter_mut().zip(waiting) {
            for entry in ledger.waiting(count) {
                entry.is_withdrawn = entry.current_deadline.is_some_and(|at| at <= self.pair.now);
            }
        }
        let silent = |side| self.pair.now - self.pair[side].last_moved >= IDLE_TIMEOUT;
        self.troubled |= self.times_out && Side::BOTH.into_iter().any(silent);
    }

    fn suffer(&mut self, side: Side, mishap: &Mishap) {
        self.troubled = true;
        let end = &mut self.pair[side];
        match mishap {
            Mishap::Close => end.session.close(),
            Mishap::FailPayload => end.session.fail_payload(&io::ErrorKind::NotFound.into()),
            Mishap::BreakAfter(len) => end.breaks_after = usize::from(len % 2048),
            Mishap::Forge(forgery) => {
                end.wire.extend_from_slice(&forgery.bytes());
                self.ledgers
                    .iter_mut()
                    .for_each(|ledger| ledger.forged = true);
            }
        }
    }

    fn check_events(&mut self) {
        for side in Side::BOTH {
            while let Some(event) = self.pair[side].events.pop_front() {
                self.check_event(side, event);
            }
            if !self.holds_one_ways[side as usize] {
                for id in self.unfinished_one_ways[side as usize].drain(..) {
                    self.pair[side].session.finish_one_way(id);
                }
            }
        }
    }

    fn check_event(&mut self, side: Side, event: Event) {
        let [own, peers] = self
            .ledgers
            .get_disjoint_mut([side as usize, !side as usize])
            .unwrap();
        let established = &mut self.established[side as usize];
        match event {
            Event::Established => assert!(!std::mem::replace(established, true)),
            Event::Completed { id, outcome, .. } => {
                match outcome {
                    _ if own.entries[own.outstanding[&id]].request.is_none() => {}
                    Ok(_) => self.tally.succeeded += 1,
                    Err(RequestError::Closed(_)) => self.tally.cut_off += 1,
                    Err(_) => self.tally.failed += 1,
                }
                own.complete(id, outcome, self.pair.now);
            }
            Event::Closed(cause) => {
                assert!(self.troubled, "{side:?} closed for no reason: {cause}");
                assert!(own.outstanding.is_empty(), "a request has no outcome");
                assert!(cause != ConnectionError::Overrun);
                assert!(own.forged || !matches!(cause, ConnectionError::Decode(_)));
                self.closed[side as usize] = Some(cause);
            }
            _ if !*established => panic!("{event:?} came before the handshake ended"),
            Event::OneWay { id, body } => {
                peers.one_way(body);
                self.unfinished_one_ways[side as usize].push(id);
            }
            Event::Request { id, request } => peers.request(id, request),
            Event::UploadData { id, data } => peers.upload_data(id, &data),
            Event::UploadEnd { id } => peers.upload_end(id),
            Event::DownloadStart { id, len } => own.download_start(id, len),
            Event::DownloadData { id, data } => own.download_data(id, &data),
            _ => panic!("unknown {event:?}"),
        }
    }

    fn finish_work(&mut self) {
        self.holds_one_ways = [false; 2];
        loop {
            self.check_events();
            let answered = Side::BOTH.map(|side| self.answer_all(side, Answer::Bytes, Size(20)));
            if !self.pair.settle() && answered == [false; 2] {
                return;
            }
        }
    }

    fn check_nothing_is_left(&self) {
        for side in Side::BOTH {
            let (ledger, session) = (&self.ledgers[side as usize], &self.pair[side].session);
            assert!(session.is_quiet(), "{side:?} is stuck: {session:?}");
            assert!(ledger.outstanding.is_empty() && ledger.pending.is_empty());
            assert!(
                !ledger.entries.iter().any(Entry::is_under_way),
                "a message is lost"
            );
            assert!(session.has_room());
            assert_eq!(session.poll_timeout(), None);

            let (own, peers) = (session.stats(), self.pair[!side].session.stats());
            assert_eq!(own.bytes_sent, peers.bytes_received);
            assert_eq!(own.messages_sent, peers.messages_received);
            assert_eq!((own.pending_requests, own.unsent_bytes), (0, 0));
        }
        assert!(self.tokens.iter().all(|token| token.strong_count() == 0));
    }

    fn close(&mut self) {
        self.troubled = true;
        self.pair.client.session.close();
        self.finish_work();
        for side in Side::BOTH {
            assert!(
                self.closed[side as usize].is_some(),
                "{side:?} missed the close"
            );
            let session = &self.pair[side].session;
            let stats = session.stats();
            assert_eq!((stats.outstanding_requests, stats.pending_requests), (0, 0));
            assert!(session.poll_timeout().is_none() && !session.wants_read());
        }
        assert!(self.tokens.iter().all(|token| token.strong_count() == 0));
    }

    fn content(&mut self, seed: usize, len: usize) -> Bytes {
        let len = len.min(self.budget).min(self.pair.link_size * 64);
        self.budget -= len;
        pattern(seed, len)
    }

    fn body(&mut self, content: &Bytes, as_payload: bool) -> Body<Token> {
        if !as_payload {
            return content.clone().into();
        }
        let (token, len) = (Token::from(&content[..]), content.len() as u64);
        self.tokens.push(Rc::downgrade(&token));
        Body::Payload { token, len }
    }
}

fn picked<'a, T: Copy + 'a>(
    ids: impl DoubleEndedIterator<Item = &'a T> + ExactSizeIterator,
    pick: u8,
) -> Option<T> {
    let back = usize::from(pick).checked_rem(ids.len())?;
    ids.rev().nth(back).copied()
}
