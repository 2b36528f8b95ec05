//! Which connection to a peer to use, and when to dial another.
//!
//! Invariant: a peer has at most `connections_per_peer` connections, and none that has ended is
//! handed out.
//!
//! Progress: a connection that has ended is replaced when it is next in the rotation. A failed attempt counts
//! against its peer for the fast-fail window only.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The connections `C` that a client keeps to its peers, by address. They are used in rotation.
///
/// ```
/// use std::time::{Duration, Instant};
/// use flintwire_protocol::connection::{PoolStatus, PoolTable};
///
/// let mut pool = PoolTable::new(1, Duration::from_secs(5), |_| PoolStatus::Usable);
/// assert_eq!(pool.next_in_turn("master:7077"), None);
/// pool.insert("master:7077", "a new connection", Instant::now());
/// assert_eq!(pool.next_in_turn("master:7077"), Some(&"a new connection"));
/// ```
#[derive(Debug)]
pub struct PoolTable<C> {
    peers: HashMap<String, PeerConnections<C>>,
    connections_per_peer: usize,
    fast_fail_window: Duration,
    status: fn(&C) -> PoolStatus,
}

/// What has become of a connection in a [`PoolTable`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolStatus {
    /// It is open, or still connecting.
    Usable,
    /// The attempt to connect failed at this time.
    ConnectFailed(Instant),
    /// It has ended in any other way.
    Closed,
}

#[derive(Debug)]
struct PeerConnections<C> {
    connections: Vec<C>,
    /// The index of the connection to use next.
    next: usize,
    /// The index of the connection that was dialled last.
    latest: usize,
}

impl<C> PoolTable<C> {
    /// An empty pool, which calls `status` whenever it needs to know about a connection. It keeps
    /// at least one connection to each peer.
    pub fn new(
        connections_per_peer: usize,
        fast_fail_window: Duration,
        status: fn(&C) -> PoolStatus,
    ) -> Self {
        Self {
            peers: HashMap::new(),
            connections_per_peer: connections_per_peer.max(1),
            fast_fail_window,
            status,
        }
    }

    /// The next connection to `address` in the rotation. If that one is missing or has ended, this gives
    /// `None`: dial another, and [`insert`](Self::insert) it at once, so that callers share the attempt.
    pub fn next_in_turn(&mut self, address: &str) -> Option<&C> {
        let peer = self.peers.get_mut(address)?;
        let connection = peer.connections.get(peer.next)?;
        ((self.status)(connection) == PoolStatus::Usable).then(|| {
            peer.next = (peer.next + 1) % self.connections_per_peer;
            connection
        })
    }

    /// Puts `connection` in the place of the missing or ended one, and moves the rotation on.
    pub fn insert(&mut self, address: &str, connection: C, now: Instant) {
        // Forgetting dead peers only when the table is about to grow keeps the cost constant per peer.
        if self.peers.len() == self.peers.capacity() && !self.peers.contains_key(address) {
            let mut peers = std::mem::take(&mut self.peers);
            peers.retain(|_, peer| self.has_failed(peer, now) || self.usable(peer).is_some());
            peers.reserve(peers.len());
            self.peers = peers;
        }
        let peer = (self.peers.entry(address.to_owned())).or_insert_with(|| PeerConnections {
            connections: Vec::new(),
            next: 0,
            latest: 0,
        });
        match peer.connections.get_mut(peer.next) {
            Some(ended) => *ended = connection,
            None => peer.connections.push(connection),
        }
        peer.latest = peer.next;
        peer.next = (peer.next + 1) % self.connections_per_peer;
    }

    /// Whether the latest attempt to connect to `address` failed within the fast-fail window. A caller
    /// that would rather fail than wait then takes [`any_usable`](Self::any_usable), and does not dial.
    pub fn failed_recently(&self, address: &str, now: Instant) -> bool {
        (self.peers.get(address)).is_some_and(|peer| self.has_failed(peer, now))
    }

    /// A usable connection to `address`, whatever its place in the rotation.
    pub fn any_usable(&self, address: &str) -> Option<&C> {
        self.usable(self.peers.get(address)?)
    }

    fn usable<'a>(&self, peer: &'a PeerConnections<C>) -> Option<&'a C> {
        (peer.connections.iter()).find(|connection| (self.status)(connection) == PoolStatus::Usable)
    }

    fn has_failed(&self, peer: &PeerConnections<C>, now: Instant) -> bool {
        let latest = (self.status)(&peer.connections[peer.latest]);
        matches!(latest, PoolStatus::ConnectFailed(at) if now - at < self.fast_fail_window)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::PoolStatus::{Closed, ConnectFailed, Usable};
    use super::*;

    const WINDOW: Duration = Duration::from_secs(5);

    /// A connection is a name and a status.
    fn pool<'a>(per_peer: usize) -> PoolTable<(&'a str, &'a Cell<PoolStatus>)> {
        PoolTable::new(per_peer, WINDOW, |(_, status)| status.get())
    }

    #[test]
    fn connections_rotate_and_one_that_has_ended_is_replaced_when_it_is_next() {
        let (now, [a, b, c]) = (Instant::now(), [Usable; 3].map(Cell::new));
        let mut pool = pool(2);
        let mut get = |spare| match pool.next_in_turn("peer") {
            Some(&(name, _)) => name,
            None => {
                pool.insert("peer", spare, now);
                "dialled"
            }
        };
        let chosen = [("a", &a), ("b", &b), ("c", &c)].map(&mut get);
        assert_eq!(chosen, ["dialled", "dialled", "a"]);
        a.set(Closed);
        assert_eq!([("c", &c); 4].map(&mut get), ["b", "dialled", "b", "c"]);
        assert_eq!(pool.peers["peer"].connections.len(), 2);
    }

    #[test]
    fn only_the_latest_attempt_counts_and_only_within_the_window() {
        let (now, [a, b]) = (Instant::now(), [Usable; 2].map(Cell::new));
        let mut pool = pool(2);
        pool.insert("peer", ("a", &a), now);
        pool.insert("peer", ("b", &b), now);
        a.set(ConnectFailed(now));
        assert!(!pool.failed_recently("peer", now));
        assert_eq!(pool.any_usable("peer").map(|found| found.0), Some("b"));

        b.set(Closed);
        assert!(!pool.failed_recently("peer", now));
        b.set(ConnectFailed(now));
        assert!(pool.failed_recently("peer", now + WINDOW - Duration::from_nanos(1)));
        assert!(!pool.failed_recently("peer", now + WINDOW));
        assert!(!pool.failed_recently("another peer", now));
        assert_eq!(pool.any_usable("peer"), None);
    }

    #[test]
    fn dead_peers_are_forgotten_but_usable_ones_and_recent_failures_are_not() {
        let now = Instant::now();
        let [usable, failed, closed] = [Usable, ConnectFailed(now), Closed].map(Cell::new);
        let mut pool = pool(0);
        pool.insert("usable", ("", &usable), now);
        pool.insert("failed", ("", &failed), now);
        for port in 0..1000 {
            pool.insert(&format!("closed:{port}"), ("", &closed), now);
        }
        assert!(pool.peers.len() < 16);
        assert!(pool.next_in_turn("usable").is_some());
        assert!(pool.failed_recently("failed", now));
    }
}
