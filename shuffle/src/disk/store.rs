use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use flintwire_runtime::{Body, Failure, Transport};
use futures::channel::oneshot;
use prometheus_client::metrics::gauge::Gauge;
use quick_cache::sync::Cache;
use tracing::warn;

use super::checksum::Algorithm;
use super::file::{OpenFile, io_failure};
use super::index::IndexCache;
use super::lookup::{Lookup, Storage};
use super::nofollow;
use super::queue::DiskQueues;
use super::reader::BlockReader;
use super::registry::Registry;
use super::tables::Executor;
use super::turns::Turns;
use crate::metrics::Page;
use crate::{BlockRequest, BlockStore, Corruption, ExecutorId, MapOutputId, Registration};

#[derive(Debug)]
pub(crate) struct DiskStore {
    transport: Transport,
    pub(crate) registry: Arc<Registry>,
    reader: BlockReader,
    registrars: Turns,
    /// Deleting and diagnosing, which must leave threads and descriptors for reads.
    chores: Turns,
    gauges: Gauges,
}

#[derive(Debug)]
struct Gauges {
    index_bytes: Gauge,
    open_outputs: Gauge,
}

impl DiskStore {
    /// Keeps at most `descriptors` open between requests, and as many again for the blocks that it
    /// reads ahead.
    pub(crate) fn new(
        transport: Transport,
        registry: Arc<Registry>,
        index_cache_size: u64,
        descriptors: usize,
        page: &mut Page,
    ) -> Self {
        let registrations = page.gauge("queued_registrations", "Registrations not yet durable");
        let chores = page.gauge("queued_chores", "Removals and diagnoses not yet done");
        let storage = Storage {
            transport: transport.clone(),
            roots: registry.roots.clone(),
            disks: DiskQueues::new(transport.clone()),
            indexes: IndexCache::new(index_cache_size),
            open_outputs: Cache::new(descriptors / 2),
        };
        let max_early_blocks = MAX_EARLY_BLOCKS.min(descriptors / 2);
        Self {
            transport,
            reader: BlockReader::new(storage, registry.clone(), max_early_blocks, page),
            registry,
            registrars: Turns::new(MAX_REGISTRARS, registrations),
            chores: Turns::new(MAX_CHORES, chores),
            gauges: Gauges {
                index_bytes: page.gauge("index_cache_bytes", "Memory that the index cache holds"),
                open_outputs: page.gauge("open_map_outputs", "Map outputs kept open"),
            },
        }
    }

    pub(crate) fn update_gauges(&self) {
        let (gauges, storage) = (&self.gauges, &self.reader.storage);
        gauges.index_bytes.set(storage.indexes.bytes_used() as i64);
        gauges.open_outputs.set(storage.open_outputs.len() as i64);
        self.reader.update_gauges();
    }

    /// An open file keeps its space after it is deleted, and its disk from being unmounted.
    pub(crate) fn close_files(&self) {
        self.reader.tidy();
    }

    fn executor(&self, id: &ExecutorId) -> Result<Arc<Executor>, Failure> {
        let executor = self.registry.executor(id);
        executor.ok_or_else(|| Failure::new(format_args!("Executor is not registered ({id})")))
    }

    async fn chore<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        self.transport.blocking(self.chores.admit(job).await).await
    }

    /// The checksum that was written with a partition, and that of its bytes now.
    async fn checksums(
        &self,
        executor: Arc<Executor>,
        (map, reduce_id): (MapOutputId, i32),
        (algorithm, name): (Algorithm, &str),
    ) -> Result<(i64, i64), Failure> {
        let storage = self.reader.storage.clone();
        let path = storage.admit(executor.layout.path(&map.checksum_file(name)))?;
        let lookup = Lookup::new(executor, map.block(reduce_id), Some(self.transport.now()));
        self.chore(move || {
            let (files, bytes) = lookup.locate_blocking(&storage)?;
            let (sums, data, mut stored) = (OpenFile::open_blocking(path)?, &files.data, [0; 8]);
            let read = sums.file.read_exact_at(&mut stored, reduce_id as u64 * 8);
            read.map_err(|error| sums.read_failure(error))?;
            let actual = algorithm
                .of(&data.file, bytes)
                .map_err(|error| data.read_failure(error))?;
            Ok((i64::from_be_bytes(stored), actual))
        })
        .await
    }
}

impl BlockStore for DiskStore {
    async fn read(&self, request: BlockRequest<'_>) -> Result<Body, Failure> {
        let executor = self.executor(request.executor)?;
        self.reader.read(executor, request).await
    }

    async fn register(&self, registration: Registration) -> Result<(), Failure> {
        let registry = self.registry.clone();
        let job = move || {
            registry.register(&registration)?;
            registry.save_unless_failing();
            Ok(())
        };
        let job = self.registrars.admit(job).await;
        let (sender, outcome) = oneshot::channel();
        // Not the runtime's blocking threads, which reads from a stalled disk can use up.
        thread::Builder::new()
            .name("shuffle-register".into())
            .spawn(move || sender.send(job()))
            .map_err(Failure::overloaded)?;
        outcome.await?
    }

    async fn remove(&self, executor: &ExecutorId, names: Vec<String>) -> Result<usize, Failure> {
        let (executor, registry) = (self.executor(executor)?, self.registry.clone());
        let is_allowed = move |path: &PathBuf| {
            registry.roots.contain(path) && path.parent() != Some(&registry.state_path)
        };
        self.chore(move || {
            let paths = names.iter().map(|name| executor.layout.path(name));
            paths.filter(is_allowed).map(delete).sum()
        })
        .await
    }

    async fn local_dirs(&self, executor: &ExecutorId) -> Result<Vec<String>, Failure> {
        let places = &self.executor(executor)?.record.dirs;
        Ok(places
            .iter()
            .map(|place| place.registered.clone())
            .collect())
    }

    async fn diagnose(
        &self,
        executor: &ExecutorId,
        map: MapOutputId,
        reduce_id: i32,
        name: &str,
        received: i64,
    ) -> Result<Corruption, Failure> {
        let executor = self.executor(executor)?;
        let Some(algorithm) = Algorithm::from_name(name) else {
            return Ok(Corruption::UnsupportedChecksumAlgorithm);
        };
        let cause = match self
            .checksums(executor, (map, reduce_id), (algorithm, name))
            .await
        {
            Ok((stored, actual)) if stored != actual => Corruption::DiskIssue,
            Ok((stored, _)) if stored != received => Corruption::NetworkIssue,
            Ok(_) => Corruption::ChecksumVerifyPass,
            Err(failure) if failure.is_overload() => return Err(failure),
            Err(failure) => {
                warn!(%failure, "cannot check a block");
                Corruption::UnknownIssue
            }
        };
        warn!(block = %map.block(reduce_id), ?cause, "a reader reported a corrupt block");
        Ok(cause)
    }
}

/// Counts 1 if the file was deleted.
fn delete(path: PathBuf) -> Result<usize, Failure> {
    match nofollow::delete(&path) {
        Ok(()) => Ok(1),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        Err(error) => match io_failure("delete", &path, &error) {
            failure if failure.is_overload() => Err(failure),
            failure => {
                warn!(%failure, "cannot remove a block");
                Ok(0)
            }
        },
    }
}

/// Blocks that are read ahead, over all connections. Each takes up to 64 KiB, or 1 MiB of the page
/// cache, so they take at most 32 MiB.
const MAX_EARLY_BLOCKS: usize = 512;
/// Threads that check directories and share commits. Further registrations wait for one.
const MAX_REGISTRARS: usize = 64;
const MAX_CHORES: usize = 4;
