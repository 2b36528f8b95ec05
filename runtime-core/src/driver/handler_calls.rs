//! Runs the handler for the peer's messages, and gives its answers to the session.

use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use flintwire_protocol::connection::{AnswerError, InboundId, Request};
use futures::future::ready;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::MutexGuard;
use tracing::{debug, warn};

use super::bound_handler::{BoundHandler, HandlerFuture, Lookup, Reply};
use crate::client::ConnectionGuard;
use crate::incoming::Feed;
use crate::{ConnectionError, Failure, Incoming};

pub(super) struct HandlerCalls {
    pub(super) handler: Arc<dyn BoundHandler>,
    /// The calls that were not ready at once, and with the first of them a [`HandlerCall::sleeper`].
    running: FuturesUnordered<HandlerCall>,
    /// Messages of this wake-up that the handler did not answer at once.
    pub(super) deferred: usize,
    /// The upload whose data is arriving. The wire carries one at a time.
    upload: Option<(InboundId, Feed)>,
    /// Its call, until the data that came with the request has been fed: a small upload is then
    /// whole at the first poll.
    unstarted_upload: Option<(InboundId, HandlerFuture)>,
}

struct HandlerCall {
    id: Option<InboundId>,
    future: HandlerFuture,
}

impl HandlerCalls {
    pub(super) fn new(handler: Arc<dyn BoundHandler>) -> Self {
        Self {
            handler,
            running: FuturesUnordered::new(),
            deferred: 0,
            upload: None,
            unstarted_upload: None,
        }
    }

    pub(super) fn handle_request(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: InboundId,
        request: Request,
    ) {
        let handler = self.handler.clone();
        let future = match request {
            Request::Rpc(body) => return self.start(state, id, || handler.rpc(id, body)),
            Request::Chunk(chunk) => handler.look_up(Lookup::Chunk(chunk)),
            Request::Stream(name) => handler.look_up(Lookup::Stream(name)),
            Request::MergedBlockMeta(block) => handler.merged_block_meta(block),
            Request::Upload { meta, len } => {
                let (feed, data) = Incoming::pipe(len);
                self.upload = Some((id, feed));
                self.unstarted_upload = Some((id, handler.upload(meta, data)));
                return;
            }
            _ => ready(Err(Failure::new(
                "This request is not supported by this peer.",
            )))
            .boxed(),
        };
        self.start(state, id, || Some(future));
    }

    pub(super) fn handle_one_way(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: InboundId,
        body: Bytes,
    ) {
        let handler = self.handler.clone();
        self.start(state, id, || handler.one_way(body));
    }

    pub(super) fn continue_upload(&mut self, state: &mut ConnectionGuard<'_>, data: Bytes) {
        if let Some((_, feed)) = &self.upload {
            MutexGuard::unlocked(state, || feed.push(data));
        }
    }

    pub(super) fn end_upload(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        end: Result<(), ConnectionError>,
    ) {
        if let Some((_, feed)) = self.upload.take() {
            MutexGuard::unlocked(state, move || feed.end(end.map_err(Into::into)));
        }
        self.start_upload(state);
    }

    /// Advances the calls that were woken.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, state: &mut ConnectionGuard<'_>) {
        self.start_upload(state);
        while !self.is_idle()
            && let Poll::Ready(Some((id, result))) =
                MutexGuard::unlocked(state, || self.running.poll_next_unpin(cx))
        {
            self.finish(state, id.expect("the sleeper never finishes"), result);
        }
    }

    /// Lets the calls that have started run to their end, though nobody is left to answer.
    pub(super) async fn drain(&mut self) {
        while !self.is_idle() {
            self.running.next().await;
        }
    }

    /// Whether the upload's reader is keeping up. If not, the task is woken when it has.
    pub(super) fn has_room(&self, cx: &Context<'_>) -> bool {
        (self.upload.as_ref()).is_none_or(|(_, feed)| feed.has_room(cx))
    }

    fn is_idle(&self) -> bool {
        self.running.len() <= 1
    }

    fn start_upload(&mut self, state: &mut ConnectionGuard<'_>) {
        if let Some((id, future)) = self.unstarted_upload.take() {
            self.start(state, id, || Some(future));
        }
    }

    fn start(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: InboundId,
        call: impl FnOnce() -> Option<HandlerFuture>,
    ) {
        let finished = MutexGuard::unlocked(state, || {
            let Some(mut future) = call() else {
                self.deferred += 1;
                return Poll::Ready(Ok(Reply::Nothing));
            };
            // A call that is not ready is polled again, with a real waker, before the task sleeps.
            let polled = future.poll_unpin(&mut Context::from_waker(Waker::noop()));
            if polled.is_pending() {
                self.defer(id, future);
            }
            polled
        });
        if let Poll::Ready(result) = finished {
            self.finish(state, id, result);
        }
    }

    fn defer(&mut self, id: InboundId, future: HandlerFuture) {
        if self.running.is_empty() {
            self.running.push(HandlerCall::sleeper());
        }
        let id = Some(id);
        self.running.push(HandlerCall { id, future });
        self.deferred += 1;
    }

    fn finish(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: InboundId,
        result: Result<Reply, Failure>,
    ) {
        if let Some(unread) = self.upload.take_if(|(uploading, _)| *uploading == id) {
            MutexGuard::unlocked(state, || drop(unread));
        }
        let session = &mut state.session;
        let answered = match result {
            Ok(Reply::Nothing) => return session.finish_one_way(id),
            Ok(Reply::Body(body)) => session.respond(id, body),
            Ok(Reply::MergedBlockMeta(meta)) => session.respond_merged_block_meta(id, meta),
            Err(failure) if failure.is_overload() => {
                session.close();
                return MutexGuard::unlocked(
                    state,
                    || warn!(reason = %failure, "overloaded: closing the connection"),
                );
            }
            Err(failure) => {
                MutexGuard::unlocked(state, || debug!(%failure, "refused a request"));
                // A one-way call fails by panicking.
                state.session.finish_one_way(id);
                state.session.fail(id, failure.text())
            }
        };
        match answered {
            Ok(()) | Err(AnswerError::NotPending) => {}
            Err(error) => MutexGuard::unlocked(
                state,
                || warn!(%error, "could not send the handler's answer"),
            ),
        }
    }
}

impl HandlerCall {
    /// A call that never ends. A set that has polled every member in one go wakes its own task, which
    /// sends that task to another thread; with this one asleep in it, it never has.
    fn sleeper() -> Self {
        Self {
            id: None,
            future: pending().boxed(),
        }
    }
}

impl Future for HandlerCall {
    type Output = (Option<InboundId>, Result<Reply, Failure>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.future.poll_unpin(cx).map(|result| (self.id, result))
    }
}
