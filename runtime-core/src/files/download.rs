use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flintwire_protocol::Printable;
use futures::{Stream, StreamExt};
use tempfile::TempPath;

use crate::{Bytes, Error, FileUri, Incoming, Transport};

/// How many pieces that have already arrived may share one trip to a blocking thread.
const PIECES_PER_WRITE: usize = 8;

/// # Downloads
impl Transport {
    /// Fetches `uri` over a connection of its own, [`save`](Self::save)s it as `path`, and gives its
    /// length. See [`FileServer`](crate::FileServer) for an example.
    pub async fn download_file(&self, uri: &FileUri, path: impl AsRef<Path>) -> Result<u64, Error> {
        let client = self.connect(uri.address()).await?;
        let data = client.download(uri.stream_name()).await?;
        self.save(data, path, |_| {}).await
    }

    /// Writes a download, an upload or any other stream to `path`, all or nothing, and gives the
    /// bytes written. `progress` is told the count so far.
    ///
    /// The data goes to a hidden file beside `path`, which takes its place once complete and is
    /// removed if the transfer fails or the future is dropped. A file that is replaced passes on its
    /// permissions, and a link is followed. A device or a pipe is simply written to.
    ///
    /// ```
    /// use flintwire_tokio::{Bytes, Client, Failure, Handler, Incoming};
    ///
    /// struct Inbox;
    ///
    /// impl Handler for Inbox {
    ///     async fn upload(&self, peer: &Client, _: Bytes, data: Incoming) -> Result<Bytes, Failure> {
    ///         let len = peer.transport().save(data, "latest.bin", |_| {}).await?;
    ///         Ok(format!("saved {len} bytes").into())
    ///     }
    /// }
    /// ```
    pub async fn save<E: From<Error>>(
        &self,
        data: impl Stream<Item = Result<Bytes, E>> + Unpin,
        path: impl AsRef<Path>,
        progress: impl FnMut(u64),
    ) -> Result<u64, E> {
        let path = path.as_ref().to_owned();
        self.write(data, move || open_to_replace(path), progress)
            .await
    }

    /// Like [`save`](Self::save), but fails with [`AlreadyExists`](io::ErrorKind::AlreadyExists) if
    /// anything is at `path`, or appears there during the transfer. Only a named pipe that this
    /// user owns is written to. Use this when the file's name comes from the peer or from a URI.
    pub async fn save_new(
        &self,
        data: Incoming,
        path: impl AsRef<Path>,
        progress: impl FnMut(u64),
    ) -> Result<u64, Error> {
        let path = path.as_ref().to_owned();
        self.write(data, move || open_new(&path), progress).await
    }

    async fn write<E: From<Error>>(
        &self,
        data: impl Stream<Item = Result<Bytes, E>> + Unpin,
        open: impl FnOnce() -> io::Result<Destination> + Send + 'static,
        mut progress: impl FnMut(u64),
    ) -> Result<u64, E> {
        // This future owns the partial file, so that a drop removes it even during a write.
        let (file, partial) = self.on_disk(open).await?;
        let file = Arc::new(file);

        let mut written = 0;
        let mut batches = data.ready_chunks(PIECES_PER_WRITE);
        while let Some(batch) = batches.next().await {
            let pieces = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
            written += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
            let file = file.clone();
            self.on_disk(move || {
                pieces
                    .iter()
                    .try_for_each(|piece| (&*file).write_all(piece))
            })
            .await?;
            progress(written);
        }

        if let Some(partial) = partial {
            // Or a power cut could leave a short file under the final name.
            self.on_disk(move || file.sync_data()).await?;
            self.on_disk(move || partial.rename()).await?;
        }
        Ok(written)
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let result = self.blocking(job).await;
        result.map_err(|error| Error::File((&error).into()))
    }
}

/// The file to write to. Only a device or a pipe has no [`PartialFile`].
type Destination = (File, Option<PartialFile>);

/// A hidden file that is removed unless it is renamed to `target`.
struct PartialFile {
    path: TempPath,
    target: PathBuf,
    may_replace: bool,
}

impl PartialFile {
    fn create(target: PathBuf, mode: u32, may_replace: bool) -> io::Result<Destination> {
        let mut options = File::options();
        options.write(true).create_new(true).mode(mode);
        let (file, path) = tempfile::Builder::new()
            .prefix(".flintwire-")
            .suffix(".part")
            .make_in(target.parent().unwrap_or(&target), |path| {
                options.open(path)
            })?
            .into_parts();
        Ok((
            file,
            Some(Self {
                path,
                target,
                may_replace,
            }),
        ))
    }

    fn rename(self) -> io::Result<()> {
        let renamed = match self.may_replace {
            true => self.path.persist(&self.target),
            false => self.path.persist_noclobber(&self.target),
        };
        renamed.map_err(|failure| match failure.error.kind() {
            io::ErrorKind::AlreadyExists => already_exists(&self.target),
            _ => failure.error,
        })
    }
}

fn open_new(path: &Path) -> io::Result<Destination> {
    let target = std::path::absolute(path)?;
    let is_own_pipe = |found: Metadata| {
        found.file_type().is_fifo() && found.uid() == rustix::process::geteuid().as_raw()
    };
    match target.symlink_metadata().map(is_own_pipe) {
        // A file that appears from now on is protected by the rename.
        Err(_) => PartialFile::create(target, 0o666, false),
        Ok(false) => Err(already_exists(&target)),
        Ok(true) => {
            let pipe = File::options().write(true).open(&target)?;
            // Something else may have taken the pipe's place before it was opened.
            match is_own_pipe(pipe.metadata()?) {
                true => Ok((pipe, None)),
                false => Err(already_exists(&target)),
            }
        }
    }
}

fn open_to_replace(path: PathBuf) -> io::Result<Destination> {
    match path.metadata() {
        Ok(old) if old.is_file() => {
            let mode = old.mode() & 0o777;
            let (file, partial) = PartialFile::create(path.canonicalize()?, mode, true)?;
            // The umask may have removed bits from the mode.
            file.set_permissions(PermissionsExt::from_mode(mode))?;
            Ok((file, partial))
        }
        Ok(_) => Ok((File::options().write(true).open(path)?, None)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => match path.read_link() {
            Ok(target) => open_to_replace(path.with_file_name(target)),
            Err(_) => PartialFile::create(std::path::absolute(path)?, 0o666, true),
        },
        Err(error) => Err(error),
    }
}

fn already_exists(path: &Path) -> io::Error {
    let text = format!("{} already exists", Printable(&path.to_string_lossy()));
    io::Error::new(io::ErrorKind::AlreadyExists, text)
}
