use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flintwire_protocol::Printable;
use parking_lot::Mutex;
use tracing::warn;

use crate::disk::{self, Dir};
use crate::{Body, Client, Failure, Handler, Transport};

/// Serves files, jars and directories as streams, under the names that Spark gives them.
///
/// It is a [`Handler`], to run by itself or to pass stream requests to. Clones share what has been
/// added, so more can be added while it serves. Adding looks at the disk, and so blocks briefly; a
/// file is opened anew for each request.
///
/// ```
/// use flintwire_tokio::{Config, FileServer, FileUri, transport};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let scratch = tempfile::tempdir()?;
/// # let copy = scratch.path().join("copy.toml");
/// let files = FileServer::new();
/// let stream_name = files.add_file("Cargo.toml")?;
/// assert_eq!(stream_name, "/files/Cargo.toml");
///
/// let transport = transport(Config::default());
/// let server = transport.listen("127.0.0.1:0", files).await?;
/// let uri = FileUri::new(server.local_addr().into(), &stream_name);
/// transport.download_file(&uri, &copy).await?;
/// assert_eq!(std::fs::read(copy)?, std::fs::read("Cargo.toml")?);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
pub struct FileServer(Arc<Mutex<Registry>>);

/// Both tables are keyed by stream name, without the leading `/`.
#[derive(Debug, Default)]
struct Registry {
    files: HashMap<String, PathBuf>,
    directories: HashMap<String, ServedDir>,
}

#[derive(Debug)]
struct ServedDir {
    dir: Dir,
    serves_hidden_files: bool,
}

enum Location<'a> {
    File(PathBuf),
    Below(Dir, &'a str),
}

impl FileServer {
    /// A server with nothing to serve yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves a file as `/files/<its name>`, and gives that stream name. A name stands for one file:
    /// adding another fails with [`ErrorKind::AlreadyExists`].
    pub fn add_file(&self, path: impl AsRef<Path>) -> io::Result<String> {
        self.add("files", path.as_ref())
    }

    /// The same, as `/jars/<its name>`.
    pub fn add_jar(&self, path: impl AsRef<Path>) -> io::Result<String> {
        self.add("jars", path.as_ref())
    }

    /// Serves each regular file below a directory as `/<name>/<relative path>`, and gives `/<name>`.
    /// Links that stay inside are followed. A name that leads outside, or has a `..`, is not found.
    /// Nor is a hidden file, whose name or whose folder's name starts with a dot.
    ///
    /// Unlike in Spark, `name` may be `files` or `jars`; files that were added singly come first.
    pub fn add_directory(&self, name: &str, path: impl AsRef<Path>) -> io::Result<String> {
        self.add_tree(name, path.as_ref(), false)
    }

    /// The same, but also serves hidden files, such as `.env` and everything in `.git`.
    pub fn add_directory_with_hidden_files(
        &self,
        name: &str,
        path: impl AsRef<Path>,
    ) -> io::Result<String> {
        self.add_tree(name, path.as_ref(), true)
    }

    fn add_tree(&self, name: &str, path: &Path, serves_hidden_files: bool) -> io::Result<String> {
        let name = name.trim_matches('/');
        if name.is_empty() || name.contains('/') {
            return Err(invalid("a directory's name must be one path segment"));
        }
        let dir = Dir::open(path)?;
        let mut registry = self.0.lock();
        let entry = registry.directories.entry(name.into());
        let served = entry.or_insert(ServedDir {
            dir: dir.clone(),
            serves_hidden_files,
        });
        let stream_name = claim(name, served.dir.path(), dir.path())?;
        served.serves_hidden_files = serves_hidden_files;
        Ok(stream_name)
    }

    fn add(&self, prefix: &str, path: &Path) -> io::Result<String> {
        let resolved = path.canonicalize()?;
        if !resolved.is_file() {
            return Err(invalid("not a regular file"));
        }
        let file_name = path.file_name().and_then(|name| name.to_str());
        let file_name = file_name.ok_or_else(|| invalid("the file's name is not UTF-8"))?;
        let name = format!("{prefix}/{file_name}");
        let mut registry = self.0.lock();
        let entry = registry.files.entry(name.clone());
        claim(&name, entry.or_insert(resolved.clone()), &resolved)
    }

    fn locate<'a>(&self, stream_name: &'a str) -> Option<Location<'a>> {
        let name = stream_name.strip_prefix('/').unwrap_or(stream_name);
        let registry = self.0.lock();
        if let Some(path) = registry.files.get(name) {
            return Some(Location::File(path.clone()));
        }
        let (directory, relative) = name.split_once('/')?;
        let served = registry.directories.get(directory)?;
        let is_hidden = (relative.split('/')).any(|part| part.starts_with('.') && part != ".");
        (served.serves_hidden_files || !is_hidden)
            .then(|| Location::Below(served.dir.clone(), relative))
    }

    async fn open(&self, transport: &Transport, stream_name: &str) -> io::Result<Body> {
        match self.locate(stream_name).ok_or(ErrorKind::NotFound)? {
            Location::File(path) => transport.blocking(move || open_regular(&path)).await,
            Location::Below(dir, relative) => {
                let (file, metadata) = dir.open_file(transport, relative.as_ref()).await?;
                Ok(Body::file_range(file, 0..metadata.len()))
            }
        }
    }
}

impl Handler for FileServer {
    async fn stream(&self, peer: &Client, name: &str) -> Result<Body, Failure> {
        let opened = self.open(peer.transport(), name).await;
        opened.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Failure::stream_not_found(name),
            // Spark retries after a close, and takes a failure as final.
            _ if disk::is_shortage(&error) => Failure::overloaded(error),
            _ => {
                warn!(stream = %Printable(name), %error, "cannot open a file");
                Failure::new(format_args!("Stream '{name}' cannot be read: {error}"))
            }
        })
    }
}

/// The stream name for `name`, unless its registered path, `holder`, differs from the one `wanted`.
fn claim(name: &str, holder: &Path, wanted: &Path) -> io::Result<String> {
    if holder == wanted {
        return Ok(format!("/{name}"));
    }
    let text = format!("/{name} already stands for {}", holder.display());
    let text = Printable(&text).to_string();
    Err(io::Error::new(ErrorKind::AlreadyExists, text))
}

/// Checks the type before opening, since opening a FIFO that has taken the file's place would never return.
fn open_regular(path: &Path) -> io::Result<Body> {
    match path.metadata()?.is_file() {
        true => Body::file(File::open(path)?),
        false => Err(ErrorKind::NotFound.into()),
    }
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason)
}
