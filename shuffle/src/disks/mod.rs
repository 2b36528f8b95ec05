//! The one way to touch a disk: a job in that disk's queue.
//!
//! A disk is a root, a file system that is mounted below one, or the state directory.
//! [`flintwire_protocol::disks`] decides which job is next and when a disk has hung; this gives the
//! jobs their threads.

mod disk;
mod file;
mod usage;
mod walk;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::{io, thread};

use flintwire_protocol::disks::{JobKind, SchedulerConfig};
use flintwire_runtime::{Failure, JobOutcome};
use futures::future::join_all;
use parking_lot::RwLock;
use rustix::io::Errno;

pub(crate) use self::disk::{AppQueue, Disk};
pub(crate) use self::file::{OpenFile, Stamp, io_failure};
pub(crate) use self::walk::{Action, Tally, Walk};
use crate::paths::{RegisteredDir, RegisteredDirs, Roots};

#[derive(Debug)]
pub(crate) struct Disks {
    pub(crate) roots: Roots,
    /// The state directory has a queue of its own even if it lies in a root, since a save is slow.
    pub(crate) state: Arc<Disk>,
    /// For following the links that lead into a root.
    pub(crate) outside: Arc<Disk>,
    /// A root is under the name that the operator gave it, which does not change when it appears.
    shuffle: RwLock<BTreeMap<PathBuf, Arc<Disk>>>,
    config: SchedulerConfig,
    /// For all the disks together.
    max_open_dirs: AtomicUsize,
}

impl Disks {
    pub(crate) fn start(
        roots: Roots,
        state_dir: &Path,
        config: SchedulerConfig,
    ) -> io::Result<Arc<Self>> {
        let disks = Arc::new(Self {
            roots,
            state: Disk::new(state_dir.into(), config.max_threads(1)),
            outside: Disk::new("/".into(), config),
            shuffle: RwLock::default(),
            config,
            max_open_dirs: usize::MAX.into(),
        });
        let (weak, clock) = (Arc::downgrade(&disks), thread::Builder::new());
        clock.name("disk-clock".into()).spawn(move || tick(&weak))?;
        Ok(disks)
    }

    /// The disk of a root, or of the file system that is mounted at this resolved path.
    pub(crate) fn at(&self, top: &Path) -> Arc<Disk> {
        let name = self.roots.given_name_of(top).unwrap_or(top);
        if let Some(disk) = self.shuffle.read().get(name) {
            return disk.clone();
        }
        let new = || Disk::new(name.into(), self.config);
        let disk = (self.shuffle.write().entry(name.into()).or_insert_with(new)).clone();
        self.limit_open_dirs(self.max_open_dirs.load(Relaxed));
        disk
    }

    /// Shares out the descriptors for directories that are kept open, also among disks yet to appear.
    pub(crate) fn limit_open_dirs(&self, count: usize) {
        self.max_open_dirs.store(count, Relaxed);
        let disks = self.shuffle_disks();
        (disks.iter()).for_each(|disk| disk.open_dirs.limit(count / disks.len()));
    }

    /// The disk of any path, as far as its name tells.
    pub(crate) fn holding(&self, path: &Path) -> Arc<Disk> {
        let top = self
            .roots
            .enter_by_name(path)
            .and_then(|entered| self.top_of(&entered));
        top.map_or_else(|| self.outside.clone(), |top| self.at(&top))
    }

    /// The top of the innermost disk that is known to hold a path in the roots. Touches no disk.
    pub(crate) fn top_of(&self, resolved: &Path) -> Option<PathBuf> {
        let (root, known) = (self.roots.root_of(resolved)?, self.shuffle.read());
        let mut below_root = resolved.ancestors().take_while(|dir| *dir != root);
        let mount = below_root.find(|dir| known.contains_key(*dir));
        Some(mount.map_or(root, Path::to_owned))
    }

    /// An application's queue on the disk of one of its directories.
    pub(crate) fn queue(&self, app_id: &Arc<str>, dir: &RegisteredDir) -> AppQueue {
        self.at(dir.anchor.as_ref()).queue(app_id)
    }

    /// The path of a file among `dirs`, and the queue in which to use it.
    pub(crate) fn locate(
        &self,
        app_id: &Arc<str>,
        dirs: &RegisteredDirs,
        file_name: &str,
    ) -> Result<(AppQueue, PathBuf), Failure> {
        let (dir, path) = dirs.locate(file_name);
        // The roots may have changed since the directory was registered.
        match self.roots.contain(&path) {
            true => Ok((self.queue(app_id, dir), path)),
            false => Err(Failure::new(format_args!(
                "{} is no longer under any of the service's local directories",
                path.display()
            ))),
        }
    }

    /// Looks at one root again, in its disk's queue.
    pub(crate) fn check_root(self: &Arc<Self>, index: usize) -> JobOutcome<()> {
        let (disks, disk) = (self.clone(), self.at(self.roots.given(index)));
        let queue = disk.own_queue();
        queue.run(JobKind::Check, move || {
            disk.usage.set_space(disks.roots.check(index))
        })
    }

    /// Gives each file system below the roots a job, so that one which hangs is noticed while idle.
    /// Forgets those whose mount points are gone, or each pod's volume would keep a thread for good.
    pub(crate) async fn check_mounts(self: Arc<Self>) {
        let is_root = |name: &_| (0..self.roots.len()).any(|root| self.roots.given(root) == name);
        let mut mounts = self.shuffle_disks();
        mounts.retain(|disk| !is_root(disk.name()) && self.roots.contain(disk.name()));
        let checks = mounts.iter().map(async |disk| {
            let path = disk.name().to_owned();
            let look = move || rustix::fs::statvfs(path);
            match disk.own_queue().run(JobKind::Check, look).await {
                Ok(Err(Errno::NOENT)) => drop(self.shuffle.write().remove(disk.name())),
                Ok(found) => disk.usage.set_space(found.ok()),
                Err(_) => {}
            }
        });
        join_all(Vec::from_iter(checks)).await;
    }

    /// The disks of the roots and those below them.
    pub(crate) fn shuffle_disks(&self) -> Vec<Arc<Disk>> {
        self.shuffle.read().values().cloned().collect()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Disk>> {
        let mut all = self.shuffle_disks();
        all.extend([self.state.clone(), self.outside.clone()]);
        all
    }
}

fn tick(disks: &Weak<Disks>) {
    while let Some(all) = disks.upgrade().map(|disks| disks.all()) {
        all.iter().for_each(Disk::tick);
        thread::sleep(SchedulerConfig::TICK);
    }
}
