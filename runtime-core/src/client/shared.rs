//! What a connection's task and its clients have in common: above all, the session.
//!
//! Clients submit calls straight to the session, under its lock. Nothing that can wait or is a user's
//! runs under that lock: no socket, no handler, no wake-up. The session's cipher does, for 256 KiB at
//! a time.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};
use std::time::Instant;

use bytes::Bytes;
use event_listener::Event;
use flintwire_protocol::connection::{AnswerError, InboundId, SendError, Session, SessionEvent};
use parking_lot::{Mutex, MutexGuard};
use tracing::warn;

use super::outcomes::{Caller, Outcomes, Wakeups};
use crate::driver::SocketIo;
use crate::payload::PayloadToken;
use crate::sync::{until, wait_for, wake_unlocked};
use crate::{ConnectionError, Error, Transport};

/// Tells a connection from every other in this process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(u64);

impl fmt::Display for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(crate) struct SharedConnection {
    pub(crate) id: ConnectionId,
    pub(crate) transport: Transport,
    pub(crate) peer_addr: OnceLock<SocketAddr>,
    pub(crate) identity: OnceLock<Identity>,
    /// Why and when the connection ended.
    closure: OnceLock<(Error, Instant)>,
    /// `None` unless the socket is open. The connection's task locks it before `state`, and for as
    /// long as it is awake. Anyone else only tries the lock.
    pub(crate) io: Mutex<Option<SocketIo>>,
    state: Mutex<ConnectionState>,
    /// Fires when the connection is established, asked to stop, closed and released.
    changed: Event,
}

pub(crate) type ConnectionGuard<'a> = MutexGuard<'a, ConnectionState>;

pub(crate) struct ConnectionState {
    pub(crate) session: Session<Caller, PayloadToken>,
    pub(crate) outcomes: Outcomes,
    pub(crate) driver: Option<SleepingDriver>,
    socket_released: bool,
    on_close: Vec<Box<dyn FnOnce() + Send>>,
}

/// The connection's task, while it is asleep.
pub(crate) struct SleepingDriver {
    pub(crate) waker: Waker,
    /// When its timer wakes it anyway.
    pub(crate) until: Option<Instant>,
}

/// Makes a graceful shutdown wait until this is dropped: see [`Session::hold_open`].
pub(crate) struct HoldOpen(Arc<SharedConnection>);

impl HoldOpen {
    pub(crate) fn on(connection: &Arc<SharedConnection>) -> Self {
        connection.lock().session.hold_open();
        Self(connection.clone())
    }
}

impl Drop for HoldOpen {
    fn drop(&mut self) {
        self.0.update(|state| state.session.release_hold());
    }
}

/// What the handshake established.
pub(crate) struct Identity {
    pub(crate) app_id: Option<String>,
    pub(crate) is_encrypted: bool,
}

