//! A directory that has been admitted, and how to tell later whether it is still there.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flintwire_protocol::blocks::{DirLayout, LayoutError};
use serde::{Deserialize, Serialize};

/// A directory of an application. The store keeps these fields under these names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RegisteredDir {
    /// As the executor spelled it.
    pub(crate) registered: String,
    pub(crate) resolved: String,
    /// The top of its file system, or the root if that is lower. This names its disk.
    pub(crate) anchor: String,
    /// A bare mount point has another inode than the disk that belongs on it. Device numbers would
    /// not do, since they change with a reboot. Zero if the disk was away at registration.
    pub(crate) anchor_inode: u64,
}

impl RegisteredDir {
    pub(crate) fn path(&self) -> &Path {
        self.resolved.as_ref()
    }

    /// Blocks on the disk.
    pub(crate) fn presence(&self) -> Presence {
        let disk_is_there = || {
            let anchor = Path::new(&self.anchor).metadata();
            anchor.is_ok_and(|anchor| [anchor.ino(), 0].contains(&self.anchor_inode))
        };
        // The disk is checked on both sides of the look, in case it comes or goes meanwhile.
        let disk_was_there = disk_is_there();
        match self.path().try_exists() {
            Ok(true) => Presence::Present,
            Ok(false) if disk_was_there && disk_is_there() => Presence::Deleted,
            _ => Presence::Unreachable,
        }
    }
}

/// Ordered so that `max` gives the best state among an executor's directories.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Presence {
    Deleted,
    /// Its disk is unmounted, replaced or failing, so it may yet come back.
    Unreachable,
    Present,
}

/// The directories over which an executor's files, or an application's merged files, are spread.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RegisteredDirs {
    dirs: Vec<RegisteredDir>,
    /// Over the resolved paths.
    layout: DirLayout,
}

impl RegisteredDirs {
    pub(crate) fn new(dirs: Vec<RegisteredDir>, sub_dirs: i32) -> Result<Self, LayoutError> {
        let layout = DirLayout::new(dirs.iter().map(|dir| &dir.resolved), sub_dirs)?;
        Ok(Self { dirs, layout })
    }

    pub(crate) fn all(&self) -> &[RegisteredDir] {
        &self.dirs
    }

    pub(crate) fn sub_dirs(&self) -> i32 {
        self.layout.sub_dirs()
    }

    /// As the executor spelled them.
    pub(crate) fn registered(&self) -> Vec<String> {
        self.dirs.iter().map(|dir| dir.registered.clone()).collect()
    }

    pub(crate) fn dir_index(&self, file_name: &str) -> usize {
        self.layout.dir_index(file_name)
    }

    /// The directory in which the file of this plain name belongs, and the file's path.
    pub(crate) fn locate(&self, file_name: &str) -> (&RegisteredDir, PathBuf) {
        (
            &self.dirs[self.dir_index(file_name)],
            self.layout.path(file_name),
        )
    }
}
