//! Carries one outcome from a connection to its caller.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use flintwire_protocol::connection::RequestId;

use crate::sync::{lock, register, wake_unlocked};
use crate::{ConnectionError, Error, Incoming, MergedBlockMeta};

/// A success, of the kind that its request takes.
pub(crate) enum Answer {
    Sent,
    Bytes(Bytes),
    Data(Incoming),
    MergedBlockMeta(MergedBlockMeta),
}

/// The caller's end. Unlike a oneshot channel it learns the request's id, which a cancel needs.
#[derive(Default)]
pub(crate) struct Slot(Mutex<State>);

/// The connection's end. Dropped unused, as when a runtime shuts down, it fails the request.
pub(crate) struct Completer(Option<Arc<Slot>>);

#[derive(Default)]
struct State {
    id: Option<RequestId>,
    outcome: Option<Result<Answer, Error>>,
    caller: Option<Waker>,
}

impl Slot {
    pub(super) fn new() -> (Completer, Arc<Self>) {
        let slot = Arc::<Self>::default();
        (Completer(Some(slot.clone())), slot)
    }

    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<Result<Answer, Error>> {
        let mut state = lock(&self.0);
        match state.outcome.take() {
            Some(outcome) => Poll::Ready(outcome),
            None => {
                register(&mut state.caller, cx.waker());
                Poll::Pending
            }
        }
    }

    pub(crate) fn id(&self) -> Option<RequestId> {
        lock(&self.0).id
    }
}

impl Completer {
    pub(crate) fn set_id(&self, id: RequestId) {
        if let Some(slot) = &self.0 {
            lock(&slot.0).id = Some(id);
        }
    }

    /// Says whether a caller was waiting for it.
    pub(crate) fn complete(mut self, outcome: Result<Answer, Error>) -> bool {
        self.fill(outcome)
    }

    fn fill(&mut self, outcome: Result<Answer, Error>) -> bool {
        let Some(slot) = self.0.take() else {
            return false;
        };
        let mut state = lock(&slot.0);
        state.outcome = Some(outcome);
        let was_awaited = state.caller.is_some();
        wake_unlocked(state.caller.take(), state);
        was_awaited
    }
}

impl Drop for Completer {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.fill(Err(ConnectionError::LocallyClosed.into()));
        }
    }
}
