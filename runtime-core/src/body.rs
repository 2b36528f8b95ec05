use std::fs::File;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use futures::{AsyncRead, AsyncReadExt};

use crate::disk::{self, BodyFile, CachedPrefix};

/// The content of a chunk, a stream or an upload: bytes in memory, a file range or a reader.
///
/// ```
/// use flintwire_runtime::Body;
///
/// let memory = Body::from("four");
/// let file = Body::file_range(std::fs::File::open("Cargo.toml")?, 0..4);
/// let reader = Body::reader(futures::io::repeat(7), 4);
/// assert!([memory, file, reader].iter().all(|body| body.len() == 4));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Body {
    pub(crate) source: Source,
    pub(crate) len: u64,
    pub(crate) guard: Option<Box<dyn Send>>,
}

pub(crate) enum Source {
    Memory(Bytes),
    File {
        file: BodyFile,
        start: u64,
        cached: Option<CachedPrefix>,
    },
    Reader(Pin<Box<dyn AsyncRead + Send>>),
}

impl Body {
    /// A whole file, at the length it has now.
    pub fn file(file: impl Into<Arc<File>>) -> io::Result<Self> {
        let file = file.into();
        let metadata = file.metadata()?;
        match metadata.is_file() {
            true => Ok(Self::file_range(file, 0..metadata.len())),
            false => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "not a regular file",
            )),
        }
    }

    /// Part of a file. If the file is too short when it is about to be sent, that one request fails.
    ///
    /// The file's own position is not used, so any number of bodies can share it.
    pub fn file_range(file: impl Into<Arc<File>>, range: Range<u64>) -> Self {
        Self {
            source: Source::File {
                file: BodyFile::new(file.into()),
                start: range.start,
                cached: None,
            },
            len: range.end.saturating_sub(range.start),
            guard: None,
        }
    }

    /// The first `len` bytes of `reader`.
    ///
    /// The length goes on the wire first and nothing can interrupt the data, so a slow reader holds
    /// up the connection, and one that fails or ends early closes it.
    pub fn reader(reader: impl AsyncRead + Send + 'static, len: u64) -> Self {
        Self {
            source: Source::Reader(Box::pin(reader)),
            len,
            guard: None,
        }
    }

    /// Has `guard` dropped once the last byte is written or in the send buffer, or the body is given
    /// up. Its `drop` must be quick, and must not use the connection.
    #[must_use]
    pub fn keep_until_sent(mut self, guard: impl Send + 'static) -> Self {
        self.guard = Some(Box::new((self.guard.take(), guard)));
        self
    }

    /// Its content, for testing a handler without a connection. Reading a file blocks.
    pub async fn into_bytes(self) -> io::Result<Bytes> {
        let mut content = Vec::new();
        match self.source {
            Source::Memory(bytes) => return Ok(bytes),
            Source::File { file, start, .. } => {
                disk::check_range(file.get(), start, self.len)?;
                return disk::finish_read(file.get(), start, vec![0; self.len as usize], 0);
            }
            Source::Reader(reader) => reader.take(self.len).read_to_end(&mut content).await?,
        };
        match content.len() as u64 == self.len {
            true => Ok(content.into()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether its length is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<B: Into<Bytes>> From<B> for Body {
    fn from(bytes: B) -> Self {
        let bytes = bytes.into();
        Self {
            len: bytes.len() as u64,
            source: Source::Memory(bytes),
            guard: None,
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body")
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}
