//! A disk that hangs, beside one that does not.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Instant;
use std::{fs, io};

use flintwire_runtime::runtime::{BoxFuture, Listener, Runtime, Socket};
use flintwire_runtime::{Config, Transport};
use flintwire_shuffle::*;
use flintwire_tests::Adapter;

use crate::cold::{Shuffle, evict, until_kept_open, with_two_disks, write_shuffle};
use crate::support::*;

const CHUNK_REQUESTS: &str = r#"requests_total{type="ChunkFetchRequest"}"#;

/// A service whose blocking jobs can be held back, and a directory on each of its two disks.
async fn stalling_node() -> (Node, Stalling, [DirLayout; 2]) {
    let (stalling, transport) = (Stalling::new(), Adapter::Tokio.transport(Config::default()));
    let mut node = Node::start(Adapter::Tokio).await;
    node.transport = Transport::new(stalling.clone(), Config::default());
    with_two_disks(&mut node).await;
    node.transport = transport;
    let layouts = ["a", "b"].map(|disk| {
        let dir = node.path(&format!("root/{disk}/blockmgr-{disk}"));
        fs::create_dir(&dir).unwrap();
        DirLayout::new([dir.to_str().unwrap()], 64).unwrap()
    });
    (node, stalling, layouts)
}

fn own_connection(node: &Node) -> BlockClient {
    BlockClient::new(&node.transport, APP, no_retries())
}

#[test]
fn reads_overlap_and_a_disk_that_hangs_takes_only_its_share() {
    Adapter::Tokio.block_on(async {
        let (node, stalling, [slow, fast]) = stalling_node().await;
        for (executor, layout) in [("slow", &slow), ("fast", &fast)] {
            (node.client.register(node.address(), executor, layout).await).unwrap();
        }
        let [slow, fast] = [slow, fast].map(|layout| write_shuffle(&layout, 100, &[3000]));
        let fetch = |executor, shuffle: &Shuffle| {
            own_connection(&node).fetch(node.address(), executor, shuffle.wanted.clone())
        };

        // One connection has sixteen reads under way before the first has ended.
        stalling.hold();
        let mut waiting = vec![fetch("slow", &slow)];
        stalling.until_held(&node, 16).await;
        // Twenty more add no thread, and little more than the block that each is waiting for.
        for count in 2..=21 {
            waiting.push(fetch("slow", &slow));
            node.until_metric(CHUNK_REQUESTS, count).await;
        }
        while node.metric("read_ahead_blocks") > 64 {
            node.transport.sleep(POLL).await;
        }
        assert!(node.metric("queued_opens") <= 64 + 21);
        let stuck = stalling.stop_holding();
        assert_eq!(stuck.len(), 16);

        assert!(contents(fetch("fast", &fast)).await.unwrap() == fast.contents);
        stalling.resume(stuck);
        for fetch in waiting {
            assert!(contents(fetch).await.unwrap() == slow.contents);
        }
    });
}

#[test]
fn large_blocks_that_hang_while_they_are_sent_take_only_their_disks_threads() {
    Adapter::Tokio.block_on(async {
        let (node, stalling, [slow, _]) = stalling_node().await;
        (node.client.register(node.address(), EXEC, &slow).await).unwrap();
        let maps = Vec::from_iter((0..24).map(|map_id| MapOutputId::new(1, map_id)));
        let large = |&map: &MapOutputId| write_map(&slow, map, &[1, 5 << 18, 1 << 20]).remove(2);
        let blocks = Vec::from_iter(maps.iter().map(large));
        until_kept_open(&node, maps[23]).await;
        for &map in &maps {
            node.read(map.block(0)).await.unwrap();
            // The start of the block stays cached, so that it is sent without a job.
            evict(&slow, map, 2 << 20);
        }

        stalling.hold();
        let (mut waiting, earlier) = (Vec::new(), node.metric(CHUNK_REQUESTS));
        for (count, map) in (1..).zip(maps) {
            waiting.push(own_connection(&node).fetch(node.address(), EXEC, [(map.block(2), 1)]));
            node.until_metric(CHUNK_REQUESTS, earlier + count).await;
        }
        let stuck = stalling.stop_holding();
        assert!(stuck.len() <= 16, "{} threads are stuck", stuck.len());
        stalling.resume(stuck);
        for (fetch, block) in waiting.into_iter().zip(blocks) {
            assert!(contents(fetch).await.unwrap() == [block]);
        }
    });
}

