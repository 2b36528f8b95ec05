//! The listener's task.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use flintwire_protocol::connection::Shortage;
use rustix::process::{Resource, getrlimit};
use tracing::{debug, warn};

use super::roster::Roster;
use crate::driver::{self, Bind, Origin};
use crate::runtime::Listener;
use crate::sync::until;
use crate::{Client, ConnectionId, disk, tcp};

const CANNOT_ACCEPT: &str = "cannot accept a connection";

pub(super) fn spawn(roster: &Arc<Roster>, listener: Box<dyn Listener>, handler: impl Bind) {
    let entry = ListenerEntry(roster.clone());
    roster.transport.spawn(async move {
        let stopping = entry.0.wait_until(|state| state.stopping);
        until(stopping, accept(&entry.0, listener, handler)).await;
        drop(entry);
    });
}

async fn accept(roster: &Arc<Roster>, mut listener: Box<dyn Listener>, handler: impl Bind) {
    let transport = &roster.transport;
    loop {
        let accepted = poll_fn(|cx| listener.poll_accept(cx)).await;
        keep_descriptors_for_files(roster).await;
        let (stream, peer_addr) = match accepted {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                let open = roster.lock().open.len();
                let is_closing = disk::is_shortage(&error) && roster.evict(Shortage::Connections);
                if !is_closing && roster.is_due(CANNOT_ACCEPT) {
                    warn!(%error, "{CANNOT_ACCEPT}");
                }
                // `accept` would fail again at once, which must not become a busy loop.
                wait_for_fewer_than(roster, open).await;
                continue;
            }
        };
        handler.wait_for_room().await;
        let limit = transport.config().max_connections;
        while roster.lock().open.len() >= limit {
            roster.evict(Shortage::Connections);
            wait_for_fewer_than(roster, limit).await;
        }
        let socket = match tcp::adopt_accepted(transport, stream) {
            Ok(socket) => socket,
            Err(error) => {
                debug!(%error, %peer_addr, "dropped a connection");
                continue;
            }
        };
        let client = Client::new(transport.clone());
        let Some(entry) = ConnectionEntry::add(roster, &client) else {
            return;
        };
        let origin = Origin::Accepted(socket, Some(peer_addr));
        let (roster, id) = (roster.clone(), client.id());
        let on_partial_frame = move |len| {
            roster.lock().evictor.set_partial_frame(id, len);
            while roster.evict(Shortage::FrameMemory) {}
        };
        let on_release = move || entry.free_slot();
        driver::spawn(&client, origin, &handler, on_partial_frame, on_release);
    }
}

/// Connections that were never used may not take the last quarter of the process's descriptors.
async fn keep_descriptors_for_files(roster: &Roster) {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let share = usize::try_from(descriptors / 4 * 3).unwrap_or(usize::MAX);
    loop {
        let open = roster.lock().open.len();
        if open <= share || !roster.evict(Shortage::SpareDescriptors) {
            return;
        }
        wait_for_fewer_than(roster, open).await;
    }
}

/// Gives up when it is worth looking for idle connections again.
async fn wait_for_fewer_than(roster: &Roster, count: usize) {
    let fewer = roster.wait_until(|state| state.open.len() < count);
    roster
        .transport
        .timeout(Duration::from_millis(50), fewer)
        .await;
}

/// Takes the listener off the roster, however its task ends.
struct ListenerEntry(Arc<Roster>);

impl Drop for ListenerEntry {
    fn drop(&mut self) {
        self.0.update(|state| state.listener_closed = true);
    }
}

/// Takes a connection off the roster, however its task ends.
struct ConnectionEntry {
    roster: Arc<Roster>,
    id: ConnectionId,
}

impl ConnectionEntry {
    /// `None` if the server is stopping.
    fn add(roster: &Arc<Roster>, client: &Client) -> Option<Self> {
        let (mut state, id) = (roster.lock(), client.id());
        (!state.stopping).then(|| {
            state.open.insert(id, client.clone());
            let roster = roster.clone();
            Self { roster, id }
        })
    }

    fn free_slot(&self) {
        (self.roster).update(|state| state.finishing.extend(state.open.remove_entry(&self.id)));
    }
}

impl Drop for ConnectionEntry {
    fn drop(&mut self) {
        (self.roster).update(|state| {
            state.evictor.set_partial_frame(self.id, 0);
            [
                state.open.remove(&self.id),
                state.finishing.remove(&self.id),
            ]
        });
    }
}
