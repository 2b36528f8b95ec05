//! The steps from a block's name to its bytes: open the index, read it, open the data, read that.
//!
//! A [`Lookup`] runs on the event loop for as long as the caches answer. It then names the disk that
//! it needs and goes on in that disk's queue. The index and the data may lie on different disks, and
//! no thread ever waits for a disk other than its own.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use flintwire_runtime::{Body, Bytes, Failure, QueuedRead, ReadQueue, Transport};
use futures::channel::oneshot;
use quick_cache::sync::Cache;

use super::file::OpenFile;
use super::index::IndexCache;
use super::place::Place;
use super::queue::{DiskQueue, DiskQueues, Job};
use super::roots::Roots;
use super::tables::Executor;
use super::turns::Counted;
use crate::{BlockId, MapOutputId};

/// What all reads share.
#[derive(Debug)]
pub(crate) struct Storage {
    pub(super) transport: Transport,
    pub(super) roots: Arc<Roots>,
    pub(super) disks: DiskQueues<DiskJob>,
    pub(super) indexes: IndexCache,
    /// By the serial number of the registration. Checking an open file costs a fifth of opening it.
    pub(super) open_outputs: Cache<(u64, MapOutputId), Arc<BlockFiles>>,
}

pub(super) type Disk = DiskQueue<DiskJob>;

#[expect(clippy::large_enum_variant, reason = "lookups are the common case")]
pub(super) enum DiskJob {
    Lookup(ReadJob),
    /// For a block that is being sent, or for a merged partition.
    Read(QueuedRead),
}

/// A lookup that waits for a disk.
pub(super) struct ReadJob {
    pub(super) storage: Arc<Storage>,
    pub(super) lookup: Lookup,
    pub(super) sender: Sender,
    pub(super) waiting: Counted,
}

pub(super) type Sender = oneshot::Sender<Result<Found, Failure>>;
type BlockFiles = super::output::BlockFiles<Arc<Disk>>;

/// The search for one block, with what it has found so far.
pub(super) struct Lookup {
    executor: Arc<Executor>,
    block: BlockId,
    /// `None` for a block that is read ahead: its files are checked once it is asked for.
    asked_at: Option<Instant>,
    /// The index, the block's place in the data, and when the index was about to be opened.
    index: Option<(OpenFile, Range<u64>, Instant)>,
    located: Option<Located>,
}

struct Located {
    /// `None` for an empty block that has no data file.
    files: Option<Arc<BlockFiles>>,
    bytes: Range<u64>,
}

/// A block that can be sent without waiting for a disk.
#[derive(Debug)]
pub(super) struct Found {
    pub(super) body: Body,
    /// Dropped after `body`, since it knows how to close a file that has been deleted.
    files: Option<Arc<BlockFiles>>,
    /// The serial number of the registration whose directories were searched.
    serial: u64,
}

impl Found {
    /// Whether a block that was read ahead is sure to be what a lookup at `asked_at` would find.
    pub(super) fn is_current(&self, executor: &Executor, asked_at: Instant, now: Instant) -> bool {
        let is_unchanged =
            |files: &BlockFiles| files.were_settled() && files.is_current(asked_at, now);
        self.serial == executor.serial && self.files.as_deref().is_some_and(is_unchanged)
    }
}

/// What a lookup may use where it runs.
#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    /// The service's own caches.
    Memory,
    /// Those, and the kernel's.
    PageCache,
    Disk(&'a Disk),
}

/// Why a lookup has stopped short.
pub(super) enum Stop {
    NeedsDisk(Arc<Disk>),
    Failed(Failure),
}

impl Lookup {
    pub(super) fn new(executor: Arc<Executor>, block: BlockId, asked_at: Option<Instant>) -> Self {
        Self {
            executor,
            block,
            asked_at,
            index: None,
            located: None,
        }
    }

