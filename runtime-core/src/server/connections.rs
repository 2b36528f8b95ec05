//! Which connections a server has.

use std::time::{Duration, Instant};

use event_listener::Event;
use flintwire_protocol::connection::Evictor;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::sync::wait_for;
use crate::{Client, ConnectionId, Transport};

pub(super) struct ConnectionTable {
    pub(super) transport: Transport,
    state: Mutex<TableState>,
    changed: Event,
}

pub(super) struct TableState {
    /// The connections that hold a socket, and so count against the limit.
    pub(super) open: FxHashMap<ConnectionId, Client>,
    /// Closed connections whose handler calls are still running.
    pub(super) finishing: FxHashMap<ConnectionId, Client>,
    pub(super) evictor: Evictor<ConnectionId>,
    pub(super) evicted: u64,
    /// When each warning was last logged.
    warned: FxHashMap<&'static str, Instant>,
    pub(super) is_accepting: bool,
    pub(super) stopping: bool,
    pub(super) listener_closed: bool,
}

impl ConnectionTable {
    pub(super) fn new(transport: Transport) -> Self {
        let state = TableState {
            open: FxHashMap::default(),
            finishing: FxHashMap::default(),
            evictor: Evictor::new(transport.config().max_partial_frame_bytes),
            evicted: 0,
            warned: FxHashMap::default(),
            is_accepting: true,
            stopping: false,
            listener_closed: false,
        };
        Self {
            transport,
            state: Mutex::new(state),
            changed: Event::new(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, TableState> {
        self.state.lock()
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut TableState) -> T) -> T {
        let output = change(&mut self.lock());
        self.changed.notify(usize::MAX);
        output
    }

    pub(super) async fn wait_until(&self, holds: impl Fn(&TableState) -> bool) {
        wait_for(&self.changed, || holds(&self.lock()).then_some(())).await;
    }

    pub(super) fn open_connections(&self) -> Vec<Client> {
        self.lock().open.values().cloned().collect()
    }

    /// Whether to log `warning` now. Each is logged once in ten seconds, however often it applies.
    pub(super) fn should_log(&self, warning: &'static str) -> bool {
        let (now, warned) = (self.transport.now(), &mut self.lock().warned);
        warned.retain(|_, at| now - *at < Duration::from_secs(10));
        !warned.contains_key(warning) && warned.insert(warning, now).is_none()
    }
}

impl TableState {
    pub(super) fn has_ended(&self) -> bool {
        self.listener_closed && self.open.is_empty() && self.finishing.is_empty()
    }
}
