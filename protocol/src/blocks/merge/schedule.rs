//! Which jobs are ready to start.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::AppAttempt;
use super::job::Task;

/// What a shuffle needs. Ordered so that a greater need replaces a lesser one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// It has nothing to do, or has a job already.
    Idle,
    /// It has blocks in memory, which may wait for more until memory is short.
    Buffering,
    /// Somebody waits for its blocks to be written, or for its finalization.
    Due,
    /// It has something to record or delete, which must come before any write.
    CleanUp,
}

pub(super) type PlannedJob<D> = (Arc<AppAttempt<D>>, Task);

#[derive(Debug)]
pub(super) struct Schedule<D> {
    pub(super) due: VecDeque<PlannedJob<D>>,
    pub(super) buffering: VecDeque<PlannedJob<D>>,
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

    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty() && self.buffering.is_empty() && self.running.is_empty()
    }

    /// Takes back the write that was planned for a shuffle at this `urgency`.
    pub(super) fn withdraw(&mut self, owner: &Arc<AppAttempt<D>>, id: i32, urgency: Urgency) {
        let queue = match urgency {
            Urgency::Buffering => &mut self.buffering,
            Urgency::Due => &mut self.due,
            Urgency::Idle | Urgency::CleanUp => return,
        };
        let is_it = |job: &PlannedJob<D>| Arc::ptr_eq(&job.0, owner) && job.1 == Task::Write(id);
        if let Some(position) = queue.iter().rposition(is_it) {
            queue.remove(position);
        }
    }

    /// Takes back all that was planned for an attempt.
    pub(super) fn withdraw_all(&mut self, owner: &Arc<AppAttempt<D>>) {
        for queue in [&mut self.due, &mut self.buffering] {
            queue.retain(|job| !Arc::ptr_eq(&job.0, owner));
        }
    }

    /// The first job that may start, which counts as running until it is [finished](Self::finish).
    pub(super) fn start(&mut self, is_memory_short: bool) -> Option<PlannedJob<D>> {
        // Attempts may share file names, so their jobs never overlap. A deletion of all files is
        // ahead of the next attempt's jobs in the queue, and waits for the old attempt's.
        let may_start = |(owner, task): &PlannedJob<D>| match self.running.get(&owner.app_id) {
            Some((running, _)) => Arc::ptr_eq(running, owner) && *task != Task::DeleteAll,
            None => true,
        };
        let (owner, task) = match self.due.iter().position(may_start) {
            Some(position) => self.due.remove(position)?,
            None if is_memory_short => {
                let position = self.buffering.iter().position(may_start)?;
                self.buffering.remove(position)?
            }
            None => return None,
        };
        let running = self.running.entry(owner.app_id.clone());
        running.or_insert_with(|| (owner.clone(), 0)).1 += 1;
        Some((owner, task))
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
