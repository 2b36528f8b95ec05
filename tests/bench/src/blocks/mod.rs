//! The shuffle service's rates and CPU time.

mod cold;
mod mounts;
mod seeks;
mod slow_store;

use std::time::Duration;

use anyhow::Result;

use self::mounts::Mount;
use crate::Bench;
use crate::contender::Contender::{self, AsyncStd, Bare, Spark, Tokio};
use crate::results::Metric::{Less, More};
use crate::roles::Work::{self, Blocks, EncryptedBlocks, ScatteredBlocks, TlsBlocks};
use crate::shuffle_files::Shuffle;
use crate::usage::peak_mib;

const SERVICES: &[Contender] = &[Spark, Tokio, AsyncStd];
const WITH_BARE: &[Contender] = &[Spark, Tokio, AsyncStd, Bare];

/// How many blocks are in flight, and their size.
type Load = (usize, usize);

const SMALL: Load = (64, Shuffle::SMALL.block_size);
const LARGE: Load = (16, Shuffle::LARGE.block_size);
const HUGE: Load = (8, Shuffle::HUGE.block_size);

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    bench
        .results
        .start_table("Shuffle blocks from the page cache");
    for (name, work, load, contenders) in [
        ("4 KiB blocks, consecutive", Blocks, SMALL, SERVICES),
        (
            "4 KiB blocks, one from each map",
            ScatteredBlocks,
            SMALL,
            SERVICES,
        ),
        ("1 MiB blocks, plain", Blocks, LARGE, WITH_BARE),
        ("1 MiB blocks, AES-GCM", EncryptedBlocks, LARGE, WITH_BARE),
        ("1 MiB blocks, TLS", TlsBlocks, LARGE, WITH_BARE),
    ] {
        cached(bench, name, work, load, contenders)?;
    }
    service_cpu(bench, "4 KiB blocks from each map, Spark's client")?;
    on_overlayfs(bench, "overlayfs, 4 KiB blocks", ScatteredBlocks, SMALL)?;
    on_overlayfs(bench, "overlayfs, 4 MiB blocks", Blocks, HUGE)?;
    bench.results.start_table("Shuffle blocks from disk");
    on_own_disk(bench, "Cold 32 KiB blocks, this disk")?;
    on_slow_disk(bench, "Cold 32 KiB blocks, 5 ms a read")?;
    slow_store::run(bench, "100 blocks from a store that takes 50 ms a read")?;
    bench.results.start_table("Many reducers");
    for (name, trial) in seeks::TRIALS {
        let turns = turns_as_root(bench, name, &[Spark, Tokio]);
        if !turns.is_empty() {
            seeks::run(bench, name, turns, trial)?;
        }
    }
    Ok(())
}

fn cached(
    bench: &mut Bench,
    name: &str,
    work: Work,
    load @ (_, block_size): Load,
    contenders: &[Contender],
) -> Result<()> {
    for contender in bench.turns(name, contenders) {
        let server = bench.start_server(contender, work)?;
        let outcome = bench.measure(contender, work, &server, load)?;
        let per_second = outcome.reading.per_second;
        let (metric, rate) = match block_size >= 1 << 20 {
            true => (More("GB/s"), per_second * block_size as f64 / 1e9),
            false => (More("thousand/s"), per_second / 1e3),
        };
        bench.results.record(name, metric, contender, rate);
        if contender != Bare {
            let (metric, peak) = (Less("service's peak MiB"), peak_mib(server.process.id())?);
            bench.results.record(name, metric, contender, peak);
        }
    }
    Ok(())
}

fn service_cpu(bench: &mut Bench, name: &str) -> Result<()> {
    for contender in bench.turns(name, &[Spark, Tokio, Bare]) {
        let micros = cpu_micros(bench, (contender, Spark), ScatteredBlocks, SMALL)?;
        let metric = Less("service's CPU µs a block");
        bench.results.record(name, metric, contender, micros);
    }
    Ok(())
}

fn on_overlayfs(bench: &mut Bench, name: &str, work: Work, load: Load) -> Result<()> {
    for contender in turns_as_root(bench, name, &[Tokio]) {
        let plain = cpu_micros(bench, (contender, contender), work, load)?;
        let _overlay = Mount::overlay(bench.files.root())?;
        let overlaid = cpu_micros(bench, (contender, contender), work, load)?;
        for (unit, value) in [
            ("service's CPU µs a block", overlaid),
            ("times the CPU without it", overlaid / plain),
        ] {
            bench.results.record(name, Less(unit), contender, value);
        }
    }
    Ok(())
}

fn on_own_disk(bench: &mut Bench, name: &str) -> Result<()> {
    match bench.turns(name, WITH_BARE) {
        turns if turns.is_empty() => Ok(()),
        turns => cold::run(bench, name, turns),
    }
}

fn on_slow_disk(bench: &mut Bench, name: &str) -> Result<()> {
    let turns = turns_as_root(bench, name, WITH_BARE);
    if turns.is_empty() {
        return Ok(());
    }
    let _disk = Mount::slow_disk(bench.files.root(), Duration::from_millis(5))?;
    bench.files.add(Shuffle::SCATTERED)?;
    cold::run(bench, name, turns)
}

fn cpu_micros(
    bench: &Bench,
    (service, client): (Contender, Contender),
    work: Work,
    load: Load,
) -> Result<f64> {
    let server = bench.start_server(service, work)?;
    Ok((bench.measure(client, work, &server, load)?).server_cpu_us_each)
}

fn turns_as_root(bench: &Bench, name: &str, contenders: &[Contender]) -> Vec<Contender> {
    let turns = bench.turns(name, contenders);
    if turns.is_empty() || rustix::process::geteuid().is_root() {
        return turns;
    }
    eprintln!("{name}: left out, since only root can mount its file system");
    Vec::new()
}
