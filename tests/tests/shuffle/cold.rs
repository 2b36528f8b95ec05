//! Blocks that are not in the page cache, and disks that are slow to give them up.

use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use flintwire_runtime::runtime::{BoxFuture, Listener, Runtime, Socket};
use flintwire_runtime::{ChunkId, Config, Transport};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, Process, flintwire, on_each_adapter};

use crate::support::*;

on_each_adapter!(
    cold_blocks_of_every_size_arrive_intact_from_two_disks,
    a_block_that_was_read_ahead_is_not_served_stale,
    blocks_that_are_never_asked_for_are_let_go,
);

/// Either side of the sizes at which the way of reading changes.
const LENGTHS: [u64; 7] = [0, 1, 4096, 65_536, 65_537, (1 << 20) + 1, 6 << 20];

/// Writes `maps` outputs, with a block of each of these lengths in turn. Gives those blocks.
fn write_shuffle(layout: &DirLayout, maps: i64, lengths: &[u64]) -> Shuffle {
    let mut shuffle = Shuffle::default();
    for (map_id, &len) in (0..maps).zip(lengths.iter().cycle()) {
        let map = MapOutputId::new(1, map_id);
        shuffle.wanted.push((map.block(1), len));
        (shuffle.contents).push(write_map(layout, map, &[5000, len, 7]).remove(1));
    }
    shuffle
}

#[derive(Default)]
struct Shuffle {
    wanted: Vec<(BlockId, u64)>,
    contents: Vec<Vec<u8>>,
}

/// Replaces the service with one to which its two directories are two disks.
async fn with_two_disks(node: &mut Node) {
    let roots = ["root/a", "root/b"].map(|root| node.path(root));
    (node.restart(ServiceConfig::new(node.path("new-state"), roots))).await;
}

async fn cold_blocks_of_every_size_arrive_intact_from_two_disks(adapter: Adapter) {
    for sendfile in [true, false] {
        let config = Config::default().sendfile(sendfile);
        let mut node = Node::start_on(adapter.transport(config)).await;
        with_two_disks(&mut node).await;
        let layout = layout_in(&node.path("root"), "8");
        (node.client.register(node.address(), "8", &layout).await).unwrap();
        let shuffle = write_shuffle(&layout, 14, &LENGTHS);
        for map in (0..14).map(|map_id| MapOutputId::new(1, map_id)) {
            let data = File::open(layout.path(&map.data_file())).unwrap();
            data.sync_all().unwrap();
            #[cfg(target_os = "linux")]
            rustix::fs::fadvise(&data, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        }
        let fetch = node.client.fetch(node.address(), "8", shuffle.wanted);
        assert!(contents(fetch).await.unwrap() == shuffle.contents);
        assert_eq!(node.metric("read_ahead_blocks"), 0);
    }
}

/// Opens a stream over four maps, and asks for the first block, so that the others are read ahead.
async fn start_reading(node: &Node) -> (flintwire_runtime::Client, i64) {
    let shuffle = write_shuffle(&node.layout, 4, &[100]);
    let names = Vec::from_iter(shuffle.wanted.iter().map(|(block, _)| block.to_string()));
    let peer = node.connect().await;
    let stream = open(&peer, &Vec::from_iter(names.iter().map(String::as_str))).await;
    let stream = stream.unwrap();
    peer.fetch_chunk(ChunkId::new(stream, 0)).await.unwrap();
    assert_eq!(node.metric("read_ahead_blocks"), 3);
    node.until_metric("queued_opens", 0).await;
    (peer, stream)
}

async fn a_block_that_was_read_ahead_is_not_served_stale(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (peer, stream) = start_reading(&node).await;
    let map = |map_id| MapOutputId::new(1, map_id);
    let rewritten = write_map(&node.layout, map(1), &[1, 2]);
    fs::remove_file(node.layout.path(&map(2).data_file())).unwrap();

    let chunk = |index| peer.fetch_chunk(ChunkId::new(stream, index));
    assert_eq!(chunk(1).await.unwrap(), rewritten[1]);
    assert_fails(chunk(2).await, "shuffle_1_2_0.data: No such file");
    assert_eq!(chunk(3).await.unwrap().len(), 100);
}

async fn blocks_that_are_never_asked_for_are_let_go(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (peer, stream) = start_reading(&node).await;
    node.until_metric("read_ahead_blocks", 0).await;
    let late = peer.fetch_chunk(ChunkId::new(stream, 1)).await;
    assert_eq!(late.unwrap().len(), 100);
}

#[test]
fn reads_overlap_and_a_disk_that_hangs_takes_only_its_share() {
    Adapter::Tokio.block_on(async {
        let (stalling, transport) = (Stalling::new(), Adapter::Tokio.transport(Config::default()));
        let mut node = Node::start(Adapter::Tokio).await;
        node.transport = Transport::new(stalling.clone(), Config::default());
        with_two_disks(&mut node).await;
        node.transport = transport;
        let [slow, fast] = ["a", "b"].map(|disk| {
            let dir = node.path(&format!("root/{disk}/blockmgr-{disk}"));
            fs::create_dir(&dir).unwrap();
            DirLayout::new([dir.to_str().unwrap()], 64).unwrap()
        });
        for (executor, layout) in [("slow", &slow), ("fast", &fast)] {
            (node.client.register(node.address(), executor, layout).await).unwrap();
        }
        let [slow, fast] = [slow, fast].map(|layout| write_shuffle(&layout, 100, &[3000]));
        let fetch = |executor, shuffle: &Shuffle| {
            let own_connection = BlockClient::new(&node.transport, APP, no_retries());
            own_connection.fetch(node.address(), executor, shuffle.wanted.clone())
        };

        // One connection has sixteen reads under way before the first has ended.
        stalling.hold();
        let mut waiting = vec![fetch("slow", &slow)];
        while stalling.held() < 16 {
            node.transport.sleep(POLL).await;
        }
        // Twenty more add no thread, and little more than the block that each is waiting for.
        for count in 2..=21 {
            waiting.push(fetch("slow", &slow));
            let requests = r#"requests_total{type="ChunkFetchRequest"}"#;
            node.until_metric(requests, count).await;
        }
        while node.metric("read_ahead_blocks") > 64 {
            node.transport.sleep(POLL).await;
        }
        assert!(node.metric("queued_opens") <= 64 + 21);
        let stuck = stalling.stop_holding();
        assert_eq!(stuck.len(), 16);

        assert!(contents(fetch("fast", &fast)).await.unwrap() == fast.contents);
        stuck
            .into_iter()
            .for_each(|job| stalling.spawn_blocking(job));
        for fetch in waiting {
            assert!(contents(fetch).await.unwrap() == slow.contents);
        }
    });
}

#[test]
#[ignore = "needs user namespaces, in which to mount overlayfs"]
fn blocks_of_every_size_arrive_intact_from_overlayfs() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("root");
    let layout = layout_in(&root, EXEC);
    let shuffle = write_shuffle(&layout, 14, &LENGTHS);
    let script = r#"mkdir lower work &&
        mount -t overlay -o lowerdir=lower,upperdir=root,workdir=work overlay root &&
        exec "$0" shuffle-service --listen=127.0.0.1:0 --root=root --state-dir=state"#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]);
    let mut service = Process::spawn(command.arg(flintwire().get_program()).current_dir(&dir));
    let address: SocketAddr = service.line_after("listening on").parse().unwrap();
    Adapter::Tokio.block_on(async {
        let transport = Adapter::Tokio.transport(Config::default());
        let client = BlockClient::new(&transport, APP, no_retries());
        client.register(address, EXEC, &layout).await.unwrap();
        let fetch = client.fetch(address, EXEC, shuffle.wanted);
        assert!(contents(fetch).await.unwrap() == shuffle.contents);
    });
}

