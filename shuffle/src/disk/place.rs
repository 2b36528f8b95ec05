//! A directory that has been admitted, and how to tell later whether it is still there.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// A directory of an application. The store keeps these fields under these names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    /// As the executor spelled it.
    pub(crate) registered: String,
    pub(crate) resolved: String,
    /// The top of its file system, or the root if that is lower.
    pub(super) anchor: String,
    /// A bare mount point has another inode than the disk that belongs on it. Device numbers would
    /// not do, since they change with a reboot. Zero if the disk was away at registration.
    pub(super) anchor_inode: u64,
}

impl Place {
    /// Names the disk of a file that lies two steps below one of `places`.
    pub(super) fn anchor_of<'a>(places: &'a [Self], file: &Path) -> &'a str {
        let dir = file.ancestors().nth(2).unwrap_or(file).as_os_str();
        let place = places.iter().find(|place| *place.resolved == *dir);
        place.map_or("", |place| &place.anchor)
    }

    /// Blocks on the disk.
    pub(super) fn presence(&self) -> Presence {
        let disk_is_there = || {
            let anchor = Path::new(&self.anchor).metadata();
            anchor.is_ok_and(|anchor| anchor.ino() == self.anchor_inode)
        };
        // The disk is checked on both sides of the look, in case it comes or goes meanwhile.
        let disk_was_there = disk_is_there();
        match Path::new(&self.resolved).try_exists() {
            Ok(true) => Presence::Present,
            Ok(false) if disk_was_there && disk_is_there() => Presence::Deleted,
            _ => Presence::Unreachable,
        }
    }
}

/// In order of hope.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Presence {
    Deleted,
    /// Its disk is unmounted, replaced or failing, so it may yet come back.
    Unreachable,
    Present,
}

/// Where a path leads, whether or not all of it can be reached.
#[derive(Debug)]
pub(super) struct Resolved {
    /// Free of `..`, and of every link that could be read.
    pub(super) path: PathBuf,
    /// The part of `path` that could be reached.
    pub(super) existing: PathBuf,
    /// Why the rest could not.
    pub(super) obstacle: Option<io::Error>,
}

impl Resolved {
    /// Blocks on the disk.
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        if !path.is_absolute() {
            return Err(io::Error::other("it is not an absolute path"));
        }
        let mut path = path.to_owned();
        for _link in 0..MAX_LINKS {
            let (existing, rest, obstacle) = split_at_obstacle(&path)?;
            let mut names = rest.components();
            let link = names.next().map(|name| existing.join(name).read_link());
            // A link to a disk that is away still says where that disk will be.
            if let Some(Ok(target)) = link {
                path = existing
                    .join(target)
                    .iter()
                    .chain(names.as_path())
                    .collect();
            } else if rest.components().all(|c| matches!(c, Component::Normal(_))) {
                let path = existing.iter().chain(rest).collect();
                return Ok(Self {
                    path,
                    existing,
                    obstacle,
                });
            } else {
                return Err(obstacle.unwrap_or(ErrorKind::NotFound.into()));
            }
        }
        Err(Errno::LOOP.into())
    }
}

/// The longest start of `path` that can be resolved, the rest as it is, and what stopped there.
fn split_at_obstacle(path: &Path) -> io::Result<(PathBuf, &Path, Option<io::Error>)> {
    let mut obstacle = None;
    for ancestor in path.ancestors() {
        match ancestor.canonicalize() {
            Ok(existing) => {
                let rest = path.strip_prefix(ancestor).map_err(io::Error::other)?;
                return Ok((existing, rest, obstacle));
            }
            Err(error) => match error.kind() {
                // No disk that comes back would make this a path.
                ErrorKind::InvalidInput | ErrorKind::InvalidFilename | ErrorKind::OutOfMemory => {
                    return Err(error);
                }
                _ => obstacle = Some(error),
            },
        }
    }
    Err(obstacle.unwrap_or(ErrorKind::NotFound.into()))
}

/// As in Linux.
const MAX_LINKS: usize = 40;
