//! A connection's loop: read, hand out events, write, set the timer.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use flintwire_protocol::connection::SessionEvent;
use parking_lot::MutexGuard;
use tracing::debug;

use super::alarm::Alarm;
use super::bound_handler::BoundHandler;
use super::callers::Callers;
use super::handler_calls::HandlerCalls;
use super::wire::{Input, Wire};
use crate::ConnectionError;
use crate::client::{Caller, ConnectionGuard, Identity, SharedConnection};

/// After moving this many bytes in one wake-up, the task lets the others run. A small request
/// therefore waits for about this much from each busy connection.
const MAX_BYTES: usize = 512 * 1024;

/// Nor may a stream of tiny messages keep the thread.
const MAX_TURNS: usize = 16;

/// A turn writes after this many events, so that the peer can work on one half of a deep pipeline
/// while this end works on the other.
const MAX_EVENTS: usize = 128;

/// The same for requests that other tasks answer, which makes a pipeline of more stages.
const MAX_DEFERRED: usize = 64;

/// A partial frame is reported in whole steps of this size, so small frames cost nothing.
const PARTIAL_FRAME_STEP: usize = 64 * 1024;

pub(super) struct Driver {
    /// `None` while the socket is connecting.
    pub(super) wire: Option<Wire>,
    pub(super) calls: HandlerCalls,
    /// Whether the connection closed in good order, and so should see its last bytes off.
    pub(super) drained: bool,
    callers: Callers,
    alarm: Alarm,
    alarm_has_rung: bool,
    /// What the session said at the end of the latest turn.
    wants_read: bool,
    /// What `on_partial_frame` was last told.
    partial_frame_len: usize,
    on_partial_frame: Box<dyn FnMut(usize) + Send>,
    spent: Spent,
    closed: Option<ConnectionError>,
}

/// The work done during this wake-up.
#[derive(Default)]
struct Spent {
    turns: usize,
    bytes: usize,
    completions: usize,
}

/// What follows a turn.
#[derive(PartialEq, Eq)]
enum Next {
    /// Another turn only if the socket has input.
    Read,
    Turn,
    Yield,
}

impl Driver {
    pub(super) fn new(
        handler: Arc<dyn BoundHandler>,
        on_partial_frame: Box<dyn FnMut(usize) + Send>,
    ) -> Self {
        Self {
            wire: None,
            calls: HandlerCalls::new(handler),
            drained: false,
            callers: Callers::default(),
            alarm: Alarm::default(),
            alarm_has_rung: false,
            wants_read: false,
            partial_frame_len: 0,
            on_partial_frame,
            spent: Spent::default(),
            closed: None,
        }
    }

