//! Memory under loads that are meant to inflate it.

use std::fs::File;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use flintwire_tests::{Process, flintwire};
use flintwire_tokio::protocol::blocks::BlockMessage;
use flintwire_tokio::protocol::wire::Message;
use flintwire_tokio::{Bytes, ChunkId};
use tempfile::TempDir;

use crate::Bench;
use crate::contender::Contender::{AsyncStd, Spark, Tokio};
use crate::contender::as_client;
use crate::raw::RawPeer;
use crate::results::Metric::Less;
use crate::roles::Work;
use crate::shuffle_files::{APP, EXECUTOR, Shuffle};
use crate::usage::{peak_mib, resident_mib};

/// Long enough for a server to have done all that a stalled peer lets it.
const SETTLE: Duration = Duration::from_secs(3);

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    idle_connections(bench, "10,000 idle connections")?;
    huge_file(bench, "5 GiB file, serve to get")?;
    deaf_peer(bench, "A peer that sends and never reads")?;
    stalled_readers(bench, "200 stalled shuffle clients")
}

fn idle_connections(bench: &mut Bench, name: &str) -> Result<()> {
    const COUNT: usize = 10_000;
    for contender in bench.turns(name, &[Tokio, AsyncStd]) {
        let server = bench.start_server(contender, Work::Rpc)?;
        let before = resident_mib(server.process.id())?;
        let _crowd = RawPeer::crowd(server.address, COUNT)?;
        let growth = resident_mib(server.process.id())? - before;
        bench.results.record(
            name,
            Less("KiB each"),
            contender,
            growth * 1024.0 / COUNT as f64,
        );
    }
    Ok(())
}

fn huge_file(bench: &mut Bench, name: &str) -> Result<()> {
    const LEN: u64 = 5 << 30;
    for contender in bench.turns(name, &[Tokio]) {
        let dir = TempDir::new()?;
        File::create(dir.path().join("huge"))?.set_len(LEN)?;
        let mut server = Process::spawn(
            flintwire()
                .arg("serve")
                .arg(dir.path())
                .arg("--listen=127.0.0.1:0"),
        )
        .quiet();
        let uri = format!(
            "spark://{}/files/huge",
            server
                .line_after("listening on")
                .trim_start_matches("spark://")
        );
        let copy = dir.path().join("copy");
        let mut client = Process::spawn(flintwire().args(["get", &uri, "-o"]).arg(&copy)).quiet();
        let mut client_peak = 0.0;
        while let Ok(peak) = peak_mib(client.id()) {
            client_peak = peak;
            sleep(Duration::from_millis(10));
        }
        ensure!(
            client.finish().0.success() && copy.metadata()?.len() == LEN,
            "get failed: {}",
            client.log()
        );
        bench.results.record(
            name,
            Less("server's peak MiB"),
            contender,
            peak_mib(server.id())?,
        );
        bench
            .results
            .record(name, Less("client's peak MiB"), contender, client_peak);
    }
    Ok(())
}

fn deaf_peer(bench: &mut Bench, name: &str) -> Result<()> {
    const MAX_REQUESTS: i64 = 16_384;
    for contender in bench.turns(name, &[Tokio, AsyncStd]) {
        let server = bench.start_server(contender, Work::Rpc)?;
        let mut deaf = RawPeer::connect(server.address)?;
        deaf.0.set_write_timeout(Some(SETTLE / 3))?;
        let body = Bytes::from(vec![0; 64 << 10]);
        let flood = (0..MAX_REQUESTS).try_for_each(|request_id| {
            deaf.send([Message::RpcRequest {
                request_id,
                body: body.clone(),
            }])
        });
        ensure!(flood.is_err(), "the server never pushed back");
        RawPeer::crowd(server.address, 1)?;
        bench.results.record(
            name,
            Less("server's peak MiB"),
            contender,
            peak_mib(server.process.id())?,
        );
    }
    Ok(())
}

/// Each asks for 5,000 blocks of 32 KiB and reads none, from a service with 1,024 descriptors.
fn stalled_readers(bench: &mut Bench, name: &str) -> Result<()> {
    let shuffle = Shuffle::MEDIUM;
    let fetch = BlockMessage::FetchShuffleBlocks {
        app_id: APP.into(),
        exec_id: EXECUTOR.into(),
        shuffle_id: shuffle.id,
        map_ids: (0..shuffle.maps.into()).collect(),
        reduce_ids: vec![(0..shuffle.partitions as i32).collect(); shuffle.maps as usize],
        batch_fetch_enabled: false,
    };
    for contender in bench.turns(name, &[Spark, Tokio, AsyncStd]) {
        let server = bench.start_wrapped(contender, Work::Blocks, with_few_descriptors)?;
        let stall = |_| {
            let mut peer = RawPeer::connect(server.address)?;
            let chunks = chunks_of(&peer.rpc(fetch.to_bytes())?)?;
            peer.send(
                chunks
                    .into_iter()
                    .map(|chunk| Message::ChunkFetchRequest { chunk }),
            )?;
            Ok(peer)
        };
        let _stalled = (0..200).map(stall).collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        as_client(server.address, Work::Blocks, async |client| {
            let chunks = chunks_of(&client.rpc(fetch.to_bytes()).await?)?;
            Ok(client.fetch_chunk(chunks[0]).await?)
        })?;
        let waited = start.elapsed();
        sleep(SETTLE);
        bench.results.record(
            name,
            Less("service's peak MiB"),
            contender,
            peak_mib(server.process.id())?,
        );
        // This JVM has not been warmed up, so its time would say little.
        if contender != Spark {
            bench.results.record(
                name,
                Less("ms to serve a new client"),
                contender,
                waited.as_secs_f64() * 1e3,
            );
        }
    }
    Ok(())
}

fn chunks_of(answer: &[u8]) -> Result<Vec<ChunkId>> {
    match BlockMessage::decode(answer)? {
        BlockMessage::StreamHandle {
            stream_id,
            num_chunks,
        } => Ok((0..num_chunks)
            .map(|index| ChunkId::new(stream_id, index))
            .collect()),
        other => bail!("the service answered {other:?}"),
    }
}

fn with_few_descriptors(command: Command) -> Command {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh"])
        .arg(command.get_program())
        .args(command.get_args());
    shell.envs(
        command
            .get_envs()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    shell
}
