//! Closes idle connections when a server is short of room, in the order of their [`Idleness`].

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use flintwire_protocol::connection::Idleness;
use tracing::warn;

use super::roster::Roster;
use crate::{ConnectionError, ConnectionId};

/// How long a survey of the connections is good for. A flood of new ones shares the cost of one.
pub(super) const SURVEY_LIFE: Duration = Duration::from_millis(50);

/// A shortage is logged once in this time, however many connections it closes.
pub(super) const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Evictor {
    candidates: BinaryHeap<Reverse<(Idleness, ConnectionId)>>,
    survey: Throttle,
    warning: Throttle,
}

/// Which idle connections may be closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Eligible {
    Any,
    NeverUsed,
}

impl Evictor {
    /// Closes the next connection in line, and says whether there was one. Its descriptor is free
    /// a moment later.
    pub(super) fn close_one(&mut self, roster: &Roster, eligible: Eligible) -> bool {
        let now = roster.transport.now();
        self.survey(roster, now);
        while let Some(&Reverse((idleness, id))) = self.candidates.peek()
            && idleness.closable_at() <= now
            && (eligible == Eligible::Any || !idleness.has_been_used())
        {
            self.candidates.pop();
            let Some(client) = roster.lock().open.get(&id).cloned() else {
                continue;
            };
            let close = client.shared.update(|state| {
                let is_still_idle = state.session.idleness() == Some(idleness);
                is_still_idle.then(|| state.session.abort(ConnectionError::Idle))
            });
            if close.is_some() {
                let total = roster.update(|state| {
                    state.evicted += 1;
                    state.evicted
                });
                if self.warning.is_due(WARNING_INTERVAL, now) {
                    let peer = client.peer_addr().map(tracing::field::display);
                    warn!(
                        peer,
                        total, "short of connections or descriptors: closing the longest idle"
                    );
                }
                return true;
            }
        }
        false
    }

    fn survey(&mut self, roster: &Roster, now: Instant) {
        if self.survey.is_due(SURVEY_LIFE, now) {
            self.candidates = (roster.open_connections().iter())
                .filter_map(|client| {
                    Some(Reverse((
                        client.shared.lock().session.idleness()?,
                        client.id(),
                    )))
                })
                .collect();
        }
    }
}

/// Records that connection `id` holds `len` bytes of a frame, and closes connections whose frames
/// have stalled until all fit in the budget.
pub(super) fn make_room_for_frame(roster: &Roster, id: ConnectionId, len: usize) {
    let limit = roster.transport.config().max_partial_frame_bytes;
    let (mut state, mut stalled) = (roster.lock(), Vec::new());
    state.partial_frames.set(id, len);
    while let Some(id) = state.partial_frames.evict(limit) {
        stalled.extend(state.open.get(&id).cloned());
    }
    state.evicted += stalled.len() as u64;
    drop(state);
    for client in stalled {
        (client.shared).update(|state| state.session.abort(ConnectionError::Idle));
        let peer = client.peer_addr().map(tracing::field::display);
        // The current span names the peer that needed the room.
        warn!(parent: None, peer, limit, "short of memory for unfinished requests: closing the longest stalled");
    }
}

/// When something was last done.
#[derive(Default)]
pub(super) struct Throttle(Option<Instant>);

impl Throttle {
    /// Whether to do it again now.
    pub(super) fn is_due(&mut self, interval: Duration, now: Instant) -> bool {
        self.0.take_if(|last| now - *last >= interval);
        let is_due = self.0.is_none();
        self.0.get_or_insert(now);
        is_due
    }
}
