//! Both directions of one TCP connection.

use std::io;
use std::mem;
use std::net::SocketAddr;

use flintwire_protocol::wire::Message;

use super::super::body::Handshake;
use super::event::{Event, Finding, Frame, Note, Stamp};
use super::framing::{Framer, Options};
use super::latency::{Requests, Role};
use super::packets::Segment;
use super::reassembly::{Part, Reassembler};

pub(super) struct Conversation {
    directions: [Direction; 2],
    options: Options,
    is_announced: bool,
    /// Set once the connection is known to be encrypted, or to be another protocol's.
    is_opaque: bool,
    /// The id of the request in which the client has chosen SASL's own encryption.
    sasl_cipher_request: Option<i64>,
}

struct Direction {
    from: SocketAddr,
    stream: Reassembler,
    framer: Framer,
    requests: Requests,
    has_begun: bool,
}

impl Conversation {
    pub(super) fn new(ends: [SocketAddr; 2], options: Options) -> Self {
        let direction = |from| Direction {
            from,
            stream: Reassembler::default(),
            framer: Framer::new(options),
            requests: Requests::default(),
            has_begun: false,
        };
        Self {
            directions: ends.map(direction),
            options,
            is_announced: false,
            is_opaque: false,
            sasl_cipher_request: None,
        }
    }

    pub(super) fn handle(
        &mut self,
        segment: Segment,
        now: Stamp,
        events: &mut Vec<Event>,
    ) -> io::Result<()> {
        let side = usize::from(segment.from != self.directions[0].from);
        if segment.syn
            && self.directions[side]
                .stream
                .is_superseded_by(segment.sequence)
        {
            self.finish(now, events)?;
            *self = Self::new(self.directions.each_ref().map(|d| d.from), self.options);
        }
        if segment.rst {
            return self.finish(now, events);
        }
        // First, so that a request that waits behind a gap is known before its answer.
        if let Some(sequence) = segment.acknowledged {
            self.directions[1 - side].stream.acknowledge(sequence);
            self.drain(1 - side, events)?;
        }
        let direction = &mut self.directions[side];
        if segment.syn && !direction.has_begun {
            direction.framer.expect_frame();
        }
        direction.has_begun |= !segment.payload.is_empty();
        if segment.syn || !self.is_opaque {
            direction.stream.push(segment, now);
        }
        self.drain(side, events)
    }

    /// No event that is still to come has an earlier stamp than this.
    pub(super) fn waiting_since(&self) -> Option<Stamp> {
        let directions = self.directions.iter();
        directions.filter_map(|d| d.stream.waiting_since()).min()
    }

    /// Stops waiting for retransmissions.
    pub(super) fn give_up(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        (0..2).try_for_each(|side| {
            self.directions[side].stream.give_up();
            self.drain(side, events)
        })
    }

    /// Lists whatever is unfinished.
    pub(super) fn finish(&mut self, now: Stamp, events: &mut Vec<Event>) -> io::Result<()> {
        self.give_up(events)?;
        for side in 0..2 {
            self.directions[side].framer.finish();
            self.report(side, now, events);
        }
        Ok(())
    }

    /// The same, for a connection that may go on but has to make room.
    pub(super) fn forget(mut self, now: Stamp, events: &mut Vec<Event>) -> io::Result<()> {
        self.give_up(events)?;
        for Direction { framer, .. } in &mut self.directions {
            if framer.is_mid_message() {
                framer.findings.push(Finding::Note(Note::Forgotten));
            }
        }
        self.finish(now, events)
    }

    /// Without the segments that wait behind a hole, which have a limit of their own.
    pub(super) fn memory(&self) -> u64 {
        let directions = self.directions.iter();
        let held = directions.map(|d| d.framer.memory() + d.requests.memory());
        held.sum::<u64>() + IDLE_MEMORY
    }

    fn drain(&mut self, side: usize, events: &mut Vec<Event>) -> io::Result<()> {
        while let Some((stamp, part)) = self.directions[side].stream.pop() {
            match part {
                Part::Bytes(mut bytes) => {
                    while !bytes.is_empty() && !self.is_opaque {
                        let (own, other) = self.sides(side);
                        let was_requested = |chunk| other.requests.has_chunk(chunk);
                        own.framer.step(&mut bytes, stamp.time, was_requested)?;
                        self.report(side, stamp, events);
                    }
                }
                Part::Gap(len) => self.directions[side].framer.gap(len),
                Part::End => self.directions[side].framer.finish(),
            }
            self.report(side, stamp, events);
        }
        Ok(())
    }

    /// Turns what one direction has found into events.
    fn report(&mut self, side: usize, stamp: Stamp, events: &mut Vec<Event>) {
        let (from, to) = (self.directions[side].from, self.directions[1 - side].from);
        let mut list = |finding, latency| {
            events.push(Event {
                stamp,
                from,
                to,
                finding,
                latency,
            })
        };
        for finding in mem::take(&mut self.directions[side].framer.findings) {
            if self.is_opaque {
                return;
            }
            if !mem::replace(&mut self.is_announced, true) {
                list(Finding::Connection, None);
            }
            let Finding::Frame(frame, _) = &finding else {
                self.is_opaque = matches!(
                    finding,
                    Finding::Note(Note::Encrypted(_) | Note::Foreign(_))
                );
                list(finding, None);
                continue;
            };
            let cipher = self.cipher_after(frame);
            let (own, other) = self.sides(side);
            let asked = Role::of(frame).and_then(|role| match role {
                Role::Answers(key) => other.requests.remove(key),
                Role::Asks(key) => {
                    own.requests.insert(key, stamp.time);
                    None
                }
            });
            list(finding, asked.map(|asked| stamp.time.saturating_sub(asked)));
            if let Some(cipher) = cipher {
                self.is_opaque = true;
                list(Finding::Note(Note::Encrypted(cipher)), None);
            }
        }
    }

    /// A cipher starts when the server has accepted the step that asks for it.
    fn cipher_after(&mut self, frame: &Frame) -> Option<&'static str> {
        let Frame::Message(message) = frame else {
            return None;
        };
        match (message, Handshake::of(message)?) {
            (Message::RpcResponse { .. }, Handshake::Aes) => Some("AES"),
            (Message::RpcRequest { request_id, .. }, Handshake::SaslWithCipher) => {
                self.sasl_cipher_request = Some(*request_id);
                None
            }
            (Message::RpcResponse { request_id, .. }, _) => {
                (self.sasl_cipher_request == Some(*request_id)).then_some("SASL")
            }
            _ => None,
        }
    }

    fn sides(&mut self, side: usize) -> (&mut Direction, &mut Direction) {
        let [first, second] = &mut self.directions;
        match side {
            0 => (first, second),
            _ => (second, first),
        }
    }
}

/// The memory of an idle connection: its struct, its table entry and the first nodes of its maps.
const IDLE_MEMORY: u64 = 4096;
