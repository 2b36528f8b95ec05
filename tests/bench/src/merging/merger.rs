//! A service with an executor that has registered for merging, and the load on it.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use flintwire_shuffle::{
    BlockClient, BlockId, ClientConfig, DirLayout, MapOutputId, PushOutcome, ShuffleIndex,
    ShuffleMergeId,
};
use flintwire_tests::{Process, Spark, noise};
use flintwire_tokio::{Bytes, Config};
use futures::future::try_join_all;
use tempfile::TempDir;

use crate::Bench;
use crate::contender::{Contender, Server};
use crate::roles::Work;
use crate::shuffle_files::APP;

pub(super) const MAPS: i32 = 500;
pub(super) const PARTITIONS: i32 = 200;
pub(super) const BLOCK_SIZE: usize = 4 << 10;
/// How many maps share a pusher's connection at a time.
pub(super) const TASKS: usize = 2;

const EXECUTOR: &str = "pusher";
const SUB_DIRS: i32 = 64;

pub(super) struct Merger {
    pub(super) address: SocketAddr,
    pub(super) layout: DirLayout,
    pub(super) merge_dirs: DirLayout,
    next_shuffle: Cell<i32>,
    /// Stopped before its directory is removed.
    service: Service,
    _dir: TempDir,
}

enum Service {
    Spark(Process),
    Flintwire(Server),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Pushed {
    /// Blocks that finalization reported.
    pub(super) merged: u64,
    pub(super) collisions: u64,
    pub(super) seconds: f64,
}

impl Merger {
    pub(super) fn start(bench: &Bench, contender: Contender) -> Result<Self> {
        let dir = TempDir::new_in(bench.files.local_dir())?;
        let make_dirs = |name| -> Result<DirLayout> {
            let dir = dir.path().join(name).display().to_string();
            (0..SUB_DIRS).try_for_each(|sub| fs::create_dir_all(format!("{dir}/{sub:02x}")))?;
            Ok(DirLayout::new([dir], SUB_DIRS)?)
        };
        let (layout, merge_dirs) = (make_dirs("blockmgr")?, make_dirs("merge_manager")?);
        let (address, service) = match contender {
            Contender::Spark => {
                let root = format!("local-dir={}", dir.path().display());
                let mut process = spark_merger(["service", &root]);
                (
                    process.line_after("listening on").parse()?,
                    Service::Spark(process),
                )
            }
            _ => {
                let server = bench.start_server(contender, Work::Blocks)?;
                (server.address, Service::Flintwire(server))
            }
        };
        block_on(async |client| {
            let client = client();
            Ok(client
                .register_for_merging(address, EXECUTOR, &layout, "merge_manager")
                .await?)
        })?;
        Ok(Self {
            address,
            layout,
            merge_dirs,
            next_shuffle: Cell::new(0),
            service,
            _dir: dir,
        })
    }

    pub(super) fn pid(&self) -> u32 {
        match &self.service {
            Service::Spark(process) | Service::Flintwire(Server { process, .. }) => process.id(),
        }
    }

    /// Pushes, finalizes and removes whole shuffles, until that long has passed.
    pub(super) fn push_for(&self, pushers: usize, seconds: f64) -> Result<Pushed> {
        block_on(async |client| {
            let pushers = Vec::from_iter((0..pushers).map(|_| client()));
            let (start, mut pushed) = (Instant::now(), Pushed::default());
            while pushed.seconds < seconds {
                let merge = self.push_shuffle(&pushers, &mut pushed).await?;
                pushers[0].remove_merge(self.address, merge).await?;
                pushed.seconds = start.elapsed().as_secs_f64();
            }
            Ok(pushed)
        })
    }

