//! Rates and latencies.

use anyhow::Result;

use crate::Bench;
use crate::contender::Contender::{self, AsyncStd, Bare, Spark, Tokio, Tonic};
use crate::results::Metric::{Less, More};
use crate::roles::{Load, Work};
use crate::shuffle_files::Shuffle;
use crate::usage::peak_mib;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    let everyone = [Spark, Tokio, AsyncStd, Tonic, Bare];
    requests(bench, "64-byte RPC, 1 in flight", Work::Rpc, 1, &everyone)?;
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
        &[Spark, Tokio, AsyncStd],
    )?;
    blocks(
        bench,
        "4 KiB blocks, consecutive",
        Work::Blocks,
        Shuffle::SMALL,
        64,
        &[Spark, Tokio, AsyncStd],
    )?;
    blocks(
        bench,
        "4 KiB blocks, one from each map",
        Work::ScatteredBlocks,
        Shuffle::SCATTERED,
        64,
        &[Spark, Tokio, AsyncStd],
    )?;
    service_cpu(bench, "4 KiB blocks, Spark's client")?;
    blocks(
        bench,
        "1 MiB blocks, plain",
        Work::Blocks,
        Shuffle::LARGE,
        16,
        &[Spark, Tokio, AsyncStd, Bare],
    )?;
    blocks(
        bench,
        "1 MiB blocks, AES-GCM",
        Work::EncryptedBlocks,
        Shuffle::LARGE,
        16,
        &[Spark, Tokio, AsyncStd],
    )?;
    beside_a_stream(bench, "RPC beside a full-speed stream")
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

fn blocks(
    bench: &mut Bench,
    name: &str,
    work: Work,
    shuffle: Shuffle,
    in_flight: usize,
    contenders: &[Contender],
) -> Result<()> {
    for contender in bench.turns(name, contenders) {
        let server = bench.start_server(contender, work)?;
        let per_second = bench
            .measure(contender, work, &server, (in_flight, shuffle.block_size))?
            .reading
            .per_second;
        let (metric, rate) = match shuffle.block_size >= 1 << 20 {
            true => (More("GB/s"), per_second * shuffle.block_size as f64 / 1e9),
            false => (More("thousand/s"), per_second / 1e3),
        };
        bench.results.record(name, metric, contender, rate);
        if contender != Bare {
            bench.results.record(
                name,
                Less("service's peak MiB"),
                contender,
                peak_mib(server.process.id())?,
            );
        }
    }
    Ok(())
}

fn service_cpu(bench: &mut Bench, name: &str) -> Result<()> {
    for contender in bench.turns(name, &[Spark, Tokio, AsyncStd]) {
        let server = bench.start_server(contender, Work::Blocks)?;
        let outcome = bench.measure(
            Spark,
            Work::Blocks,
            &server,
            (64, Shuffle::SMALL.block_size),
        )?;
        bench.results.record(
            name,
            Less("service's CPU µs a block"),
            contender,
            outcome.server_cpu_us_each,
        );
    }
    Ok(())
}

fn beside_a_stream(bench: &mut Bench, name: &str) -> Result<()> {
    for contender in bench.turns(name, &[Tokio, AsyncStd]) {
        let server = bench.start_server(contender, Work::Stream)?;
        let load = Load {
            server: server.address,
            in_flight: 1,
            size: 0,
            seconds: 0.0,
        };
        let mut streamer = bench.start_client(contender, Work::Stream, load)?;
        streamer.line_after("streaming");
        let reading = bench
            .measure(contender, Work::Rpc, &server, (1, 64))?
            .reading;
        // This fails if the stream has ended.
        peak_mib(streamer.id())?;
        bench
            .results
            .record(name, Less("p50 µs"), contender, reading.p50_us);
        bench
            .results
            .record(name, Less("p99 µs"), contender, reading.p99_us);
    }
    Ok(())
}
