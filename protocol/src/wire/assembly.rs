use bytes::Bytes;

/// Joins pieces into one buffer whose size follows the bytes received, not the length declared.
#[derive(Debug, Default)]
pub(crate) struct Assembly(Vec<u8>);

impl Assembly {
    /// Few reallocations for a large body, yet a peer must send a quarter of what it makes us hold.
    const GROWTH: usize = 4;

    /// Appends `piece` to something that will be `total` bytes long.
    pub(crate) fn push(&mut self, piece: &[u8], total: usize) {
        let len = self.0.len() + piece.len();
        if len > self.0.capacity() {
            let capacity = len.saturating_mul(Self::GROWTH).min(total);
            self.0.reserve_exact(capacity - self.0.len());
        }
        self.0.extend_from_slice(piece);
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.0).into()
    }
}

/// Makes `part` of `buffer` a value of its own: a slice if it is large, else a copy, so that
/// keeping a small body does not keep a whole read buffer alive.
#[inline]
pub(super) fn detach(buffer: &Bytes, part: &[u8]) -> Bytes {
    const SHARE_FROM: usize = 16 * 1024;
    match part.len() >= SHARE_FROM {
        true => buffer.slice_ref(part),
        false => Bytes::copy_from_slice(part),
    }
}