/// # For clients
impl SharedConnection {
    pub(crate) fn new(transport: Transport) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let state = ConnectionState {
            session: Session::unconnected(transport.config().connection.clone(), transport.now()),
            outcomes: Outcomes::default(),
            driver: None,
            socket_released: false,
            on_close: Vec::new(),
        };
        Self {
            id: ConnectionId(LAST_ID.fetch_add(1, Ordering::Relaxed) + 1),
            transport,
            peer_addr: OnceLock::new(),
            identity: OnceLock::new(),
            closure: OnceLock::new(),
            io: Mutex::default(),
            state: Mutex::new(state),
            changed: Event::new(),
        }
    }

    pub(crate) fn lock(&self) -> ConnectionGuard<'_> {
        self.state.lock()
    }

    /// Makes a change that the connection's task has to act on.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut ConnectionState) -> T) -> T {
        let mut state = self.lock();
        let output = change(&mut state);
        wake_unlocked(state.driver.take().map(|driver| driver.waker), state);
        output
    }

    /// Has a request or an answer written. One that is alone goes at once from this thread, which
    /// spares it a turn of the connection's task.
    #[inline]
    pub(super) fn send_or_wake(&self, mut state: ConnectionGuard<'_>) {
        let Some(driver) = state.driver.take() else {
            return;
        };
        match state.session.has_lone_message() && self.send_for(&driver, &mut state) {
            true => state.driver = Some(driver),
            false => wake_unlocked(Some(driver.waker), state),
        }
    }

    /// Says whether `driver` may sleep on.
    fn send_for(&self, driver: &SleepingDriver, state: &mut ConnectionGuard<'_>) -> bool {
        let Some(mut io) = self.io.try_lock() else {
            return false;
        };
        let Some(io) = io.as_mut().filter(|io| io.is_tcp) else {
            return false;
        };
        let (now, wanted_read) = (self.transport.now(), io.wants_read);
        io.write(&mut Context::from_waker(&driver.waker), state, 0, now);
        // Others may have used the session during the write, and found nobody to wake.
        let is_in_time = |due| driver.until.is_some_and(|until| until <= due);
        !state.session.has_event()
            && !state.session.is_ready_to_close()
            && !io.has_work(state, now)
            && state.session.wants_read() == wanted_read
            && state.session.poll_timeout().is_none_or(is_in_time)
    }

    pub(super) fn with_session<T>(
        &self,
        call: impl FnOnce(&mut Session<Caller, PayloadToken>) -> Result<T, SendError>,
    ) -> Result<T, Error> {
        let outcome = self.update(|state| call(&mut state.session));
        outcome.map_err(|error| self.explain(error.into()))
    }

    /// Answers an RPC of the peer's from outside the connection's task. A failure is its text.
    pub(crate) fn answer(&self, id: InboundId, answer: Result<Bytes, &str>) {
        let mut state = self.lock();
        let answered = match answer {
            Ok(body) => state.session.respond(id, body),
            Err(text) => state.session.fail(id, text),
        };
        self.send_or_wake(state);
        if let Err(AnswerError::TooLarge(error)) = answered {
            warn!(%error, "could not send an answer");
        }
    }

    /// See [`Session::shutdown`].
    pub(crate) fn stop(&self, deadline: Option<Instant>) {
        let now = self.transport.now();
        self.update(|state| state.session.shutdown(deadline, now));
        self.changed.notify(usize::MAX);
    }

    /// Runs `hook` when the connection ends; says false, and never runs it, if it has.
    pub(crate) fn on_close(&self, hook: impl FnOnce() + Send + 'static) -> bool {
        let mut state = self.lock();
        let is_open = self.closure.get().is_none();
        if is_open {
            state.on_close.push(Box::new(hook));
        }
        is_open
    }

    /// Why and when the connection ended.
    pub(crate) fn closure(&self) -> Option<(Error, Instant)> {
        self.closure.get().cloned()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closure.get().is_some()
    }

    pub(crate) async fn ready(&self) -> Result<(), Error> {
        let check = || match self.identity.get() {
            Some(_) => Some(Ok(())),
            None => self.closure().map(|(cause, _)| Err(cause)),
        };
        wait_for(&self.changed, check).await
    }

    pub(crate) async fn released(&self) -> Error {
        let check = || {
            Some(
                self.closure
                    .get()
                    .filter(|_| self.lock().socket_released)?
                    .0
                    .clone(),
            )
        };
        wait_for(&self.changed, check).await
    }
}

/// # For the connection's task
impl SharedConnection {
    pub(crate) fn establish(&self, identity: Identity) {
        self.identity.get_or_init(|| identity);
        self.changed.notify(usize::MAX);
    }

    /// The error to give a caller. An error that ends the connection is recorded first, so that a caller
    /// who retries at once is not given the same connection. The first cause counts.
    pub(crate) fn explain(&self, error: Error) -> Error {
        if !matches!(error, Error::Closed(_) | Error::Connect(_)) {
            return error;
        }
        let closure = self.closure.get_or_init(|| (error, self.transport.now()));
        closure.0.clone()
    }

    /// Tells everyone who waits that the connection has ended.
    pub(crate) fn announce_close(&self, cause: ConnectionError) {
        self.explain(cause.into());
        let hooks = std::mem::take(&mut self.lock().on_close);
        hooks.into_iter().for_each(|hook| hook());
        self.changed.notify(usize::MAX);
    }

    /// Empties the session, which clients may keep for long, and fails any call that is left in it.
    pub(crate) fn release_socket(&self) {
        drop(self.io.lock().take());
        let (mut state, mut wakeups) = (self.lock(), Wakeups::default());
        state.session.abort(ConnectionError::LocallyClosed);
        state.socket_released = true;
        let mut dropped_outside_the_lock = Vec::new();
        while let Some(event) = state.session.poll_event() {
            match event {
                SessionEvent::Completed {
                    token: Some(key),
                    outcome,
                    ..
                } => {
                    let error = outcome
                        .err()
                        .map_or(ConnectionError::LocallyClosed.into(), Error::from);
                    state
                        .outcomes
                        .complete(key, Err(self.explain(error)), &mut wakeups);
                }
                event => dropped_outside_the_lock.push(event),
            }
        }
        drop(state);
        wakeups.carry_out();
        self.changed.notify(usize::MAX);
    }

    /// Resolves at the deadline of a shutdown, which may be set or brought forward meanwhile.
    pub(crate) async fn shutdown_expired(&self) {
        let deadline = || self.lock().session.shutdown_deadline();
        let mut current = wait_for(&self.changed, deadline).await;
        while let Some(earlier) = until(
            self.transport.runtime().sleep_until(current),
            wait_for(&self.changed, || {
                deadline().filter(|&deadline| deadline < current)
            }),
        )
        .await
        {
            current = earlier;
        }
    }
}
