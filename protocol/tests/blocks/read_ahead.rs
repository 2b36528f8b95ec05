//! What is read ahead, and how much.

use std::ops::Range;
use std::time::{Duration, Instant};

use flintwire_protocol::blocks::*;
use flintwire_protocol::wire::ChunkId;
use proptest::prelude::*;

/// A service whose blocks are named by their map ids.
struct Service {
    server: BlockServer<u8>,
    ahead: ReadAhead<i64>,
    app_id: &'static str,
    now: Instant,
    is_cold: fn(i64) -> bool,
}

impl Service {
    fn new(limit: usize, is_cold: fn(i64) -> bool) -> Self {
        Self {
            server: BlockServer::new(StreamLimits::default(), 0),
            ahead: ReadAhead::new(limit),
            app_id: "app",
            now: Instant::now(),
            is_cold,
        }
    }

    fn open(&mut self, connection: u8, maps: Range<i64>) -> i64 {
        let names = maps.map(|map| format!("shuffle_0_{map}_0"));
        self.open_names(connection, names.collect())
    }

    fn open_names(&mut self, connection: u8, block_ids: Vec<String>) -> i64 {
        let request = BlockMessage::OpenBlocks {
            app_id: self.app_id.into(),
            exec_id: "1".into(),
            block_ids,
        };
        let Ok(BlockCommand::Open(stream)) = BlockCommand::decode(&request.to_bytes(), None) else {
            panic!("the request is refused");
        };
        match self.server.open(StreamOwner::new(connection, None), stream) {
            Ok(BlockMessage::StreamHandle { stream_id, .. }) => stream_id,
            other => panic!("{other:?}"),
        }
    }

    /// Says whether the block had been read ahead, and which reads its request started.
    fn ask(&mut self, connection: u8, stream: i64, index: i32) -> (bool, Vec<i64>) {
        let chunk = ChunkId::new(stream, index);
        let block = self.server.handle_chunk(&connection, chunk).unwrap();
        let early = self.ahead.take(&block);
        let is_due = match early {
            Some((map, is_due)) => {
                assert_eq!(map, map_of(&block));
                is_due
            }
            None => (self.is_cold)(map_of(&block)),
        };
        let batch = match is_due {
            true => self.ahead.plan(&self.server, &connection, &block),
            false => Vec::new(),
        };
        let maps = Vec::from_iter(batch.iter().map(|next| map_of(next.block())));
        let started =
            (batch.into_iter().zip(&maps)).map(|(next, &map)| (next, map, (self.is_cold)(map)));
        self.ahead.handle_started(started, self.now);
        (early.is_some(), maps)
    }
}

fn map_of(block: &BlockRead) -> i64 {
    match block.block() {
        BlockId::Shuffle { map, .. } => map.map_id,
        other => panic!("{other} is no block of a map"),
    }
}

#[test]
fn cold_blocks_are_each_read_once_and_at_least_a_batch_ahead() {
    let mut service = Service::new(512, |_| true);
    let stream = service.open(1, 0..1000);
    let mut started = Vec::new();
    for index in 0..1000 {
        let (was_early, batch) = service.ask(1, stream, index);
        started.extend(batch);
        assert_eq!(was_early, index > 0);
        let left = 999 - index as usize;
        assert!((left.min(32)..=64).contains(&service.ahead.held()));
    }
    assert_eq!(started, Vec::from_iter(1..1000));
}

#[test]
fn nothing_is_read_ahead_once_blocks_are_cached() {
    let mut service = Service::new(512, |map| (100..110).contains(&map));
    let stream = service.open(1, 0..1000);
    let started = (0..1000).flat_map(|index| service.ask(1, stream, index).1);
    assert_eq!(Vec::from_iter(started), Vec::from_iter(101..165));
}

#[test]
fn a_batch_runs_on_into_the_later_streams_of_the_same_connection() {
    let mut service = Service::new(512, |_| true);
    service.open(1, 0..10);
    let stream = service.open(1, 10..13);
    service.open(2, 20..30);
    service.open_names(1, vec!["shuffleChunk_0_0_0_0".into()]);
    service.open(1, 30..32);
    assert_eq!(service.ask(1, stream, 0).1, [11, 12, 30, 31]);
}

#[test]
fn the_reads_of_stalled_peers_expire_and_make_room() {
    let mut service = Service::new(64, |_| true);
    let start = |service: &mut Service, connection| {
        let stream = service.open(connection, 0..100);
        service.ask(connection, stream, 0).1.len()
    };
    let batches = Vec::from_iter((0..20).map(|connection| start(&mut service, connection)));
    assert_eq!((&batches[..3], batches[19]), (&[16, 8, 4][..], 0));

    let (held, second) = (service.ahead.held(), Duration::from_secs(1));
    assert!(service.ahead.expire(service.now + 2 * second).is_empty());
    assert_eq!(service.ahead.expire(service.now + 3 * second).len(), held);
    assert_eq!(start(&mut service, 20), 16);
}

#[test]
fn an_application_with_many_connections_leaves_another_a_whole_batch() {
    let mut service = Service::new(512, |_| true);
    for connection in 0..64 {
        let stream = service.open(connection, 0..100);
        service.ask(connection, stream, 0);
    }
    service.app_id = "other";
    let stream = service.open(64, 0..100);
    assert_eq!(service.ask(64, stream, 0).1.len(), 32);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        cases: 64,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_limit_holds_and_each_read_reaches_its_own_block(
        limit in 0..200usize,
        turns in prop::collection::vec((0..6usize, 0..500u64), 0..300),
    ) {
        let mut service = Service::new(limit, |map| map % 7 != 0);
        let mut streams = [0, 0, 0, 1, 1, 2].map(|connection| (connection, 0, 0));
        for (first, stream) in (0..).step_by(300).zip(&mut streams) {
            stream.1 = service.open(stream.0, first..first + 300);
        }
        for (which, millis) in turns {
            let (connection, stream, index) = &mut streams[which];
            service.ask(*connection, *stream, *index);
            *index += 1;
            prop_assert!(service.ahead.held() <= limit);
            service.now += Duration::from_millis(millis);
            service.ahead.expire(service.now);
        }
    }
}
