//! Writes and deletes merged files. All of it blocks on the disk.
//!
//! The directories belong to the application's user, who may change them at any moment. So no link
//! is followed, and a file is written only if it looks like one that the service has made. No
//! descriptor is kept between steps: many blocks share a write, which makes opening cheap enough.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use flintwire_protocol::blocks::merge::{BlockBuffer, MergedFile, ShuffleMergeId};
use flintwire_runtime::Failure;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::records::{AppAttempt, confine, path_of};
use crate::disk::{Registry, io_failure, nofollow};

/// The three files of one partition.
pub(super) struct PartitionFiles<'a> {
    pub(super) registry: &'a Registry,
    pub(super) owner: &'a AppAttempt,
    pub(super) id: (ShuffleMergeId, i32),
}

impl PartitionFiles<'_> {
    pub(super) fn create(&self) -> Result<(), Failure> {
        (MergedFile::ALL.into_iter()).try_for_each(|file| self.with(file, "create", create))
    }

    pub(super) fn append(&self, offset: u64, blocks: &[BlockBuffer]) -> Result<(), Failure> {
        self.with(MergedFile::Data, "write", |path| {
            let (file, _) = reopen(path, offset)?;
            let mut slices = Vec::from_iter(blocks.iter().map(|block| IoSlice::new(block.data())));
            write_all_at(&file, &mut slices, offset)
        })
    }

    /// A partition that fails is not reported, so it is deleted, which leaves room for the others.
    pub(super) fn seal(&self, len: u64, meta: &[u8], index: &[u8]) -> Result<(), Failure> {
        let cut = |path: &Path| match reopen(path, len)? {
            (file, found) if found > len => file.set_len(len),
            _ => Ok(()),
        };
        let fill = |file, content| {
            self.with(file, "write", |path| match reopen(path, 0)? {
                (mut file, 0) => file.write_all(content),
                // What lay beyond the new content would pass for more chunks.
                _ => Err(io::Error::other("something else has written to it")),
            })
        };
        (self.with(MergedFile::Data, "truncate", cut))
            .and_then(|()| fill(MergedFile::Meta, meta))
            .and_then(|()| fill(MergedFile::Index, index))
            .inspect_err(|_| {
                for file in MergedFile::ALL {
                    // What stays is deleted with its shuffle.
                    let _ = self.with(file, "delete", nofollow::delete);
                }
            })
    }

    fn with(
        &self,
        file: MergedFile,
        verb: &str,
        action: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let path = path_of(self.registry, self.owner, self.id, file)?;
        action(&path).map_err(|error| io_failure(verb, &path, &error))
    }
}

/// Makes a new file rather than truncate an old one, which could be a hard link or have readers.
fn create(path: &Path) -> io::Result<()> {
    let create = || nofollow::open_with(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
    let file = match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            nofollow::delete(path).and_then(|()| create())
        }
        created => created,
    };
    // Whatever the umask is, the application's user must be able to read it.
    file?.set_permissions(Permissions::from_mode(0o644))
}

/// Opens a file that was [`create`]d and has at least `len` bytes, and gives its length.
fn reopen(path: &Path, len: u64) -> io::Result<(File, u64)> {
    let file = nofollow::open_with(path, OFlags::WRONLY)?;
    let found = file.metadata()?;
    let is_ours = found.is_file() && found.nlink() == 1 && found.uid() == geteuid().as_raw();
    match is_ours && found.len() >= len {
        true => Ok((file, found.len())),
        false => Err(io::Error::other("it has been replaced, linked or cut")),
    }
}

fn write_all_at(file: &File, mut slices: &mut [IoSlice<'_>], mut offset: u64) -> io::Result<()> {
    while !slices.is_empty() {
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, slices, offset))?;
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut slices, written);
        offset += written as u64;
    }
    Ok(())
}

/// Deletes the application's merged files that `is_doomed` picks, and nothing else. Listing the
/// directories also finds the files of merges that were open at a restart.
pub(super) fn delete_files(
    registry: &Registry,
    owner: &AppAttempt,
    is_doomed: impl Fn(ShuffleMergeId) -> bool,
) -> Result<(), Failure> {
    let delete_in = |dir: &Path| {
        for_each_sub_dir(dir, |dir, name| {
            for_each_entry(open_dir(dir, name)?, |sub_dir, name| {
                match ShuffleMergeId::from_file_name(&owner.app_id, name).is_some_and(&is_doomed) {
                    true => unlinkat(sub_dir.fd()?, name, AtFlags::empty()),
                    false => Ok(()),
                }
            })
        })
    };
    in_each(registry, owner.dirs.layout.dirs().iter(), delete_in)
}

/// Deletes merge directories and their subdirectories, as far as they are empty.
pub(super) fn delete_empty_dirs<'a>(
    registry: &Registry,
    dirs: impl Iterator<Item = &'a String>,
) -> Result<(), Failure> {
    in_each(registry, dirs, |dir| {
        for_each_sub_dir(dir, |dir, name| {
            unlinkat(dir.fd()?, name, AtFlags::REMOVEDIR)
        })?;
        let name = dir.file_name().ok_or(Errno::NOENT)?;
        unlinkat(nofollow::parent(dir)?, name, AtFlags::REMOVEDIR)
    })
}

/// Goes on past a directory that fails, and gives the first failure.
fn in_each<'a>(
    registry: &Registry,
    dirs: impl Iterator<Item = &'a String>,
    action: impl Fn(&Path) -> Result<(), Errno>,
) -> Result<(), Failure> {
    let outcomes = dirs.map(|dir| {
        let dir = confine(registry, dir.into())?;
        unless_gone(action(&dir)).map_err(|errno| io_failure("delete", &dir, &errno.into()))
    });
    outcomes.fold(Ok(()), Result::and)
}

fn for_each_sub_dir(
    dir: &Path,
    action: impl Fn(&Dir, &str) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let name = dir.file_name().ok_or(Errno::NOENT)?;
    let dir = Dir::new(openat(nofollow::parent(dir)?, name, LIST, Mode::empty())?)?;
    for_each_entry(dir, |dir, name| {
        match name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => action(dir, name),
            false => Ok(()),
        }
    })
}

fn open_dir(parent: &Dir, name: &str) -> Result<Dir, Errno> {
    Dir::new(openat(parent.fd()?.as_fd(), name, LIST, Mode::empty())?)
}

/// Goes on past an entry that fails, and gives the first failure.
fn for_each_entry(
    mut dir: Dir,
    action: impl Fn(&Dir, &str) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let mut outcome = Ok(());
    while let Some(entry) = dir.read().transpose()? {
        if let Ok(name) = entry.file_name().to_str() {
            outcome = outcome.and(unless_gone(action(&dir, name)));
        }
    }
    outcome
}

/// The cluster manager deletes too.
fn unless_gone(outcome: Result<(), Errno>) -> Result<(), Errno> {
    outcome.or_else(|errno| (errno == Errno::NOENT).then_some(()).ok_or(errno))
}

const LIST: OFlags = OFlags::CLOEXEC
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW);
