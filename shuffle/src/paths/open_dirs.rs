//! Opening blocks where the kernel lacks `openat2`, as before Linux 5.6.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quick_cache::sync::Cache;
use rustix::io::Errno;

use super::nofollow;

/// Registered directories that are kept open. A file then takes two calls to open, and not one for
/// each part of its path.
#[derive(Debug)]
pub(crate) struct OpenDirs(Cache<PathBuf, Arc<OwnedFd>>);

impl OpenDirs {
    pub(crate) fn new() -> Self {
        Self(Cache::new(MAX_DIRS))
    }

    /// Keeps fewer open, where descriptors are short.
    pub(crate) fn limit(&self, count: usize) {
        self.0.set_capacity(count.clamp(1, MAX_DIRS) as u64);
    }

    /// Opens a file that lies two steps below a registered directory, following no link. Blocks.
    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        nofollow::open_in_one_call(path).unwrap_or_else(|| self.open_from_dir(path))
    }

    /// Gives up the directories, for their disk to close: the last close of a deleted one writes to it.
    pub(crate) fn take_all(&self) -> Vec<File> {
        let unused = self.0.drain().filter_map(|(_, dir)| Arc::into_inner(dir));
        unused.map(File::from).collect()
    }

    fn open_from_dir(&self, path: &Path) -> io::Result<File> {
        let (folder, dir) = (path.parent().zip(path.ancestors().nth(2))).ok_or(Errno::NOENT)?;
        let below = path.strip_prefix(dir).map_err(io::Error::other)?;
        // After a failure it starts from the top, since the directory may have been replaced.
        if let Some(Ok(file)) = self.0.get(dir).map(|dir| nofollow::open_below(&dir, below)) {
            return Ok(file);
        }
        let opened = Arc::new(nofollow::parent(folder)?);
        self.0.insert(dir.into(), opened.clone());
        nofollow::open_below(&opened, below)
    }
}

/// For each disk: the executors whose blocks are being fetched within the same second.
const MAX_DIRS: usize = 32;

#[test]
fn a_directory_that_is_kept_open_follows_no_link_and_may_be_replaced() {
    use std::fs;

    let (root, dirs) = (tempfile::tempdir().unwrap(), OpenDirs::new());
    let path = |name: &str| root.path().join(name);
    let read = |name| dirs.open_from_dir(&path(name)).and_then(io::read_to_string);
    for content in ["old", "new"] {
        fs::create_dir_all(path("dir/00")).unwrap();
        fs::write(path("dir/00/block"), content).unwrap();
        std::os::unix::fs::symlink("00", path("dir/01")).unwrap();
        std::os::unix::fs::symlink("block", path("dir/00/link")).unwrap();
        assert_eq!(
            (read("dir/00/block").unwrap(), dirs.0.len()),
            (content.into(), 1)
        );
        assert!(read("dir/01/block").is_err() && read("dir/00/link").is_err());
        fs::remove_dir_all(path("dir")).unwrap();
    }
    assert_eq!((dirs.take_all().len(), dirs.0.len()), (1, 0));
}
