//! The block client, against a store of the test's own.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use flintwire_runtime::{Body, Config, Failure, Server, Transport};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, noise, on_each_adapter};

use crate::support::*;

on_each_adapter!(
    a_long_fetch_delivers_each_block_once_and_in_order,
    a_closed_connection_is_retried_for_the_missing_blocks_only,
    a_failure_is_final_and_retries_run_out,
    a_connection_that_closes_while_idle_costs_no_retry,
    no_more_is_requested_than_the_cap_allows,
    a_fetch_that_is_not_read_holds_up_no_other,
    small_blocks_that_are_kept_hold_only_their_own_memory,
);

/// Serves `map_id` bytes for every shuffle block, after any faults set for its `reduce_id`.
#[derive(Default)]
struct Scripted {
    reads: Mutex<Vec<i32>>,
    faults: Mutex<Vec<(i32, Failure)>>,
}

impl BlockStore for Scripted {
    async fn read(&self, request: BlockRequest<'_>) -> Result<Body, Failure> {
        let BlockId::Shuffle { map, reduce_id } = request.block else {
            return Err(Failure::new("not a shuffle block"));
        };
        self.reads.lock().unwrap().push(reduce_id);
        let mut faults = self.faults.lock().unwrap();
        match faults.iter().position(|(at, _)| *at == reduce_id) {
            Some(fault) => Err(faults.remove(fault).1),
            None => Ok(noise(reduce_id as u64, map.map_id as usize).into()),
        }
    }
}

struct Peer {
    transport: Transport,
    server: Server,
    handler: Arc<BlockHandler<Scripted>>,
    client: BlockClient,
}

impl Peer {
    async fn start(adapter: Adapter, config: ClientConfig, faults: Vec<(i32, Failure)>) -> Self {
        let transport = adapter.transport(Config::default());
        let store = Scripted {
            faults: faults.into(),
            ..Scripted::default()
        };
        let handler = Arc::new(BlockHandler::new(store));
        Self {
            server: transport
                .listen("127.0.0.1:0", handler.clone())
                .await
                .unwrap(),
            client: BlockClient::new(&transport, APP, config.retry_wait(Duration::ZERO)),
            transport,
            handler,
        }
    }

    fn fetch(&self, count: i32, len: u64) -> Fetch<Block> {
        let wanted =
            (0..count).map(|reduce_id| (MapOutputId::new(0, len as i64).block(reduce_id), len));
        self.client.fetch(self.server.local_addr(), EXEC, wanted)
    }

    async fn assert_fetches(&self, count: i32, len: u64) {
        let blocks = contents(self.fetch(count, len)).await.unwrap();
        assert!(
            blocks
                .into_iter()
                .eq((0..count as u64).map(|seed| noise(seed, len as usize)))
        );
    }

    fn reads(&self) -> Vec<i32> {
        self.handler.store().reads.lock().unwrap().clone()
    }

    async fn until_reads(&self, count: usize) {
        while self.reads().len() < count {
            self.transport.sleep(POLL).await;
        }
    }
}

fn one_at_a_time() -> ClientConfig {
    ClientConfig::default().max_blocks_in_flight(1)
}

async fn a_long_fetch_delivers_each_block_once_and_in_order(adapter: Adapter) {
    let peer = Peer::start(adapter, no_retries(), vec![]).await;
    peer.assert_fetches(0, 1).await;
    peer.assert_fetches(17_000, 8).await;
    assert!(peer.reads().into_iter().eq(0..17_000));
}

async fn a_closed_connection_is_retried_for_the_missing_blocks_only(adapter: Adapter) {
    let faults = [1, 3, 3].map(|at| (at, Failure::overloaded("busy")));
    let peer = Peer::start(adapter, one_at_a_time(), faults.into()).await;
    peer.assert_fetches(5, 100_000).await;
    assert_eq!(peer.reads(), [0, 1, 1, 2, 3, 3, 3, 4]);
}

async fn a_failure_is_final_and_retries_run_out(adapter: Adapter) {
    let busy = vec![(1, Failure::overloaded("busy")); 9];
    for (faults, cause, reads) in [
        (
            vec![(1, Failure::new("lost"))],
            "shuffle_0_8_1: the peer answered: lost",
            2,
        ),
        (busy, "shuffle_0_8_1: the peer closed", 5),
    ] {
        let peer = Peer::start(adapter, one_at_a_time(), faults).await;
        let mut fetch = peer.fetch(3, 8);
        assert!(fetch.next_block().await.unwrap().is_some());
        assert_fails(fetch.next_block().await, cause);
        assert!(fetch.next_block().await.unwrap().is_none());
        assert_eq!(peer.reads().len(), reads);
    }
}

async fn a_connection_that_closes_while_idle_costs_no_retry(adapter: Adapter) {
    let peer = Peer::start(adapter, one_at_a_time().max_retries(0), vec![]).await;
    let round_trip = || peer.client.remove(peer.server.local_addr(), EXEC, [""; 0]);
    let mut fetch = peer.fetch(3, 8);
    for requested in 1..=3 {
        peer.until_reads(requested).await;
        round_trip().await.unwrap();
        for connection in peer.server.connections() {
            connection.close();
            // Until then it may still answer, and the next block would be asked of it.
            connection.closed().await;
        }
        while round_trip().await.is_err() {}
        assert!(fetch.next_block().await.unwrap().is_some());
    }
    assert_eq!(peer.reads(), [0, 1, 2]);
}

async fn no_more_is_requested_than_the_cap_allows(adapter: Adapter) {
    let peer = Peer::start(adapter, no_retries().max_bytes_in_flight(350), vec![]).await;
    let mut fetch = peer.fetch(10, 100);
    for requested in 3..=10 {
        peer.until_reads(requested).await;
        // A round trip, behind any request too many.
        peer.client
            .remove(peer.server.local_addr(), EXEC, [""; 0])
            .await
            .unwrap();
        assert_eq!(peer.reads().len(), requested);
        fetch.next_block().await.unwrap();
    }
    // A block that is over the cap by itself still comes.
    peer.assert_fetches(2, 1000).await;
}

async fn a_fetch_that_is_not_read_holds_up_no_other(adapter: Adapter) {
    let peer = Peer::start(adapter, no_retries(), vec![]).await;
    let unread = peer.fetch(3, 1 << 20);
    peer.until_reads(1).await;
    peer.assert_fetches(3, 1 << 20).await;
    drop(unread);
    assert_eq!(peer.server.connections().len(), 1);
}

async fn small_blocks_that_are_kept_hold_only_their_own_memory(adapter: Adapter) {
    let peer = Peer::start(adapter, ClientConfig::default(), Vec::new()).await;
    let lengths = [17_000, 200_000, 100_000, 200_000]
        .into_iter()
        .cycle()
        .take(200);
    let wanted = lengths.map(|len| (MapOutputId::new(0, len).block(0), len as u64));
    let mut blocks = peer.client.fetch(peer.server.local_addr(), EXEC, wanted);
    let mut all = Vec::new();
    while let Some(block) = blocks.next_block().await.unwrap() {
        all.push(block);
    }
    let (small, _large): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|block| block.len() < 200_000);
    assert_eq!(small.len(), 100);
    for block in small {
        assert_eq!(block.pieces().len(), 1);
        let bytes = block.into_bytes();
        assert!(bytes.is_unique());
        // The only owner of an allocation gets all of it.
        let bytes = Vec::from(bytes);
        assert!(bytes.capacity() <= 2 * bytes.len());
    }
}
