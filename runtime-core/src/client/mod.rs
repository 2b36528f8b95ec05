//! The handle through which callers use a connection.

mod forget;
mod outcomes;
mod response;
mod shared;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use flintwire_protocol::connection::{Call, SendError};

pub(crate) use self::outcomes::{Answer, Caller, Wakeups};
pub use self::response::ResponseFuture;
pub use self::shared::ConnectionId;
pub(crate) use self::shared::{
    ConnectionGuard, HoldOpen, Identity, SharedConnection, SleepingDriver,
};
use crate::payload::PayloadToken;
use crate::{Body, ChunkId, Error, Incoming, MergedBlockId, MergedBlockMeta, Stats, Transport};

/// Makes requests on one connection, from either end. Cloning is cheap.
///
/// A request is queued by the call itself, so requests leave in the order of the calls however their
/// futures are polled. When the connection is short of room they wait in line. Dropping
/// a future withdraws a request that is waiting; the wire cannot recall one that has gone, so its
/// answer is discarded. [`send`](Self::send) differs a little.
///
/// A connection that was dialled closes once the client that it gave and all its clones are dropped
/// and nothing is under way. The client that a [`Handler`](crate::Handler) gets does not keep it open.
///
/// ```
/// # use flintwire_tokio::*;
/// # use std::time::Duration;
/// # struct Files;
/// # impl Handler for Files {
/// #     async fn stream(&self, _: &Client, _: &str) -> Result<Body, Failure> { Ok("text".into()) }
/// # }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let transport = transport(Config::default());
/// # let server = transport.listen("127.0.0.1:0", Files).await?;
/// let client = transport.connect(server.local_addr()).await?;
/// let mut data = client.with_timeout(Duration::from_secs(60)).download("/files/a.txt").await?;
/// while let Some(piece) = data.next_piece().await? {
///     println!("{} of {} bytes", piece.len(), data.len());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<SharedConnection>,
    timeout: Option<Duration>,
    owner: Option<Arc<Owner>>,
}

/// Stops the connection when the last client that owns it has gone.
struct Owner(Arc<SharedConnection>);

/// # Requests
impl Client {
    /// Sends an RPC, and gives the body of its answer.
    pub fn rpc(&self, body: impl Into<Bytes>) -> ResponseFuture<Bytes> {
        self.rpc_within(body.into(), self.timeout)
    }

    /// Sends a message that is never answered. Success means that it is queued, not that it has
    /// arrived; [`shutdown`](Self::shutdown) waits until the peer has read it.
    ///
    /// Dropping the future withdraws the message only if it found the
    /// [send buffer](crate::ConnectionConfig::send_buffer) full, whether the connection is open or
    /// still connecting. To send and not wait, use [`send_and_forget`](Self::send_and_forget).
    pub fn send(&self, body: impl Into<Bytes>) -> ResponseFuture<()> {
        self.send_within(body.into(), self.timeout)
    }

    /// Sends a message that is not answered, and logs a failure. Nothing slows the caller down, so
    /// messages take memory for as long as the peer is slower.
    pub fn send_and_forget(&self, body: impl Into<Bytes>) {
        self.transport().forget(self.send(body));
    }

    /// Fetches a chunk whole.
    ///
    /// A chunk stream belongs to its connection, so use the client whose RPC opened the stream.
    pub fn fetch_chunk(&self, chunk: ChunkId) -> ResponseFuture<Bytes> {
        self.submit(Call::Chunk(chunk), bytes)
    }

    /// Fetches a chunk of any size piece by piece. The future resolves when it starts to arrive.
    pub fn download_chunk(&self, chunk: ChunkId) -> ResponseFuture<Incoming> {
        self.submit(Call::ChunkInPieces(chunk), data)
    }

    /// Downloads a named stream. The future resolves when it starts to arrive.
    pub fn download(&self, stream_name: impl Into<String>) -> ResponseFuture<Incoming> {
        self.submit(Call::Stream(stream_name.into()), data)
    }

    /// Uploads `data`, described by `meta`, and gives the body of the answer.
    ///
    /// The wire cannot abort an upload: once queued, all of it is sent, even if the request ends first.
    pub fn upload(&self, meta: impl Into<Bytes>, data: impl Into<Body>) -> ResponseFuture<Bytes> {
        let meta = meta.into();
        match data.into().check(self.transport()) {
            Ok(data) => self.submit(Call::Upload { meta, data }, bytes),
            Err(error) => ResponseFuture::ready(Err(Error::File((&error).into())), bytes),
        }
    }

    /// Asks which chunks a push-merged shuffle block has.
    pub fn fetch_merged_block_meta(&self, block: MergedBlockId) -> ResponseFuture<MergedBlockMeta> {
        self.submit(Call::MergedBlockMeta(block), |answer| match answer {
            Answer::MergedBlockMeta(meta) => Some(meta),
            _ => None,
        })
    }

