//! Time and memory at ten times the size. Linear growth gives a factor of ten.

use std::time::{Duration, Instant};

use anyhow::Result;
use flintwire_tokio::Bytes;
use futures::future::try_join_all;

use crate::Bench;
use crate::contender::{Contender, Server, as_client};
use crate::raw::RawPeer;
use crate::results::Metric::Less;
use crate::roles::Work;
use crate::usage::{peak_mib, resident_mib};

/// How long the work took, and the MiB that it added.
struct Cost(Duration, f64);

type Trial = fn(&Bench, Contender, usize) -> Result<Cost>;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    let trials: [(&str, usize, Trial); 4] = [
        ("Growth from 1,000 to 10,000 connections", 1000, connections),
        ("Growth from 5,000 to 50,000 in flight", 5000, in_flight),
        ("Growth from 10 to 100 MiB frames", 10 << 20, frame_size),
        ("Growth from 1,000 to 10,000 executors", 1000, executors),
    ];
    for (name, size, trial) in trials {
        for contender in bench.turns(name, &[Contender::Tokio]) {
            let (small, large) = (
                trial(bench, contender, size)?,
                trial(bench, contender, 10 * size)?,
            );
            bench.results.record(
                name,
                Less("factor in time"),
                contender,
                large.0.div_duration_f64(small.0),
            );
            bench
                .results
                .record(name, Less("factor in memory"), contender, large.1 / small.1);
        }
    }
    Ok(())
}

fn connections(bench: &Bench, contender: Contender, count: usize) -> Result<Cost> {
    let server = bench.start_server(contender, Work::Rpc)?;
    cost_to(&server, || RawPeer::crowd(server.address, count))
}

/// The time is that of one round of all the requests, and the memory is the client's.
fn in_flight(bench: &Bench, contender: Contender, count: usize) -> Result<Cost> {
    let server = bench.start_server(contender, Work::Rpc)?;
    let run = |in_flight| {
        bench
            .measure(contender, Work::Rpc, &server, (in_flight, 64))
            .map(|outcome| outcome.reading)
    };
    let (baseline, loaded) = (run(1)?, run(count)?);
    Ok(Cost(
        Duration::from_secs_f64(count as f64 / loaded.per_second),
        loaded.peak_mib - baseline.peak_mib,
    ))
}

fn frame_size(bench: &Bench, contender: Contender, size: usize) -> Result<Cost> {
    let server = bench.start_server(contender, Work::Rpc)?;
    let body = Bytes::from(vec![1; size]);
    cost_to(&server, || {
        as_client(server.address, Work::Rpc, async |client| {
            Ok(client.rpc(body).await?)
        })
    })
}

fn executors(bench: &Bench, contender: Contender, count: usize) -> Result<Cost> {
    const AT_ONCE: usize = 50;
    let server = bench.start_server(contender, Work::Blocks)?;
    let registrations: Vec<_> = (0..count)
        .map(|executor| bench.files.registration(&format!("e{executor}")))
        .collect();
    cost_to(&server, || {
        as_client(server.address, Work::Blocks, async |client| {
            for group in registrations.chunks(AT_ONCE) {
                try_join_all(
                    group
                        .iter()
                        .map(|registration| client.rpc(registration.clone())),
                )
                .await?;
            }
            Ok(())
        })
    })
}

fn cost_to<T>(server: &Server, work: impl FnOnce() -> Result<T>) -> Result<Cost> {
    let (before, start) = (resident_mib(server.process.id())?, Instant::now());
    let _held = work()?;
    Ok(Cost(
        start.elapsed(),
        peak_mib(server.process.id())? - before,
    ))
}
