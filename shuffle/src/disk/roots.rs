//! The directories that a service may touch.
//!
//! Links are resolved once, when a directory is registered. Its files are then opened and deleted
//! by that resolved path with no link followed, so swapping one in later leads nowhere. That is also
//! why a directory on a disk that is away can be admitted by its name alone.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use flintwire_protocol::Printable;
use flintwire_runtime::Failure;
use parking_lot::RwLock;
use tracing::{info, warn};

use super::file::is_shortage;
use super::place::{Place, Resolved};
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

    /// Looks at one root again, and logs a change. Blocks on its disk, and on no other.
    pub(crate) fn check(&self, index: usize) {
        self.0[index].check();
    }

    /// Each root that cannot serve now, and why.
    pub(crate) fn faults(&self) -> Vec<String> {
        let describe = |root: &Root| {
            let state = root.state.read();
            let fault = state.fault.as_ref()?;
            Some(format!("cannot use the root {:?}: {fault}", root.given))
        };
        self.0.iter().filter_map(describe).collect()
    }

    /// A root that is missing or failing may come back, but a plain file will not become a disk.
    pub(crate) fn are_hopeless(&self) -> bool {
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

    /// Whether a path that is free of links and `..` is a root, or has one below it.
    pub(super) fn lie_in(&self, resolved: &Path) -> bool {
        self.any(|root| root.starts_with(resolved))
    }

    fn any(&self, holds: impl Fn(&Path) -> bool) -> bool {
        self.0.iter().any(|root| holds(&root.state.read().resolved))
    }

    /// Whether an admitted directory lies in `prefix`. Below a root the prefix is taken by name,
    /// since an application that owns it could swap it for a link. Blocks on the disk.
    pub(super) fn is_within(&self, place: &Place, prefix: &Path) -> bool {
        let below_root = self.0.iter().find_map(|root| {
            let rest = prefix.strip_prefix(&root.given).ok()?;
            Some(root.state.read().resolved.join(rest))
        });
        let prefix = below_root.or_else(|| match self.contain(prefix) {
            true => Some(prefix.into()),
            false => Some(Resolved::of(prefix).ok()?.path),
        });
        prefix.is_some_and(|prefix| Path::new(&place.resolved).starts_with(prefix))
    }

    /// Admits a directory that an executor names. Blocks on its disk.
    pub(super) fn place(&self, dir: &str) -> Result<Place, Failure> {
        if dir.len() > MAX_PATH_LEN {
            return Err(Failure::new(format_args!(
                "A localDirs entry may have at most {MAX_PATH_LEN} bytes"
            )));
        }
        // One text for every cause, so that a peer learns nothing of paths outside the roots.
        let outside = |cause: io::Error| {
            if is_shortage(&cause) {
                return Failure::overloaded(cause);
            }
            warn!(dir = %Printable(dir), %cause, "refused a directory");
            Failure::new(format_args!(
                "localDirs entry is not under any of the service's local directories: {dir}"
            ))
        };
        let resolved = self.resolve_inside(Path::new(dir)).map_err(outside)?;
        let is_unusable = |obstacle: &&io::Error| match obstacle.kind() {
            ErrorKind::PermissionDenied => true,
            // A root that is a plain file is one more dead disk.
            ErrorKind::NotADirectory => !self.lie_in(&resolved.existing),
            _ => false,
        };
        if let Some(obstacle) = resolved.obstacle.as_ref().filter(is_unusable) {
            return Err(Failure::new(format_args!(
                "localDirs entry cannot be entered by the service: {dir}: {}: {obstacle}",
                resolved.existing.display()
            )));
        }
        let (anchor, anchor_inode) = self.anchor(&resolved);
        let text = |path: &Path| match path.to_str() {
            Some(text) => Ok(text.to_owned()),
            None => Err(outside(ErrorKind::InvalidFilename.into())),
        };
        Ok(Place {
            registered: dir.into(),
            resolved: text(&resolved.path)?,
            anchor: text(anchor)?,
            anchor_inode,
        })
    }

    fn resolve_inside(&self, dir: &Path) -> io::Result<Resolved> {
        // It may have appeared, as a link, since its last check.
        let roots = self.0.iter().filter(|root| dir.starts_with(&root.given));
        let unseen = roots.filter(|root| !root.state.read().is_pinned);
        unseen.for_each(Root::check);
        match Resolved::of(dir)? {
            resolved if self.contain(&resolved.path) => Ok(resolved),
            Resolved { path, .. } => Err(io::Error::other(format!("it leads to {path:?}"))),
        }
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
    fn check(&self) {
        let found = self.look();
        let mut state = self.state.write();
        match &found {
            Ok(()) if state.fault.is_some() => info!(root = ?self.given, "a root is available"),
            Err(error) if state.fault.is_none() => {
                warn!(root = ?self.given, %error, "a root has become unavailable");
            }
            _ => {}
        }
        state.is_pinned |= found.is_ok();
        state.fault = found.err();
    }

    fn look(&self) -> io::Result<()> {
        if !self.state.read().is_pinned {
            let resolved = Resolved::of(&self.given)?.path;
            self.state.write().resolved = resolved;
        }
        let resolved = self.state.read().resolved.clone();
        // The trailing `.` makes a plain file, or one that may not be entered, an error.
        resolved.join(".").metadata()?;
        match resolved.is_symlink() {
            true => Err(io::Error::other("it has become a link")),
            false => Ok(()),
        }
    }
}

/// `PATH_MAX` on Linux.
const MAX_PATH_LEN: usize = 4096;
