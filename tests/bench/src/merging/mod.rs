//! Push-based shuffle: what merging costs a service, and what it gains a reducer.
//!
//! Unless a row says otherwise, flintwire's client in this process drives every service.

mod cold;
mod merger;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use flintwire_shuffle::BlockClient;
use hdrhistogram::Histogram;

use self::merger::{BLOCK_SIZE, MAPS, Merger, PARTITIONS, Pushed, TASKS, block_on, spark_merger};
use crate::Bench;
use crate::contender::Contender::{self, AsyncStd, Spark, Tokio};
use crate::results::Metric::{Less, More};
use crate::usage::{cpu_seconds, peak_mib};

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    pushes(bench, "Merging 4 KiB blocks, 1 pusher", 1)?;
    pushes(bench, "Merging 4 KiB blocks, 16 pushers", 16)?;
    sparks_pushes(bench, "Merging 4 KiB blocks, 16 of Spark's pushers")?;
    beside_pushes(bench, "Merging at full speed, another client")?;
    cold::run(bench, "Merging's gain for a reducer, cold disk")
}

fn pushes(bench: &mut Bench, name: &str, pushers: usize) -> Result<()> {
    for contender in bench.turns(name, &[Spark, Tokio, AsyncStd]) {
        let merger = Merger::start(bench, contender)?;
        merger.push_for(pushers, warm_up(bench, contender))?;
        let cpu_before = cpu_seconds(merger.pid())?;
        let pushed = merger.push_for(pushers, bench.options.seconds)?;
        record(bench, (name, contender), &merger, cpu_before, pushed)?;
    }
    Ok(())
}

fn sparks_pushes(bench: &mut Bench, name: &str) -> Result<()> {
    for contender in bench.turns(name, &[Spark, Tokio]) {
        let merger = Merger::start(bench, contender)?;
        let (port, options) = (merger.address.port(), &bench.options);
        let arguments = format!(
            "push port={port} pushers=16 tasks={TASKS} maps={MAPS} partitions={PARTITIONS} \
             size={BLOCK_SIZE} warm-up={} seconds={}",
            options.jvm_warm_up, options.seconds
        );
        let mut client = spark_merger(arguments.split(' '));
        client.line_after("measuring");
        let cpu_before = cpu_seconds(merger.pid())?;
        let report = client.line_after("pushed");
        let [merged, collisions, seconds] = *Vec::from_iter(report.split(' ')) else {
            bail!("cannot read the report {report:?}");
        };
        let pushed = Pushed {
            merged: merged.parse()?,
            collisions: collisions.parse()?,
            seconds: seconds.parse()?,
        };
        record(bench, (name, contender), &merger, cpu_before, pushed)?;
    }
    Ok(())
}

fn record(
    bench: &mut Bench,
    (name, contender): (&str, Contender),
    merger: &Merger,
    cpu_before: f64,
    pushed: Pushed,
) -> Result<()> {
    let (cpu, merged) = (
        cpu_seconds(merger.pid())? - cpu_before,
        pushed.merged as f64,
    );
    let offered = merged + pushed.collisions as f64;
    for (metric, value) in [
        (More("thousand merged/s"), merged / pushed.seconds / 1e3),
        (Less("service's CPU µs a block"), cpu * 1e6 / offered),
        (Less("service's peak MiB"), peak_mib(merger.pid())?),
        (More("merged of 100,000 pushed"), merged / offered * 1e5),
    ] {
        bench.results.record(name, metric, contender, value);
    }
    Ok(())
}

/// How long another client's fetches and registrations take while 16 pushers keep the service busy.
fn beside_pushes(bench: &mut Bench, name: &str) -> Result<()> {
    for contender in bench.turns(name, &[Spark, Tokio, AsyncStd]) {
        let merger = Merger::start(bench, contender)?;
        merger.write_map(0)?;
        probe_while_pushing(&merger, warm_up(bench, contender))?;
        let [fetches, registrations] = probe_while_pushing(&merger, bench.options.seconds)?;
        for (unit, micros, quantile) in [
            ("fetch, p50 ms", &fetches, 0.5),
            ("fetch, p99 ms", &fetches, 0.99),
            ("registration, p50 ms", &registrations, 0.5),
        ] {
            let millis = micros.value_at_quantile(quantile) as f64 / 1e3;
            bench.results.record(name, Less(unit), contender, millis);
        }
    }
    Ok(())
}

fn probe_while_pushing(merger: &Merger, seconds: f64) -> Result<[Histogram<u64>; 2]> {
    let (address, layout) = (merger.address, &merger.layout);
    let probe = async |client: &dyn Fn() -> BlockClient| {
        let (client, end) = (client(), Instant::now() + Duration::from_secs_f64(seconds));
        let (mut fetches, mut registrations) = (Histogram::new(3)?, Histogram::new(3)?);
        while Instant::now() < end {
            for _ in 0..20 {
                let start = Instant::now();
                merger::fetch_unmerged(&client, address, 0..1, 0).await?;
                fetches.record(start.elapsed().as_micros() as u64)?;
            }
            let start = Instant::now();
            client.register(address, "probe", layout).await?;
            registrations.record(start.elapsed().as_micros() as u64)?;
        }
        Ok([fetches, registrations])
    };
    thread::scope(|scope| {
        let prober = scope.spawn(|| block_on(probe));
        merger.push_for(16, seconds)?;
        prober.join().map_err(|_| anyhow!("the prober panicked"))?
    })
}

fn warm_up(bench: &Bench, contender: Contender) -> f64 {
    match contender {
        Spark => bench.options.jvm_warm_up,
        _ => 1.0,
    }
}
