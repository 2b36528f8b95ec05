//! Runs the handler for the peer's messages, and gives its answers to the session.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use flintwire_protocol::connection::{AnswerError, InboundId, Request};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use futures::task::AtomicWaker;
use parking_lot::MutexGuard;
use tracing::{debug, warn};

use super::bound_handler::{
    BoundHandler, DataRequest, HandlerFuture, Reply, Started, poll_contained,
};
use crate::client::ConnectionGuard;
use crate::incoming::IncomingSender;
use crate::{ConnectionError, Failure, Incoming};

pub(super) struct HandlerCalls {
    pub(super) handler: Box<dyn BoundHandler>,
    /// The calls that were not ready at once.
    running: FuturesUnordered<HandlerCall>,
    waker: Arc<CallsWaker>,
    /// Messages of this wake-up that the handler did not answer at once.
    pub(super) deferred: usize,
    /// The upload whose data is arriving. The wire carries one at a time.
    upload: Option<(InboundId, IncomingSender)>,
    /// Its request, until the data that came with it has been passed on: a small upload is then
    /// whole at the first poll.
    unstarted_upload: Option<(InboundId, DataRequest)>,
}

struct HandlerCall {
    id: InboundId,
    future: HandlerFuture,
}

impl HandlerCalls {
    pub(super) fn new(handler: Box<dyn BoundHandler>) -> Self {
        Self {
            handler,
            running: FuturesUnordered::new(),
            waker: Arc::default(),
            deferred: 0,
            upload: None,
            unstarted_upload: None,
        }
    }

    #[inline(always)]
    pub(super) fn handle_rpc(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: InboundId,
        body: Bytes,
    ) {
        self.start(state, id, |handler| handler.rpc(id, body));
    }

    pub(super) fn handle_request(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: InboundId,
        request: Request,
    ) {
        let request = match request {
            Request::Rpc(body) => return self.handle_rpc(state, id, body),
            Request::Chunk(chunk) => DataRequest::Chunk(chunk),
            Request::Stream(name) => DataRequest::Stream(name),
            Request::MergedBlockMeta(block) => DataRequest::MergedBlockMeta(block),
            Request::Upload { meta, len } => {
                let (sender, data) = Incoming::pipe(len);
                self.upload = Some((id, sender));
                self.unstarted_upload = Some((id, DataRequest::Upload(meta, data)));
                return;
            }
            _ => {
                let failure = Failure::new("This request is not supported by this peer.");
                return self.finish(state, id, Err(failure));
            }
        };
        self.start(state, id, |handler| handler.data(request));
    }

    pub(super) fn handle_one_way(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: InboundId,
        body: Bytes,
    ) {
        self.start(state, id, |handler| handler.one_way(body));
    }

    pub(super) fn continue_upload(&mut self, state: &mut ConnectionGuard<'_>, data: Bytes) {
        if let Some((_, sender)) = &self.upload {
            MutexGuard::unlocked(state, || sender.push(data));
        }
    }

    pub(super) fn end_upload(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        end: Result<(), ConnectionError>,
    ) {
        if let Some((_, sender)) = self.upload.take() {
            MutexGuard::unlocked(state, move || sender.end(end.map_err(Into::into)));
        }
        self.start_upload(state);
    }

    /// Advances the calls that were woken.
    #[inline(always)]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, state: &mut ConnectionGuard<'_>) {
        if self.unstarted_upload.is_some() {
            self.start_upload(state);
        }
        if !self.running.is_empty() {
            self.poll_running(cx, state);
        }
    }

    fn poll_running(&mut self, cx: &mut Context<'_>, state: &mut ConnectionGuard<'_>) {
        let waker = Waker::from(self.waker.clone());
        let calls_cx = &mut Context::from_waker(&waker);
        self.waker.task.take();
        // A wake-up during the first round gets a second one. Any later one goes to the task.
        for _ in 0..2 {
            self.waker.is_woken.store(false, Ordering::SeqCst);
            while let Poll::Ready(Some((id, result))) =
                MutexGuard::unlocked(state, || self.running.poll_next_unpin(calls_cx))
            {
                self.finish(state, id, result);
            }
            if !self.waker.is_woken.load(Ordering::SeqCst) {
                break;
            }
        }
        self.waker.task.register(cx.waker());
        if self.waker.is_woken.load(Ordering::SeqCst) && !self.running.is_empty() {
            MutexGuard::unlocked(state, || self.waker.task.wake());
        }
    }

    /// Lets the calls that have started run to their end, though nobody is left to answer.
    pub(super) async fn drain(&mut self) {
        while self.running.next().await.is_some() {}
    }

    /// Whether the upload's reader is keeping up. If not, the task is woken when it has.
    pub(super) fn has_room(&self, cx: &Context<'_>) -> bool {
        (self.upload.as_ref()).is_none_or(|(_, sender)| sender.has_room(cx))
    }

    fn start_upload(&mut self, state: &mut ConnectionGuard<'_>) {
        if let Some((id, upload)) = self.unstarted_upload.take() {
            self.start(state, id, |handler| handler.data(upload));
        }
    }

    #[inline(always)]
    fn start(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: InboundId,
        call: impl FnOnce(&mut dyn BoundHandler) -> Started,
    ) {
        match MutexGuard::unlocked(state, || call(&mut *self.handler)) {
            Started::Finished(result) => return self.finish(state, id, result),
            Started::Running(future) => self.running.push(HandlerCall { id, future }),
            Started::PassedOn => state.session.finish_one_way(id),
        }
        self.deferred += 1;
    }

    #[inline(always)]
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
            Err(failure) => refuse(state, id, &failure),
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

fn refuse(
    state: &mut ConnectionGuard<'_>,
    id: InboundId,
    failure: &Failure,
) -> Result<(), AnswerError> {
    if failure.is_overload() {
        state.session.close();
        let log = || warn!(reason = %failure, "overloaded: closing the connection");
        MutexGuard::unlocked(state, log);
        return Ok(());
    }
    MutexGuard::unlocked(state, || debug!(%failure, "refused a request"));
    // A one-way call fails by panicking.
    state.session.finish_one_way(id);
    state.session.fail(id, failure.text())
}

/// The waker of `running`. It passes a wake-up on to the connection's task only while that task is not
/// polling the calls: a task that is woken while it runs may be moved to another thread.
#[derive(Default)]
struct CallsWaker {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for CallsWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        self.task.wake();
    }
}

impl Future for HandlerCall {
    type Output = (InboundId, Result<Reply, Failure>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        poll_contained(self.future.as_mut(), cx).map(|result| (self.id, result))
    }
}
