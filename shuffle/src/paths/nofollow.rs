//! Opening and deleting by an absolute path in which no link is followed. The kernel does the
//! check and the act as one, so there is no moment at which to swap a link in.
//!
//! The runtime's `Dir` would not do: a link that stays in a root could lead to another
//! application's files, and a descriptor held on a root would keep its disk from being unmounted.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;

/// `NONBLOCK` keeps a FIFO from hanging the open.
const READ: OFlags = OFlags::CLOEXEC
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);
/// Passing through a directory should not take the right to list it.
#[cfg(target_os = "linux")]
const PASS: OFlags = OFlags::CLOEXEC.union(OFlags::DIRECTORY).union(OFlags::PATH);
#[cfg(not(target_os = "linux"))]
const PASS: OFlags = OFlags::CLOEXEC.union(OFlags::DIRECTORY);

/// Opens for reading. `None` if the kernel, or a sandbox, does not know the call. Blocks on the disk.
pub(super) fn open_in_one_call(path: &Path) -> Option<io::Result<File>> {
    Some(resolve(path, READ)?.map(File::from).map_err(Into::into))
}

#[cfg(target_os = "linux")]
fn resolve(path: &Path, flags: OFlags) -> Option<Result<OwnedFd, Errno>> {
    use rustix::fs::{ResolveFlags, openat2};
    match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::NOSYS | Errno::PERM) => None,
        opened => Some(opened),
    }
}

#[cfg(not(target_os = "linux"))]
fn resolve(_path: &Path, _flags: OFlags) -> Option<Result<OwnedFd, Errno>> {
    None
}

/// Opens `folder/file` below `dir` for reading. Blocks on the disk.
pub(super) fn open_below(dir: &OwnedFd, path: &Path) -> io::Result<File> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
    let folder = openat(dir, folder, PASS | OFlags::NOFOLLOW, Mode::empty())?;
    Ok(openat(folder, name, READ | OFlags::NOFOLLOW, Mode::empty())?.into())
}

/// A file that this creates is private to the service. Blocks on the disk.
pub(crate) fn open_with(path: &Path, flags: OFlags) -> io::Result<File> {
    let name = path.file_name().ok_or(Errno::NOENT)?;
    Ok(openat(
        parent(path)?,
        name,
        READ | OFlags::NOFOLLOW | flags,
        Mode::RUSR | Mode::WUSR,
    )?
    .into())
}

/// Blocks on the disk. If the last part of the path is a link, the link itself goes.
pub(crate) fn delete(path: &Path) -> io::Result<()> {
    let name = path.file_name().ok_or(Errno::NOENT)?;
    Ok(unlinkat(parent(path)?, name, AtFlags::empty())?)
}

/// The directory that holds `path`. Blocks on the disk.
pub(crate) fn parent(path: &Path) -> Result<OwnedFd, Errno> {
    match path.parent().and_then(|dir| resolve(dir, PASS)) {
        Some(Ok(dir)) => Ok(dir),
        // Also after a failure, so that a link gives the same error on every kernel.
        _ => walk_to_parent(path),
    }
}

fn walk_to_parent(path: &Path) -> Result<OwnedFd, Errno> {
    let root = openat(CWD, "/", PASS, Mode::empty())?;
    let mut names = path.parent().into_iter().flatten().skip(1);
    names.try_fold(root, |dir, name| {
        openat(dir, name, PASS | OFlags::NOFOLLOW, Mode::empty())
    })
}

#[test]
fn one_call_and_a_walk_find_the_same_parent_and_follow_no_link() {
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path().canonicalize().unwrap();
    std::fs::create_dir_all(root.join("real/folder")).unwrap();
    std::os::unix::fs::symlink("real", root.join("link")).unwrap();
    let folder = rustix::fs::stat(root.join("real/folder")).unwrap().st_ino;
    for find in [parent, walk_to_parent] {
        let inode = |path| Ok(rustix::fs::fstat(find(&root.join(path))?)?.st_ino);
        assert_eq!(inode("real/folder/file"), Ok(folder));
        assert_eq!(inode("link/folder/file"), Err(Errno::NOTDIR));
        assert_eq!(inode("link/file"), Err(Errno::NOTDIR));
    }
}
