use std::collections::HashMap;
use std::iter;
use std::sync::Arc;

use flintwire_protocol::blocks::merge::{MergeAnswer, MergeError, MergeJob, MergeTicket, Merger};
use flintwire_runtime::Transport;
use futures::channel::oneshot;
use parking_lot::{Mutex, MutexGuard};

use super::{MergeDirs, steps};
use crate::registry::Registry;

/// Shares the merger between connections, and starts its jobs. No file is touched while it is locked.
#[derive(Debug)]
pub(super) struct MergeDriver {
    pub(super) transport: Transport,
    pub(super) registry: Arc<Registry>,
    state: Mutex<DriverState>,
}

#[derive(Debug)]
struct DriverState {
    merger: Merger<MergeDirs>,
    waiters: HashMap<MergeTicket, oneshot::Sender<MergeAnswer>>,
}

impl MergeDriver {
    pub(super) fn new(
        transport: Transport,
        registry: Arc<Registry>,
        merger: Merger<MergeDirs>,
    ) -> Arc<Self> {
        let waiters = HashMap::new();
        Arc::new(Self {
            transport,
            registry,
            state: Mutex::new(DriverState { merger, waiters }),
        })
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Merger<MergeDirs>) -> T) -> T {
        look(&self.state.lock().merger)
    }

    /// Runs `call` on the merger, then sends the answers and starts the jobs that it produced.
    pub(super) fn update<T>(self: &Arc<Self>, call: impl FnOnce(&mut Merger<MergeDirs>) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = call(&mut state.merger);
        self.dispatch(state);
        outcome
    }

    /// Like [`update`](Self::update), and gives a receiver for the answer to the ticket, if any.
    pub(super) fn request(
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

    /// Unlocks the merger first, since the tasks that this wakes will want it.
    fn dispatch(self: &Arc<Self>, mut state: MutexGuard<'_, DriverState>) {
        let mut answers = Vec::new();
        while let Some((ticket, answer)) = state.merger.poll_answer() {
            answers.extend(state.waiters.remove(&ticket).zip(Some(answer)));
        }
        let jobs = Vec::from_iter(iter::from_fn(|| state.merger.poll_job()));
        drop(state);
        for (waiter, answer) in answers {
            // A pusher may have stopped waiting.
            let _ = waiter.send(answer);
        }
        jobs.into_iter().for_each(|job| self.start(job));
    }

    fn start(self: &Arc<Self>, mut job: MergeJob<MergeDirs>) {
        let driver = self.clone();
        self.transport.spawn(async move {
            let steps = job.take_steps();
            let outcomes = steps::perform(&driver.registry, job.owner(), steps).await;
            driver.update(|merger| merger.handle_done(job.finish(outcomes)));
        });
    }
}
