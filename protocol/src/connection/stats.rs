use std::time::Duration;

/// The counters of one connection.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Bytes read, as they were on the wire.
    pub bytes_received: u64,
    /// Bytes written, as they were on the wire.
    pub bytes_sent: u64,
    /// Frames decoded.
    pub messages_received: u64,
    /// Frames queued for sending.
    pub messages_sent: u64,
    /// This end's requests that await their outcome.
    pub outstanding_requests: usize,
    /// This end's requests that were sent and have had their outcome, whichever it was.
    pub completed_requests: u64,
    /// Those of them that failed, timed out or were cancelled.
    pub failed_requests: u64,
    /// The time that this end's requests have spent outstanding, summed over all of them. Its growth
    /// divided by that of `completed_requests` is their mean latency.
    pub total_latency: Duration,
    /// This end's calls that wait in line for room, and are not among the outstanding requests.
    pub waiting_calls: usize,
    /// The peer's requests that have been taken on and whose answers are not yet queued.
    pub pending_requests: usize,
    /// Bytes that are queued and not yet written, payloads included.
    pub unsent_bytes: u64,
}
