//! One budget for the frames that a server's peers have begun to send, and not finished.

use std::collections::BTreeMap;

/// Which connections hold a part of a large frame. `K` names a connection.
pub(super) struct PartialFrames<K> {
    holdings: BTreeMap<K, Holding>,
    total: usize,
    /// Counts the calls of [`set`](Self::set), and so orders them.
    updates: u64,
}

struct Holding {
    len: usize,
    last_update: u64,
}

impl<K: Copy + Ord> PartialFrames<K> {
    /// Records that `connection` now holds `len` bytes.
    pub(super) fn set(&mut self, connection: K, len: usize) {
        self.updates += 1;
        let last_update = self.updates;
        let old = match len {
            0 => self.holdings.remove(&connection),
            _ => (self.holdings).insert(connection, Holding { len, last_update }),
        };
        self.total = self.total + len - old.map_or(0, |old| old.len);
    }

    /// If `limit` is exceeded, takes out the connection whose frame has not grown for longest, for
    /// the caller to close. A frame that is alone may have any size.
    pub(super) fn evict(&mut self, limit: usize) -> Option<K> {
        if self.total <= limit || self.holdings.len() == 1 {
            return None;
        }
        let (&stalest, _) = (self.holdings.iter()).min_by_key(|(_, held)| held.last_update)?;
        self.set(stalest, 0);
        Some(stalest)
    }
}

impl<K> Default for PartialFrames<K> {
    fn default() -> Self {
        Self {
            holdings: BTreeMap::new(),
            total: 0,
            updates: 0,
        }
    }
}

#[test]
fn stalled_frames_make_way_for_those_that_grow() {
    let mut frames = PartialFrames::default();
    for (connection, len) in [("growing", 1), ("stalled", 2), ("done", 9), ("done", 0)] {
        frames.set(connection, len);
    }
    frames.set("growing", 8);
    assert_eq!(frames.evict(10), None);
    frames.set("growing", 11);
    assert_eq!(
        [frames.evict(10), frames.evict(10)],
        [Some("stalled"), None]
    );
}
