//! Puts one direction of a TCP connection back in order.
//!
//! Segments wait in `held` behind a hole. The hole ends when a retransmission fills it, or becomes
//! a gap when the receiver acknowledges past it (so only the capture lost it) or the caller gives
//! up on it. Each byte is handed out once, and the first copy in stream order wins.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};

use super::event::Stamp;
use super::packets::Segment;

#[derive(Default)]
pub(super) struct Reassembler {
    /// The sequence number of offset 0, once a segment has been seen.
    origin: Option<u32>,
    /// The offset of the next byte to hand out. Unlike a sequence number, it does not wrap around.
    next: u64,
    /// No retransmission will come for bytes before this offset.
    settled: u64,
    /// Segments that came early, sorted by offset and then by arrival.
    held: BTreeMap<(u64, Stamp), Piece>,
    /// The arrival of the latest packet that the bytes handed out so far needed.
    stamp: Stamp,
    /// The arrival of the first packet that had to wait, for as long as any waits.
    waiting_since: Option<Stamp>,
}

struct Piece {
    bytes: Bytes,
    /// Bytes after those that were sent, and cut off by the snapshot length.
    uncaptured: u64,
    fin: bool,
}

/// The next part of the stream.
pub(super) enum Part {
    Bytes(Bytes),
    Gap(u64),
    End,
}

impl Reassembler {
    /// Whether a SYN with this sequence number starts another connection on the same ports.
    pub(super) fn is_superseded_by(&self, syn: u32) -> bool {
        (self.origin).is_some_and(|origin| origin != syn.wrapping_add(1))
    }

    pub(super) fn push(&mut self, segment: Segment, stamp: Stamp) {
        let is_empty = segment.payload.is_empty() && segment.uncaptured == 0;
        // Keep-alive probes have a sequence number from the past, which must not become the origin.
        if is_empty && !segment.syn && !segment.fin {
            return;
        }
        let sequence = segment.sequence.wrapping_add(segment.syn.into());
        let origin = *self.origin.get_or_insert(sequence);
        let mut piece = Piece {
            bytes: segment.payload,
            uncaptured: segment.uncaptured,
            fin: segment.fin,
        };
        let distance = self.distance(origin, sequence);
        if distance < 0 && !piece.skip(distance.unsigned_abs().into()) {
            return;
        }
        let offset = self.next + u64::try_from(distance).unwrap_or(0);
        self.held.insert((offset, stamp), piece);
        self.waiting_since.get_or_insert(stamp);
    }

    pub(super) fn acknowledge(&mut self, sequence: u32) {
        if let Some(origin) = self.origin
            && let Ok(distance) = u64::try_from(self.distance(origin, sequence))
        {
            self.settled = self.settled.max(self.next + distance);
        }
    }

    /// Turns every hole before the held segments into a gap.
    pub(super) fn give_up(&mut self) {
        if let Some((&(offset, _), _)) = self.held.last_key_value() {
            self.settled = self.settled.max(offset);
        }
    }

    /// No part that is still to come has an earlier stamp than this.
    pub(super) fn waiting_since(&self) -> Option<Stamp> {
        self.waiting_since.map(|since| since.max(self.stamp))
    }

    pub(super) fn pop(&mut self) -> Option<(Stamp, Part)> {
        loop {
            let Some(first) = self.held.first_entry() else {
                self.waiting_since = None;
                return None;
            };
            let (offset, stamp) = *first.key();
            if offset > self.next.max(self.settled) {
                return None;
            }
            if offset > self.next {
                return Some(self.hand_out(stamp, Part::Gap(offset - self.next)));
            }
            let mut piece = first.remove();
            if !piece.skip(self.next - offset) {
                continue;
            }
            let Some(part) = piece.take_part() else {
                continue;
            };
            let part = self.hand_out(stamp, part);
            if piece.uncaptured > 0 || piece.fin {
                self.held.insert((self.next, stamp), piece);
            }
            return Some(part);
        }
    }

    fn hand_out(&mut self, stamp: Stamp, part: Part) -> (Stamp, Part) {
        self.next += match &part {
            Part::Bytes(bytes) => bytes.len() as u64,
            Part::Gap(len) => *len,
            Part::End => 0,
        };
        self.stamp = self.stamp.max(stamp);
        (self.stamp, part)
    }

    /// How far `sequence` is past the next byte, taking the nearer way round.
    fn distance(&self, origin: u32, sequence: u32) -> i32 {
        sequence.wrapping_sub(origin.wrapping_add(self.next as u32)) as i32
    }
}

impl Piece {
    /// Drops the first `len` bytes, which were seen before. False if the piece ends sooner.
    fn skip(&mut self, len: u64) -> bool {
        let captured = len.min(self.bytes.len() as u64);
        self.bytes.advance(captured as usize);
        let rest = self.uncaptured.checked_sub(len - captured);
        rest.map(|rest| self.uncaptured = rest).is_some()
    }

    fn take_part(&mut self) -> Option<Part> {
        if !self.bytes.is_empty() {
            Some(Part::Bytes(std::mem::take(&mut self.bytes)))
        } else if self.uncaptured > 0 {
            Some(Part::Gap(std::mem::take(&mut self.uncaptured)))
        } else {
            std::mem::take(&mut self.fin).then_some(Part::End)
        }
    }
}
