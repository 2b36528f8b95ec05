use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::outbox::{Ask, Receipt};
use super::shared::Shared;
use super::slot::Answer;
use crate::Error;

/// The outcome of a request, which was queued when this was made. Dropping it cancels the request.
#[must_use = "dropping it cancels the request"]
pub struct ResponseFuture<T> {
    state: State,
    extract: fn(Answer) -> Option<T>,
}

enum State {
    Queued(Queued),
    Settled(Option<Result<Answer, Error>>),
}

struct Queued {
    shared: Arc<Shared>,
    receipt: Receipt,
    /// Only for a request that had to wait for room: the connection times those that it has taken.
    timer: Option<BoxFuture<'static, ()>>,
}

impl<T> ResponseFuture<T> {
    pub(super) fn submit(
        shared: &Arc<Shared>,
        ask: Ask,
        deadline: Option<Instant>,
        extract: fn(Answer) -> Option<T>,
    ) -> Self {
        let state = match shared.submit(ask, deadline) {
            Ok(Some(receipt)) => {
                let timer = receipt
                    .ticket
                    .and(deadline)
                    .map(|deadline| shared.transport.runtime().sleep_until(deadline));
                State::Queued(Queued {
                    shared: shared.clone(),
                    receipt,
                    timer,
                })
            }
            Ok(None) => State::Settled(Some(Ok(Answer::Sent))),
            Err(error) => return Self::failed(error),
        };
        Self { state, extract }
    }

    pub(super) fn failed(error: Error) -> Self {
        Self {
            state: State::Settled(Some(Err(error))),
            extract: |_| None,
        }
    }

    fn cancel(&mut self) {
        if let State::Queued(queued) = std::mem::replace(&mut self.state, State::Settled(None)) {
            queued.shared.cancel(queued.receipt);
        }
    }
}

impl<T> Future for ResponseFuture<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = match &mut self.state {
            State::Settled(outcome) => outcome
                .take()
                .expect("a future is not polled after it is ready"),
            State::Queued(queued) => match queued.receipt.slot.poll(cx) {
                Poll::Ready(outcome) => outcome,
                Poll::Pending
                    if queued
                        .timer
                        .as_mut()
                        .is_some_and(|timer| timer.poll_unpin(cx).is_ready()) =>
                {
                    self.cancel();
                    Err(Error::TimedOut)
                }
                Poll::Pending => return Poll::Pending,
            },
        };
        self.state = State::Settled(None);
        Poll::Ready(
            outcome.map(|answer| {
                (self.extract)(answer).expect("the core answers each request in kind")
            }),
        )
    }
}

impl<T> Drop for ResponseFuture<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<T> fmt::Debug for ResponseFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
