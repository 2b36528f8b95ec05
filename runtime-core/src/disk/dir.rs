use std::fs::{File, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use super::os;
use crate::Transport;

/// `NONBLOCK` keeps a FIFO from hanging the open; it means nothing for a regular file.
const READ_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);

/// A directory out of which no path leads: not by `..`, an absolute path or a link. Cloning is cheap.
///
/// Links that stay inside are followed. A path that leaves, that has a `..`, or that names anything
/// but a regular file, is reported as not found.
#[derive(Debug, Clone)]
pub(crate) struct Dir(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    handle: File,
    path: PathBuf,
}

impl Dir {
    /// Opens the directory, and holds one descriptor for it. This blocks.
    pub(crate) fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref().canonicalize()?;
        let handle = rustix::fs::open(&path, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?.into();
        Ok(Self(Arc::new(Inner { handle, path })))
    }

    /// Its absolute path, with no links.
    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    /// Opens a file below it for reading: at once if the kernel has the path cached, and otherwise on
    /// a blocking thread.
    pub(crate) async fn open_file(
        &self,
        transport: &Transport,
        path: &Path,
    ) -> io::Result<(File, Metadata)> {
        // Even a path that came back inside would tell which directories exist outside.
        let descends = |step| matches!(step, Component::Normal(_) | Component::CurDir);
        if !path.components().all(descends) {
            return Err(io::ErrorKind::NotFound.into());
        }
        if let Some(Ok(file)) = os::open_beneath(&self.0.handle, path, READ_FLAGS, true) {
            return regular(file);
        }
        let (dir, path) = (self.clone(), path.to_owned());
        transport
            .blocking(move || dir.resolve_and_open(&path))
            .await
    }

    fn resolve_and_open(&self, path: &Path) -> io::Result<(File, Metadata)> {
        // Any error but absence would tell a peer about the world outside.
        let resolved = self
            .0
            .path
            .join(path)
            .canonicalize()
            .map_err(|_| io::ErrorKind::NotFound)?;
        let inside = resolved
            .strip_prefix(&self.0.path)
            .map_err(|_| io::ErrorKind::NotFound)?;
        regular(
            match os::open_beneath(&self.0.handle, inside, READ_FLAGS, false) {
                Some(opened) => opened?,
                None => self.open_without_links(inside)?,
            },
        )
    }

    /// Walks a step at a time, so that a link put in place since `path` was resolved is refused.
    fn open_without_links(&self, path: &Path) -> io::Result<File> {
        path.iter()
            .try_fold(self.0.handle.try_clone()?, |parent, name| {
                Ok(
                    rustix::fs::openat(parent, name, READ_FLAGS | OFlags::NOFOLLOW, Mode::empty())?
                        .into(),
                )
            })
    }
}

fn regular(file: File) -> io::Result<(File, Metadata)> {
    let metadata = file.metadata()?;
    match metadata.is_file() {
        true => Ok((file, metadata)),
        false => Err(io::ErrorKind::NotFound.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_portable_walk_opens_files_and_refuses_links() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("real")).unwrap();
        std::fs::write(root.path().join("real/file"), "content").unwrap();
        symlink("real", root.path().join("link")).unwrap();
        let dir = Dir::open(root.path()).unwrap();

        let file = dir.open_without_links(Path::new("real/file")).unwrap();
        assert_eq!(io::read_to_string(file).unwrap(), "content");
        assert!(dir.open_without_links(Path::new("link/file")).is_err());
    }
}