#[test]
fn the_event_loop_stops_reading_from_a_disk_that_has_stalled() {
    Adapter::Tokio.block_on(async {
        let (node, stalling, [slow, _]) = stalling_node().await;
        (node.client.register(node.address(), EXEC, &slow).await).unwrap();
        let cached = write_map(&slow, MAP, &[100]);
        until_kept_open(&node, MAP).await;

        stalling.hold();
        let missing = [(MapOutputId::new(9, 9).block(0), 1)];
        let _stuck = own_connection(&node).fetch(node.address(), EXEC, missing);
        node.until_metric("queued_opens", 1).await;
        // The page cache answers until the disk counts as stalled. Then a read joins its queue.
        let read = || Box::pin(node.read(MAP.block(0)));
        let queued = || Box::pin(node.until_metric("queued_opens", 2));
        let waiting = loop {
            match futures::future::select(read(), queued()).await {
                futures::future::Either::Left((block, _)) => assert_eq!(block.unwrap(), cached[0]),
                futures::future::Either::Right(((), waiting)) => break waiting,
            }
        };
        stalling.resume(stalling.stop_holding());
        assert_eq!(waiting.await.unwrap(), cached[0]);
    });
}

#[test]
fn removals_on_a_disk_that_hangs_hold_up_none_on_another() {
    Adapter::Tokio.block_on(async {
        let (node, stalling, [slow, fast]) = stalling_node().await;
        let address = node.address();
        for (executor, layout) in [("slow", &slow), ("fast", &fast)] {
            (node.client.register(address, executor, layout).await).unwrap();
            write(layout, "rdd_1_0", b"persisted");
        }
        stalling.hold();
        let waiting = Vec::from_iter((0..6).map(|_| {
            let client = own_connection(&node);
            tokio::spawn(async move { client.remove(address, "slow", ["rdd_1_0"]).await })
        }));
        node.until_metric("queued_chores", 6).await;
        stalling.until_held(&node, 4).await;
        let stuck = stalling.stop_holding();
        assert_eq!(stuck.len(), 4);

        assert_eq!(
            node.client.remove(address, "fast", ["rdd_1_0"]).await,
            Ok(1)
        );
        stalling.resume(stuck);
        let counts = futures::future::try_join_all(waiting).await.unwrap();
        assert_eq!(counts.into_iter().sum::<Result<usize, _>>(), Ok(1));
    });
}

#[test]
fn merged_reads_on_a_disk_that_hangs_take_only_its_share() {
    Adapter::Tokio.block_on(async {
        let (node, stalling, [slow, fast]) = stalling_node().await;
        let (merge, address) = (ShuffleMergeId::new(1, 0), node.address());
        let other = BlockClient::new(&node.transport, "app-2", no_retries());
        for (client, layout) in [(&node.client, &slow), (&other, &fast)] {
            crate::merging::make_merge_dirs(layout, "merge_manager");
            let registered = client.register_for_merging(address, EXEC, layout, "merge_manager");
            registered.await.unwrap();
            let pushed = client.push(address, merge, 0, [(0, vec![1_u8; 100])]);
            pushed.await.unwrap();
            client.finalize_merge(address, merge).await.unwrap();
        }
        stalling.hold();
        let mut waiting = Vec::new();
        // The queue adds threads as it finds that its jobs take long.
        while waiting.len() < 24 || stalling.held() < 16 {
            let client = own_connection(&node);
            waiting.push(tokio::spawn(async move {
                client.merged_chunks(address, merge, 0).await
            }));
            node.transport.sleep(POLL).await;
        }
        let stuck = stalling.stop_holding();
        assert_eq!(stuck.len(), 16);

        assert_eq!(
            other.merged_chunks(address, merge, 0).await.unwrap().len(),
            1
        );
        let chunk = other.fetch(address, BlockClient::MERGER, [(merge.chunk(0, 0), 1)]);
        assert_eq!(contents(chunk).await.unwrap(), [[1; 100]]);
        stalling.resume(stuck);
        for chunks in waiting {
            assert_eq!(chunks.await.unwrap().unwrap().len(), 1);
        }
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

    async fn until_held(&self, node: &Node, count: usize) {
        while self.held() < count {
            node.transport.sleep(POLL).await;
        }
    }

    fn resume(&self, jobs: Vec<BlockingJob>) {
        jobs.into_iter().for_each(|job| self.spawn_blocking(job));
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
