//! The transport without I/O: frames, and connections on a simulated link.

mod answering;
mod backpressure;
mod closing;
mod counters;
mod decoder;
mod evicting;
mod flow;
mod hangups;
mod idleness;
mod limits;
mod matching;
mod memory;
mod output;
mod properties;
mod scripted;
mod session;
mod shutdown;
mod small_rpcs;
mod timers;
mod vectors;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    }
}
