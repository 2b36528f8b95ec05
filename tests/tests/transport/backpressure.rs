//! A slow or absent reader bounds memory, and never stops anybody else.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use flintwire_runtime::protocol::wire::Message;
use flintwire_runtime::{Body, Bytes, ChunkId, Client, Config, Failure, Handler};
use flintwire_tests::{Adapter, on_each_adapter, on_each_pair};
use futures::future::{join, try_join_all};
use futures::{io, poll};

use crate::support::{MIB, Pair, connect, eventually, plateau, serve};

on_each_pair!(peers_that_flood_each_other_both_finish);

on_each_adapter!(
    a_peer_that_never_reads_is_held_back,
    chunks_are_looked_up_only_as_they_are_read,
    own_traffic_does_not_starve_the_peers_chunks,
    senders_wait_for_a_busy_handler,
    unread_data_holds_back_its_source,
    a_busy_handler_can_still_call_back,
);

/// Small enough that the system hides little of what is queued.
fn small_sockets() -> Config {
    Config::default()
        .socket_send_buffer(Some(128 * 1024))
        .socket_receive_buffer(Some(128 * 1024))
}

/// Echoes RPCs, and has any chunk.
#[derive(Default)]
struct Generous {
    lookups: AtomicUsize,
}

static BLOCK: [u8; 16 * 1024] = [9; _];

impl Handler for Generous {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        Ok(body)
    }

    async fn chunk(&self, _: &Client, _: ChunkId) -> Result<Body, Failure> {
        self.lookups.fetch_add(1, Ordering::Relaxed);
        Ok(BLOCK[..].into())
    }
}

/// Repeats `request` until the server closes, reading nothing. Gives what the server had to hold.
async fn flood(adapter: Adapter, request: Message) -> (Arc<Generous>, u64) {
    let handler = Arc::<Generous>::default();
    let server = serve(adapter, small_sockets(), handler.clone()).await;
    let mut socket = TcpStream::connect(server.local_addr()).unwrap();
    let mut frame = Vec::new();
    request.encode(&mut frame).unwrap();
    let frames = frame.repeat(100);
    thread::spawn(move || while socket.write_all(&frames).is_ok() {});

    eventually(|| !server.connections().is_empty()).await;
    let flooded = server.connections().remove(0);
    eventually(|| flooded.stats().unsent_bytes > 0).await;
    let stats = plateau(|| flooded.stats()).await;
    assert!(stats.bytes_received < 16 * MIB as u64, "{stats:?}");

    let bystander = connect(adapter, &server).await;
    assert_eq!(bystander.rpc("served").await.unwrap(), "served");
    (handler, stats.unsent_bytes)
}

async fn a_peer_that_never_reads_is_held_back(adapter: Adapter) {
    let request = Message::RpcRequest {
        request_id: 1,
        body: vec![0; 1000].into(),
    };
    let (_, unsent) = flood(adapter, request).await;
    assert!(unsent < MIB as u64, "{unsent} bytes are queued");
}

async fn chunks_are_looked_up_only_as_they_are_read(adapter: Adapter) {
    let chunk = ChunkId::new(1, 0);
    let (handler, unsent) = flood(adapter, Message::ChunkFetchRequest { chunk }).await;
    assert!(unsent < MIB as u64, "{unsent} bytes are queued");
    let lookups = handler.lookups.load(Ordering::Relaxed);
    assert!(lookups < 1000, "{lookups} chunks were looked up");
}

fn generous_pair(client: Adapter, server: Adapter, config: Config) -> (Client, Client) {
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    let [near, far] =
        [near, far].map(|end| flintwire_async_std::socket(async_io::Async::new(end).unwrap()));
    let (client, server) = (client.transport(config.clone()), server.transport(config));
    (
        client.dial_over(near, "socket-pair:0", Generous::default()),
        server.accept_over(far, Generous::default()),
    )
}

async fn peers_that_flood_each_other_both_finish(client: Adapter, server: Adapter) {
    let config =
        Config::default().connection(|c| c.max_pending_requests(64).max_parked_bytes(2 * MIB));
    let (near, far) = generous_pair(client, server, config);
    let flood = async |end: &Client| {
        let chunks = try_join_all((0..300).map(|i| end.fetch_chunk(ChunkId::new(1, i))));
        let echoes = try_join_all((0..1000).map(|_| end.rpc(&BLOCK[..])));
        let (chunks, echoes) = join(chunks, echoes).await;
        let mut answers = chunks.unwrap().into_iter().chain(echoes.unwrap());
        assert!(answers.all(|answer| answer == BLOCK[..]));
    };
    join(flood(&near), flood(&far)).await;
}

async fn own_traffic_does_not_starve_the_peers_chunks(adapter: Adapter) {
    let (near, far) = generous_pair(adapter, adapter, Config::default());
    let large = Bytes::from(vec![0; 4 * MIB]);
    let chatter = async || {
        while !far.is_closed() {
            far.send(large.clone()).await.ok();
        }
    };
    let fetch = async {
        eventually(|| far.stats().unsent_bytes > 0).await;
        let chunks = (0..20).map(|i| near.fetch_chunk(ChunkId::new(1, i)));
        try_join_all(chunks).await.unwrap();
        far.close();
    };
    join(join(chatter(), chatter()), fetch).await;
}

async fn senders_wait_for_a_busy_handler(adapter: Adapter) {
    let mut pair = Pair::configured(adapter, adapter, small_sockets()).await;
    let text = "m".repeat(MIB);
    let message = Bytes::from(text.clone());
    let mut sends: Vec<_> = (0..40).map(|_| pair.client.send(message.clone())).collect();
    let taken = plateau(|| pair.accepted.stats().bytes_received).await;
    assert!(taken < 20 * MIB as u64, "{taken} bytes were taken in");
    let mut last = sends.pop().unwrap();
    assert!(poll!(&mut last).is_pending());

    for _ in 0..40 {
        pair.calls.one_way(&text).await.ok(());
    }
    last.await.unwrap();
}

async fn unread_data_holds_back_its_source(adapter: Adapter) {
    const LEN: u64 = 16 * MIB as u64;
    let mut pair = Pair::configured(adapter, adapter, small_sockets()).await;
    let source = || Body::reader(futures::io::AllowStdIo::new(std::io::repeat(1)), LEN);
    let download = pair.client.download("");
    pair.calls.stream("").await.ok(source());
    let downloading = download.await.unwrap();
    let _upload = pair.client.upload("", source());
    let (uploading, _reply) = pair.calls.upload().await;

    for (sender, data) in [(&pair.accepted, downloading), (&pair.client, uploading)] {
        let sent = plateau(|| sender.stats().bytes_sent).await;
        assert!(sent < 3 * MIB as u64, "{sent} bytes were sent");
        let copied = io::copy_buf(data, &mut io::sink()).await;
        assert_eq!(copied.unwrap(), LEN);
    }
}

async fn a_busy_handler_can_still_call_back(adapter: Adapter) {
    struct CallsBack;

    impl Handler for CallsBack {
        async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
            Ok(peer.rpc(body).await?)
        }
    }

    let config = Config::default().connection(|c| c.max_pending_requests(2));
    let server = serve(adapter, config, CallsBack).await;
    let transport = adapter.transport(Config::default());
    let client = transport.dial(server.local_addr(), Generous::default());
    let bodies: Vec<_> = (0..300).map(|i| i.to_string()).collect();
    let echoes = try_join_all(bodies.iter().map(|body| client.rpc(body.clone())));
    assert_eq!(echoes.await.unwrap(), bodies);
}
