//! The core alone, with no socket: `cargo bench -p flintwire-sim`.
#![expect(missing_docs, reason = "criterion's macro makes a public function")]

use std::hint::black_box;
use std::time::Instant;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use flintwire_protocol::connection::{ConnectionConfig, Request, Session, Transmit};
use flintwire_protocol::wire::{ChunkId, Decoder, Message};
use flintwire_sim::{Calls, Event, Token, encode, pattern};

criterion_group!(benches, codec, rpcs, transfers);
criterion_main!(benches);

fn codec(c: &mut Criterion) {
    const BATCH: usize = 256;
    let mut group = c.benchmark_group("codec");
    group.throughput(Throughput::Elements(BATCH as u64));
    let (request_id, body) = (1, pattern(0, 64));
    let message = Message::RpcRequest { request_id, body };

    let mut out = Vec::new();
    group.bench_function("encode", |b| {
        b.iter(|| {
            out.clear();
            (0..BATCH).for_each(|_| black_box(&message).encode(&mut out).unwrap());
        })
    });

    let wire = Bytes::from(encode(&message).repeat(BATCH));
    let mut decoder = Decoder::default();
    group.bench_function("decode", |b| {
        b.iter(|| {
            let mut input = wire.clone();
            let items = std::iter::from_fn(|| decoder.decode(&mut input).unwrap());
            assert_eq!(items.map(black_box).count(), BATCH);
        })
    });
}

/// Round trips of 64 bytes, through both ends.
fn rpcs(c: &mut Criterion) {
    let mut group = c.benchmark_group("rpc");
    let body = pattern(0, 64);
    for in_flight in [1, 256] {
        let mut ends = Ends::new(Bytes::new());
        group.throughput(Throughput::Elements(in_flight));
        group.bench_function(BenchmarkId::new("in_flight", in_flight), |b| {
            b.iter(|| {
                for _ in 0..in_flight {
                    ends.client.send_rpc(body.clone()).unwrap();
                }
                assert_eq!(ends.round_trip(), in_flight);
            })
        });
    }
}

/// Includes one copy of the data, which stands for the socket's.
fn transfers(c: &mut Criterion) {
    let mut group = c.benchmark_group("transfer");
    for len in [4 << 10, 64 << 10, 4 << 20] {
        let mut ends = Ends::new(pattern(0, len));
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::new("whole_chunk", len), |b| {
            b.iter(|| {
                ends.client.fetch_chunk(ChunkId::new(0, 0)).unwrap();
                assert_eq!(ends.round_trip(), 1);
            })
        });
        group.bench_function(BenchmarkId::new("stream", len), |b| {
            b.iter(|| {
                ends.client.download("/stream").unwrap();
                assert_eq!(ends.round_trip(), 1);
            })
        });
    }
}

/// Leaner than a `Pair`, whose bookkeeping would be measured too.
struct Ends {
    client: Session<(), Token>,
    server: Session<(), Token>,
    content: Bytes,
    now: Instant,
}

impl Ends {
    fn new(content: Bytes) -> Self {
        let now = Instant::now();
        let [client, server] = [(); 2].map(|()| Session::new(ConnectionConfig::default(), now));
        Self {
            client,
            server,
            content,
            now,
        }
    }

    /// Gives the number of requests that succeeded.
    fn round_trip(&mut self) -> u64 {
        deliver(
            &mut self.client,
            &mut self.server,
            self.now,
            |server, event| {
                if let Event::Request { id, request } = event {
                    let body = match request {
                        Request::Rpc(body) => body,
                        _ => self.content.clone(),
                    };
                    server.respond(id, body).unwrap();
                }
            },
        );
        let mut succeeded = 0;
        deliver(&mut self.server, &mut self.client, self.now, |_, event| {
            succeeded += u64::from(matches!(
                black_box(event),
                Event::Completed { outcome: Ok(_), .. }
            ));
        });
        succeeded
    }
}

fn deliver(
    from: &mut Session<(), Token>,
    to: &mut Session<(), Token>,
    now: Instant,
    mut handle: impl FnMut(&mut Session<(), Token>, Event),
) {
    while let Some(Transmit::Bytes { segments, .. }) = from.poll_transmit(now) {
        let read = Bytes::from(segments.concat());
        from.handle_written(read.len(), now);
        to.handle_input(read, now);
        while let Some(event) = to.poll_event() {
            handle(to, event);
        }
    }
}
