//! Rates and latencies.

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::Bench;
use crate::contender::Contender::{
    self, AsyncStd, BareAsyncStd, BareEpoll, BareTokio, Spark, Tokio, TokioPool, Tonic,
};
use crate::meter::Reading;
use crate::results::Metric::{Less, More};
use crate::roles::{Load, Work};

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    let everyone = [
        Spark,
        Tokio,
        TokioPool,
        AsyncStd,
        Tonic,
        BareTokio,
        BareAsyncStd,
        BareEpoll,
    ];
    let (lone, endpoints) = (
        "64-byte RPC, 1 in flight",
        [Spark, Tokio, TokioPool, AsyncStd],
    );
    bench.results.start_table("RPC");
    requests(bench, lone, Work::Rpc, 1, &everyone)?;
    on_one_core(|| {
        let contenders = [Tokio, BareTokio, BareEpoll];
        requests(
            bench,
            &format!("{lone}, one core"),
            Work::Rpc,
            1,
            &contenders,
        )
    })?;
    requests(
        bench,
        "64-byte RPC, 256 in flight",
        Work::Rpc,
        256,
        &everyone,
    )?;
    requests(
        bench,
        "Endpoint ask, 256 in flight",
        Work::Ask,
        256,
        &endpoints,
    )?;
    bench
        .results
        .start_table("Small requests beside large ones");
    beside_streams(bench, "RPC beside a full-speed stream", (Work::Rpc, 64), 1)?;
    beside_streams(
        bench,
        "4 KiB fetch beside 8 bulk readers",
        (Work::Chunk, 4096),
        8,
    )
}

/// The processes that `work` starts inherit the core.
fn on_one_core(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (all, mut one) = (sched_getaffinity(None)?, CpuSet::new());
    one.set(sched_getcpu());
    sched_setaffinity(None, &one)?;
    work()?;
    Ok(sched_setaffinity(None, &all)?)
}

fn requests(
    bench: &mut Bench,
    name: &str,
    work: Work,
    in_flight: usize,
    contenders: &[Contender],
) -> Result<()> {
    for contender in bench.turns(name, contenders) {
        let server = bench.start_server(contender, work)?;
        let reading = bench
            .measure(contender, work, &server, (in_flight, 64))?
            .reading;
        bench.results.record(
            name,
            More("thousand/s"),
            contender,
            reading.per_second / 1e3,
        );
        if in_flight == 1 {
            bench
                .results
                .record(name, Less("p99 µs"), contender, reading.p99_us);
        }
    }
    Ok(())
}

fn beside_streams(
    bench: &mut Bench,
    name: &str,
    (work, size): (Work, usize),
    readers: usize,
) -> Result<()> {
    for contender in bench.turns(name, &[Tokio, AsyncStd]) {
        let server = bench.start_server(contender, Work::Stream)?;
        let load = Load {
            server: server.address,
            in_flight: readers,
            size: 0,
            // Longer than the other client's warm-up and measurement.
            seconds: bench.options.seconds + 1.5,
        };
        let mut streamer = bench.start_client(contender, Work::Stream, load)?;
        streamer.line_after("measuring");
        let small = bench.measure(contender, work, &server, (1, size))?.reading;
        let bulk: Reading = serde_json::from_str(&streamer.line())?;
        for (metric, value) in [
            (Less("p50 µs"), small.p50_us),
            (Less("p99 µs"), small.p99_us),
            (More("bulk GB/s"), bulk.per_second / 1e9),
        ] {
            bench.results.record(name, metric, contender, value);
        }
    }
    Ok(())
}