    /// Goes on from where it stopped, as far as `access` allows.
    pub(super) fn advance(&mut self, storage: &Storage, access: Access<'_>) -> Result<Found, Stop> {
        let located = match self.located.take() {
            Some(located) => located,
            None => self.locate(storage, access)?,
        };
        let serial = self.executor.serial;
        let Some(files) = &located.files else {
            let body = Bytes::new().into();
            return Ok(Found {
                body,
                files: None,
                serial,
            });
        };
        let mut body = files.data.body(located.bytes.clone())?;
        let may_look = matches!(access, Access::PageCache) && !files.data_disk.has_stalled();
        if !(may_look && body.try_preload()) {
            if let Err(stop) = access.reach(&files.data_disk) {
                self.located = Some(located);
                return Err(stop);
            }
            (body.preload()).map_err(|error| files.data.read_failure(error))?;
        }
        body.read_on(&files.data_disk);
        let files = located.files;
        Ok(Found {
            body,
            files,
            serial,
        })
    }

    fn locate(&mut self, storage: &Storage, access: Access<'_>) -> Result<Located, Stop> {
        let (map, partitions) = match self.block {
            BlockId::Shuffle { map, reduce_id } => {
                (map, reduce_id.into()..i64::from(reduce_id) + 1)
            }
            BlockId::ShuffleBatch { map, start, end } => (map, start.into()..end.into()),
            whole_file => {
                let start = storage.transport.now();
                let (data, disk) = self.open(storage, &whole_file.to_string(), access)?;
                return Ok(Located {
                    bytes: 0..data.stamp.len,
                    files: Some(Arc::new(BlockFiles::new(None, data, disk, start))),
                });
            }
        };
        if self.index.is_none() {
            if let Some(files) = self.kept_open(storage, map)
                && let Some(index) = &files.index
            {
                let bytes = self.read_index(storage, index, partitions, access)?;
                let files = Some(files);
                return Ok(Located { files, bytes });
            }
            let start = storage.transport.now();
            let (index, _) = self.open(storage, &map.index_file(), access)?;
            let bytes = self.read_index(storage, &index, partitions, access)?;
            self.index = Some((index, bytes, start));
        }
        self.open_data(storage, map, access)
    }

    fn kept_open(&self, storage: &Storage, map: MapOutputId) -> Option<Arc<BlockFiles>> {
        let key = (self.executor.serial, map);
        let files = storage.open_outputs.get(&key)?;
        if (self.asked_at).is_some_and(|at| !files.is_current(at, storage.transport.now())) {
            storage.open_outputs.remove(&key);
            return None;
        }
        Some(files)
    }

    fn read_index(
        &self,
        storage: &Storage,
        index: &OpenFile,
        partitions: Range<i64>,
        access: Access<'_>,
    ) -> Result<Range<u64>, Stop> {
        if let Some(bytes) = storage.indexes.locate_cached(index, partitions.clone()) {
            return Ok(bytes?);
        }
        access.reach(&self.disk_of(storage, &index.path))?;
        Ok(storage.indexes.locate_blocking(index, partitions)?)
    }

    fn open_data(
        &mut self,
        storage: &Storage,
        map: MapOutputId,
        access: Access<'_>,
    ) -> Result<Located, Stop> {
        let opened = match self.open(storage, &map.data_file(), access) {
            Ok(opened) => Ok(opened),
            Err(Stop::Failed(failure)) if !failure.is_overload() => Err(failure),
            Err(stop) => return Err(stop),
        };
        let (index, bytes, start) = self.index.take().expect("the index is read first");
        let (data, disk) = match opened {
            // A map task without output writes an index and no data file, and Spark serves its blocks.
            Err(_) if bytes.is_empty() => return Ok(Located { files: None, bytes }),
            opened => opened?,
        };
        if !index.is_current() {
            // The old offsets must not meet the new data.
            return Err(Failure::overloaded(format_args!("{map} is being rewritten")).into());
        }
        let files = Arc::new(BlockFiles::new(Some(index), data, disk, start));
        if files.were_settled() {
            let key = (self.executor.serial, map);
            storage.open_outputs.insert(key, files.clone());
        }
        let files = Some(files);
        Ok(Located { files, bytes })
    }

