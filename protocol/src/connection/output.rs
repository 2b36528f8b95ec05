//! The bytes on their way out: queued as plaintext, then staged for the wire a batch at a time.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

use super::cipher::{COPY_BELOW, Cipher};
use super::outgoing::Outgoing;
use super::{Body, ConnectionError, SecurityError, Transmit};
use crate::wire::ShortHead;

/// Enough for one system call to be cheap per byte, and little enough to stay in the CPU's cache
/// between the cipher and the socket.
const BATCH: usize = 256 * 1024;

/// A buffer up to this size is kept between writes, so that a lone request allocates none. An idle
/// connection holds no larger one.
const MAX_KEPT_TAIL: usize = 512;

pub(super) struct Output<P> {
    /// Whole messages in wire order, so nothing can come between a frame and its data.
    queued: VecDeque<Item<P>>,
    /// How many of the first items are pieces of a payload that have been fed and not yet staged.
    fed: usize,
    /// The end of the queue, where small messages gather.
    tail: BytesMut,
    tail_weight: Weight,
    /// The size of the allocation behind `tail`, of which `tail` may see only the rest.
    tail_allocation: usize,
    /// How much the tail held when it was last sealed, as the guess for its next allocation.
    last_tail_len: usize,
    /// Of `queued` and `tail` together.
    weight: Weight,
    queued_len: u64,
    /// Wire bytes, past the cipher.
    staged: VecDeque<Bytes>,
    staged_len: usize,
}

/// Memory held by the queue. The two kinds have separate limits, so that this end's own messages
/// never keep it from taking the peer's requests.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Weight {
    pub(super) own: usize,
    pub(super) answers: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Origin {
    Own,
    Answer,
}

struct Item<P> {
    body: Body<P>,
    /// How much of a payload has been produced.
    offset: u64,
    weight: Weight,
}

impl<P> Output<P> {
    pub(super) fn new() -> Self {
        Self {
            queued: VecDeque::new(),
            fed: 0,
            tail: BytesMut::new(),
            tail_weight: Weight::default(),
            tail_allocation: 0,
            last_tail_len: 0,
            weight: Weight::default(),
            queued_len: 0,
            staged: VecDeque::new(),
            staged_len: 0,
        }
    }

    pub(super) fn push(&mut self, message: Outgoing<P>, origin: Origin) {
        let body = self.append(origin, |tail| {
            message.encode_head(tail);
            match message.body {
                Body::Bytes(bytes) if bytes.len() < COPY_BELOW => {
                    tail.extend_from_slice(&bytes);
                    None
                }
                body => Some(body).filter(|body| body.len() > 0),
            }
        });
        if let Some(body) = body {
            self.seal_tail();
            let mut weight = Weight::default();
            weight.add(origin, body.weight());
            self.weight.add(origin, body.weight());
            self.queued_len = self.queued_len.saturating_add(body.len());
            self.queued.push_back(Item {
                body,
                offset: 0,
                weight,
            });
        }
    }

    /// For a body of fewer than [`COPY_BELOW`] bytes.
    #[inline(always)]
    pub(super) fn push_small(&mut self, head: &ShortHead, body: &[u8], origin: Origin) {
        self.append(origin, |tail| {
            tail.extend_from_slice(head);
            tail.extend_from_slice(body);
        });
    }

    /// Counts what `write` adds to the tail.
    #[inline(always)]
    fn append<R>(&mut self, origin: Origin, write: impl FnOnce(&mut BytesMut) -> R) -> R {
        let start = self.tail.len();
        if self.tail_allocation == 0 {
            self.tail
                .reserve((self.last_tail_len + self.last_tail_len / 8).clamp(128, BATCH));
        }
        let rest = write(&mut self.tail);
        let written = self.tail.len() - start;
        self.tail_allocation = self.tail_allocation.max(self.tail.capacity());
        self.tail_weight.add(origin, written);
        self.weight.add(origin, written);
        self.queued_len = self.queued_len.saturating_add(written as u64);
        rest
    }

    /// Moves queued bytes towards the wire, up to a batch or a payload.
    pub(super) fn stage(
        &mut self,
        cipher: &mut Option<Box<dyn Cipher>>,
    ) -> Result<(), SecurityError> {
        while self.staged_len < BATCH {
            if self.queued.is_empty() && self.tail.len() > BATCH {
                self.seal_tail();
            }
            if self.queued.is_empty() {
                let tail = self.take_tail();
                self.weight.remove(std::mem::take(&mut self.tail_weight));
                self.queued_len = 0;
                if self.tail_allocation > MAX_KEPT_TAIL {
                    (self.tail, self.tail_allocation) = (BytesMut::new(), 0);
                }
                return self.stage_now(tail, cipher);
            }
            let Some(Item {
                body: Body::Bytes(bytes),
                ..
            }) = self.queued.front_mut()
            else {
                break;
            };
            let piece = match bytes.len() > BATCH {
                true => bytes.split_to(BATCH),
                false => {
                    let piece = std::mem::take(bytes);
                    self.remove_queued(0);
                    self.fed = self.fed.saturating_sub(1);
                    piece
                }
            };
            self.queued_len = self.queued_len.saturating_sub(piece.len() as u64);
            self.stage_now(piece, cipher)?;
        }
        Ok(())
    }

