//! The buffers that sockets are read into. A thread keeps one of each size, and an idle connection
//! none.
//!
//! Reads are small until one fills its buffer and the session takes all of it at once. What the
//! session has no room for stays in memory, so a peer's backlog of requests is best left in the socket.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};

const SIZE: usize = 256 * 1024;
const SMALL_SIZE: usize = 32 * 1024;

/// Reads start this far in. Some AMD processors copy five times as slowly to an address just past
/// the source's place in its page, which is where the allocator puts a large buffer.
const LEAD: usize = 48;

/// A smaller read is copied out, so that nothing small keeps the whole buffer alive.
const LEND_FROM: usize = SIZE / 4;

/// Enough for a few 1 MiB blocks on their way to a reader.
const MAX_LENT: usize = 16;

/// How long after its last large read a connection keeps them.
const KEEP_FOR: Duration = Duration::from_millis(100);

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    static SMALL_SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Reuses the buffers that large reads were handed over in. The allocator would return their pages
/// to the system, and faulting those in again costs more than the read.
#[derive(Default)]
pub(super) struct ReadBuffers {
    /// An empty handle on each, oldest first.
    lent: VecDeque<BytesMut>,
    /// Whether one has been lent since the latest [`Self::release_unused`].
    has_lent: bool,
    keep_until: Option<Instant>,
    next_read: ReadSize,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum ReadSize {
    #[default]
    Small,
    /// The latest read was small and full.
    LargeUnlessHeldBack,
    Large,
}

/// What a read brought.
pub(super) enum Received {
    /// For the session to copy.
    Small(SmallBuffer),
    Owned(BytesMut),
}

/// It goes back to the thread when it is dropped.
pub(super) struct SmallBuffer(Vec<u8>);

impl ReadBuffers {
    /// Gives what `read` appends to a buffer.
    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        read: impl FnOnce(&mut Vec<u8>) -> Poll<io::Result<()>>,
    ) -> Poll<io::Result<Received>> {
        match self.next_read {
            ReadSize::Small => self.fill_small(read),
            _ => self.fill_large(read),
        }
    }

    /// Notes that the session has no room for more input.
    pub(super) fn hold_back(&mut self) {
        if self.next_read == ReadSize::LargeUnlessHeldBack {
            self.next_read = ReadSize::Small;
        }
    }

    /// Lets the buffers go once they have not been used for a while, and says when that will be.
    pub(super) fn release_unused(&mut self, now: Instant) -> Option<Instant> {
        if std::mem::take(&mut self.has_lent) {
            self.keep_until = Some(now + KEEP_FOR);
        } else if self.keep_until.is_some_and(|until| until <= now) {
            *self = Self::default();
        }
        self.keep_until
    }

    #[inline(always)]
    fn fill_small(
        &mut self,
        read: impl FnOnce(&mut Vec<u8>) -> Poll<io::Result<()>>,
    ) -> Poll<io::Result<Received>> {
        let mut buffer = SMALL_SPARE.take();
        buffer.clear();
        buffer.reserve_exact(SMALL_SIZE);
        let outcome = read(&mut buffer);
        if buffer.len() >= SMALL_SIZE {
            self.next_read = ReadSize::LargeUnlessHeldBack;
        }
        let buffer = SmallBuffer(buffer);
        outcome.map_ok(|()| Received::Small(buffer))
    }

    #[inline(never)]
    fn fill_large(
        &mut self,
        read: impl FnOnce(&mut Vec<u8>) -> Poll<io::Result<()>>,
    ) -> Poll<io::Result<Received>> {
        self.next_read = ReadSize::Large;
        let mut buffer = match SPARE.take() {
            spare if spare.capacity() > 0 => spare,
            _ => (self.reclaim()).unwrap_or_else(|| Vec::with_capacity(LEAD + SIZE)),
        };
        buffer.resize(LEAD, 0);
        let outcome = read(&mut buffer);
        if buffer.len() >= LEND_FROM {
            return outcome.map_ok(|()| Received::Owned(self.lend(buffer)));
        }
        let content = outcome.map_ok(|()| Received::Owned(buffer[LEAD..].into()));
        SPARE.set(buffer);
        content
    }

    fn lend(&mut self, buffer: Vec<u8>) -> BytesMut {
        let mut handle = BytesMut::from(Bytes::from(buffer));
        let mut content = handle.split();
        content.advance(LEAD);
        if self.lent.len() == MAX_LENT {
            self.lent.pop_front();
        }
        self.lent.push_back(handle);
        self.has_lent = true;
        content
    }

    /// The latest buffer that nothing else refers to, as the likeliest to be in the CPU's cache.
    fn reclaim(&mut self) -> Option<Vec<u8>> {
        let index = (self.lent.iter_mut()).rposition(|handle| handle.try_reclaim(SIZE))?;
        self.lent.remove(index).map(Vec::from)
    }
}

impl AsRef<[u8]> for Received {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Small(buffer) => &buffer.0,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl From<Received> for BytesMut {
    fn from(received: Received) -> Self {
        match received {
            Received::Small(buffer) => buffer.0[..].into(),
            Received::Owned(bytes) => bytes,
        }
    }
}

impl Drop for SmallBuffer {
    #[inline(always)]
    fn drop(&mut self) {
        SMALL_SPARE.set(std::mem::take(&mut self.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(buffers: &mut ReadBuffers, append: impl FnOnce(&mut Vec<u8>)) -> BytesMut {
        let read = buffers.fill(|buffer| {
            append(buffer);
            Poll::Ready(Ok(()))
        });
        let Poll::Ready(Ok(content)) = read else {
            panic!("the read failed");
        };
        content.into()
    }

    #[test]
    fn reads_grow_only_if_the_session_keeps_up() {
        fn read_all(buffers: &mut ReadBuffers) -> usize {
            fill(buffers, |buffer| buffer.resize(buffer.capacity(), 1)).len()
        }
        let buffers = &mut ReadBuffers::default();
        assert_eq!(read_all(buffers), SMALL_SIZE);
        buffers.hold_back();
        assert_eq!([read_all(buffers), read_all(buffers)], [SMALL_SIZE, SIZE]);
        buffers.hold_back();
        assert_eq!(read_all(buffers), SIZE);

        let until = buffers.release_unused(Instant::now()).unwrap();
        buffers.release_unused(until);
        assert_eq!(read_all(buffers), SMALL_SIZE);
    }

    #[test]
    fn a_buffer_is_used_again_only_once_its_content_has_gone_and_not_kept_for_long() {
        let (mut buffers, now) = (ReadBuffers::default(), Instant::now());
        buffers.next_read = ReadSize::Large;
        let mut read = |byte| fill(&mut buffers, |buffer| buffer.extend([byte; LEND_FROM]));
        let (first, mut second) = (read(1), read(2));
        let (address, kept) = (first.as_ptr(), second.split_to(1));
        drop((first, second));
        let (third, fourth) = (read(3), read(4));
        assert_eq!(third.as_ptr(), address);
        assert_eq!([kept[0], third[0], fourth[0]], [2, 3, 4]);

        let until = buffers.release_unused(now).unwrap();
        assert_eq!(
            (buffers.release_unused(now), buffers.lent.len()),
            (Some(until), 3)
        );
        assert_eq!(
            (buffers.release_unused(until), buffers.lent.capacity()),
            (None, 0)
        );
    }
}
