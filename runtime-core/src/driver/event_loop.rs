//! A connection's loop. Each *pass* reads once, hands out events, writes, and sets the timer.

use std::task::{Context, Poll};

use flintwire_protocol::connection::{Request, SessionEvent};
use parking_lot::MutexGuard;
use tracing::debug;

use super::bound_handler::BoundHandler;
use super::callers::Callers;
use super::handler_calls::HandlerCalls;
use super::socket_io::{Input, SocketIo};
use super::timer::Timer;
use crate::ConnectionError;
use crate::client::{Caller, ConnectionGuard, Identity, SharedConnection, SleepingDriver};
use crate::runtime::BoxFuture;

/// After moving this many bytes in one wake-up, the task lets the others run. A small request
/// therefore waits for about this much from each busy connection.
const MAX_BYTES: usize = 1 << 20;

/// The task also yields after this many passes, so that tiny messages cannot keep the thread.
const MAX_PASSES: usize = 16;

/// The task writes and yields after this many events. The peer can then work on one half of a deep
/// pipeline while this end works on the other.
const MAX_EVENTS: usize = 128;

/// The task yields after passing this many requests to other tasks, so that those can start.
const MAX_DEFERRED: usize = 64;

/// A partial frame is reported in whole steps of this size, so small frames cost nothing.
const PARTIAL_FRAME_STEP: usize = 64 * 1024;

pub(super) struct Driver {
    pub(super) calls: HandlerCalls,
    callers: Callers,
    /// The runtime's `yield_forever`, made when the task first yields.
    yields: Option<BoxFuture<'static, ()>>,
    timer: Timer,
    timer_has_fired: bool,
    /// What `on_partial_frame` was last told.
    partial_frame_len: usize,
    on_partial_frame: Box<dyn FnMut(usize) + Send>,
    done: WorkDone,
    closed: Option<ConnectionError>,
}

/// The work done during this wake-up.
#[derive(Default)]
struct WorkDone {
    passes: usize,
    bytes: usize,
    events: usize,
    completions: usize,
}

/// What follows a pass.
#[derive(PartialEq, Eq)]
enum Next {
    /// Another pass only if the socket has input.
    Read,
    Pass,
    Yield,
}

impl Driver {
    pub(super) fn new(
        handler: Box<dyn BoundHandler>,
        on_partial_frame: Box<dyn FnMut(usize) + Send>,
    ) -> Self {
        Self {
            calls: HandlerCalls::new(handler),
            callers: Callers::default(),
            yields: None,
            timer: Timer::default(),
            timer_has_fired: false,
            partial_frame_len: 0,
            on_partial_frame,
            done: WorkDone::default(),
            closed: None,
        }
    }