type BlockingJob = Box<dyn FnOnce() + Send>;

/// Tokio, except that blocking jobs can be held back as if their disk hung. No timer fires, so no
/// such job is the service's upkeep.
#[derive(Clone)]
struct Stalling {
    tokio: tokio::runtime::Handle,
    held: Arc<Mutex<Option<Vec<BlockingJob>>>>,
}

impl Stalling {
    fn new() -> Self {
        Self {
            tokio: tokio::runtime::Handle::current(),
            held: Arc::default(),
        }
    }

    fn hold(&self) {
        *self.held.lock().unwrap() = Some(Vec::new());
    }

    fn held(&self) -> usize {
        self.held.lock().unwrap().as_ref().map_or(0, Vec::len)
    }

    fn stop_holding(&self) -> Vec<BlockingJob> {
        self.held.lock().unwrap().take().unwrap()
    }
}

impl Runtime for Stalling {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.tokio.spawn(task);
    }

    fn spawn_blocking(&self, job: BlockingJob) {
        match &mut *self.held.lock().unwrap() {
            Some(held) => held.push(job),
            None => drop(self.tokio.spawn_blocking(job)),
        }
    }

    fn sleep_until(&self, _: Instant) -> BoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }

    fn socket(&self, stream: TcpStream) -> io::Result<Box<dyn Socket>> {
        let stream = tokio::net::TcpStream::from_std(stream)?;
        Ok(Box::new(flintwire_tokio::socket(stream)))
    }

    fn listener(&self, listener: TcpListener) -> io::Result<Box<dyn Listener>> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        Ok(Box::new(TokioListener(listener)))
    }
}

impl std::fmt::Debug for Stalling {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stalling")
    }
}

struct TokioListener(tokio::net::TcpListener);

impl Listener for TokioListener {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        let (stream, address) = ready!(self.0.poll_accept(cx))?;
        Poll::Ready(Ok((stream.into_std()?, address)))
    }
}
