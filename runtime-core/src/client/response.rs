//! The way from a call to its outcome.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use flintwire_protocol::connection::{Call, RequestId};

use super::outcomes::Answer;
use super::shared::SharedConnection;
use crate::Error;
use crate::payload::PayloadToken;

/// The outcome of a request, which was queued when this was made. Dropping it cancels the request.
#[must_use = "dropping it cancels the request"]
pub struct ResponseFuture<T> {
    state: ResponseState,
    extract: fn(Answer) -> Option<T>,
}

enum ResponseState {
    Submitted {
        connection: Arc<SharedConnection>,
        key: usize,
        /// `None` for a message that is sent even if this is dropped.
        to_cancel: Option<RequestId>,
    },
    /// It was refused, or is a one-way message that was queued at once.
    Ready(Result<(), Box<Error>>),
    Taken,
}

impl<T> ResponseFuture<T> {
    #[inline(always)]
    pub(super) fn submit(
        connection: &Arc<SharedConnection>,
        call: Call<PayloadToken>,
        timeout: Option<Duration>,
        extract: fn(Answer) -> Option<T>,
    ) -> Self {
        let deadline = timeout.and_then(|timeout| connection.transport.now().checked_add(timeout));
        let (mut state, is_one_way) = (connection.lock(), matches!(call, Call::OneWay(_)));
        let (key, is_accepted) = (
            state.outcomes.next_key(),
            is_one_way && state.session.fits_send_buffer(),
        );
        let id = match state.session.submit(call, Some(key)) {
            Ok(id) => id,
            Err(error) => return Self::ready(Err(connection.explain(error.into())), extract),
        };
        state.outcomes.add();
        if let Some(deadline) = deadline {
            state.session.set_deadline(id, deadline);
        }
        connection.send_or_wake(state);
        let state = ResponseState::Submitted {
            connection: connection.clone(),
            key,
            to_cancel: (!is_accepted).then_some(id),
        };
        Self { state, extract }
    }

    /// For a call that has ended without waiting.
    pub(super) fn ready(outcome: Result<(), Error>, extract: fn(Answer) -> Option<T>) -> Self {
        let state = ResponseState::Ready(outcome.map_err(Box::new));
        Self { state, extract }
    }
}

impl<T> Future for ResponseFuture<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = match &mut self.state {
            ResponseState::Submitted {
                connection, key, ..
            } => ready!(connection.lock().outcomes.poll(*key, cx)),
            ResponseState::Ready(outcome) => outcome.clone().map(|()| Answer::Sent).map_err(|e| *e),
            ResponseState::Taken => panic!("a future is not polled after it is ready"),
        };
        self.state = ResponseState::Taken;
        let extract = |answer| (self.extract)(answer).expect("a session answers each call in kind");
        Poll::Ready(outcome.map(extract))
    }
}

impl<T> Drop for ResponseFuture<T> {
    fn drop(&mut self) {
        if let ResponseState::Submitted {
            connection,
            key,
            to_cancel,
        } = &self.state
        {
            let _dropped_outside_the_lock = connection.update(|state| {
                to_cancel.inspect(|&id| state.session.cancel(id));
                state.outcomes.abandon(*key)
            });
        }
    }
}

impl<T> fmt::Debug for ResponseFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
