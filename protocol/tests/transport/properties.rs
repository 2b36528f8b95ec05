//! What holds for every sequence of calls; `Script::run_secured` lists it.

use flintwire_sim::{Answer, Ask, Duel, Ending, Limits, Mishap, Op, Script, Side, Size, Tally};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

fn scripts() -> impl Strategy<Value = Script> {
    prop::collection::vec(any::<u8>(), 0..800).prop_map(|bytes| Script::from_bytes(&bytes))
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn any_split_and_interleaving_loses_nothing(mut script in scripts()) {
        script.limits.idle_timeout = false;
        let tally = script.with_mishaps(|_| false).run();
        prop_assert!(tally.survived && tally.cut_off == 0);
    }

    #[test]
    fn a_close_or_a_timeout_at_any_point_gives_each_request_one_outcome(
        script in scripts(),
        side in prop::sample::select(&Side::BOTH),
        breaks_after: u16,
    ) {
        let mut script = script.with_mishaps(|_| false);
        script.ops.insert(0, Op::Mishap(side, Mishap::BreakAfter(breaks_after)));
        script.run();
    }

    #[test]
    fn a_misbehaving_peer_gives_each_request_one_outcome(script in scripts()) {
        script.with_mishaps(|mishap| matches!(mishap, Mishap::Forge(_))).run();
    }

    #[test]
    fn any_mishaps_give_each_request_one_outcome(script in scripts()) {
        script.run();
    }
}

fn duels() -> impl Strategy<Value = Duel> {
    prop::collection::vec(any::<u8>(), 0..600).prop_map(|bytes| Duel::from_bytes(&bytes))
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn peers_that_both_ask_and_answer_finish_or_name_their_deadlock(duel in duels()) {
        duel.run();
    }

    #[test]
    fn peers_with_the_same_limits_always_finish(duel in duels()) {
        prop_assert_eq!(duel.evenly_matched().run(), Ending::Finished);
    }
}

#[test]
fn duels_reach_both_endings() {
    let mut runner = TestRunner::deterministic();
    let mut ending = || duels().new_tree(&mut runner).unwrap().current().run();
    for wanted in [Ending::Finished, Ending::Deadlocked] {
        assert!((0..1024).any(|_| ending() == wanted), "{wanted:?}");
    }
}

/// Each end asks for one of everything; seven of the eight have an outcome.
fn conversation(answer: Answer) -> Script {
    use Ask::*;
    let asks = [
        Rpc,
        OneWay,
        Chunk,
        ChunkInPieces,
        Stream,
        Upload,
        UploadPayload,
        MergedBlockMeta,
    ];
    let mut ops = Vec::new();
    for ask in asks {
        ops.extend(Side::BOTH.map(|side| Op::Ask(side, ask, Size(40))));
    }
    ops.push(Op::Settle);
    ops.extend(Side::BOTH.map(|side| Op::AnswerAll(side, answer, Size(40))));
    let limits = Limits {
        concurrent_chunks: Some(3),
        ..Limits::default()
    };
    Script { limits, ops }
}

#[test]
fn every_kind_of_request_takes_every_kind_of_answer() {
    for (answer, succeeded, failed) in [
        (Answer::Bytes, 14, 0),
        (Answer::Payload, 14, 0),
        (Answer::Failure, 0, 14),
        (Answer::WrongKind, 0, 14),
    ] {
        let expected = Tally {
            succeeded,
            failed,
            cut_off: 0,
            survived: true,
        };
        assert_eq!(conversation(answer).run(), expected);
    }
}

#[test]
fn a_conversation_may_be_cut_at_every_byte() {
    for side in Side::BOTH {
        let cut_after = |len| {
            let mut script = conversation(Answer::Payload);
            script
                .ops
                .insert(0, Op::Mishap(side, Mishap::BreakAfter(len)));
            script.run()
        };
        let tallies: Vec<_> = (0..2048)
            .map(cut_after)
            .take_while(|t| !t.survived)
            .collect();
        assert!(tallies.iter().all(|t| t.succeeded + t.cut_off == 14));
        assert!(tallies.is_sorted_by_key(|t| t.succeeded));
        assert_eq!(tallies[0].succeeded, 0);
        assert!(tallies.last().unwrap().succeeded >= 7);
    }
}
