use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use flintwire_protocol::Printable;
use flintwire_protocol::blocks::merge::{
    MergeAnswer, MergeError, MergeJob, MergeStep, MergeTicket, Merger,
};
use flintwire_runtime::{Failure, Transport};
use futures::channel::oneshot;
use parking_lot::{Mutex, MutexGuard};
use tracing::warn;

use super::records::{self, AppAttempt, MergeDirs};
use super::write::{self, PartitionFiles};
use crate::disk::Registry;

/// The merger, and the threads that run its jobs. No file is touched while the merger is locked.
#[derive(Debug)]
pub(super) struct Engine {
    pub(super) transport: Transport,
    pub(super) registry: Arc<Registry>,
    state: Mutex<EngineState>,
}

#[derive(Debug)]
struct EngineState {
    merger: Merger<MergeDirs>,
    waiters: HashMap<MergeTicket, oneshot::Sender<MergeAnswer>>,
    writers: usize,
}

impl Engine {
    pub(super) fn new(
        transport: Transport,
        registry: Arc<Registry>,
        merger: Merger<MergeDirs>,
    ) -> Arc<Self> {
        let state = EngineState {
            merger,
            waiters: HashMap::new(),
            writers: 0,
        };
        Arc::new(Self {
            transport,
            registry,
            state: Mutex::new(state),
        })
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Merger<MergeDirs>) -> T) -> T {
        look(&self.state.lock().merger)
    }

    /// Makes a call, and sets going whatever follows from it.
    pub(super) fn tell<T>(self: &Arc<Self>, call: impl FnOnce(&mut Merger<MergeDirs>) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = call(&mut state.merger);
        self.dispatch(state);
        outcome
    }

    /// The same for a call that may give a ticket, which becomes the promise of its answer.
    pub(super) fn ask(
        self: &Arc<Self>,
        call: impl FnOnce(&mut Merger<MergeDirs>) -> Result<Option<MergeTicket>, MergeError>,
    ) -> Result<Option<oneshot::Receiver<MergeAnswer>>, MergeError> {
        let mut state = self.state.lock();
        let answer = call(&mut state.merger).map(|ticket| {
            let (ticket, (sender, answer)) = (ticket?, oneshot::channel());
            state.waiters.insert(ticket, sender);
            Some(answer)
        });
        self.dispatch(state);
        answer
    }

    /// Hands out answers and jobs, after letting go of the lock that those woken will want.
    fn dispatch(self: &Arc<Self>, mut state: MutexGuard<'_, EngineState>) {
        let (mut answers, mut jobs) = (Vec::new(), Vec::new());
        while let Some((ticket, answer)) = state.merger.poll_answer() {
            answers.extend(state.waiters.remove(&ticket).zip(Some(answer)));
        }
        while state.writers < MAX_WRITERS
            && let Some(job) = state.merger.poll_job()
        {
            state.writers += 1;
            jobs.push(job);
        }
        drop(state);
        for (waiter, answer) in answers {
            // A pusher may have stopped waiting.
            let _ = waiter.send(answer);
        }
        for job in jobs {
            let engine = self.clone();
            drop(self.transport.blocking(move || engine.work(job)));
        }
    }

    /// Runs jobs until none is ready.
    fn work(self: Arc<Self>, first: MergeJob<MergeDirs>) {
        let mut next = Some(first);
        while let Some(job) = next {
            // A full disk fails every step alike, and would flood the log.
            let mut has_warned = false;
            let done = job.run(|owner, step| {
                self.perform(owner, step).map_err(|failure| {
                    if !mem::replace(&mut has_warned, true) {
                        let (app_id, failure) = (&owner.app_id, Printable(failure.text()));
                        warn!(?app_id, %failure, "merging has failed on the disk");
                    }
                    failure.text().into()
                })
            });
            let mut state = self.state.lock();
            state.merger.handle_done(done);
            next = state.merger.poll_job();
            state.writers -= usize::from(next.is_none());
            self.dispatch(state);
        }
    }

    fn perform(&self, owner: &AppAttempt, step: &MergeStep) -> Result<(), Failure> {
        let registry = &*self.registry;
        let files = |id| PartitionFiles {
            registry,
            owner,
            id,
        };
        registry.touch(&owner.app_id);
        match *step {
            MergeStep::Append {
                merge,
                reduce_id,
                create,
                offset,
                ref blocks,
            } => {
                let files = files((merge, reduce_id));
                if create {
                    files.create()?;
                }
                files.append(offset, blocks)
            }
            MergeStep::Seal {
                merge,
                reduce_id,
                len,
                ref meta,
                ref index,
            } => files((merge, reduce_id)).seal(len, meta, index),
            MergeStep::Record(merge) => records::save_finalized(registry, owner, merge),
            MergeStep::Delete(last) => write::delete_files(registry, owner, |merge| {
                merge.shuffle_id == last.shuffle_id && merge <= last
            }),
            MergeStep::DeleteAll => {
                write::delete_files(registry, owner, |_| true)?;
                let kept = registry.merge_dirs(&owner.app_id);
                let dirs = owner.dirs.layout.dirs().iter();
                let unused = dirs.filter(|dir| kept.iter().all(|place| place.resolved != **dir));
                write::delete_empty_dirs(registry, unused)
            }
        }
    }
}

/// How many of the runtime's blocking threads merging may take; the rest stay free for reads. Each
/// has at most four descriptors open.
const MAX_WRITERS: usize = 4;
