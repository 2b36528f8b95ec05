//! What holds for every sequence of calls; `MergeScript::run` lists it.

use std::cell::Cell;

use flintwire_sim::{MergeScript, MergeTally};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Runs seeded scripts, and sums up what they came to.
fn run_all(prepare: fn(MergeScript) -> MergeScript) -> MergeTally {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    });
    let sum = Cell::new(MergeTally::default());
    let outcome = runner.run(&prop::collection::vec(any::<u8>(), 0..2000), |bytes| {
        let (tally, before) = (prepare(MergeScript::from_bytes(&bytes)).run(), sum.get());
        sum.set(MergeTally {
            reported: before.reported + tally.reported,
            omitted: before.omitted + tally.omitted,
            recovered: before.recovered + tally.recovered,
        });
        Ok(())
    });
    outcome.unwrap();
    sum.get()
}

#[test]
fn with_a_sound_disk_every_acknowledged_block_is_reported() {
    let tally = run_all(MergeScript::without_faults);
    assert!(tally.reported > 500 && tally.omitted == 0, "{tally:?}");
}

#[test]
fn whatever_fails_every_reported_map_is_in_its_chunk_whole_and_once() {
    let tally = run_all(|script| script);
    let is_thorough = tally.reported > 500 && tally.omitted > 50 && tally.recovered > 50;
    assert!(is_thorough, "{tally:?}");
}
