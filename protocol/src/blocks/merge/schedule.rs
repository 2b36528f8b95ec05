//! Whose job is next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::AppAttempt;

/// How soon a shuffle needs a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// It has nothing to do, or has a job already.
    Idle,
    /// It has blocks in memory, which may wait for more until memory is short.
    Buffering,
    /// Somebody waits for it, or it has something to record or delete.
    Due,
}

/// A turn at a job. A shuffle that is not idle has exactly one.
#[derive(Debug)]
pub(super) struct Turn<D> {
    pub(super) owner: Arc<AppAttempt<D>>,
    /// `None` for deleting the files of an attempt that has been replaced.
    pub(super) shuffle_id: Option<i32>,
}

#[derive(Debug)]
pub(super) struct Schedule<D> {
    due: VecDeque<Turn<D>>,
    buffering: VecDeque<Turn<D>>,
    /// For each application with jobs under way: the attempt that they are for, and their number.
    running: HashMap<Arc<str>, (Arc<AppAttempt<D>>, usize)>,
}

impl<D> Schedule<D> {
    pub(super) fn new() -> Self {
        Self {
            due: VecDeque::new(),
            buffering: VecDeque::new(),
            running: HashMap::new(),
        }
    }

    pub(super) fn add(&mut self, turn: Turn<D>, urgency: Urgency) {
        match urgency {
            Urgency::Idle => {}
            Urgency::Buffering => self.buffering.push_back(turn),
            Urgency::Due => self.due.push_back(turn),
        }
    }

    /// Takes back the turn that a shuffle has among those that are buffering.
    pub(super) fn withdraw(&mut self, owner: &Arc<AppAttempt<D>>, shuffle_id: i32) {
        let is_it =
            |turn: &Turn<D>| Arc::ptr_eq(&turn.owner, owner) && turn.shuffle_id == Some(shuffle_id);
        if let Some(position) = self.buffering.iter().rposition(is_it) {
            self.buffering.remove(position);
        }
    }

    /// Takes back the turns of an attempt's shuffles.
    pub(super) fn withdraw_all(&mut self, owner: &Arc<AppAttempt<D>>) {
        for queue in [&mut self.due, &mut self.buffering] {
            queue.retain(|turn| !Arc::ptr_eq(&turn.owner, owner));
        }
    }

    /// The first turn that may start, which counts as running until it is [finished](Self::finish).
    pub(super) fn start(&mut self, is_memory_short: bool) -> Option<Turn<D>> {
        // Attempts may share file names, so their jobs never overlap. A deletion of all files is
        // ahead of the next attempt's turns in the queue, and waits for the old attempt's jobs.
        let may_start = |turn: &Turn<D>| match self.running.get(&turn.owner.app_id) {
            Some((owner, _)) => Arc::ptr_eq(owner, &turn.owner) && turn.shuffle_id.is_some(),
            None => true,
        };
        let turn = match self.due.iter().position(may_start) {
            Some(position) => self.due.remove(position)?,
            None if is_memory_short => {
                let position = self.buffering.iter().position(may_start)?;
                self.buffering.remove(position)?
            }
            None => return None,
        };
        let running = self.running.entry(turn.owner.app_id.clone());
        running.or_insert_with(|| (turn.owner.clone(), 0)).1 += 1;
        Some(turn)
    }

    pub(super) fn finish(&mut self, app_id: &str) {
        if let Some((_, count)) = self.running.get_mut(app_id) {
            *count -= 1;
            if *count == 0 {
                self.running.remove(app_id);
            }
        }
    }
}
