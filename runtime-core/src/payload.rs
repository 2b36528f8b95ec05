//! Bodies that are produced while they are sent.

use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flintwire_protocol::connection::Body as SessionBody;
use futures::future::BoxFuture;
use futures::{AsyncRead, FutureExt};

use crate::body::Source;
use crate::disk::{self, BodyFile, CachedPrefix, ReadQueue, os};
use crate::runtime::Socket;
use crate::{Body, Transport};

/// Up to this size, a copy into the batch costs less than system calls of the range's own.
const BATCH_UP_TO: u64 = 64 * 1024;

/// How much of a file is read into memory at a time.
const FILE_PIECE: u64 = 256 * 1024;

/// How much is read from a reader at a time.
const READER_PIECE: u64 = 64 * 1024;

/// How much one `sendfile` may move, which bounds how long a connection keeps its thread.
const SENDFILE_WINDOW: u64 = 1 << 20;

/// How much a thread brings into the page cache at a time, while a range is being sent.
const FILL_WINDOW: u64 = 4 << 20;

/// The same before it is sent, when many ranges may be waiting.
const PRELOAD_WINDOW: u64 = 1 << 20;

/// What a session holds of a payload. It may be dropped under the session's lock and on the event
/// loop, so it leaves the dropping of a user's reader, and of a deleted file, to others.
pub(crate) struct PayloadToken(Option<Box<(Payload, Transport, Guard)>>);

/// See [`Body::keep_until_sent`].
type Guard = Option<Box<dyn Send>>;

enum Payload {
    File(FileRange),
    Reader {
        reader: Pin<Box<dyn AsyncRead + Send>>,
        buffer: Vec<u8>,
    },
}

struct FileRange {
    file: BodyFile,
    start: u64,
    cached: Option<CachedPrefix>,
    sendfile_works: bool,
    filling: Option<BoxFuture<'static, io::Result<u64>>>,
    reading: Option<BoxFuture<'static, io::Result<Bytes>>>,
}

/// How a payload moved on.
pub(crate) enum Produced {
    Written(usize),
    Read(Bytes),
}

impl Produced {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Written(len) => *len,
            Self::Read(piece) => piece.len(),
        }
    }
}

/// # Reading ahead
///
/// A connection reads a file range just before it sends it, and waits for the disk then. A handler
/// that knows what will be asked for next can have that done earlier, on threads of its own.
impl Body {
    /// Reads a file range of up to 64 KiB into memory, or the first MiB of a longer one into the
    /// page cache. This blocks. Any other body is left as it is.
    pub fn preload(&mut self) -> io::Result<()> {
        let Source::File {
            file,
            start,
            cached,
        } = &mut self.source
        else {
            return Ok(());
        };
        if self.len <= BATCH_UP_TO {
            let buffer = vec![0; self.len as usize];
            self.source = Source::Memory(disk::finish_read(file.get(), *start, buffer, 0)?);
        } else {
            let filled =
                disk::fill_cache_or_fail(file.get(), *start, self.len.min(PRELOAD_WINDOW))?;
            *cached = Some(CachedPrefix::new(filled));
        }
        Ok(())
    }

    /// Like [`preload`](Self::preload), but gives `false` if that might have to wait for a disk. A
    /// file system that cannot tell, such as overlayfs, always might.
    pub fn try_preload(&mut self) -> bool {
        let Source::File {
            file,
            start,
            cached,
        } = &mut self.source
        else {
            return true;
        };
        let Some(file) = file.on_event_loop() else {
            return false;
        };
        if self.len > BATCH_UP_TO {
            let len = self.len.min(SENDFILE_WINDOW);
            *cached = disk::looks_cached(file, *start, len).then(|| CachedPrefix::new(len));
            return cached.is_some();
        }
        let mut buffer = vec![0; self.len as usize];
        let is_cached = os::read_cached(file, &mut buffer, *start) == buffer.len();
        if is_cached {
            self.source = Source::Memory(buffer.into());
        }
        is_cached
    }

    /// Has whatever of a file range still needs a disk read in `queue`, and not on the runtime's
    /// blocking threads. Any other body is left as it is.
    pub fn read_on(&mut self, queue: &Arc<impl ReadQueue + 'static>) {
        if let Source::File { file, .. } = &mut self.source {
            file.queue = Some(queue.clone());
        }
    }

    /// Reads a small file range now, so that it joins the batch.
    pub(crate) async fn load(self, transport: &Transport) -> io::Result<SessionBody<PayloadToken>> {
        match self.source {
            Source::File { file, start, .. } if self.len <= BATCH_UP_TO => {
                let read = transport.read_file(&file, start, self.len as usize).await;
                file.close(transport);
                read.map(|bytes| guarded(bytes, self.guard))
            }
            _ => self.check(transport),
        }
    }

    /// A file must be known to be long enough before its header goes: after that, only a close is left.
    pub(crate) fn check(self, transport: &Transport) -> io::Result<SessionBody<PayloadToken>> {
        let payload = match self.source {
            Source::Memory(bytes) => return Ok(guarded(bytes, self.guard)),
            Source::File {
                file,
                start,
                cached,
            } => {
                if let Some(file) = file.on_event_loop() {
                    disk::check_range(file, start, self.len)?;
                }
                Payload::File(FileRange {
                    file,
                    start,
                    cached,
                    sendfile_works: true,
                    filling: None,
                    reading: None,
                })
            }
            Source::Reader(reader) => Payload::Reader {
                reader,
                buffer: Vec::new(),
            },
        };
        Ok(SessionBody::Payload {
            token: PayloadToken(Some(Box::new((payload, transport.clone(), self.guard)))),
            len: self.len,
        })
    }
}

