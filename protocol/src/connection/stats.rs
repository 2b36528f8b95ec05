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
    /// The peer's requests that have been handed out and whose answers are not yet queued.
    pub pending_requests: usize,
    /// Bytes that are queued and not yet written, payloads included.
    pub unsent_bytes: u64,
}