    /// A client for the same connection whose requests each fail with [`Error::TimedOut`] after
    /// `timeout`. It runs from the call to the last byte of the answer, so it covers connecting and
    /// waiting for room. Without one, only the connection's idle timeout applies.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self.clone()
        }
    }

    pub(crate) fn rpc_within(
        &self,
        body: Bytes,
        timeout: Option<Duration>,
    ) -> ResponseFuture<Bytes> {
        ResponseFuture::submit(&self.shared, Call::Rpc(body), timeout, bytes)
    }

    pub(crate) fn urgent_rpc_within(
        &self,
        body: Bytes,
        timeout: Duration,
    ) -> ResponseFuture<Bytes> {
        self.with_timeout(timeout)
            .submit(Call::UrgentRpc(body), bytes)
    }

    pub(crate) fn send_within(&self, body: Bytes, timeout: Option<Duration>) -> ResponseFuture<()> {
        match (self.shared).with_session(|session| session.try_send_one_way(body.clone())) {
            Err(Error::NotSent(SendError::Full)) => {
                ResponseFuture::submit(&self.shared, Call::OneWay(body), timeout, |_| Some(()))
            }
            outcome => ResponseFuture::ready(outcome, |_| Some(())),
        }
    }

    fn submit<T>(
        &self,
        call: Call<PayloadToken>,
        extract: fn(Answer) -> Option<T>,
    ) -> ResponseFuture<T> {
        ResponseFuture::submit(&self.shared, call, self.timeout, extract)
    }
}

/// # The connection
impl Client {
    /// Waits until the connection has been established, or has failed to be.
    pub async fn ready(&self) -> Result<(), Error> {
        self.shared.ready().await
    }

    /// Closes once nothing is under way in either direction and the peer has read every one-way
    /// message, or after `grace`, and waits for that.
    ///
    /// A handler must not await this for its own connection, which would be waiting for the handler.
    pub async fn shutdown(&self, grace: Duration) {
        self.shared.stop(self.transport().now().checked_add(grace));
        self.closed().await;
    }

    /// Closes without waiting. Whatever is under way fails, and handlers that are still running are
    /// dropped. The connection's task does that, so it is certain only once [`Self::closed`] returns.
    pub fn close(&self) {
        self.shared.stop(Some(self.transport().now()));
    }

    /// Waits until the connection has ended, and says why.
    pub async fn closed(&self) -> Error {
        self.shared.released().await
    }

    /// Whether the connection has ended, or has failed to open.
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }

    /// Lets the handler work on up to `count` of this peer's chunk and stream requests at once: see
    /// [`Session::allow_concurrent_chunks`](crate::protocol::connection::Session::allow_concurrent_chunks).
    pub fn allow_concurrent_chunks(&self, count: usize) {
        (self.shared).update(|state| state.session.allow_concurrent_chunks(count));
    }

    /// Which connection this is.
    pub fn id(&self) -> ConnectionId {
        self.shared.id
    }

    /// The other end of the socket; `None` before it is connected, or if the stream is the caller's.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.shared.peer_addr.get().copied()
    }

    /// The application id that the connection authenticated as, if it did.
    pub fn app_id(&self) -> Option<&str> {
        self.shared.identity.get()?.app_id.as_deref()
    }

    /// Whether the connection has been established under AES or TLS.
    pub fn is_encrypted(&self) -> bool {
        self.shared
            .identity
            .get()
            .is_some_and(|identity| identity.is_encrypted)
    }

    /// The connection's counters.
    pub fn stats(&self) -> Stats {
        self.shared.lock().session.stats()
    }

    /// When the connection last read from its peer, or else when it was made, by
    /// [`Transport::now`]. Every request that a handler has seen was sent before then.
    pub fn last_heard(&self) -> Instant {
        self.shared.lock().session.last_heard()
    }

    /// The transport that made the connection.
    pub fn transport(&self) -> &Transport {
        &self.shared.transport
    }

    pub(crate) fn new(transport: Transport) -> Self {
        Self {
            shared: Arc::new(SharedConnection::new(transport)),
            timeout: None,
            owner: None,
        }
    }

    /// Makes the connection close when this client and its clones have gone.
    pub(crate) fn owning(mut self) -> Self {
        self.owner = Some(Arc::new(Owner(self.shared.clone())));
        self
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("id", &self.id())
            .field("peer_addr", &self.peer_addr())
            .finish_non_exhaustive()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.stop(None);
    }
}

fn bytes(answer: Answer) -> Option<Bytes> {
    match answer {
        Answer::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

fn data(answer: Answer) -> Option<Incoming> {
    match answer {
        Answer::Data(data) => Some(data),
        _ => None,
    }
}