    fn open(
        &self,
        storage: &Storage,
        file_name: &str,
        access: Access<'_>,
    ) -> Result<(OpenFile, Arc<Disk>), Stop> {
        let path = self.executor.layout.path(file_name);
        let disk = self.disk_of(storage, &path);
        access.reach(&disk)?;
        let file = OpenFile::open_blocking(storage.admit(path)?);
        if file.as_ref().is_err_and(Failure::is_overload) {
            storage.close_files();
        }
        Ok((file?.with_deferred_close(&storage.transport), disk))
    }

    fn disk_of(&self, storage: &Storage, file: &Path) -> Arc<Disk> {
        storage
            .disks
            .of(Place::anchor_of(&self.executor.record.dirs, file))
    }
}

impl Job for DiskJob {
    fn run(self, disk: &Disk) {
        match self {
            Self::Lookup(job) => job.run(disk),
            Self::Read(read) => read.run(),
        }
    }

    fn is_wanted(&self) -> bool {
        match self {
            Self::Lookup(job) => !job.sender.is_canceled(),
            Self::Read(read) => read.is_wanted(),
        }
    }
}

impl ReadQueue for Disk {
    fn submit(self: Arc<Self>, read: QueuedRead) {
        self.push(DiskJob::Read(read));
        self.start();
    }

    fn is_stalled(&self) -> bool {
        self.has_stalled()
    }
}

impl ReadJob {
    fn run(mut self, disk: &Disk) {
        let outcome = match self.lookup.advance(&self.storage, Access::Disk(disk)) {
            Ok(found) => Ok(found),
            Err(Stop::Failed(failure)) => Err(failure),
            Err(Stop::NeedsDisk(other)) => {
                other.push(DiskJob::Lookup(self));
                return other.start();
            }
        };
        drop(self.waiting);
        // The peer may have gone.
        let _ = self.sender.send(outcome);
    }
}

impl Storage {
    /// Opens a file that lies two steps below one of `places`, and runs `read`, in its disk's queue.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        places: &[Place],
        path: PathBuf,
        read: impl FnOnce(OpenFile) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let disk: Arc<dyn ReadQueue> = self.disks.of(Place::anchor_of(places, &path));
        disk.run(move || read(OpenFile::open_blocking(path)?))
            .await?
    }

    /// Part of such a file, which is read in its disk's queue while it is sent.
    pub(crate) async fn body(
        &self,
        places: &[Place],
        path: PathBuf,
        bytes: Range<u64>,
    ) -> Result<Body, Failure> {
        let disk = self.disks.of(Place::anchor_of(places, &path));
        self.read(places, path, move |file| {
            let mut body = file.body(bytes)?;
            body.read_on(&disk);
            Ok(body)
        })
        .await
    }

    /// The roots may have changed since the executor registered.
    pub(super) fn admit(&self, path: PathBuf) -> Result<PathBuf, Failure> {
        match self.roots.contain(&path) {
            true => Ok(path),
            false => Err(Failure::new(format_args!(
                "{} is no longer under any of the service's local directories",
                path.display()
            ))),
        }
    }

    /// An open file keeps its space after it is deleted, and its disk from being unmounted.
    pub(super) fn close_files(&self) {
        // Collected first, so that no lock is held while the last close of a file frees its blocks.
        drop(self.open_outputs.drain().collect::<Vec<_>>());
    }
}

impl Access<'_> {
    fn reach(self, disk: &Arc<Disk>) -> Result<(), Stop> {
        match self {
            Self::Disk(own) if std::ptr::eq(own, &**disk) => Ok(()),
            _ => Err(Stop::NeedsDisk(disk.clone())),
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
