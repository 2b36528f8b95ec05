//! The steps from a block's name to its bytes: open the index, read it, open the data, read that.
//!
//! A [`Lookup`] runs on the event loop for as long as the caches answer. It then names the disk that
//! it needs and goes on in that disk's queue. The index and the data may lie on different disks, and
//! no thread ever waits for a disk other than its own.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use flintwire_protocol::disks::MapRead;
use flintwire_runtime::{Body, Bytes, Failure, JobOutcome, Transport, is_shortage};
use quick_cache::sync::Cache;

use super::index::IndexCache;
use super::output::BlockFiles;
use crate::disks::{AppQueue, Disk, Disks, OpenFile};
use crate::registry::Executor;
use crate::{BlockId, MapOutputId};

/// Where lookups find blocks.
#[derive(Debug)]
pub(super) struct Sources {
    pub(super) transport: Transport,
    pub(super) disks: Arc<Disks>,
    pub(super) indexes: IndexCache,
    /// By the serial number of the registration. Checking an open file costs a fifth of opening it.
    pub(super) open_outputs: Cache<(u64, MapOutputId), Arc<BlockFiles>>,
}

/// The search for one block, with what it has found so far.
pub(super) struct Lookup {
    executor: Arc<Executor>,
    block: BlockId,
    /// `None` for a block that is read ahead: its files are checked once it is asked for.
    asked_at: Option<Instant>,
    stage: Stage,
}

/// Each stage holds the block's place in the data file.
enum Stage {
    Start,
    /// The time is when the index was about to be opened.
    IndexRead(OpenFile, Range<u64>, Instant),
    DataOpened(BlockFiles, Range<u64>, MapOutputId),
    Located(Arc<BlockFiles>, Range<u64>),
}

/// A block that can be sent without waiting for a disk.
#[derive(Debug)]
pub(super) struct Found {
    pub(super) body: Body,
    /// `None` for an empty block that has no data file.
    pub(super) files: Option<Arc<BlockFiles>>,
    /// The serial number of the registration whose directories were searched.
    pub(super) serial: u64,
}

/// A lookup that has been handed to a disk, or has ended.
#[derive(Debug)]
pub(super) enum Progress {
    Ended(Result<Found, Failure>),
    Queued(JobOutcome<Self>),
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
    NeedsDisk(AppQueue),
    Failed(Failure),
}

impl Lookup {
    pub(super) fn new(executor: Arc<Executor>, block: BlockId, asked_at: Option<Instant>) -> Self {
        Self {
            executor,
            block,
            asked_at,
            stage: Stage::Start,
        }
    }

    /// Goes on in `queue`, and from there in the queue of each further disk that it needs.
    pub(super) fn submit(mut self, sources: &Arc<Sources>, queue: &AppQueue) -> Progress {
        let (sources, disk) = (sources.clone(), queue.disk.clone());
        let position = self
            .as_map_read(0..0)
            .map(|read| (read.shuffle_id, read.map_id, read.reduce_id));
        Progress::Queued(queue.read_at(position, move || {
            match self.advance(&sources, Access::Disk(&disk)) {
                Ok(found) => Progress::Ended(Ok(found)),
                Err(Stop::Failed(failure)) => Progress::Ended(Err(failure)),
                Err(Stop::NeedsDisk(next)) => self.submit(&sources, &next),
            }
        }))
    }

    /// Goes on from where it stopped, as far as `access` allows.
    pub(super) fn advance(&mut self, sources: &Sources, access: Access<'_>) -> Result<Found, Stop> {
        loop {
            // Each stage is checked for access before it is taken apart, so a stop loses nothing.
            self.stage = match &self.stage {
                Stage::Start => self.start(sources, access)?,
                Stage::IndexRead(..) => match self.open_data(sources, access)? {
                    Some(stage) => stage,
                    None => return Ok(self.found(Bytes::new().into(), None)),
                },
                Stage::DataOpened(..) => self.check_index(sources, access)?,
                Stage::Located(files, bytes) => {
                    let mut body = files.data.body(bytes.clone())?;
                    if !(matches!(access, Access::PageCache) && body.try_preload()) {
                        access.reach(files.data.queue())?;
                        let outcome = match self.as_map_read(bytes.clone()) {
                            Some(read) => files.data.with_neighbours(&read, || body.preload()),
                            None => body.preload(),
                        };
                        outcome.map_err(|error| files.data.read_failure(error))?;
                    }
                    return Ok(self.found(body, Some(files.clone())));
                }
            };
        }
    }

    fn start(&self, sources: &Sources, access: Access<'_>) -> Result<Stage, Stop> {
        let (map, partitions) = match self.block {
            BlockId::Shuffle { map, reduce_id } => {
                (map, reduce_id.into()..i64::from(reduce_id) + 1)
            }
            BlockId::ShuffleBatch { map, start, end } => (map, start.into()..end.into()),
            whole_file => {
                let start = sources.transport.now();
                let data = self.open(sources, &whole_file.to_string(), access)?;
                let bytes = 0..data.stamp.len;
                let files = BlockFiles::new(None, data, start);
                return Ok(Stage::Located(files.into(), bytes));
            }
        };
        let read_index = |index: &OpenFile| -> Result<_, Stop> {
            if let Some(bytes) = sources.indexes.locate_cached(index, partitions.clone()) {
                return Ok(bytes?);
            }
            access.reach(index.queue())?;
            Ok(sources.indexes.locate_blocking(index, partitions.clone())?)
        };
        if let Some(files) = self.kept_open(sources, map)
            && let Some(index) = &files.index
        {
            let bytes = read_index(index)?;
            return Ok(Stage::Located(files, bytes));
        }
        let start = sources.transport.now();
        let index = self.open(sources, &map.index_file(), access)?;
        let bytes = read_index(&index)?;
        Ok(Stage::IndexRead(index, bytes, start))
    }