    /// Stages `plaintext` ahead of everything queued, as a handshake must.
    #[inline(always)]
    pub(super) fn stage_now(
        &mut self,
        plaintext: Bytes,
        cipher: &mut Option<Box<dyn Cipher>>,
    ) -> Result<(), SecurityError> {
        let Some(cipher) = cipher.as_mut().filter(|_| !plaintext.is_empty()) else {
            self.stage_wire_bytes(plaintext);
            return Ok(());
        };
        cipher.encrypt(plaintext, &mut |piece| self.stage_wire_bytes(piece))
    }

    pub(super) fn stage_wire_bytes(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.staged_len += bytes.len();
            self.staged.push_back(bytes);
        }
    }

    /// `released` says whether the queue may be drawn on, and `direct` that there is no cipher.
    pub(super) fn transmit(&mut self, released: bool, direct: bool) -> Option<Transmit<'_, P>> {
        let payload = match self.queued.front_mut() {
            Some(Item {
                body: Body::Payload { token, len },
                offset,
                ..
            }) if released => Some((token, *offset, *len)),
            _ => None,
        };
        if self.staged.is_empty() {
            let (token, offset, len) = payload?;
            return Some(Transmit::Payload {
                token,
                offset,
                remaining: len - offset,
                direct,
            });
        }
        Some(Transmit::Bytes {
            segments: self.staged.make_contiguous(),
            next_payload: payload.map(|(token, ..)| &*token),
        })
    }

    /// Drops the first `len` staged bytes.
    pub(super) fn advance(&mut self, mut len: usize) -> Result<(), ConnectionError> {
        self.staged_len = self
            .staged_len
            .checked_sub(len)
            .ok_or(ConnectionError::Overrun)?;
        while let Some(segment) = self.staged.front_mut() {
            if len < segment.len() {
                segment.advance(len);
                break;
            }
            len -= segment.len();
            self.staged.pop_front();
        }
        Ok(())
    }

    /// Notes that `len` more bytes of the payload at the head of the queue have been written.
    pub(super) fn advance_payload(&mut self, len: usize) -> Result<(), ConnectionError> {
        self.produce(0, len as u64)
    }

    /// Puts `piece` in the place of the next bytes of the payload that is due.
    pub(super) fn feed_payload(&mut self, piece: Bytes) -> Result<(), ConnectionError> {
        if piece.is_empty() {
            return Ok(());
        }
        self.produce(self.fed, piece.len() as u64)?;
        self.queued_len = self.queued_len.saturating_add(piece.len() as u64);
        let item = Item {
            body: Body::Bytes(piece),
            offset: 0,
            weight: Weight::default(),
        };
        self.queued.insert(self.fed, item);
        self.fed += 1;
        Ok(())
    }

    /// Keeps only what can go out with no more help from the caller, or nothing if the queue was
    /// never `released`.
    pub(super) fn close(&mut self, released: bool) {
        self.seal_tail();
        let in_memory = |item: &&Item<P>| released && matches!(item.body, Body::Bytes(_));
        let kept = self.queued.iter().take_while(in_memory).count();
        for item in self.queued.drain(kept..) {
            self.weight.remove(item.weight);
        }
        self.queued_len = self.queued.iter().map(|item| item.body.len()).sum();
    }

    pub(super) fn weight(&self) -> Weight {
        self.weight
    }

    pub(super) fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queued.is_empty() || !self.tail.is_empty()
    }

    /// Whether it holds only small messages, none of them begun.
    pub(super) fn is_only_tail(&self) -> bool {
        !self.tail.is_empty() && self.queued.is_empty() && self.staged.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.has_staged() && !self.has_queued()
    }

    /// Every byte still to be written, payloads included.
    pub(super) fn len(&self) -> u64 {
        self.queued_len.saturating_add(self.staged_len as u64)
    }

    #[inline(always)]
    fn take_tail(&mut self) -> Bytes {
        if self.tail.is_empty() {
            return Bytes::new();
        }
        self.last_tail_len = self.tail.len();
        self.tail.split().freeze()
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            let body = Body::Bytes(self.take_tail());
            let weight = std::mem::take(&mut self.tail_weight);
            self.queued.push_back(Item {
                body,
                offset: 0,
                weight,
            });
        }
    }

    /// Takes `produced` bytes off the payload at `index`.
    fn produce(&mut self, index: usize, produced: u64) -> Result<(), ConnectionError> {
        match self.queued.get_mut(index) {
            Some(Item {
                body: Body::Payload { len, .. },
                offset,
                ..
            }) if produced <= *len - *offset => {
                *offset += produced;
                self.queued_len = self.queued_len.saturating_sub(produced);
                if offset == len {
                    self.remove_queued(index);
                }
                Ok(())
            }
            _ => Err(ConnectionError::Overrun),
        }
    }

    fn remove_queued(&mut self, index: usize) {
        if let Some(item) = self.queued.remove(index) {
            self.weight.remove(item.weight);
        }
    }
}

impl Weight {
    #[inline]
    fn add(&mut self, origin: Origin, bytes: usize) {
        match origin {
            Origin::Own => self.own += bytes,
            Origin::Answer => self.answers += bytes,
        }
    }

    fn remove(&mut self, other: Self) {
        self.own -= other.own;
        self.answers -= other.answers;
    }
}
