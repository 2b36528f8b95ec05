//! Tables whose keys are this end's own counters.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::{InboundId, RequestId};

/// Each id has the slot that its low bits name. Requests end roughly in order, so a slot is nearly
/// always free again when the counter comes round to it. A peer never chooses an id that is inserted.
pub(super) struct IdTable<K, V> {
    /// None, or a power of two of them.
    slots: Vec<Option<(K, V)>>,
    /// The entries that were still there when a later id needed their slot.
    displaced: FxHashMap<K, V>,
    len: usize,
}

pub(super) trait Id: Copy + Eq + Hash {
    fn low_bits(self) -> usize;
}

impl<K: Id, V> IdTable<K, V> {
    /// `id` must be new.
    #[inline(always)]
    pub(super) fn insert(&mut self, id: K, value: V) {
        if !matches!(self.slots.get(self.index(id)), Some(None)) {
            self.free_slot(id);
        }
        let index = self.index(id);
        let replaced = self.slots[index].replace((id, value));
        debug_assert!(replaced.is_none());
        self.len += 1;
    }

    #[inline(always)]
    pub(super) fn get(&self, id: K) -> Option<&V> {
        match self.slots.get(self.index(id))? {
            Some((found, value)) if *found == id => Some(value),
            _ => self.displaced.get(&id),
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: K) -> Option<&mut V> {
        let index = self.index(id);
        match self.slots.get_mut(index)? {
            Some((found, value)) if *found == id => Some(value),
            _ => self.displaced.get_mut(&id),
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: K) -> Option<V> {
        let index = self.index(id);
        let value = match (self.slots.get_mut(index)?).take_if(|(found, _)| *found == id) {
            Some((_, value)) => value,
            None => self.remove_displaced(id)?,
        };
        self.len -= 1;
        Some(value)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// In no particular order.
    pub(super) fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        self.slots.into_iter().flatten().chain(self.displaced)
    }

    #[inline(always)]
    fn index(&self, id: K) -> usize {
        id.low_bits() & self.slots.len().wrapping_sub(1)
    }

    #[cold]
    fn free_slot(&mut self, id: K) {
        if self.len >= self.slots.len() / 2 {
            let slots = (self.slots.len() * 2).max(2);
            let empty = Vec::from_iter(std::iter::repeat_with(|| None).take(slots));
            // Ids that had slots of their own still do.
            for (id, value) in std::mem::replace(&mut self.slots, empty)
                .into_iter()
                .flatten()
            {
                let index = self.index(id);
                self.slots[index] = Some((id, value));
            }
        }
        let index = self.index(id);
        self.displaced.extend(self.slots[index].take());
    }

    #[cold]
    fn remove_displaced(&mut self, id: K) -> Option<V> {
        self.displaced.remove(&id)
    }
}

impl<K, V> Default for IdTable<K, V> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            displaced: FxHashMap::default(),
            len: 0,
        }
    }
}

impl Id for RequestId {
    #[inline(always)]
    fn low_bits(self) -> usize {
        self.0 as usize
    }
}

impl Id for InboundId {
    #[inline(always)]
    fn low_bits(self) -> usize {
        self.0 as usize
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn any_order_of_inserts_and_removals_agrees_with_a_map() {
        // Each digit in base 6 toggles one of six ids, of which several share their low bits.
        let ids = [1, 2, 3, 5, 9, 1 << 40 | 1].map(InboundId);
        for mut script in 0..6_usize.pow(6) {
            let (mut table, mut model) = (IdTable::default(), BTreeMap::new());
            for step in 0..6 {
                let id = ids[script % 6];
                assert_eq!(table.remove(id), model.get(&id).copied());
                if model.remove(&id).is_none() {
                    table.insert(id, step);
                    model.insert(id, step);
                }
                for id in ids {
                    assert_eq!(table.get(id), model.get(&id));
                    assert_eq!(table.get_mut(id), model.get_mut(&id));
                }
                assert_eq!(table.len(), model.len());
                script /= 6;
            }
            assert_eq!(BTreeMap::from_iter(table.into_entries()), model);
        }
    }

    #[test]
    fn a_request_that_never_ends_does_not_make_the_table_grow() {
        let mut table = IdTable::default();
        table.insert(InboundId(0), ());
        for id in (1..100_000).map(InboundId) {
            table.insert(id, ());
            assert_eq!(table.remove(id), Some(()));
        }
        assert!(table.slots.len() <= 4 && table.get(InboundId(0)).is_some());
    }
}
