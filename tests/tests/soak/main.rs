//! A seeded soak: four processes send each other every kind of traffic through a faulty proxy,
//! while they are killed and starved of descriptors, their disk fails, their TLS key is rotated, and
//! applications come and go. `docs/testing.md` says how to run it.
//!
//! The seed fixes the data and every random choice, but not how the processes interleave.

#![cfg(target_os = "linux")]

mod child;
mod cluster;
mod data;
mod disk;
mod journal;
mod keys;
mod merge;
mod node;
mod outcome;
mod proxy;
mod services;
mod tally;
mod tenant;
mod traffic;

use std::io::Write;
use std::time::{Duration, Instant};
use std::{env, io};

use cluster::Cluster;
use tally::Tally;

#[test]
fn soak() {
    if let Some(role) = node::Role::of_this_process() {
        return node::run(&role);
    }
    let seed = setting("FLINTWIRE_SOAK_SEED", 1);
    let length = Duration::from_secs(setting("FLINTWIRE_SOAK_SECONDS", 5));
    println!("seed {seed}");

    let mut cluster = Cluster::start(seed);
    cluster.try_everything();
    let before = cluster.baseline();

    let (mut tally, start) = (Tally::default(), Instant::now());
    let mut stalled = 0.0_f64;
    cluster.start_storm();
    while start.elapsed() < length || tally.missing().is_some() {
        let is_overdue = start.elapsed() > length + flintwire_tests::PATIENCE;
        assert!(!is_overdue, "never seen: {:?}\n{tally}", tally.missing());
        for _ in 0..3 {
            cluster.fail_disk(&mut tally);
            cluster.kill_one(&mut tally);
            cluster.starve_one(&mut tally);
            cluster.rotate_keys(&mut tally);
            cluster.change_tenants(&mut tally);
        }
        stalled = stalled.max(cluster.load_while_stalled());
        cluster.collect(&mut tally);
    }
    cluster.end_storm();
    cluster.remove_tenants(0, &mut tally);
    cluster.collect(&mut tally);
    let length = start.elapsed();

    let starved = cluster.load_while_starved();
    cluster.try_everything();
    let (merged_files, state_size) = cluster.check_disk_use();
    let idle = cluster.load_while_idle();

    // Written past the test runner, which would hide it.
    let mut out = io::stdout();
    writeln!(out, "\nseed {seed}, {length:.0?} of faults\n{tally}").unwrap();
    let loads = format!("{stalled:.0}% stalled, {starved:.0}% out of descriptors, {idle:.0}% idle");
    writeln!(out, "CPU of the busiest process: {loads}").unwrap();
    let left = format!(
        "{merged_files} merged files, {} KiB of state",
        state_size >> 10
    );
    writeln!(out, "Left on the disk by any one: {left}").unwrap();
    for ((name, after), before) in cluster.return_to(&before).iter().zip(&before) {
        writeln!(out, "{name:9} before: {before}\n{:9} after:  {after}", "").unwrap();
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}
