use flintwire_protocol::blocks::BlockServer;
use flintwire_runtime::{ConnectionId, Failure};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use crate::BlockId;
use crate::metrics::{Counters, Page, Timer};

#[derive(Debug)]
pub(super) struct Metrics {
    requests: Counters,
    /// Three of `requests`, which are too frequent to look up each time.
    pub(super) chunk_requests: Counter,
    pub(super) stream_requests: Counter,
    pub(super) push_requests: Counter,
    pub(super) open_latency: Timer,
    pub(super) register_latency: Timer,
    pub(super) fetch_latency: Timer,
    blocks: Counter,
    chunks: Counter,
    bytes: Counter,
    failures: Counter,
    overloads: Counter,
    pub(super) connections: Counter,
    pub(super) connection_errors: Counter,
    pub(super) active_connections: Gauge,
    open_streams: Gauge,
    queued_chunks: Gauge,
    stream_memory: Gauge,
    stream_evictions: Counter,
}

impl Metrics {
    pub(super) fn new(page: &mut Page) -> Self {
        let requests = page.counters("requests", "Requests by type");
        let of_type = |name| requests.get_or_create_owned(&[("type", name)]);
        Self {
            chunk_requests: of_type("ChunkFetchRequest"),
            stream_requests: of_type("StreamRequest"),
            push_requests: of_type("PushBlockStream"),
            requests,
            open_latency: page.timer("open_latency_seconds", "Time to open a stream"),
            register_latency: page.timer("register_latency_seconds", "Time to register"),
            fetch_latency: page.fine_timer(
                "fetch_latency_seconds",
                "Time from a request for blocks to its last byte",
            ),
            blocks: page.counter("blocks", "Blocks served, counting each one of a batch"),
            chunks: page.counter("chunks", "Chunks served"),
            bytes: page.counter("block_bytes", "Bytes of the chunks served"),
            failures: page.counter("failures", "Requests answered with a failure"),
            overloads: page.counter("overloads", "Connections closed for overload"),
            connections: page.counter("connections", "Connections established"),
            connection_errors: page.counter("connection_errors", "Connections that ended in error"),
            active_connections: page.gauge("active_connections", "Connections open"),
            open_streams: page.gauge("open_streams", "Streams with chunks yet to serve"),
            queued_chunks: page.gauge("queued_chunks", "Chunks that those streams have left"),
            stream_memory: page.gauge("stream_memory_bytes", "Memory that those streams take"),
            stream_evictions: page.counter(
                "stream_evictions",
                "Connections that lost their streams to make room",
            ),
        }
    }

    pub(super) fn observe_streams(&self, server: &BlockServer<ConnectionId>) {
        let streams = server.streams();
        self.open_streams.set(streams.open_streams() as i64);
        self.queued_chunks.set(streams.queued_chunks() as i64);
        self.stream_memory.set(streams.memory() as i64);
        (self.stream_evictions).inc_by(streams.evictions() - self.stream_evictions.get());
    }

    pub(super) fn count_request(&self, name: &'static str) {
        self.requests.get_or_create(&[("type", name)]).inc();
    }

    pub(super) fn count_served(&self, block: BlockId, len: u64) {
        self.blocks.inc_by(match block {
            BlockId::ShuffleBatch { start, end, .. } => end.abs_diff(start).into(),
            _ => 1,
        });
        self.chunks.inc();
        self.bytes.inc_by(len);
    }

    pub(super) fn count_failure(&self, failure: &Failure) {
        match failure.is_overload() {
            true => self.overloads.inc(),
            false => self.failures.inc(),
        };
    }
}
