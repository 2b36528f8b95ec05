//! The fetcher against the block server; `FetchScript::run` lists what always holds.

use std::time::{Duration, Instant};

use flintwire_protocol::blocks::*;
use flintwire_protocol::wire::ChunkId;
use flintwire_sim::{FetchOp, FetchScript};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

fn scripts() -> impl Strategy<Value = FetchScript> {
    prop::collection::vec(any::<u8>(), 0..900).prop_map(|bytes| FetchScript::from_bytes(&bytes))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_window_and_any_pace_deliver_every_block(mut script in scripts()) {
        script.missing = u8::MAX;
        script.ops.retain(|op| !matches!(op, FetchOp::Cut(..) | FetchOp::Refuse | FetchOp::Crowd));
        let tally = script.run();
        prop_assert_eq!((tally.delivered, tally.retries), (tally.wanted, 0));
    }

    #[test]
    fn a_cut_costs_at_most_one_retry(mut script in scripts(), cuts in 0..8_u8) {
        (script.missing, script.retries) = (u8::MAX, cuts);
        let mut allowed = 0..cuts;
        script.ops.retain(|op| match op {
            FetchOp::Cut(..) | FetchOp::Refuse => allowed.next().is_some(),
            op => !matches!(op, FetchOp::Crowd),
        });
        let tally = script.run();
        prop_assert_eq!(tally.delivered, tally.wanted);
    }
}

#[test]
fn any_mishaps_leave_each_block_delivered_once_or_named_in_the_error() {
    let mut runner = TestRunner::deterministic();
    let runs = (0..600).map(|_| scripts().new_tree(&mut runner).unwrap().current().run());
    let tallies: Vec<_> = runs.collect();
    assert!(tallies.iter().any(|run| run.delivered < run.wanted));
    assert!(
        tallies
            .iter()
            .any(|run| run.delivered == run.wanted && run.retries > 1)
    );
    assert!(tallies.iter().any(|run| run.evictions > 0));
}

type Steps = Vec<FetchStep<u8, &'static str>>;

fn steps(fetcher: &mut Fetcher<u8, &'static str>) -> Steps {
    std::iter::from_fn(|| fetcher.poll_step()).collect()
}

const MAP: MapOutputId = MapOutputId::new(0, 0);

/// A fetcher of blocks of these lengths, whose stream the peer has said has `num_chunks`.
fn opened(lens: &[u64], num_chunks: i32) -> Fetcher<u8, &'static str> {
    let blocks = Vec::from_iter((0..).map(|id| MAP.block(id)).zip(lens.iter().copied()));
    let config = FetchConfig::default().max_bytes_in_flight(u64::MAX);
    let mut fetcher = Fetcher::new(ExecutorId::new("app", "1"), blocks, config);
    let [FetchStep::Connect(ticket)] = steps(&mut fetcher)[..] else {
        panic!()
    };
    fetcher.handle_connected(ticket);
    let [FetchStep::Open(ticket, _)] = steps(&mut fetcher)[..] else {
        panic!()
    };
    let stream_id = 9;
    fetcher.handle_opened(
        ticket,
        &BlockMessage::StreamHandle {
            stream_id,
            num_chunks,
        }
        .to_bytes(),
    );
    fetcher
}

fn requests(fetcher: &mut Fetcher<u8, &'static str>) -> (Vec<FetchTicket>, Vec<FetchRequest>) {
    let requests = steps(fetcher).into_iter().map(|step| match step {
        FetchStep::Request(ticket, _, request) => (ticket, request),
        other => panic!("{other:?}"),
    });
    requests.unzip()
}

#[test]
fn the_expected_length_picks_the_kind_of_request() {
    let expected = [
        FetchRequest::Chunk(ChunkId::new(9, 0)),
        FetchRequest::ChunkInPieces(ChunkId::new(9, 1)),
        FetchRequest::Stream("9_2".into()),
    ];
    assert_eq!(
        requests(&mut opened(&[64 << 10, 1 << 30, 3 << 30], 3)).1,
        expected
    );
}

#[test]
fn a_stream_of_another_length_ends_the_fetch() {
    let failure = (MAP.block(0), FetchFailure::Unfitting("StreamHandle"));
    assert_eq!(
        steps(&mut opened(&[1, 1], 3)),
        [FetchStep::Finish(Err(failure))]
    );
}

#[test]
fn outcomes_may_come_in_any_order_and_late_ones_are_ignored() {
    let (mut fetcher, now) = (opened(&[1, 1, 1], 3), Instant::now());
    let (tickets, _) = requests(&mut fetcher);
    fetcher.handle_block(tickets[2], 2);
    fetcher.handle_error(tickets[1], "reset", true, now);
    assert_eq!(steps(&mut fetcher), []);
    fetcher.handle_block(tickets[0], 0);
    assert_eq!(
        steps(&mut fetcher),
        [
            FetchStep::Deliver(MAP.block(0), 0),
            FetchStep::Retry("reset")
        ]
    );

    fetcher.handle_block(tickets[1], 1);
    let due = now + Duration::from_secs(5);
    fetcher.handle_timeout(due - Duration::from_nanos(1));
    assert_eq!(
        (steps(&mut fetcher), fetcher.poll_timeout()),
        (vec![], Some(due))
    );
    fetcher.handle_timeout(due);
    assert!(matches!(steps(&mut fetcher)[..], [FetchStep::Connect(_)]));
}
