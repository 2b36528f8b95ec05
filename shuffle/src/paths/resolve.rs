//! Following the links in a path of which a part may be missing.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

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

/// Follows the links in `path` only until `has_arrived`, and leaves the rest of it as it is. So this
/// blocks on the disks on the way, and not on the one that `path` leads to.
pub(super) fn follow_until(
    path: &Path,
    has_arrived: impl Fn(&Path) -> bool,
) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    'links: for _link in 0..MAX_LINKS {
        let (mut reached, mut rest) = (PathBuf::new(), path.components());
        while !has_arrived(&reached)
            && let Some(step) = rest.next()
        {
            match step {
                Component::ParentDir => drop(reached.pop()),
                _ => reached.push(step),
            }
            if !has_arrived(&reached)
                && let Ok(target) = reached.read_link()
            {
                reached.pop();
                path = reached.join(target).iter().chain(rest.as_path()).collect();
                continue 'links;
            }
        }
        return Ok(reached.iter().chain(rest.as_path()).collect());
    }
    Err(Errno::LOOP.into())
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
