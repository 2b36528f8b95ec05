//! The buffers that sockets are read into. They belong to threads, so an idle connection holds none.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

const SIZE: usize = 256 * 1024;

/// Reads start this far in. Some AMD processors copy five times as slowly to an address just past
/// the source's place in its page, which is where the allocator puts a large buffer.
const LEAD: usize = 48;

/// A smaller read is copied out, so that nothing small keeps the whole buffer alive.
const LEND_FROM: usize = SIZE / 4;

/// Enough for a few 1 MiB blocks on their way to a reader. A thread keeps at most 4 MiB.
const MAX_LENT: usize = 16;

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

#[derive(Default)]
struct Pool {
    spare: Vec<u8>,
    /// Empty handles on the buffers that were lent out, oldest first. Freeing one instead makes the
    /// allocator return its pages to the system, and faulting them in again costs more than the read.
    lent: VecDeque<BytesMut>,
}

/// A buffer to append to, and then to give to [`finish`].
pub(super) fn take() -> Vec<u8> {
    let mut buffer = POOL.with_borrow_mut(|pool| match std::mem::take(&mut pool.spare) {
        spare if spare.capacity() > 0 => spare,
        _ => (pool.reclaim()).unwrap_or_else(|| Vec::with_capacity(LEAD + SIZE)),
    });
    buffer.resize(LEAD, 0);
    buffer
}

/// Gives what has been read into `buffer`, and keeps its memory for a later read.
pub(super) fn finish(buffer: Vec<u8>) -> BytesMut {
    POOL.with_borrow_mut(|pool| {
        if buffer.len() < LEND_FROM {
            let content = BytesMut::from(&buffer[LEAD..]);
            pool.spare = buffer;
            return content;
        }
        let mut handle = BytesMut::from(Bytes::from(buffer));
        let mut content = handle.split();
        content.advance(LEAD);
        if pool.lent.len() == MAX_LENT {
            pool.lent.pop_front();
        }
        pool.lent.push_back(handle);
        content
    })
}

impl Pool {
    /// The latest buffer that nothing else refers to, as the likeliest to be in the CPU's cache.
    fn reclaim(&mut self) -> Option<Vec<u8>> {
        let index = (self.lent.iter_mut()).rposition(|handle| handle.try_reclaim(SIZE))?;
        self.lent.remove(index).map(Vec::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(byte: u8) -> BytesMut {
        let mut buffer = take();
        buffer.extend([byte; LEND_FROM]);
        finish(buffer)
    }

    #[test]
    fn a_buffer_is_used_again_only_once_its_content_has_gone() {
        let (first, mut second) = (read(1), read(2));
        let (address, kept) = (first.as_ptr(), second.split_to(1));
        drop((first, second));
        let (third, fourth) = (read(3), read(4));
        assert_eq!(third.as_ptr(), address);
        assert_eq!([kept[0], third[0], fourth[0]], [2, 3, 4]);
    }
}