fn guarded(bytes: Bytes, guard: Guard) -> SessionBody<PayloadToken> {
    struct Guarded {
        bytes: Bytes,
        _guard: Guard,
    }

    impl AsRef<[u8]> for Guarded {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    SessionBody::Bytes(match guard {
        None => bytes,
        _guard => Bytes::from_owner(Guarded { bytes, _guard }),
    })
}

impl PayloadToken {
    /// Moves the payload out of the session, to be produced without its lock. Only the first call
    /// finds it.
    pub(crate) fn take(&mut self) -> Option<Self> {
        self.0.take().map(|payload| Self(Some(payload)))
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self.0.as_deref(), Some((Payload::File(_), ..)))
    }

    /// Produces some of the `remaining` bytes from `offset`: straight into `socket`, if there is one
    /// and that can be done. An error is the payload's own, never the socket's.
    pub(crate) fn poll_produce(
        &mut self,
        cx: &mut Context<'_>,
        socket: Option<&mut dyn Socket>,
        (offset, remaining): (u64, u64),
    ) -> Poll<io::Result<Produced>> {
        let (payload, transport, _) = &mut **self.0.as_mut().expect("the driver has taken it");
        match payload {
            Payload::File(range) => {
                match socket.and_then(|socket| {
                    range.poll_sendfile(cx, transport, socket, (offset, remaining))
                }) {
                    Some(sent) => sent.map(|len| Ok(Produced::Written(len))),
                    None => range
                        .poll_read(cx, transport, offset, remaining)
                        .map_ok(Produced::Read),
                }
            }
            Payload::Reader { reader, buffer } => {
                buffer.resize(remaining.min(READER_PIECE) as usize, 0);
                let read = catch_unwind(AssertUnwindSafe(|| reader.as_mut().poll_read(cx, buffer)))
                    .map_err(|_| io::Error::other("the reader panicked"))?;
                Poll::Ready(match ready!(read)? {
                    0 => Err(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        format!("the reader ended {remaining} bytes early"),
                    )),
                    len => Ok(Produced::Read(Bytes::copy_from_slice(&buffer[..len]))),
                })
            }
        }
    }
}

impl Drop for PayloadToken {
    fn drop(&mut self) {
        match self.0.take().map(|boxed| *boxed) {
            Some((Payload::File(range), transport, _)) => {
                drop((range.filling, range.reading));
                range.file.close(&transport);
            }
            Some((reader, transport, _)) => transport.spawn(async move { drop(reader) }),
            None => {}
        }
    }
}

impl FileRange {
    /// `None` leaves this piece to [`Self::poll_read`].
    fn poll_sendfile(
        &mut self,
        cx: &mut Context<'_>,
        transport: &Transport,
        socket: &mut dyn Socket,
        (offset, remaining): (u64, u64),
    ) -> Option<Poll<usize>> {
        let needs_queue = self.filling.is_none() && self.file.on_event_loop().is_none();
        if !self.sendfile_works || self.reading.is_some() || needs_queue {
            return None;
        }
        let len = match self.poll_cached(cx, transport, offset, remaining) {
            Poll::Ready(0) => {
                self.sendfile_works = false;
                return None;
            }
            Poll::Ready(cached) => cached.min(SENDFILE_WINDOW) as usize,
            Poll::Pending => return Some(Poll::Pending),
        };
        match socket.poll_write_fd(cx, &mut |fd| {
            os::sendfile(fd, self.file.get(), self.start + offset, len)
        }) {
            Some(Poll::Pending) => Some(Poll::Pending),
            Some(Poll::Ready(Ok(sent @ 1..))) => Some(Poll::Ready(sent)),
            // A read and a write will tell whether it is the file or the socket that is at fault.
            _ => {
                self.sendfile_works = false;
                None
            }
        }
    }

    /// How many bytes from `offset` are in the page cache. Zero if none can be brought there.
    fn poll_cached(
        &mut self,
        cx: &mut Context<'_>,
        transport: &Transport,
        offset: u64,
        remaining: u64,
    ) -> Poll<u64> {
        if let Some(len) = self.cached.and_then(|cached| cached.after(offset)) {
            return Poll::Ready(len);
        }
        let (start, mut len) = (self.start + offset, remaining.min(SENDFILE_WINDOW));
        if self.filling.is_some() || !disk::looks_cached(self.file.get(), start, len) {
            let filling = self.filling.get_or_insert_with(|| {
                let (file, len) = (self.file.clone(), remaining.min(FILL_WINDOW));
                let fill = move |file: &File| os::fill_cache(file, start, len);
                file.blocking(transport.clone(), fill).boxed()
            });
            len = ready!(filling.poll_unpin(cx)).unwrap_or(0);
            self.filling = None;
        }
        self.cached = Some(CachedPrefix::new(offset + len));
        Poll::Ready(len)
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        transport: &Transport,
        offset: u64,
        remaining: u64,
    ) -> Poll<io::Result<Bytes>> {
        let (start, len) = (self.start + offset, remaining.min(FILE_PIECE) as usize);
        let known_cached = self.cached.and_then(|cached| cached.after(offset));
        if self.reading.is_none()
            && let Some(file) = self.file.on_event_loop()
            && (known_cached >= Some(len as u64) || disk::looks_cached(file, start, len as u64))
            && let Some(piece) = disk::read_unzeroed(file, start, len)
        {
            return Poll::Ready(Ok(piece));
        }
        let reading = self.reading.get_or_insert_with(|| {
            let (transport, file) = (transport.clone(), self.file.clone());
            async move { transport.read_file(&file, start, len).await }.boxed()
        });
        let piece = ready!(reading.poll_unpin(cx));
        self.reading = None;
        Poll::Ready(piece)
    }
}
