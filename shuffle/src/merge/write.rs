//! Writes merged files. All of it blocks on the disk.
//!
//! The directories belong to the application's user, who may change them at any moment. So no link
//! is followed, and a file is written only if it looks like one that the service has made. No
//! descriptor is kept between steps: many blocks share a write, which makes opening cheap enough.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use flintwire_protocol::blocks::merge::BlockBuffer;
use rustix::fs::OFlags;
use rustix::process::geteuid;

use crate::paths::nofollow;

/// What a step does to one file.
pub(super) enum FileChange {
    Create,
    /// At this offset.
    Append(u64, Vec<BlockBuffer>),
    Cut(u64),
    /// Gives an empty file its content.
    Fill(Vec<u8>),
    Delete,
}

impl FileChange {
    pub(super) fn apply(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Create => create(path),
            Self::Append(offset, blocks) => {
                let mut slices = Vec::from_iter(blocks.iter().map(|b| IoSlice::new(b.data())));
                write_all_at(&reopen(path, *offset)?.0, &mut slices, *offset)
            }
            Self::Cut(len) => match reopen(path, *len)? {
                (file, found) if found > *len => file.set_len(*len),
                _ => Ok(()),
            },
            Self::Fill(content) => match reopen(path, 0)? {
                (mut file, 0) => file.write_all(content),
                // What lay beyond the new content would pass for more chunks.
                _ => Err(io::Error::other("something else has written to it")),
            },
            Self::Delete => nofollow::delete(path),
        }
    }

    /// The bytes of the blocks that it writes.
    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Append(_, blocks) => blocks.iter().map(|block| block.data().len() as u64).sum(),
            _ => 0,
        }
    }

    pub(super) fn verb(&self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Append(..) | Self::Fill(_) => "write",
            Self::Cut(_) => "truncate",
            Self::Delete => "delete",
        }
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
