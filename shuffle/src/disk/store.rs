use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use flintwire_runtime::{Body, Bytes, Failure, Transport};
use futures::channel::oneshot;
use prometheus_client::metrics::gauge::Gauge;
use quick_cache::sync::Cache;
use tracing::warn;

use super::checksum::Algorithm;
use super::file::{OpenFile, io_failure};
use super::index::IndexCache;
use super::nofollow;
use super::output::MapOutput;
use super::registry::Registry;
use super::tables::Executor;
use super::turns::{Counted, Turns};
use crate::metrics::Page;
use crate::{BlockId, BlockRequest, BlockStore, Corruption, ExecutorId, MapOutputId, Registration};

#[derive(Debug)]
pub(crate) struct DiskStore {
    transport: Transport,
    pub(crate) registry: Arc<Registry>,
    indexes: IndexCache,
    /// By the serial number of the registration. Checking an open file costs a fifth of opening it.
    open_outputs: Cache<(u64, MapOutputId), Arc<MapOutput>>,
    registrars: Turns,
    /// Deleting and diagnosing, which must leave threads and descriptors for reads.
    chores: Turns,
    gauges: Gauges,
}

#[derive(Debug)]
struct Gauges {
    index_bytes: Gauge,
    open_outputs: Gauge,
    opens: Gauge,
}

impl DiskStore {
    /// Keeps at most `descriptors` open between requests.
    pub(crate) fn new(
        transport: Transport,
        registry: Arc<Registry>,
        index_cache_size: u64,
        descriptors: usize,
        page: &mut Page,
    ) -> Self {
        let registrations = page.gauge("queued_registrations", "Registrations not yet durable");
        let chores = page.gauge("queued_chores", "Removals and diagnoses not yet done");
        Self {
            transport,
            registry,
            indexes: IndexCache::new(index_cache_size),
            open_outputs: Cache::new(descriptors / 2),
            registrars: Turns::new(MAX_REGISTRARS, registrations),
            chores: Turns::new(MAX_CHORES, chores),
            gauges: Gauges {
                index_bytes: page.gauge("index_cache_bytes", "Memory that the index cache holds"),
                open_outputs: page.gauge("open_map_outputs", "Map outputs kept open"),
                opens: page.gauge("queued_opens", "Blocks that wait for their files to open"),
            },
        }
    }

    pub(crate) fn update_gauges(&self) {
        self.gauges
            .index_bytes
            .set(self.indexes.bytes_used() as i64);
        self.gauges.open_outputs.set(self.open_outputs.len() as i64);
    }

    /// An open file keeps its space after it is deleted, and its disk from being unmounted.
    pub(crate) fn close_files(&self) {
        // Collected first, so that no lock is held while the last close of a file frees its blocks.
        drop(self.open_outputs.drain().collect::<Vec<_>>());
    }

    fn executor(&self, id: &ExecutorId) -> Result<Arc<Executor>, Failure> {
        let executor = self.registry.executor(id);
        executor.ok_or_else(|| Failure::new(format_args!("Executor is not registered ({id})")))
    }

    /// The roots may have changed since the executor registered.
    fn path(&self, executor: &Executor, file_name: &str) -> Result<PathBuf, Failure> {
        match executor.layout.path(file_name) {
            path if self.registry.roots.contain(&path) => Ok(path),
            path => Err(Failure::new(format_args!(
                "{} is no longer under any of the service's local directories",
                path.display()
            ))),
        }
    }

    async fn open_file(&self, executor: &Executor, file_name: &str) -> Result<OpenFile, Failure> {
        let _waiting = Counted::new(&self.gauges.opens);
        let file = OpenFile::open(&self.transport, self.path(executor, file_name)?).await;
        if file.as_ref().is_err_and(Failure::is_overload) {
            self.close_files();
        }
        file
    }