    fn kept_open(&self, sources: &Sources, map: MapOutputId) -> Option<Arc<BlockFiles>> {
        let key = (self.executor.serial, map);
        let files = (sources.open_outputs.get(&key)).filter(|files| files.allow_event_loop())?;
        if (self.asked_at).is_some_and(|at| !files.is_current(at, sources.transport.now())) {
            sources.open_outputs.remove(&key);
            return None;
        }
        Some(files)
    }

    /// `None` for an empty block without a data file, as a map task without output leaves it. Spark
    /// serves such blocks.
    fn open_data(&mut self, sources: &Sources, access: Access<'_>) -> Result<Option<Stage>, Stop> {
        let (BlockId::Shuffle { map, .. } | BlockId::ShuffleBatch { map, .. }) = self.block else {
            unreachable!("only a map output has an index");
        };
        let opened = match self.open(sources, &map.data_file(), access) {
            Ok(opened) => Ok(opened),
            Err(Stop::Failed(failure)) if !failure.is_overload() => Err(failure),
            Err(stop) => return Err(stop),
        };
        let Stage::IndexRead(index, bytes, start) = self.take_stage() else {
            unreachable!("the index is read first");
        };
        if opened.is_err() && bytes.is_empty() {
            return Ok(None);
        }
        let files = BlockFiles::new(Some(index), opened?, start);
        Ok(Some(Stage::DataOpened(files, bytes, map)))
    }

    /// The old offsets of an output that is being rewritten must not meet its new data.
    fn check_index(&mut self, sources: &Sources, access: Access<'_>) -> Result<Stage, Stop> {
        if let Stage::DataOpened(files, _, map) = &self.stage
            && let Some(index) = &files.index
        {
            if !index.allows_event_loop() {
                access.reach(index.queue())?;
            }
            if !index.is_current() {
                return Err(Failure::overloaded(format_args!("{map} is being rewritten")).into());
            }
        }
        let Stage::DataOpened(files, bytes, map) = self.take_stage() else {
            unreachable!("the data is opened first");
        };
        let files = Arc::new(files);
        if files.were_settled() && files.allow_event_loop() {
            (sources.open_outputs).insert((self.executor.serial, map), files.clone());
        }
        Ok(Stage::Located(files, bytes))
    }

    fn open(&self, sources: &Sources, name: &str, access: Access<'_>) -> Result<OpenFile, Stop> {
        let (queue, path) = sources.locate(&self.executor, name)?;
        access.reach(&queue)?;
        let file = queue.open_blocking(path);
        if file.as_ref().is_err_and(Failure::is_overload) {
            sources.close_files(|_| false);
        }
        Ok(file?)
    }

    /// `None` for a block that is a whole file.
    fn as_map_read(&self, bytes: Range<u64>) -> Option<MapRead<'_>> {
        let (map, reduce_id) = match self.block {
            BlockId::Shuffle { map, reduce_id } => (map, reduce_id),
            BlockId::ShuffleBatch { map, start, .. } => (map, start),
            _ => return None,
        };
        Some(MapRead {
            app_id: &self.executor.app_id,
            shuffle_id: map.shuffle_id,
            map_id: map.map_id,
            reduce_id,
            bytes,
        })
    }

    fn take_stage(&mut self) -> Stage {
        std::mem::replace(&mut self.stage, Stage::Start)
    }

    fn found(&self, body: Body, files: Option<Arc<BlockFiles>>) -> Found {
        let serial = self.executor.serial;
        Found {
            body,
            files,
            serial,
        }
    }
}

impl Progress {
    pub(super) async fn finish(mut self) -> Result<Found, Failure> {
        loop {
            self = match self {
                Self::Ended(outcome) => return outcome,
                Self::Queued(next) => next.await.map_err(|error| match is_shortage(&error) {
                    true => Failure::overloaded(error),
                    false => Failure::new(format_args!("Failed to read the block: {error}")),
                })?,
            };
        }
    }
}

impl Sources {
    pub(super) fn locate(
        &self,
        executor: &Executor,
        file_name: &str,
    ) -> Result<(AppQueue, PathBuf), Failure> {
        (self.disks).locate(&executor.app_id, &executor.dirs, file_name)
    }

    /// An open file keeps its space after it is deleted, and its disk from being unmounted. One that
    /// was in use a moment ago was still there then, and is likely to be asked for again.
    pub(super) fn close_unused_files(&self) {
        let now = self.transport.now();
        self.close_files(|files| files.is_in_use(now));
    }

    fn close_files(&self, keep: impl Fn(&BlockFiles) -> bool) {
        self.open_outputs.retain(|_, files| keep(files));
        self.disks.shuffle_disks().iter().for_each(Disk::close_dirs);
    }
}

impl Access<'_> {
    fn reach(self, queue: &AppQueue) -> Result<(), Stop> {
        match self {
            Self::Disk(own) if std::ptr::eq(own, &*queue.disk) => Ok(()),
            _ => Err(Stop::NeedsDisk(queue.clone())),
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
