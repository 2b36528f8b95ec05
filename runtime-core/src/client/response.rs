//! The way from a call to its outcome.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use flintwire_protocol::connection::{Call, RequestId};
use futures::FutureExt;
use futures::channel::oneshot;

use super::answer::Answer;
use super::shared::SharedConnection;
use crate::payload::PayloadToken;
use crate::{ConnectionError, Error};

/// The outcome of a request, which was queued when this was made. Dropping it cancels the request.
#[must_use = "dropping it cancels the request"]
pub struct ResponseFuture<T> {
    state: ResponseState,
    extract: fn(Answer) -> Option<T>,
}

enum ResponseState {
    Submitted {
        connection: Arc<SharedConnection>,
        id: RequestId,
        outcome: oneshot::Receiver<Result<Answer, Error>>,
    },
    /// It was refused, or is a one-way message that was queued at once.
    Ready(Result<(), Error>),
    Taken,
}

impl<T> ResponseFuture<T> {
    pub(super) fn submit(
        connection: &Arc<SharedConnection>,
        call: Call<PayloadToken>,
        timeout: Option<Duration>,
        extract: fn(Answer) -> Option<T>,
    ) -> Self {
        let deadline = timeout.and_then(|timeout| connection.transport.now().checked_add(timeout));
        let (caller, outcome) = oneshot::channel();
        let submitted = connection.with_session(|session| {
            let id = session.submit(call, Some(caller))?;
            if let Some(deadline) = deadline {
                session.set_deadline(id, deadline);
            }
            Ok(id)
        });
        let state = match submitted {
            Ok(id) => ResponseState::Submitted {
                connection: connection.clone(),
                id,
                outcome,
            },
            Err(error) => ResponseState::Ready(Err(error)),
        };
        Self { state, extract }
    }

    /// For a call that has ended without waiting.
    pub(super) fn ready(outcome: Result<(), Error>, extract: fn(Answer) -> Option<T>) -> Self {
        let state = ResponseState::Ready(outcome);
        Self { state, extract }
    }
}

impl<T> Future for ResponseFuture<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = match &mut self.state {
            // The sender is dropped unused only with the connection's task, as a runtime shuts down.
            ResponseState::Submitted { outcome, .. } => ready!(outcome.poll_unpin(cx))
                .unwrap_or_else(|_| Err(ConnectionError::LocallyClosed.into())),
            ResponseState::Ready(outcome) => outcome.clone().map(|()| Answer::Sent),
            ResponseState::Taken => panic!("a future is not polled after it is ready"),
        };
        self.state = ResponseState::Taken;
        let extract = |answer| (self.extract)(answer).expect("a session answers each call in kind");
        Poll::Ready(outcome.map(extract))
    }
}

impl<T> Drop for ResponseFuture<T> {
    fn drop(&mut self) {
        if let ResponseState::Submitted { connection, id, .. } = &self.state {
            connection.update(|state| state.session.cancel(*id));
        }
    }
}

impl<T> fmt::Debug for ResponseFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