    async fn locate(
        &self,
        executor: &Executor,
        map: MapOutputId,
        partitions: Range<i64>,
        asked_at: Instant,
    ) -> Result<(Arc<MapOutput>, Range<u64>), Failure> {
        let output = match self.open_outputs.get(&(executor.serial, map)) {
            Some(open) if open.is_current(asked_at, self.transport.now()) => open,
            _ => Box::pin(self.open_output(executor, map)).await?,
        };
        let bytes = self
            .indexes
            .locate(&self.transport, &output.index, partitions)
            .await?;
        Ok((output, bytes))
    }

    async fn open_output(
        &self,
        executor: &Executor,
        map: MapOutputId,
    ) -> Result<Arc<MapOutput>, Failure> {
        let key = (executor.serial, map);
        self.open_outputs.remove(&key);
        let start = self.transport.now();
        let index = self.open_file(executor, &map.index_file()).await?;
        let data = self.open_file(executor, &map.data_file()).await?;
        if !index.is_current() {
            // The old offsets must not meet the new data.
            return Err(Failure::overloaded(format_args!(
                "{map} is being rewritten"
            )));
        }
        let output = Arc::new(MapOutput::new(index, data, start));
        if output.index.stamp.is_settled() && output.data.stamp.is_settled() {
            self.open_outputs.insert(key, output.clone());
        }
        Ok(output)
    }

    /// A map task without output writes an index and no data file, and Spark serves its blocks.
    async fn is_empty(
        &self,
        executor: &Executor,
        map: MapOutputId,
        partitions: Range<i64>,
    ) -> Result<bool, Failure> {
        let index = self.open_file(executor, &map.index_file()).await?;
        let bytes = self.indexes.locate(&self.transport, &index, partitions);
        Ok(bytes.await?.is_empty())
    }

    async fn chore<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        self.transport.blocking(self.chores.admit(job).await).await
    }

    /// The checksum that was written with a partition, and that of its bytes now.
    async fn checksums(
        &self,
        executor: &Executor,
        (map, reduce_id): (MapOutputId, i32),
        (algorithm, name): (Algorithm, &str),
    ) -> Result<(i64, i64), Failure> {
        let (output, bytes) = self
            .locate(executor, map, one(reduce_id), self.transport.now())
            .await?;
        let path = self.path(executor, &map.checksum_file(name))?;
        self.chore(move || {
            let (sums, data, mut stored) = (OpenFile::open_blocking(path)?, &output.data, [0; 8]);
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
        let BlockRequest {
            executor,
            block,
            asked_at,
        } = request;
        let executor = self.executor(executor)?;
        let (map, partitions) = match block {
            BlockId::Shuffle { map, reduce_id } => (map, one(reduce_id)),
            BlockId::ShuffleBatch { map, start, end } => (map, start.into()..end.into()),
            _ => {
                let file = Box::pin(self.open_file(&executor, &block.to_string())).await?;
                return file.body(0..file.stamp.len);
            }
        };
        match self
            .locate(&executor, map, partitions.clone(), asked_at)
            .await
        {
            Ok((output, bytes)) => output.data.body(bytes),
            Err(failure) if failure.is_overload() => Err(failure),
            Err(failure) => match Box::pin(self.is_empty(&executor, map, partitions)).await {
                Ok(true) => Ok(Bytes::new().into()),
                Err(shortage) if shortage.is_overload() => Err(shortage),
                _ => Err(failure),
            },
        }
    }

    async fn register(&self, registration: Registration) -> Result<(), Failure> {
        let registry = self.registry.clone();
        let job = move || {
            registry.register(&registration)?;
            // An executor whose registration fails exits, which is worse than one that a restart
            // may forget.
            let _ = registry.save();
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
            .checksums(&executor, (map, reduce_id), (algorithm, name))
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

fn one(partition: i32) -> Range<i64> {
    partition.into()..i64::from(partition) + 1
}

/// Threads that check directories and share commits. Further registrations wait for one.
const MAX_REGISTRARS: usize = 64;
const MAX_CHORES: usize = 4;
