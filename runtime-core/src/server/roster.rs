//! Which connections a server has.

use event_listener::Event;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::partial_frames::PartialFrames;
use crate::sync::wait_for;
use crate::{Client, ConnectionId, Transport};

pub(super) struct Roster {
    pub(super) transport: Transport,
    state: Mutex<RosterState>,
    changed: Event,
}

#[derive(Default)]
pub(super) struct RosterState {
    /// The connections that hold a socket, and so count against the limit.
    pub(super) open: FxHashMap<ConnectionId, Client>,
    /// Closed connections whose handler calls are still running.
    pub(super) finishing: FxHashMap<ConnectionId, Client>,
    pub(super) partial_frames: PartialFrames<ConnectionId>,
    pub(super) evicted: u64,
    pub(super) stopping: bool,
    pub(super) listener_closed: bool,
}

impl Roster {
    pub(super) fn new(transport: Transport) -> Self {
        Self {
            transport,
            state: Mutex::default(),
            changed: Event::new(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, RosterState> {
        self.state.lock()
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut RosterState) -> T) -> T {
        let output = change(&mut self.lock());
        self.changed.notify(usize::MAX);
        output
    }

    pub(super) async fn wait_until(&self, holds: impl Fn(&RosterState) -> bool) {
        wait_for(&self.changed, || holds(&self.lock()).then_some(())).await;
    }

    pub(super) fn open_connections(&self) -> Vec<Client> {
        self.lock().open.values().cloned().collect()
    }
}

impl RosterState {
    pub(super) fn has_ended(&self) -> bool {
        self.listener_closed && self.open.is_empty() && self.finishing.is_empty()
    }
}
