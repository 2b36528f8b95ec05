//! What a connection's task and its clients have in common.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::task::{Context, Waker};
use std::time::Instant;

use event_listener::Event;
use flintwire_protocol::connection::Capacity;

use super::ConnectionId;
use super::outbox::{Ask, Command, Order, Outbox, Receipt};
use super::slot::Slot;
use crate::sync::{lock, register, until, wait_for, wake_unlocked};
use crate::{ConnectionError, Error, Stats, Transport};

pub(crate) struct Shared {
    pub(crate) id: ConnectionId,
    pub(crate) transport: Transport,
    pub(crate) peer_addr: OnceLock<SocketAddr>,
    pub(crate) session: OnceLock<Session>,
    pub(crate) last_heard: Mutex<Instant>,
    state: Mutex<State>,
    /// Fires at each step of the connection's life.
    changed: Event,
}

/// What is known once the connection is established.
pub(crate) struct Session {
    pub(crate) app_id: Option<String>,
    pub(crate) is_encrypted: bool,
}

/// A request to close once nothing is under way, or at `deadline` regardless.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stop {
    pub(crate) deadline: Option<Instant>,
}

#[derive(Default)]
struct State {
    outbox: Outbox,
    stop: Option<Stop>,
    /// Whether `stop` is news to the connection.
    stop_changed: bool,
    /// Set while the connection's task is asleep.
    driver: Option<Waker>,
    stats: Stats,
    closed: Option<(Error, Instant)>,
    socket_released: bool,
    on_close: Vec<Box<dyn FnOnce() + Send>>,
}

/// # For clients
impl Shared {
    pub(crate) fn new(transport: Transport) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: ConnectionId(LAST_ID.fetch_add(1, Ordering::Relaxed) + 1),
            last_heard: Mutex::new(transport.now()),
            transport,
            peer_addr: OnceLock::new(),
            session: OnceLock::new(),
            state: Mutex::default(),
            changed: Event::new(),
        }
    }

    /// Queues `ask`. There is nothing to await for a one-way message that found room.
    pub(super) fn submit(
        &self,
        ask: Ask,
        deadline: Option<Instant>,
    ) -> Result<Option<Receipt>, Error> {
        let mut state = lock(&self.state);
        if let Some((cause, _)) = &state.closed {
            return Err(cause.clone());
        }
        let is_done = matches!(ask, Ask::OneWay(_)) && state.outbox.has_room();
        let (completer, slot) = (!is_done).then(Slot::new).unzip();
        let ticket = state.outbox.push(Order {
            ask,
            deadline,
            completer,
        });
        if ticket.is_none() {
            wake_unlocked(state.driver.take(), state);
        }
        Ok(slot.map(|slot| Receipt { slot, ticket }))
    }

    pub(super) fn cancel(&self, receipt: Receipt) {
        let mut state = lock(&self.state);
        if state.closed.is_none() {
            // It may hold a user's reader, which must not be dropped under the lock.
            let _withdrawn = state.outbox.cancel(receipt);
            let may_be_unwanted = state.stop.is_some();
            wake_unlocked(state.driver.take(), state);
            if may_be_unwanted {
                self.changed.notify(usize::MAX);
            }
        }
    }

    /// Of several requests to stop, the earliest deadline holds.
    pub(crate) fn stop(&self, deadline: Option<Instant>) {
        let mut state = lock(&self.state);
        let earlier = state.stop.and_then(|stop| stop.deadline);
        state.stop = Some(Stop {
            deadline: earlier.into_iter().chain(deadline).min(),
        });
        state.stop_changed = true;
        wake_unlocked(state.driver.take(), state);
        self.changed.notify(usize::MAX);
    }

    /// Runs `hook` when the connection ends; says false, and never runs it, if it has.
    pub(crate) fn on_close(&self, hook: impl FnOnce() + Send + 'static) -> bool {
        let mut state = lock(&self.state);
        let is_open = state.closed.is_none();
        if is_open {
            state.on_close.push(Box::new(hook));
        }
        is_open
    }

    pub(super) fn stats(&self) -> Stats {
        lock(&self.state).stats
    }

    /// Why and when the connection ended.
    pub(crate) fn closure(&self) -> Option<(Error, Instant)> {
        lock(&self.state).closed.clone()
    }

    pub(super) async fn ready(&self) -> Result<(), Error> {
        let check = || match self.session.get() {
            Some(_) => Some(Ok(())),
            None => self.closure().map(|(cause, _)| Err(cause)),
        };
        wait_for(&self.changed, check).await
    }

    pub(super) async fn released(&self) -> Error {
        let check = || {
            let state = lock(&self.state);
            state
                .closed
                .as_ref()
                .filter(|_| state.socket_released)
                .map(|(cause, _)| cause.clone())
        };
        wait_for(&self.changed, check).await
    }
}

/// # For the connection's task
impl Shared {
    pub(crate) fn establish(&self, session: Session) {
        self.session.get_or_init(|| session);
        self.changed.notify(usize::MAX);
    }

    /// Exchanges `empty` for the commands that have come, and says whether to stop.
    pub(crate) fn take_commands(&self, empty: &mut Vec<Command>) -> Option<Stop> {
        let mut state = lock(&self.state);
        state.driver = None;
        state.stop_changed = false;
        state.outbox.take_admitted(empty);
        state.stop
    }

    /// Publishes the connection's room and counters. Says whether commands are waiting; if not, the
    /// next one wakes the task.
    pub(crate) fn publish(&self, capacity: Capacity, stats: Stats, cx: &Context<'_>) -> bool {
        let mut state = lock(&self.state);
        state.stats = stats;
        state.outbox.refill(capacity);
        let has_news = state.outbox.has_admitted() || state.stop_changed;
        if !has_news {
            register(&mut state.driver, cx.waker());
        }
        has_news
    }

    /// Refuses further requests, unless one is queued: a message that was accepted must go out.
    pub(crate) fn close_if_empty(&self) -> bool {
        let mut state = lock(&self.state);
        let is_empty = state.outbox.is_empty();
        if is_empty {
            state
                .closed
                .get_or_insert((ConnectionError::LocallyClosed.into(), self.transport.now()));
        }
        is_empty
    }

    /// Refuses further requests, and fails those that are queued. The first cause counts.
    pub(crate) fn close(&self, cause: Error) {
        let mut state = lock(&self.state);
        let (cause, _) = state
            .closed
            .get_or_insert((cause, self.transport.now()))
            .clone();
        let outbox = std::mem::take(&mut state.outbox);
        let hooks = std::mem::take(&mut state.on_close);
        drop(state);
        hooks.into_iter().for_each(|hook| hook());
        for completer in outbox.into_orders().filter_map(|order| order.completer) {
            completer.complete(Err(cause.clone()));
        }
        self.changed.notify(usize::MAX);
    }

    pub(crate) fn release_socket(&self) {
        lock(&self.state).socket_released = true;
        self.changed.notify(usize::MAX);
    }

    /// Resolves when a request to stop reaches its deadline.
    pub(crate) async fn cut_off(&self) {
        let deadline = || lock(&self.state).stop?.deadline;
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

    /// Resolves when the connection has been asked to stop and has nothing to send.
    pub(crate) async fn unwanted(&self) {
        let check = || {
            let state = lock(&self.state);
            state.stop.filter(|_| state.outbox.is_empty()).map(drop)
        };
        wait_for(&self.changed, check).await;
    }
}
