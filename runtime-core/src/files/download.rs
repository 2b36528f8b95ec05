use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use tempfile::TempPath;

use crate::{Error, FileUri, Incoming, Transport};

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

    /// Writes a download or an upload to `path`, all or nothing, and gives the bytes written.
    /// `progress` is told the count so far.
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
    pub async fn save(
        &self,
        data: Incoming,
        path: impl AsRef<Path>,
        mut progress: impl FnMut(u64),
    ) -> Result<u64, Error> {
        let path = path.as_ref().to_owned();
        // The draft stays with this future, so that a drop removes it even in the middle of a write.
        let (file, draft) = self.on_disk(move || open(path)).await?;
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

        if let Some(draft) = draft {
            if draft.replaces {
                // Or a crash could leave neither the old content nor the new.
                self.on_disk(move || file.sync_data()).await?;
            }
            self.on_disk(move || Ok(draft.path.persist(draft.target)?))
                .await?;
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

/// A file that is removed unless it is moved to `target`.
struct Draft {
    path: TempPath,
    target: PathBuf,
    replaces: bool,
}

fn open(path: PathBuf) -> io::Result<(File, Option<Draft>)> {
    let (target, old) = match path.metadata() {
        Ok(old) if old.is_file() => (path.canonicalize()?, Some(old)),
        Ok(_) => return Ok((File::options().write(true).open(path)?, None)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => match path.read_link() {
            Ok(target) => return open(path.with_file_name(target)),
            Err(_) => (std::path::absolute(path)?, None),
        },
        Err(error) => return Err(error),
    };
    let mut options = File::options();
    options.write(true).create_new(true);
    options.mode(old.as_ref().map_or(0o666, Metadata::mode) & 0o777);
    let (file, path) = tempfile::Builder::new()
        .prefix(".flintwire-")
        .suffix(".part")
        .make_in(target.parent().unwrap_or(&target), |path| {
            options.open(path)
        })?
        .into_parts();
    if let Some(old) = &old {
        // The umask has had its say in the mode above.
        file.set_permissions(PermissionsExt::from_mode(old.mode() & 0o777))?;
    }
    let replaces = old.is_some();
    Ok((
        file,
        Some(Draft {
            path,
            target,
            replaces,
        }),
    ))
}
