//! The directories that a service may touch.
//!
//! Links are resolved once, when a directory is registered. Its files are then opened and deleted
//! by that resolved path with no link followed, so swapping one in later leads nowhere. That is also
//! why a directory on a disk that is away can be admitted by its name alone.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use parking_lot::RwLock;
use rustix::fs::StatVfs;
use tracing::{info, warn};

use super::RegisteredDir;
use super::resolve::{Resolved, follow_until};
use crate::ServiceError;

#[derive(Debug)]
pub(crate) struct Roots(Vec<Root>);

#[derive(Debug)]
struct Root {
    /// As the operator spelled it, made absolute.
    given: PathBuf,
    state: RwLock<RootState>,
}

#[derive(Debug)]
struct RootState {
    resolved: PathBuf,
    /// Once the directory has been seen, a link that takes its place is not followed.
    is_pinned: bool,
    /// What the latest check found wrong.
    fault: Option<io::Error>,
}

impl Roots {
    /// Touches no disk: a root counts as unavailable until it has been [checked](Self::check).
    pub(crate) fn new(roots: &[PathBuf]) -> Result<Self, ServiceError> {
        let root = |root: &PathBuf| {
            let given = path::absolute(root).map_err(ServiceError::io("use the root", root))?;
            let state = RwLock::new(RootState {
                resolved: given.clone(),
                is_pinned: false,
                fault: Some(io::Error::other("its disk has not answered")),
            });
            Ok(Root { given, state })
        };
        roots.iter().map(root).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// One root, as the operator spelled it.
    pub(crate) fn given(&self, index: usize) -> &Path {
        &self.0[index].given
    }

    /// The root that a resolved path is, as the operator spelled it.
    pub(crate) fn given_name_of(&self, resolved: &Path) -> Option<&Path> {
        let is_it = |root: &&Root| root.state.read().resolved.as_os_str() == resolved;
        self.0.iter().find(is_it).map(|root| &*root.given)
    }

    /// Looks at one root again, and logs a change. Gives what it found, if the root can be used.
    /// Blocks on its disk, and on no other.
    pub(crate) fn check(&self, index: usize) -> Option<StatVfs> {
        self.0[index].check()
    }

    /// What the latest check of one root found wrong.
    pub(crate) fn fault(&self, index: usize) -> Option<String> {
        let (root, state) = (self.given(index), self.0[index].state.read());
        Some(format!(
            "cannot use the root {root:?}: {}",
            state.fault.as_ref()?
        ))
    }

    /// Whether no root can ever serve. One that is missing or failing may yet come back.
    pub(crate) fn are_all_plain_files(&self) -> bool {
        let is_file = |root: &Root| {
            let fault = root.state.read().fault.as_ref().map(io::Error::kind);
            fault == Some(ErrorKind::NotADirectory)
        };
        !self.0.is_empty() && self.0.iter().all(is_file)
    }

    /// Whether a path that is free of links and `..` lies in a root.
    pub(crate) fn contain(&self, resolved: &Path) -> bool {
        self.any(|root| resolved.starts_with(root))
    }

    /// The innermost root that a resolved path lies in, itself resolved.
    pub(crate) fn root_of(&self, resolved: &Path) -> Option<PathBuf> {
        let roots = self.0.iter().map(|root| root.state.read().resolved.clone());
        roots.filter(|root| resolved.starts_with(root)).max()
    }

    /// Whether a path that is free of links and `..` is a root, or has one below it.
    pub(crate) fn has_root_at_or_below(&self, resolved: &Path) -> bool {
        self.any(|root| root.starts_with(resolved))
    }

    fn any(&self, holds: impl Fn(&Path) -> bool) -> bool {
        self.0.iter().any(|root| holds(&root.state.read().resolved))
    }

    /// `path` with the root at its start replaced by that root's resolved path. `None` if it does not
    /// start with a root. Touches no disk.
    pub(crate) fn enter_by_name(&self, path: &Path) -> Option<PathBuf> {
        let below = |root: &Root| Some((root.given.as_os_str().len(), root.rest_of(path)?));
        let innermost = self.0.iter().filter_map(below).max();
        (innermost.map(|(_, entered)| entered)).or_else(|| self.contain(path).then(|| path.into()))
    }

    /// `path` with the links followed that lead it into a root. Blocks on disks outside the roots.
    pub(crate) fn enter_by_links(&self, path: &Path) -> io::Result<PathBuf> {
        match path.is_absolute() {
            true => follow_until(path, |reached| self.contain(reached)),
            false => Err(io::Error::other("it is not an absolute path")),
        }
    }

    /// Admits the directory that an executor calls `registered`. `entered` is the same path, resolved
    /// as far as its root. Also gives the reason if the service may not enter it. Blocks on its disk.
    pub(crate) fn admit(
        &self,
        registered: String,
        entered: &Path,
    ) -> io::Result<(RegisteredDir, Option<String>)> {
        // A root may have appeared, as a link, since its last check.
        let roots = self.0.iter().filter(|root| {
            let state = root.state.read();
            !state.is_pinned && entered.starts_with(&state.resolved)
        });
        roots.for_each(|root| _ = root.check());
        let resolved = Resolved::of(entered)?;
        if !self.contain(&resolved.path) {
            return Err(io::Error::other(format!("it leads to {:?}", resolved.path)));
        }
        let is_lasting = |obstacle: &&io::Error| match obstacle.kind() {
            ErrorKind::PermissionDenied => true,
            // A root that is a plain file counts as an unavailable disk, which refuses no executor.
            ErrorKind::NotADirectory => !self.has_root_at_or_below(&resolved.existing),
            _ => false,
        };
        let obstacle = (resolved.obstacle.as_ref().filter(is_lasting))
            .map(|obstacle| format!("{}: {obstacle}", resolved.existing.display()));
        let (anchor, anchor_inode) = self.anchor(&resolved);
        let text = |path: &Path| {
            path.to_str()
                .map(String::from)
                .ok_or(ErrorKind::InvalidFilename)
        };
        let dir = RegisteredDir {
            registered,
            resolved: text(&resolved.path)?,
            anchor: text(anchor)?,
            anchor_inode,
        };
        Ok((dir, obstacle))
    }

    /// The highest directory in the roots that is on the same disk, and its inode.
    fn anchor<'a>(&self, resolved: &'a Resolved) -> (&'a Path, u64) {
        let in_roots = |dir: &&Path| self.contain(dir);
        let reachable = resolved.existing.ancestors().take_while(in_roots);
        let mut reachable = reachable.map_while(|dir| Some((dir, dir.metadata().ok()?)));
        let Some(lowest) = reachable.next() else {
            let root = resolved.path.ancestors().take_while(in_roots).last();
            return (root.unwrap_or(&resolved.path), 0);
        };
        let same_disk = reachable.take_while(|(_, above)| above.dev() == lowest.1.dev());
        let (anchor, metadata) = same_disk.last().unwrap_or(lowest);
        (anchor, metadata.ino())
    }
}

impl Root {
    fn rest_of(&self, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(&self.given).ok()?;
        Some(self.state.read().resolved.iter().chain(rest).collect())
    }

    fn check(&self) -> Option<StatVfs> {
        let found = self.look();
        let mut state = self.state.write();
        match &found {
            Ok(_) if state.fault.is_some() => info!(root = ?self.given, "a root is available"),
            Err(error) if state.fault.is_none() => {
                warn!(root = ?self.given, %error, "a root has become unavailable");
            }
            _ => {}
        }
        state.is_pinned |= found.is_ok();
        state.fault = None;
        found.map_err(|error| state.fault = Some(error)).ok()
    }

    fn look(&self) -> io::Result<StatVfs> {
        if !self.state.read().is_pinned {
            let resolved = Resolved::of(&self.given)?.path;
            self.state.write().resolved = resolved;
        }
        let resolved = self.state.read().resolved.clone();
        // The trailing `.` makes a plain file, or one that may not be entered, an error. Unlike
        // `stat`, this call reaches a FUSE or NFS server, and so shows when that hangs.
        let found = rustix::fs::statvfs(resolved.join("."))?;
        match resolved.is_symlink() {
            true => Err(io::Error::other("it has become a link")),
            false => Ok(found),
        }
    }
}
