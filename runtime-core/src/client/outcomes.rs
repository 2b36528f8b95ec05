//! Where a connection's task leaves the outcome of each call for its caller. The table is under the
//! session's lock, which both hold anyway, so a call needs no channel of its own.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use flintwire_protocol::connection::Response;
use slab::Slab;

use crate::sync::register;
use crate::{Error, Incoming, MergedBlockMeta};

/// The session's token for a call: its key in [`Outcomes`]. A download's is taken when its data starts.
pub(crate) type Caller = Option<usize>;

pub(crate) type Outcome = Result<Answer, Error>;

/// A success, of the kind that its request takes.
pub(crate) enum Answer {
    Sent,
    Bytes(Bytes),
    Data(Incoming),
    MergedBlockMeta(MergedBlockMeta),
}

/// A slot is freed by whichever comes last: the outcome, or the caller.
#[derive(Default)]
pub(crate) struct Outcomes(Slab<Slot>);

enum Slot {
    Awaited(Option<Waker>),
    Ready(Outcome),
    Abandoned,
}

/// What a call that has ended leaves to be done outside the lock.
#[derive(Default)]
pub(crate) struct Wakeups {
    callers: VecDeque<Waker>,
    unwanted: Vec<Outcome>,
}

impl Outcomes {
    /// The key that the next [`Self::add`] fills.
    pub(super) fn next_key(&self) -> usize {
        self.0.vacant_key()
    }

    pub(super) fn add(&mut self) {
        self.0.insert(Slot::Awaited(None));
    }

    #[inline(always)]
    pub(crate) fn complete(&mut self, key: usize, outcome: Outcome, wakeups: &mut Wakeups) {
        if let Slot::Awaited(waker) = &mut self.0[key] {
            if let Some(waker) = waker.take() {
                wakeups.callers.push_back(waker);
            }
            self.0[key] = Slot::Ready(outcome);
        } else {
            self.0.remove(key);
            wakeups.unwanted.push(outcome);
        }
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, key: usize, cx: &Context<'_>) -> Poll<Outcome> {
        if let Slot::Awaited(waker) = &mut self.0[key] {
            register(waker, cx.waker());
            return Poll::Pending;
        }
        match self.0.remove(key) {
            Slot::Ready(outcome) => Poll::Ready(outcome),
            _ => unreachable!("an abandoned call has no future"),
        }
    }

    /// Gives the outcome if there is one, and else the caller's waker, to drop outside the lock.
    pub(super) fn abandon(&mut self, key: usize) -> Result<Outcome, Option<Waker>> {
        match std::mem::replace(&mut self.0[key], Slot::Abandoned) {
            Slot::Ready(outcome) => {
                self.0.remove(key);
                Ok(outcome)
            }
            Slot::Awaited(waker) => Err(waker),
            Slot::Abandoned => Err(None),
        }
    }
}

impl Wakeups {
    pub(crate) fn is_empty(&self) -> bool {
        self.callers.is_empty() && self.unwanted.is_empty()
    }

    #[inline]
    pub(crate) fn carry_out(&mut self) {
        while let Some(unwanted) = self.unwanted.pop() {
            drop(unwanted);
        }
        while let Some(caller) = self.callers.pop_front() {
            caller.wake();
        }
    }
}

/// The connection's task may panic before it gets to them.
impl Drop for Wakeups {
    fn drop(&mut self) {
        self.carry_out();
    }
}

impl From<Response> for Answer {
    fn from(response: Response) -> Self {
        match response {
            Response::Rpc(bytes) | Response::Chunk(bytes) => Self::Bytes(bytes),
            Response::MergedBlockMeta(meta) => Self::MergedBlockMeta(meta),
            _ => Self::Sent,
        }
    }
}
