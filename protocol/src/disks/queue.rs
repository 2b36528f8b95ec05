//! The jobs that wait for one disk, and the order in which they leave.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::{Budget, Lease};

/// What a job does. That decides its place in the queue, and how it ends if the disk hangs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    /// Closes a file. It goes before its application's other jobs and never fails, since whoever
    /// dropped the job would have to wait for the disk in its place.
    Close,
    /// Looks at a directory that an executor registers. It fails as soon as the disk counts as hung.
    Register,
    /// Looks at files or directories for upkeep. It fails as soon as the disk counts as hung.
    Check,
    /// Opens or reads a block.
    Read,
    /// Writes merged files. Once started it is never given up, or a later write could overtake it.
    Write,
    /// Deletes files.
    Delete,
    /// Writes the service's own store.
    Save,
}

impl JobKind {
    /// Every kind.
    pub const ALL: [Self; 7] = {
        use JobKind::*;
        [Close, Register, Check, Read, Write, Delete, Save]
    };

    /// Whether it reads or writes blocks, so that its time tells how fast the disk is.
    pub fn moves_blocks(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }
}

/// Stands for a block's place on its disk: its shuffle, its map and its partition. Maps write their
/// files in about the order of their ids, and a file holds its partitions in order.
pub type ReadPosition = (i32, i64, i32);

#[derive(Debug)]
pub(super) struct JobQueue<J> {
    places: Budget,
    /// The applications that have jobs waiting.
    apps: HashMap<Arc<str>, AppJobs<J>>,
    /// The same applications, with the one that was served last at the back.
    rotation: VecDeque<Arc<str>>,
}

#[derive(Debug)]
struct AppJobs<J> {
    by_kind: [VecDeque<(Option<ReadPosition>, J)>; JobKind::ALL.len()],
    /// How many of the first reads are sorted. Later ones wait for the next sweep, so none starves.
    sweep_len: usize,
    /// Kinds go in rotation too, so that a long deletion does not hold up reads, nor the reverse.
    next_kind: usize,
    places: Lease,
}

impl<J> JobQueue<J> {
    pub(super) fn new(max_len: usize) -> Self {
        Self {
            places: Budget::new(max_len),
            apps: HashMap::new(),
            rotation: VecDeque::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.places.used()
    }

    pub(super) fn len_of(&self, app_id: &str) -> usize {
        self.apps.get(app_id).map_or(0, |jobs| jobs.places.amount())
    }

    pub(super) fn count(&self, kind: JobKind) -> usize {
        let apps = self.apps.values();
        apps.map(|jobs| jobs.by_kind[kind as usize].len()).sum()
    }

    pub(super) fn has_room(&mut self, app_id: &str) -> bool {
        self.places.share(app_id).room() > 0
    }

    pub(super) fn push(
        &mut self,
        app_id: &Arc<str>,
        kind: JobKind,
        job: (Option<ReadPosition>, J),
    ) {
        let jobs = self.apps.entry(app_id.clone()).or_insert_with(|| {
            self.rotation.push_back(app_id.clone());
            AppJobs {
                by_kind: Default::default(),
                sweep_len: 0,
                next_kind: 0,
                places: self.places.share(app_id).lease(),
            }
        });
        jobs.by_kind[kind as usize].push_back(job);
        jobs.places.resize(jobs.places.amount() + 1);
    }

    /// Takes a job of the application that has the fewest `running`. Applications with jobs waiting
    /// thus hold equal numbers of threads, and so get equal parts of the disk's time.
    pub(super) fn pop(
        &mut self,
        running: impl Fn(&Arc<str>) -> usize,
    ) -> Option<(Arc<str>, JobKind, J)> {
        // Only as many applications as the disk has threads can have a job running.
        let idle = self.rotation.iter().position(|app| running(app) == 0);
        let least_busy = || (0..self.rotation.len()).min_by_key(|&at| running(&self.rotation[at]));
        let app_id = self.rotation.remove(idle.or_else(least_busy)?)?;
        let jobs = self.apps.get_mut(&app_id)?;
        let (kind, job) = jobs.pop()?;
        match jobs.places.amount() {
            0 => drop(self.apps.remove(&app_id)),
            _ => self.rotation.push_back(app_id.clone()),
        }
        Some((app_id, kind, job))
    }

    /// Takes out every job of one kind.
    pub(super) fn drain(&mut self, kind: JobKind, mut take: impl FnMut(J)) {
        self.apps.retain(|_, jobs| {
            let drained = jobs.by_kind[kind as usize].drain(..);
            jobs.places.resize(jobs.places.amount() - drained.len());
            drained.for_each(|(_, job)| take(job));
            jobs.sweep_len = jobs
                .sweep_len
                .min(jobs.by_kind[JobKind::Read as usize].len());
            jobs.places.amount() > 0
        });
        self.rotation.retain(|app| self.apps.contains_key(app));
    }
}

impl<J> AppJobs<J> {
    fn pop(&mut self) -> Option<(JobKind, J)> {
        let rotated = JobKind::ALL.into_iter().cycle().skip(self.next_kind);
        let mut kinds = [JobKind::Close]
            .into_iter()
            .chain(rotated.take(JobKind::ALL.len()));
        let kind = kinds.find(|&kind| !self.by_kind[kind as usize].is_empty())?;
        if kind != JobKind::Close {
            self.next_kind = kind as usize + 1;
        }
        self.places.resize(self.places.amount() - 1);
        let jobs = &mut self.by_kind[kind as usize];
        if kind == JobKind::Read {
            if self.sweep_len == 0 {
                self.sweep_len = jobs.len().min(MAX_SWEEP);
                jobs.make_contiguous()[..self.sweep_len].sort_by_key(|(position, _)| *position);
            }
            self.sweep_len -= 1;
        }
        Some((kind, jobs.pop_front()?.1))
    }
}

/// How many later reads may pass one: about a second of a hard disk's work.
const MAX_SWEEP: usize = 128;
