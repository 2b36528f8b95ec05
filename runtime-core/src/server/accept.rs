//! The listener's task.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use flintwire_protocol::connection::Shortage;
use rustix::process::{Resource, getrlimit};
use tracing::{debug, warn};

use super::connections::ConnectionTable;
use crate::driver::{self, Bind, SocketSource};
use crate::runtime::Listener;
use crate::sync::until;
use crate::{Client, ConnectionId, disk, tcp};

const CANNOT_ACCEPT: &str = "cannot accept a connection";

pub(super) fn spawn(table: &Arc<ConnectionTable>, listener: Box<dyn Listener>, handler: impl Bind) {
    let entry = ListenerEntry(table.clone());
    table.transport.spawn(async move {
        let stopping = entry.0.wait_until(|state| state.stopping);
        until(stopping, accept(&entry.0, listener, handler)).await;
        drop(entry);
    });
}

async fn accept(table: &Arc<ConnectionTable>, mut listener: Box<dyn Listener>, handler: impl Bind) {
    let transport = &table.transport;
    while table.lock().is_accepting {
        // Only here, since a connection that has been accepted must be served.
        let retired = table.wait_until(|state| !state.is_accepting);
        let Some(accepted) = until(retired, poll_fn(|cx| listener.poll_accept(cx))).await else {
            return;
        };
        keep_descriptors_for_files(table).await;
        let (stream, peer_addr) = match accepted {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                let open = table.lock().open.len();
                let is_closing = disk::is_shortage(&error) && table.evict(Shortage::Connections);
                if !is_closing && table.should_log(CANNOT_ACCEPT) {
                    warn!(%error, "{CANNOT_ACCEPT}");
                }
                // `accept` would fail again at once, which must not become a busy loop.
                wait_for_fewer_than(table, open).await;
                continue;
            }
        };
        handler.wait_for_room().await;
        let limit = transport.config().max_connections;
        while table.lock().open.len() >= limit {
            table.evict(Shortage::Connections);
            wait_for_fewer_than(table, limit).await;
        }
        let transport = transport.for_connection();
        let socket = match tcp::adopt_accepted(&transport, stream) {
            Ok(socket) => socket,
            Err(error) => {
                debug!(%error, %peer_addr, "dropped a connection");
                continue;
            }
        };
        let client = Client::new(transport);
        let Some(entry) = ConnectionEntry::add(table, &client) else {
            return;
        };
        let source = SocketSource::Accepted(socket, Some(peer_addr));
        let (table, id) = (table.clone(), client.id());
        let on_partial_frame = move |len| {
            table.lock().evictor.set_partial_frame(id, len);
            while table.evict(Shortage::FrameMemory) {}
        };
        let on_release = move || entry.free_slot();
        driver::spawn(&client, source, &handler, on_partial_frame, on_release);
    }
}

/// Connections that were never used may not take the last quarter of the process's descriptors.
async fn keep_descriptors_for_files(table: &ConnectionTable) {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let share = usize::try_from(descriptors / 4 * 3).unwrap_or(usize::MAX);
    loop {
        let open = table.lock().open.len();
        if open <= share || !table.evict(Shortage::SpareDescriptors) {
            return;
        }
        wait_for_fewer_than(table, open).await;
    }
}

/// Gives up when it is worth looking for idle connections again.
async fn wait_for_fewer_than(table: &ConnectionTable, count: usize) {
    let fewer = table.wait_until(|state| state.open.len() < count);
    table
        .transport
        .timeout(Duration::from_millis(50), fewer)
        .await;
}

/// Takes the listener off the table, however its task ends.
struct ListenerEntry(Arc<ConnectionTable>);

impl Drop for ListenerEntry {
    fn drop(&mut self) {
        self.0.update(|state| state.listener_closed = true);
    }
}

/// Takes a connection off the table, however its task ends.
struct ConnectionEntry {
    table: Arc<ConnectionTable>,
    id: ConnectionId,
}

impl ConnectionEntry {
    /// `None` if the server is stopping.
    fn add(table: &Arc<ConnectionTable>, client: &Client) -> Option<Self> {
        let (mut state, id) = (table.lock(), client.id());
        (!state.stopping).then(|| {
            state.open.insert(id, client.clone());
            let table = table.clone();
            Self { table, id }
        })
    }

    fn free_slot(&self) {
        (self.table).update(|state| state.finishing.extend(state.open.remove_entry(&self.id)));
    }
}

impl Drop for ConnectionEntry {
    fn drop(&mut self) {
        (self.table).update(|state| {
            state.evictor.set_partial_frame(self.id, 0);
            [
                state.open.remove(&self.id),
                state.finishing.remove(&self.id),
            ]
        });
    }
}
