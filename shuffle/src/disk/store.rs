use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use flintwire_runtime::{Body, Failure, Transport};
use futures::channel::oneshot;
use futures::future::try_join_all;
use prometheus_client::metrics::gauge::Gauge;
use quick_cache::sync::Cache;
use tracing::warn;

use super::checksum::Algorithm;
use super::file::{OpenFile, io_failure};
use super::index::IndexCache;
use super::lookup::Storage;
use super::nofollow;
use super::place::Place;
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

    pub(crate) fn storage(&self) -> Arc<Storage> {
        self.reader.storage.clone()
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

    async fn chore<T: Send + 'static>(
        &self,
        disk: &str,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.transport
            .blocking(self.chores.admit(disk, job).await)
            .await
    }

    /// A chore on one file, so that it waits for no other disk and holds no descriptor meanwhile.
    async fn inspect<T: Send + 'static>(
        &self,
        executor: &Executor,
        file_name: String,
        read: impl FnOnce(OpenFile) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let path = self
            .reader
            .storage
            .admit(executor.layout.path(&file_name))?;
        let disk = Place::anchor_of(&executor.record.dirs, &path);
        self.chore(disk, move || read(OpenFile::open_blocking(path)?))
            .await
    }

    /// The checksum that was written with a partition, and that of its bytes now.
    async fn checksums(
        &self,
        executor: Arc<Executor>,
        (map, reduce_id): (MapOutputId, i32),
        (algorithm, name): (Algorithm, &str),
    ) -> Result<(i64, i64), Failure> {
        let (storage, partition) = (self.storage(), i64::from(reduce_id));
        let locate = move |index| {
            storage
                .indexes
                .locate_blocking(&index, partition..partition + 1)
        };
        let bytes = self.inspect(&executor, map.index_file(), locate).await?;
        let stored = self.inspect(&executor, map.checksum_file(name), move |sums| {
            let mut stored = [0; 8];
            sums.read_exact_at(&mut stored, reduce_id as u64 * 8)?;
            Ok(i64::from_be_bytes(stored))
        });
        let actual = self.inspect(&executor, map.data_file(), move |data| {
            algorithm
                .of(&data.file, bytes)
                .map_err(|error| data.read_failure(error))
        });
        Ok((stored.await?, actual.await?))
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
        // A registration looks at every disk, so all share one set of turns.
        let job = self.registrars.admit("", job).await;
        let (sender, outcome) = oneshot::channel();
        // Not the runtime's blocking threads, which reads from a stalled disk can use up.
        thread::Builder::new()
            .name("shuffle-register".into())
            .spawn(move || sender.send(job()))
            .map_err(Failure::overloaded)?;
        outcome.await?
    }

    async fn remove(&self, executor: &ExecutorId, names: Vec<String>) -> Result<usize, Failure> {
        let executor = self.executor(executor)?;
        let places = executor.record.dirs.iter();
        let anchors: HashMap<_, _> = places
            .map(|place| (Path::new(&place.resolved), &*place.anchor))
            .collect();
        let mut by_disk = HashMap::<_, Vec<_>>::new();
        for name in names {
            let path = executor.layout.path(&name);
            let disk = path
                .ancestors()
                .nth(2)
                .and_then(|dir| anchors.get(dir).copied());
            by_disk
                .entry(disk.unwrap_or_default())
                .or_default()
                .push(name);
        }
        let chores = Vec::from_iter(by_disk.into_iter().map(|(disk, names)| {
            let (executor, registry) = (executor.clone(), self.registry.clone());
            let is_allowed = move |path: &PathBuf| {
                registry.roots.contain(path) && path.parent() != Some(&registry.state_path)
            };
            self.chore(disk, move || -> Result<usize, Failure> {
                let paths = names.iter().map(|name| executor.layout.path(name));
                paths.filter(is_allowed).map(delete).sum()
            })
        }));
        Ok(try_join_all(chores).await?.into_iter().sum())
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
/// For each disk.
const MAX_CHORES: usize = 4;
