//! Measuring and deleting all that lies below a directory.
//!
//! Each step goes from the descriptor of the directory before it, so no link is followed, even one
//! that is swapped in meanwhile. Another file system that is mounted inside is left alone.

use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, fstat, openat, statat, unlinkat};
use rustix::io::Errno;

use super::nofollow;

/// What walks have found, or deleted. A walk goes on past a fault.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) files: u64,
    /// The lengths of those files.
    pub(super) bytes: u64,
    /// The latest change to a file or a directory.
    pub(super) last_written: Option<SystemTime>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Measure,
    Delete,
}

impl Tally {
    /// Adds `dir` and all below it, and gives the first fault. That it is gone is none. Blocks.
    pub(super) fn walk(&mut self, dir: &Path, action: Action) -> io::Result<()> {
        let name = dir.file_name().ok_or(ErrorKind::InvalidFilename)?;
        let name = std::ffi::CString::new(name.as_bytes())?;
        Ok(unless_gone(nofollow::parent(dir).and_then(|parent| {
            let device = fstat(&parent)?.st_dev;
            self.visit(parent.as_fd(), &name, &Walk { action, device }, 0)
        }))?)
    }

    fn visit(
        &mut self,
        parent: BorrowedFd<'_>,
        name: &CStr,
        walk: &Walk,
        depth: usize,
    ) -> Result<(), Errno> {
        let stat = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        self.last_written = self.last_written.max(modified(&stat));
        let file_type = FileType::from_raw_mode(stat.st_mode);
        let is_dir = file_type.is_dir();
        // A file that was registered as a directory may be anyone's, such as another application's.
        if depth == 0 && !is_dir && !file_type.is_symlink() {
            return Err(Errno::NOTDIR);
        }
        if is_dir {
            self.visit_entries(parent, name, walk, depth)?;
        }
        if walk.action == Action::Delete {
            let kind = [AtFlags::empty(), AtFlags::REMOVEDIR][usize::from(is_dir)];
            unlinkat(parent, name, kind)?;
        }
        if !is_dir {
            self.files += 1;
            self.bytes += stat.st_size as u64;
        }
        Ok(())
    }

    fn visit_entries(
        &mut self,
        parent: BorrowedFd<'_>,
        name: &CStr,
        walk: &Walk,
        depth: usize,
    ) -> Result<(), Errno> {
        if depth == MAX_DEPTH {
            return Err(Errno::NAMETOOLONG);
        }
        let flags = OFlags::CLOEXEC | OFlags::DIRECTORY | OFlags::NOFOLLOW;
        let mut dir = Dir::new(openat(parent, name, flags, Mode::empty())?)?;
        if dir.stat()?.st_dev != walk.device {
            return Err(Errno::XDEV);
        }
        let mut outcome = Ok(());
        while let Some(entry) = dir.read().transpose()? {
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
                let visited = self.visit(dir.fd()?, entry.file_name(), walk, depth + 1);
                outcome = outcome.and(unless_gone(visited));
            }
        }
        outcome
    }
}

struct Walk {
    action: Action,
    device: rustix::fs::Dev,
}

/// Executors and cluster managers delete too.
fn unless_gone(outcome: Result<(), Errno>) -> Result<(), Errno> {
    match outcome {
        Err(Errno::NOENT) => Ok(()),
        outcome => outcome,
    }
}

fn modified(stat: &Stat) -> Option<SystemTime> {
    let since_1970 = Duration::new(stat.st_mtime.try_into().ok()?, stat.st_mtime_nsec as u32);
    SystemTime::UNIX_EPOCH.checked_add(since_1970)
}

/// Each level holds a descriptor. Spark's directories have two.
const MAX_DEPTH: usize = 16;
