//! Closes the connections that the table's evictor chooses.

use flintwire_protocol::connection::Shortage;
use tracing::warn;

use super::connections::ConnectionTable;
use crate::Client;

impl ConnectionTable {
    /// Closes the next connection in line, and says whether there was one. Its descriptor is free
    /// a moment later.
    pub(super) fn evict(&self, shortage: Shortage) -> bool {
        let Some(client) = self.close_next(shortage) else {
            return false;
        };
        let total = self.update(|state| {
            state.evicted += 1;
            state.evicted
        });
        let warning = match shortage {
            Shortage::FrameMemory => SHORT_OF_MEMORY,
            _ => SHORT_OF_CONNECTIONS,
        };
        if self.should_log(warning) {
            let peer = client.peer_addr().map(tracing::field::display);
            // The current span may name the peer that needed the room.
            warn!(parent: None, peer, total, "{warning}");
        }
        true
    }

    /// The table's lock and a connection's are never held together.
    fn close_next(&self, shortage: Shortage) -> Option<Client> {
        let now = self.transport.now();
        if self.lock().evictor.wants_survey(shortage, now) {
            let idle: Vec<_> = (self.open_connections().iter())
                .filter_map(|client| Some((client.id(), client.shared.lock().session.idleness()?)))
                .collect();
            self.lock().evictor.survey(idle, now);
        }
        loop {
            let eviction = self.lock().evictor.poll_eviction(shortage, now)?;
            let client = self.lock().open.get(eviction.connection()).cloned();
            if let Some(client) = client
                && (client.shared).update(|state| eviction.apply(&mut state.session))
            {
                return Some(client);
            }
        }
    }
}

const SHORT_OF_CONNECTIONS: &str = "short of connections or descriptors: closing the longest idle";
const SHORT_OF_MEMORY: &str =
    "short of memory for unfinished requests: closing the longest stalled";
