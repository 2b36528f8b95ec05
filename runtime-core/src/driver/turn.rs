//! An open connection: each turn takes in all that is ready, and then writes once.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use flintwire_protocol::connection::{Capacity, Event, RequestError};
use tracing::debug;

use super::Core;
use super::alarm::Alarm;
use super::callers::Callers;
use super::responder::Responder;
use super::service::Service;
use super::wire::Wire;
use crate::ConnectionError;
use crate::client::{Command, Session, Shared, Stop};
use crate::runtime::Socket;
use crate::sync::lock;

/// After this many turns in one wake-up, the other tasks get theirs.
const MAX_TURNS: usize = 16;

/// A turn writes after this many events, so that the peer can work on one half of a deep pipeline
/// while this end works on the other.
const MAX_EVENTS: usize = 128;

/// The same for requests that other tasks answer, which makes a pipeline of more stages.
const MAX_DEFERRED: usize = 64;

pub(super) struct Driver {
    pub(super) core: Core,
    pub(super) wire: Wire,
    pub(super) responder: Responder,
    /// Whether the connection closed in good order, and so should see its last bytes off.
    pub(super) drained: bool,
    shared: Arc<Shared>,
    callers: Callers,
    commands: Vec<Command>,
    alarm: Alarm,
    closed: Option<ConnectionError>,
}

impl Driver {
    pub(super) fn new(
        shared: Arc<Shared>,
        core: Core,
        socket: Box<dyn Socket>,
        service: Arc<dyn Service>,
    ) -> Self {
        Self {
            core,
            wire: Wire::new(socket),
            responder: Responder::new(service),
            drained: false,
            shared,
            callers: Callers::default(),
            commands: Vec::new(),
            alarm: Alarm::default(),
            closed: None,
        }
    }

    /// Resolves when the connection has ended.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ConnectionError> {
        (self.callers.woken, self.responder.deferred) = (0, 0);
        for _ in 0..MAX_TURNS {
            let progress = self.turn(cx);
            if let Some(cause) = self.closed.take() {
                return Poll::Ready(cause);
            }
            if !progress {
                return Poll::Pending;
            }
            // Queueing up behind those tasks lets what they send next share one write.
            if self.callers.woken > 1 || self.responder.deferred >= MAX_DEFERRED {
                break;
            }
        }
        self.shared.transport.runtime().requeue(cx);
        Poll::Pending
    }

    /// Says whether another turn may find more to do.
    fn turn(&mut self, cx: &mut Context<'_>) -> bool {
        let now = self.shared.transport.now();
        let has_room = self.callers.has_room(cx) && self.responder.has_room(cx);
        let wanted_read = self.core.wants_read();
        let mut progress = self.wire.read(cx, &mut self.core, has_room, now);
        if progress {
            *lock(&self.shared.last_heard) = self.shared.transport.now();
        }
        progress |= self.handle_events();
        // Parking requests uses up the input without an event, and the socket has not been polled.
        progress |= !wanted_read && self.core.wants_read();
        progress |= self.responder.poll(cx, &mut self.core);

        let stop = self.shared.take_commands(&mut self.commands);
        progress |= !self.commands.is_empty();
        for command in self.commands.drain(..) {
            self.callers.execute(&mut self.core, command);
        }
        progress |= self
            .wire
            .write(cx, &mut self.core, &self.shared.transport, now);

        // After the IO, so that a task that was itself kept waiting does not blame the peer.
        let deadline = self
            .core
            .poll_timeout()
            .into_iter()
            .chain(self.wire.buffers.poll_timeout())
            .chain(stop.and_then(|stop| stop.deadline))
            .min();
        if self
            .alarm
            .poll(cx, self.shared.transport.runtime(), deadline)
        {
            self.core.handle_timeout(now);
            self.wire.buffers.handle_timeout(now);
            progress = true;
        }
        if let Some(stop) = stop {
            progress |= self.try_to_stop(stop, !progress, now);
        }

        self.shared.publish(self.capacity(), self.core.stats(), cx) || progress
    }

    fn capacity(&self) -> Capacity {
        // Two ends that kept asking while they fell behind with each other's chunks would deadlock.
        let is_catching_up = self.core.is_backlogged() && self.responder.awaits_the_wire();
        match self.shared.session.get() {
            Some(_) if !is_catching_up => self.core.capacity(),
            _ => Capacity::default(),
        }
    }

    fn handle_events(&mut self) -> bool {
        let mut count = 0;
        while count < MAX_EVENTS
            && self.responder.deferred < MAX_DEFERRED
            && let Some(event) = self.core.poll_event()
        {
            count += 1;
            match event {
                Event::Request { id, request } => {
                    self.responder.handle_request(&mut self.core, id, request)
                }
                Event::Completed { id, outcome } => {
                    // A caller that tries again at once must not be given this connection.
                    if let Err(RequestError::Closed(cause)) = &outcome {
                        self.shared.close(cause.clone().into());
                    }
                    self.callers.complete(id, outcome);
                }
                Event::OneWay(body) => self.responder.handle_one_way(&mut self.core, body),
                Event::DownloadStart { id, len } => self.callers.start_download(id, len),
                Event::DownloadData { data, .. } => {
                    self.callers.continue_download(&mut self.core, data)
                }
                Event::UploadData { data, .. } => self.responder.continue_upload(data),
                Event::UploadEnd { .. } => self.responder.end_upload(Ok(())),
                Event::Established => self.establish(),
                Event::Closed(cause) => {
                    self.responder.end_upload(Err(cause.clone()));
                    self.closed = Some(cause);
                }
                _ => {}
            }
        }
        count > 0
    }

    fn establish(&mut self) {
        let app_id = self.core.app_id().map(str::to_owned);
        let is_encrypted = self.core.is_encrypted();
        debug!(?app_id, is_encrypted, "established");
        self.shared.establish(Session {
            app_id,
            is_encrypted,
        });
        self.responder.service.connected();
    }

    /// `settled` says that this turn found nothing new, in the socket or anywhere else.
    fn try_to_stop(&mut self, stop: Stop, settled: bool, now: Instant) -> bool {
        self.drained |= settled
            && self.core.is_quiet()
            && self.responder.is_idle()
            && self.shared.close_if_empty();
        let stops = self.drained || stop.deadline.is_some_and(|deadline| deadline <= now);
        if stops {
            self.core.close();
        }
        stops
    }
}
