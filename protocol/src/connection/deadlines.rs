//! The deadlines of a session's calls.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use super::RequestId;

type Deadline = (Instant, RequestId);

/// An ordered set. Most calls share one timeout and end in the order in which they were made, so
/// their deadlines only pass through a queue.
#[derive(Default)]
pub(super) struct Deadlines {
    /// Sorted, because only a deadline that is later than the last one joins.
    in_order: VecDeque<Deadline>,
    others: BTreeSet<Deadline>,
}

impl Deadlines {
    pub(super) fn insert(&mut self, deadline: Deadline) {
        if self.in_order.back().is_none_or(|last| *last < deadline) {
            self.in_order.push_back(deadline);
        } else {
            self.others.insert(deadline);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, deadline: Deadline) {
        match self.in_order.front() == Some(&deadline) {
            true => _ = self.in_order.pop_front(),
            false => self.remove_out_of_order(deadline),
        }
    }

    fn remove_out_of_order(&mut self, deadline: Deadline) {
        while let Some(&first) = self.in_order.front().filter(|first| **first <= deadline) {
            self.in_order.pop_front();
            if first == deadline {
                return;
            }
            self.others.insert(first);
        }
        self.others.remove(&deadline);
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Deadline> {
        earlier(self.in_order.front(), self.others.first()).copied()
    }
}

/// `None` stands for never.
#[inline(always)]
pub(super) fn earlier<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        (one, None) | (None, one) => one,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn any_order_of_inserts_and_removals_gives_the_earliest() {
        let start = Instant::now();
        // Each digit in base 5 toggles one of five deadlines.
        for mut script in 0..5_u64.pow(7) {
            let (mut deadlines, mut model) = (Deadlines::default(), BTreeSet::new());
            for _ in 0..7 {
                let (n, rest) = (script % 5, script / 5);
                let deadline = (start + Duration::from_secs(n / 2), RequestId(n as i64));
                match model.insert(deadline) {
                    true => deadlines.insert(deadline),
                    false => deadlines.remove(model.take(&deadline).unwrap()),
                }
                assert_eq!(deadlines.first(), model.first().copied());
                script = rest;
            }
        }
    }
}
