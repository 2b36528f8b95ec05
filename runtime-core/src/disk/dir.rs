use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use super::os;
use crate::Transport;

/// `NONBLOCK` keeps a FIFO from hanging the open; it means nothing for a regular file.
pub(super) const READ_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY);

/// A directory out of which no path leads: not by `..`, an absolute path or a link. Cloning is cheap.
///
/// Links that stay inside are followed. A path that leaves, or that names anything but a regular
/// file, is reported as not found.
///
/// ```
/// use std::io::ErrorKind;
///
/// let dir = flintwire_runtime::Dir::open("src")?;
/// assert!(dir.open_file_blocking("lib.rs").is_ok());
/// assert_eq!(dir.open_file_blocking("../Cargo.toml").unwrap_err().kind(), ErrorKind::NotFound);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Dir(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    handle: File,
    path: PathBuf,
}

impl Dir {
    /// Opens the directory, and holds one descriptor for it. This blocks.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref().canonicalize()?;
        let handle = rustix::fs::open(&path, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())?.into();
        Ok(Self(Arc::new(Inner { handle, path })))
    }

    /// Its absolute path, with no links.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Opens a file below it for reading: at once if the kernel has the path cached, and otherwise on
    /// a blocking thread.
    pub async fn open_file(
        &self,
        transport: &Transport,
        path: impl AsRef<Path>,
    ) -> io::Result<(File, Metadata)> {
        let path = path.as_ref();
        if let Some(Ok(file)) = os::open_beneath(&self.0.handle, path, true) {
            return regular(file);
        }
        let (dir, path) = (self.clone(), path.to_owned());
        transport
            .blocking(move || dir.open_file_blocking(path))
            .await
    }

    /// The same, for a thread that may block.
    pub fn open_file_blocking(&self, path: impl AsRef<Path>) -> io::Result<(File, Metadata)> {
        let path = path.as_ref();
        if path.is_absolute() {
            return Err(io::ErrorKind::NotFound.into());
        }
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
        regular(match os::open_beneath(&self.0.handle, inside, false) {
            Some(opened) => opened?,
            None => self.open_without_links(inside)?,
        })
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
