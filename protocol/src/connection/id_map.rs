//! Tables whose keys are this end's own counters.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// Consecutive ids get neighbouring slots, so requests that are answered roughly in order stay in
/// the CPU's cache however many are in flight. A peer never chooses a key that is inserted.
pub(super) type IdMap<K, V> = HashMap<K, V, BuildHasherDefault<IdHasher>>;

#[derive(Default)]
pub(super) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("ids are 64-bit integers");
    }

    /// The table takes the slot from the low bits, and a tag from the top seven.
    fn write_u64(&mut self, id: u64) {
        self.0 = id ^ (id << 57);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
