//! The directories that a service may touch.
//!
//! Links are resolved once, when a directory is registered. Its files are then opened and deleted
//! by that resolved path with no link followed, so swapping one in later leads nowhere.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use flintwire_protocol::Printable;
use flintwire_runtime::Failure;
use serde::{Deserialize, Serialize};

use crate::ServiceError;

#[derive(Debug)]
pub(super) struct Roots(Vec<PathBuf>);

impl Roots {
    pub(super) fn new(roots: &[PathBuf]) -> Result<Self, ServiceError> {
        let resolve = |root: &PathBuf| {
            // The trailing `.` makes a plain file an error.
            let resolved = root.join(".").metadata().and_then(|_| root.canonicalize());
            resolved.map_err(ServiceError::io("use the root", root))
        };
        roots
            .iter()
            .map(resolve)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Whether a path that is free of links and `..` lies in a root.
    pub(super) fn contain(&self, resolved: &Path) -> bool {
        self.0.iter().any(|root| resolved.starts_with(root))
    }

    /// Admits a directory that an executor names. Blocks on the disk.
    pub(super) fn place(&self, dir: &str) -> Result<Place, Failure> {
        // One text for every cause, so that a peer learns nothing of paths outside the roots.
        let refuse = |cause: io::Error| {
            tracing::warn!(dir = %Printable(dir), %cause, "refused a directory");
            Failure::new(format_args!(
                "localDirs entry is not under any of the service's local directories: {dir}"
            ))
        };
        self.try_place(dir).map_err(refuse)
    }

    fn try_place(&self, dir: &str) -> io::Result<Place> {
        let (existing, missing) = resolve(Path::new(dir))?;
        if !self.contain(&existing) {
            return Err(io::Error::other(format!("it leads to {existing:?}")));
        }
        let (mut anchor, mut metadata) = (&*existing, existing.metadata()?);
        for parent in existing
            .ancestors()
            .skip(1)
            .take_while(|dir| self.contain(dir))
        {
            match parent.metadata()? {
                above if above.dev() == metadata.dev() => (anchor, metadata) = (parent, above),
                _ => break,
            }
        }
        let text = |path: &Path| {
            path.to_str()
                .map(String::from)
                .ok_or(ErrorKind::InvalidFilename)
        };
        Ok(Place {
            registered: dir.into(),
            resolved: text(&existing.iter().chain(missing).collect::<PathBuf>())?,
            anchor: text(anchor)?,
            anchor_inode: metadata.ino(),
        })
    }
}

/// Splits a path into the part that exists, resolved, and plain names that do not exist yet.
fn resolve(path: &Path) -> io::Result<(PathBuf, &Path)> {
    if !path.is_absolute() {
        return Err(io::Error::other("it is not an absolute path"));
    }
    for ancestor in path.ancestors() {
        match ancestor.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            found => found?,
        };
        let missing = path.strip_prefix(ancestor).map_err(io::Error::other)?;
        if missing
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            return Ok((ancestor.canonicalize()?, missing));
        }
        break;
    }
    Err(ErrorKind::NotFound.into())
}

/// A directory of an executor. The store keeps these fields under these names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    /// As the executor spelled it.
    pub(super) registered: String,
    pub(super) resolved: String,
    /// The top of its file system, or the root if that is lower.
    pub(super) anchor: String,
    /// A bare mount point has another inode than the disk that belongs on it. Device numbers would
    /// not do, since they change with a reboot.
    pub(super) anchor_inode: u64,
}

impl Place {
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
