//! Measuring and deleting the blocks in one of Spark's directories.
//!
//! A block is a file with one of Spark's names, in a folder that is named by a hexadecimal number.
//! Everything else is left alone. Each step goes from the descriptor of the directory before it, so
//! no link is followed, even one that is swapped in meanwhile, and no other file system is entered.

use std::ffi::{CStr, OsStr};
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use flintwire_protocol::disks::JobKind;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, fstat, openat, statat, unlinkat};
use rustix::io::Errno;

use super::AppQueue;
use crate::paths::{is_block_file, nofollow};

pub(crate) struct Walk {
    action: Action,
    wants_file: Box<dyn Fn(&str) -> bool + Send>,
    may_delete_folder: Box<dyn Fn(&Path) -> bool + Send>,
    /// The innermost directory that is being listed.
    path: PathBuf,
    /// The registered directory, and then one of its folders.
    listings: Vec<Dir>,
    tally: Tally,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Measure,
    /// Stops at the first block.
    FindOne,
    Delete,
    /// Deletes the blocks that have been neither written nor read after this time.
    DeleteUnusedSince(SystemTime),
}

impl Action {
    pub(crate) fn deletes(self) -> bool {
        !matches!(self, Self::Measure | Self::FindOne)
    }
}

/// What a walk has found, or deleted. A walk goes on past a fault.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) files: u64,
    /// The lengths of those files.
    pub(crate) bytes: u64,
    /// The latest time at which a block was written or read.
    pub(crate) last_used: Option<SystemTime>,
    /// How many entries are not Spark's, and the first few of them.
    pub(crate) foreign: (u64, Vec<PathBuf>),
    /// The first error. A missing file is no error, since executors and cluster managers delete too.
    pub(crate) fault: Option<io::Error>,
}

impl Tally {
    pub(crate) fn of_fault(fault: io::Error) -> Self {
        let fault = Some(fault);
        Self {
            fault,
            ..Self::default()
        }
    }
}

impl Walk {
    /// A walk over every block in `dir`, which deletes no folder.
    pub(crate) fn new(dir: &Path, action: Action) -> Self {
        Self {
            action,
            wants_file: Box::new(|_| true),
            may_delete_folder: Box::new(|_| false),
            path: dir.into(),
            listings: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Passes over the blocks whose names are not wanted.
    pub(crate) fn only(mut self, wants_file: impl Fn(&str) -> bool + Send + 'static) -> Self {
        self.wants_file = Box::new(wants_file);
        self
    }

    /// Also deletes the folders, and the directory itself, that end up empty and are allowed.
    pub(crate) fn with_folders(mut self, allows: impl Fn(&Path) -> bool + Send + 'static) -> Self {
        self.may_delete_folder = Box::new(allows);
        self
    }

    pub(crate) async fn run(self, queue: &AppQueue) -> Tally {
        let kind = match self.action.deletes() {
            true => JobKind::Delete,
            false => JobKind::Check,
        };
        match queue.run_in_steps(kind, self, Self::step).await {
            Ok(walk) => walk.tally,
            Err(error) => Tally::of_fault(error),
        }
    }

    fn step(&mut self) -> ControlFlow<()> {
        let outcome = match self.listings.last_mut().map(Dir::read) {
            None => self.open_top(),
            Some(Some(Ok(entry))) => self.visit(entry.file_name()),
            Some(end) => self.leave().and(end.transpose().map(drop)),
        };
        if let Err(errno) = outcome
            && errno != Errno::NOENT
        {
            self.tally.fault.get_or_insert(errno.into());
        }
        if self.action == Action::FindOne && self.tally.files > 0 {
            self.listings.clear();
        }
        match self.listings.is_empty() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }

    fn open_top(&mut self) -> Result<(), Errno> {
        let name = self.path.file_name().ok_or(Errno::INVAL)?;
        let parent = nofollow::parent(&self.path);
        match parent.and_then(|parent| openat(parent, name, LIST, Mode::empty())) {
            // A file or a link has taken the place of the directory, or of one above it.
            Err(Errno::NOTDIR | Errno::LOOP) => self.tally.foreign = (1, vec![self.path.clone()]),
            dir => self.listings.push(Dir::new(dir?)?),
        }
        Ok(())
    }

    fn visit(&mut self, name: &CStr) -> Result<(), Errno> {
        let text = name.to_str().unwrap_or_default();
        match &self.listings[..] {
            _ if matches!(text, "." | "..") => Ok(()),
            [top] if text.len() >= 2 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                match openat(top.fd()?, name, LIST, Mode::empty()) {
                    Ok(folder) if fstat(&folder)?.st_dev == top.stat()?.st_dev => {
                        self.listings.push(Dir::new(folder)?);
                        self.path.push(text);
                    }
                    Ok(_) | Err(Errno::NOTDIR | Errno::LOOP) => self.note_foreign(name),
                    Err(errno) => return Err(errno),
                }
                Ok(())
            }
            [_, _] if is_block_file(text) => match (self.wants_file)(text) {
                true => self.visit_block(name),
                false => Ok(()),
            },
            _ => {
                self.note_foreign(name);
                Ok(())
            }
        }
    }

    fn visit_block(&mut self, name: &CStr) -> Result<(), Errno> {
        let folder = self.listings[1].fd()?;
        let stat = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(stat.st_mode).is_dir() {
            self.note_foreign(name);
            return Ok(());
        }
        let last_used = last_use(&stat);
        self.tally.last_used = self.tally.last_used.max(last_used);
        match self.action {
            Action::Measure | Action::FindOne => {}
            Action::DeleteUnusedSince(time) if last_used > Some(time) => return Ok(()),
            _ => unlinkat(folder, name, AtFlags::empty())?,
        }
        self.tally.files += 1;
        self.tally.bytes += stat.st_size as u64;
        Ok(())
    }

    fn leave(&mut self) -> Result<(), Errno> {
        self.listings.pop();
        let dir = self.path.clone();
        self.path.pop();
        if !(self.may_delete_folder)(&dir) {
            return Ok(());
        }
        let name = dir.file_name().ok_or(Errno::INVAL)?;
        match unlinkat(nofollow::parent(&dir)?, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(()),
            outcome => outcome,
        }
    }

    fn note_foreign(&mut self, name: &CStr) {
        let (count, examples) = &mut self.tally.foreign;
        *count += 1;
        if examples.len() < MAX_EXAMPLES {
            examples.push(self.path.join(OsStr::from_bytes(name.to_bytes())));
        }
    }
}

/// The access time counts, since executors on this host read each other's files directly.
fn last_use(stat: &Stat) -> Option<SystemTime> {
    let (seconds, nanos) =
        (stat.st_mtime, stat.st_mtime_nsec).max((stat.st_atime, stat.st_atime_nsec));
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds.try_into().ok()?, nanos as u32))
}

const LIST: OFlags = OFlags::CLOEXEC
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW);

const MAX_EXAMPLES: usize = 5;
