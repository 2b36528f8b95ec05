//! Measures how much of the output consists of chunks and streams.

/// The batch of looked-up answers that is being sent. They are counted apart from the rest of the
/// output, or this end's own messages could keep the peer's chunks waiting for ever.
///
/// No further chunk is looked up until the whole batch has been written. A peer that stops reading
/// thus holds half a batch on average, where refilling early would let it hold a whole one.
#[derive(Default)]
pub(super) struct ChunkBatch {
    /// The bytes of such answers queued since the output last held none.
    queued: u64,
    /// The connection's total of bytes sent once the latest of them has gone.
    end: u64,
}

/// How far the output has got.
#[derive(Clone, Copy)]
pub(super) struct OutputPosition {
    pub(super) sent: u64,
    pub(super) unsent: u64,
}

impl ChunkBatch {
    /// Notes an answer by the positions before and after it was queued.
    pub(super) fn add(&mut self, before: OutputPosition, after: OutputPosition) {
        let len = after.unsent.saturating_sub(before.unsent);
        self.queued = self.batch_len(before).saturating_add(len);
        self.end = after.sent.saturating_add(after.unsent);
    }

    pub(super) fn batch_len(&self, now: OutputPosition) -> u64 {
        match now.sent < self.end && now.unsent > 0 {
            true => self.queued,
            false => 0,
        }
    }
}