    /// Resolves when the connection has ended.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        shared: &SharedConnection,
    ) -> Poll<ConnectionError> {
        (self.done, self.calls.deferred) = (WorkDone::default(), 0);
        let (mut next, mut io) = (Next::Pass, shared.io.lock());
        while next != Next::Yield {
            let input = match &mut *io {
                Some(io) => io.read(cx),
                None => Input::Empty,
            };
            if next == Next::Read && matches!(input, Input::Empty | Input::HeldBack) {
                return Poll::Pending;
            }
            let will_wake_for_input = matches!(input, Input::Empty);
            next = self.pass(cx, shared, &mut io, input);
            if let Some(cause) = self.closed.take() {
                return Poll::Ready(cause);
            } else if next == Next::Read && will_wake_for_input {
                return Poll::Pending;
            }
        }
        let yields =
            (self.yields).get_or_insert_with(|| shared.transport.runtime().yield_forever());
        let _always_pending = yields.as_mut().poll(cx);
        Poll::Pending
    }

    fn pass(
        &mut self,
        cx: &mut Context<'_>,
        shared: &SharedConnection,
        io: &mut Option<SocketIo>,
        input: Input,
    ) -> Next {
        let (now, was_empty) = (shared.transport.now(), matches!(input, Input::Empty));
        let mut guard = shared.lock();
        let state = &mut guard;
        state.driver = None;
        // What other tasks have queued meanwhile does not wait for the input to be decoded.
        if let Some(io) = io
            .as_mut()
            .filter(|io| self.done.passes == 0 && !io.is_blocked)
        {
            self.done.bytes += io.write(cx, state, 0, now);
        }
        self.done.passes += 1;
        self.done.bytes += input.deliver(state, now);
        self.handle_events(shared, state);
        self.calls.poll(cx, state);
        let budget = MAX_BYTES.saturating_sub(self.done.bytes);
        if let Some(io) = io {
            self.done.bytes += io.write(cx, state, budget, now);
        }
        // After the IO, so that a task that was itself kept waiting does not blame the peer.
        if std::mem::take(&mut self.timer_has_fired) {
            state.session.handle_timeout(now);
            if let Some(io) = io {
                io.check_for_hangup(cx, state);
            }
        }
        if was_empty {
            state.session.handle_empty_read();
        }
        let readers_keep_up = self.callers.has_room(cx) && self.calls.has_room(cx);
        state.session.pause_reading(!readers_keep_up);

        let has_work = state.session.has_event()
            || state.session.is_ready_to_close()
            || io.as_ref().is_some_and(|io| io.has_work(state, now));
        if let Some(io) = io {
            io.wants_read = state.session.wants_read();
        }
        let next = self.decide(has_work);
        let deadline = state.session.poll_timeout();
        if next == Next::Read {
            let (waker, until) = (cx.waker().clone(), self.timer.earliest(deadline));
            state.driver = Some(SleepingDriver { waker, until });
        }
        let partial = state.session.partial_frame_len() / PARTIAL_FRAME_STEP * PARTIAL_FRAME_STEP;
        drop(guard);

        if std::mem::replace(&mut self.partial_frame_len, partial) != partial {
            (self.on_partial_frame)(partial);
        }
        self.callers.wakeups.carry_out();
        let buffers_expire = io.as_mut().and_then(|io| io.buffers.release_unused(now));
        let deadline = deadline.into_iter().chain(buffers_expire).min();
        self.timer_has_fired = self.timer.poll(cx, shared.transport.runtime(), deadline);
        match next {
            Next::Read if self.timer_has_fired => Next::Pass,
            next => next,
        }
    }

    fn decide(&self, has_work: bool) -> Next {
        let WorkDone {
            passes,
            bytes,
            events,
            completions,
        } = self.done;
        // Queueing up behind the tasks that were woken lets what they send next share one write.
        let has_woken_many = completions > 1 || self.calls.deferred >= MAX_DEFERRED;
        if has_woken_many || passes >= MAX_PASSES || events >= MAX_EVENTS || bytes >= MAX_BYTES {
            Next::Yield
        } else if has_work {
            Next::Pass
        } else {
            Next::Read
        }
    }

    fn handle_events(&mut self, shared: &SharedConnection, state: &mut ConnectionGuard<'_>) {
        while self.done.events < MAX_EVENTS && self.calls.deferred < MAX_DEFERRED {
            match state.session.poll_event() {
                Some(SessionEvent::Completed { id, token, outcome }) => {
                    let outcome = outcome.map_err(|error| shared.explain(error.into()));
                    self.callers.complete(state, (id, token), outcome);
                    self.done.completions += 1;
                }
                Some(SessionEvent::Request {
                    id,
                    request: Request::Rpc(body),
                }) => {
                    self.wake_callers(state);
                    self.calls.handle_rpc(state, id, body);
                }
                Some(event) => self.handle_event(shared, state, event),
                None => break,
            }
            self.done.events += 1;
        }
    }

    /// Callers learn of outcomes before anything that came after them.
    #[inline(always)]
    fn wake_callers(&mut self, state: &mut ConnectionGuard<'_>) {
        if !self.callers.wakeups.is_empty() {
            MutexGuard::unlocked(state, || self.callers.wakeups.carry_out());
        }
    }

    /// For the less frequent events.
    #[inline(never)]
    fn handle_event(
        &mut self,
        shared: &SharedConnection,
        state: &mut ConnectionGuard<'_>,
        event: SessionEvent<Caller>,
    ) {
        self.wake_callers(state);
        match event {
            SessionEvent::Request { id, request } => self.calls.handle_request(state, id, request),
            SessionEvent::OneWay { id, body } => self.calls.handle_one_way(state, id, body),
            SessionEvent::UploadData { data, .. } => self.calls.continue_upload(state, data),
            SessionEvent::UploadEnd { .. } => self.calls.end_upload(state, Ok(())),
            SessionEvent::DownloadStart { id, len } => self.callers.start_download(state, id, len),
            SessionEvent::DownloadData { id, data } => {
                let is_wanted =
                    MutexGuard::unlocked(state, || self.callers.continue_download(data));
                if !is_wanted {
                    state.session.cancel(id);
                }
            }
            SessionEvent::Established => {
                let app_id = state.session.app_id().map(str::to_owned);
                let is_encrypted = state.session.is_encrypted();
                let uses_sasl_encryption = state.session.uses_sasl_encryption();
                MutexGuard::unlocked(state, || {
                    if uses_sasl_encryption {
                        recommend_aes(app_id.as_deref());
                    }
                    debug!(?app_id, is_encrypted, "established");
                    shared.establish(Identity {
                        app_id,
                        is_encrypted,
                    });
                    self.calls.handler.connected();
                });
            }
            SessionEvent::Closed(cause) => {
                self.calls.end_upload(state, Err(cause.clone()));
                self.closed = Some(cause);
            }
            _ => {}
        }
    }
}

/// Warns once in a process, since an application opens many connections.
fn recommend_aes(app_id: Option<&str>) {
    static WARNED: std::sync::Once = std::sync::Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            app_id,
            "a connection uses SASL encryption (3DES), which is weak and slow: to use AES, set \
             spark.network.crypto.enabled=true at both ends"
        );
    });
}