    /// Pushes and finalizes a new shuffle, and adds its blocks to `pushed`.
    pub(super) async fn push_shuffle(
        &self,
        pushers: &[BlockClient],
        pushed: &mut Pushed,
    ) -> Result<ShuffleMergeId> {
        let merge = ShuffleMergeId::new(self.next_shuffle.replace(self.next_shuffle.get() + 1), 0);
        let (block, next_map) = (Bytes::from(noise(1, BLOCK_SIZE)), Cell::new(0));
        let run_maps = async |pusher: &BlockClient| {
            let mut collisions = 0;
            while let map @ ..MAPS = next_map.replace(next_map.get() + 1) {
                let blocks = (0..PARTITIONS).map(|reduce_id| (reduce_id, block.clone()));
                for outcome in pusher.push(self.address, merge, map, blocks).await? {
                    match outcome {
                        PushOutcome::Accepted => {}
                        PushOutcome::Collision => collisions += 1,
                        other => bail!("a push was refused: {other:?}"),
                    }
                }
            }
            Ok(collisions)
        };
        let tasks = pushers.iter().flat_map(|pusher| [pusher; TASKS]);
        let collisions: u64 = try_join_all(tasks.map(run_maps)).await?.iter().sum();
        let partitions = pushers[0].finalize_merge(self.address, merge).await?;
        let merged = partitions.iter().map(|p| p.len).sum::<u64>() / BLOCK_SIZE as u64;
        ensure!(
            merged + collisions == (MAPS * PARTITIONS) as u64,
            "blocks were accepted but not merged"
        );
        pushed.merged += merged;
        pushed.collisions += collisions;
        Ok(merge)
    }

    /// Writes one map's output as its executor would, and gives the files.
    pub(super) fn write_map(&self, map: i32) -> Result<[PathBuf; 2]> {
        let output = MapOutputId::new(0, map.into());
        let [data, index] = [output.data_file(), output.index_file()].map(|f| self.layout.path(&f));
        fs::write(&data, noise(1, BLOCK_SIZE).repeat(PARTITIONS as usize))?;
        let lengths = [BLOCK_SIZE as u64; PARTITIONS as usize];
        fs::write(&index, ShuffleIndex::from_lengths(lengths).to_bytes())?;
        Ok([data, index])
    }
}

/// Fetches one partition's block from each of the maps that have been [written](Merger::write_map).
pub(super) async fn fetch_unmerged(
    client: &BlockClient,
    address: SocketAddr,
    maps: Range<i32>,
    reduce_id: i32,
) -> Result<()> {
    let len = maps.len() * BLOCK_SIZE;
    let blocks = maps.map(|map| MapOutputId::new(0, map.into()).block(reduce_id));
    fetch(client, address, blocks.collect(), len).await
}

/// Fetches blocks that must have `len` bytes in all.
pub(super) async fn fetch(
    client: &BlockClient,
    address: SocketAddr,
    blocks: Vec<BlockId>,
    len: usize,
) -> Result<()> {
    let each = (len / blocks.len()) as u64;
    let mut fetch = client.fetch(address, EXECUTOR, blocks.into_iter().map(|id| (id, each)));
    let mut received = 0;
    while let Some(block) = fetch.next_block().await? {
        received += block.len();
    }
    ensure!(received == len, "{received} bytes came, not {len}");
    Ok(())
}

/// Runs `task` on this thread. It is given a maker of clients, each with a connection of its own.
pub(super) fn block_on<T>(
    task: impl AsyncFnOnce(&dyn Fn() -> BlockClient) -> Result<T>,
) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let transport = flintwire_tokio::transport_on(runtime.handle().clone(), Config::default());
    let client = || BlockClient::new(&transport, APP, ClientConfig::default().max_retries(0));
    runtime.block_on(task(&client))
}

/// With the JVM's default compiler and collector, and the heap that Spark gives its daemons.
pub(super) fn spark_merger(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Process {
    let mut command = Spark::V4.java_with(&["-Xmx1g"], "SparkMerger");
    Process::spawn(command.args(arguments).arg(format!("spark.app.id={APP}"))).quiet()
}