    /// Resolves when the connection has ended.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        shared: &SharedConnection,
    ) -> Poll<ConnectionError> {
        (self.spent, self.calls.deferred) = (Spent::default(), 0);
        let mut next = Next::Turn;
        while next != Next::Yield {
            let has_room = self.has_room(cx);
            let input = match &mut self.wire {
                Some(wire) => wire.read(cx, has_room),
                None => Input::Dry,
            };
            if next == Next::Read && matches!(input, Input::Dry | Input::HeldBack) {
                return Poll::Pending;
            }
            let will_wake_for_input = matches!(input, Input::Dry);
            next = self.turn(cx, shared, input);
            if let Some(cause) = self.closed.take() {
                return Poll::Ready(cause);
            } else if next == Next::Read && will_wake_for_input {
                return Poll::Pending;
            }
        }
        shared.transport.runtime().requeue(cx);
        Poll::Pending
    }

    fn turn(&mut self, cx: &mut Context<'_>, shared: &SharedConnection, input: Input) -> Next {
        let (now, was_dry) = (shared.transport.now(), matches!(input, Input::Dry));
        let mut guard = shared.lock();
        let state = &mut guard;
        state.driver = None;
        self.spent.turns += 1;
        self.spent.bytes += input.deliver(state, now);
        self.handle_events(shared, state);
        self.calls.poll(cx, state);
        let budget = MAX_BYTES.saturating_sub(self.spent.bytes);
        if let Some(wire) = &mut self.wire {
            self.spent.bytes += wire.write(cx, state, budget, now);
        }
        // After the IO, so that a task that was itself kept waiting does not blame the peer.
        if std::mem::take(&mut self.alarm_has_rung) {
            state.session.handle_timeout(now);
        }
        let awaits_dry_read = state.is_stopping && self.try_to_stop(state, was_dry, now);

        let has_work = state.session.has_event()
            || awaits_dry_read
            || (self.wire.as_ref()).is_some_and(|wire| wire.has_work(state, now));
        self.wants_read = state.session.wants_read();
        let next = self.decide(has_work);
        if next == Next::Read {
            state.driver = Some(cx.waker().clone());
        }
        let deadlines = [state.session.poll_timeout(), state.stop_deadline];
        let partial = state.session.partial_frame_len() / PARTIAL_FRAME_STEP * PARTIAL_FRAME_STEP;
        drop(guard);
        if std::mem::replace(&mut self.partial_frame_len, partial) != partial {
            (self.on_partial_frame)(partial);
        }
        self.finish_turn(cx, shared, deadlines, now, next)
    }

    fn has_room(&self, cx: &Context<'_>) -> bool {
        self.wants_read && self.callers.has_room(cx) && self.calls.has_room(cx)
    }

    fn decide(&self, has_work: bool) -> Next {
        let Spent {
            turns,
            bytes,
            completions,
        } = self.spent;
        // Queueing up behind the tasks that were woken lets what they send next share one write.
        let has_woken_many = completions > 1 || self.calls.deferred >= MAX_DEFERRED;
        if has_woken_many || turns >= MAX_TURNS || bytes >= MAX_BYTES {
            Next::Yield
        } else if has_work {
            Next::Turn
        } else {
            Next::Read
        }
    }

    fn finish_turn(
        &mut self,
        cx: &mut Context<'_>,
        shared: &SharedConnection,
        [session, stop]: [Option<Instant>; 2],
        now: Instant,
        next: Next,
    ) -> Next {
        self.callers.deliver();
        let has_room = self.has_room(cx);
        let wire = (self.wire.as_mut()).and_then(|wire| wire.tend(cx, has_room, now));
        let deadline = [session, stop, wire].into_iter().flatten().min();
        self.alarm_has_rung = self.alarm.poll(cx, shared.transport.runtime(), deadline);
        match next {
            Next::Read if self.alarm_has_rung => Next::Turn,
            next => next,
        }
    }

    fn handle_events(&mut self, shared: &SharedConnection, state: &mut ConnectionGuard<'_>) {
        for _ in 0..MAX_EVENTS {
            match state.session.poll_event() {
                Some(SessionEvent::Completed { id, token, outcome }) => {
                    let outcome = outcome.map_err(|error| shared.explain(error.into()));
                    self.callers.gather(id, token, outcome);
                    self.spent.completions += 1;
                }
                Some(event) => self.handle_event(shared, state, event),
                None => break,
            }
            if self.calls.deferred >= MAX_DEFERRED {
                break;
            }
        }
    }

    fn handle_event(
        &mut self,
        shared: &SharedConnection,
        state: &mut ConnectionGuard<'_>,
        event: SessionEvent<Caller>,
    ) {
        // Callers learn of outcomes before anything that came after them.
        if self.callers.has_gathered() {
            MutexGuard::unlocked(state, || self.callers.deliver());
        }
        match event {
            SessionEvent::Request { id, request } => self.calls.handle_request(state, id, request),
            SessionEvent::OneWay { id, body } => self.calls.handle_one_way(state, id, body),
            SessionEvent::UploadData { data, .. } => self.calls.continue_upload(state, data),
            SessionEvent::UploadEnd { .. } => self.calls.end_upload(state, Ok(())),
            SessionEvent::DownloadStart { id, len } => {
                let caller = state.session.token_mut(id).and_then(Option::take);
                MutexGuard::unlocked(state, || self.callers.start_download(id, caller, len));
            }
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
                MutexGuard::unlocked(state, || {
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

    /// Says whether stopping waits only for a read that finds the socket empty.
    fn try_to_stop(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        was_dry: bool,
        now: Instant,
    ) -> bool {
        let is_quiet = state.under_way == 0 && state.session.is_quiet();
        self.drained |= is_quiet && was_dry;
        if self.drained || state.stop_deadline.is_some_and(|deadline| deadline <= now) {
            state.session.close();
        }
        is_quiet
    }
}
