//! A session for callers that keep their own queues.

use std::convert::Infallible;
use std::time::Instant;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};

use super::{
    AnswerError, Body, Call, Capacity, ConnectionConfig, Event, Handshake, InboundId,
    MergedBlockMeta, RequestId, SendError, Session, SessionEvent, Stats, Transmit,
};
use crate::wire::{ChunkId, MergedBlockId};

/// A [`Session`] without tokens and without a waiting line, driven in the same way.
///
/// A call that finds no room is refused with [`SendError::Full`]. Requests for chunks and streams
/// are handed out as they arrive, and one-way messages hold no credit, so a caller with queues of
/// its own slows the peer with [`pause_requests`](Self::pause_requests).
///
/// ```
/// use std::time::Instant;
/// use flintwire_protocol::connection::*;
///
/// fn deliver(from: &mut Connection, to: &mut Connection, now: Instant) {
///     while let Some(Transmit::Bytes { segments, .. }) = from.poll_transmit(now) {
///         let written = segments[0].len();
///         to.handle_input(&segments[0][..], now);
///         from.handle_written(written, now);
///     }
/// }
///
/// let now = Instant::now();
/// let mut client = Connection::new(ConnectionConfig::default(), now);
/// let mut server = Connection::new(ConnectionConfig::default(), now);
///
/// let id = client.send_rpc("ping")?;
/// deliver(&mut client, &mut server, now);
/// while let Some(event) = server.poll_event() {
///     if let Event::Request { id, .. } = event {
///         server.respond(id, "pong")?;
///     }
/// }
/// deliver(&mut server, &mut client, now);
///
/// assert_eq!(client.poll_event(), Some(Event::Established));
/// let outcome = Ok(Response::Rpc("pong".into()));
/// assert_eq!(client.poll_event(), Some(Event::Completed { id, outcome }));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Connection<P = Infallible>(Session<(), P>);

/// # Driving
impl<P> Connection<P> {
    /// A connection with no authentication or encryption.
    pub fn new(config: ConnectionConfig, now: Instant) -> Self {
        Self::secured(config, Handshake::default(), now)
    }

    /// A connection that sends and serves nothing else until `handshake` has succeeded.
    pub fn secured(config: ConnectionConfig, handshake: Handshake, now: Instant) -> Self {
        let mut session = Session::secured(config, handshake, now);
        session.inbound.leave_pacing_to_caller();
        Self(session)
    }

    /// See [`Session::handle_input`].
    pub fn handle_input(&mut self, bytes: impl Into<BytesMut>, now: Instant) {
        self.0.handle_input(bytes, now);
    }

    /// See [`Session::handle_eof`].
    pub fn handle_eof(&mut self) {
        self.0.handle_eof();
    }

    /// See [`Session::handle_io_error`].
    pub fn handle_io_error(&mut self, error: &io::Error) {
        self.0.handle_io_error(error);
    }

    /// See [`Session::handle_timeout`].
    pub fn handle_timeout(&mut self, now: Instant) {
        self.0.handle_timeout(now);
    }

    /// See [`Session::handle_written`].
    pub fn handle_written(&mut self, len: usize, now: Instant) {
        self.0.handle_written(len, now);
    }

    /// See [`Session::feed_payload`].
    pub fn feed_payload(&mut self, piece: impl Into<Bytes>) {
        self.0.feed_payload(piece);
    }

    /// See [`Session::fail_payload`].
    pub fn fail_payload(&mut self, error: &io::Error) {
        self.0.fail_payload(error);
    }

    /// See [`Session::close`].
    pub fn close(&mut self) {
        self.0.close();
    }

    /// See [`Session::poll_event`].
    pub fn poll_event(&mut self) -> Option<Event> {
        Some(match self.0.poll_event()? {
            SessionEvent::Established => Event::Established,
            SessionEvent::Request { id, request } => Event::Request { id, request },
            SessionEvent::OneWay { body, .. } => Event::OneWay(body),
            SessionEvent::UploadData { id, data } => Event::UploadData { id, data },
            SessionEvent::UploadEnd { id } => Event::UploadEnd { id },
            SessionEvent::DownloadStart { id, len } => Event::DownloadStart { id, len },
            SessionEvent::DownloadData { id, data } => Event::DownloadData { id, data },
            SessionEvent::Completed { id, outcome, .. } => Event::Completed { id, outcome },
            SessionEvent::Closed(cause) => Event::Closed(cause),
        })
    }

    /// See [`Session::poll_transmit`].
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Transmit<'_, P>> {
        self.0.poll_transmit(now)
    }

    /// See [`Session::poll_timeout`].
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.0.poll_timeout()
    }

    /// See [`Session::wants_read`].
    pub fn wants_read(&self) -> bool {
        self.0.wants_read()
    }

    /// See [`Session::is_quiet`].
    pub fn is_quiet(&self) -> bool {
        self.0.is_quiet()
    }

    /// See [`Session::app_id`].
    pub fn app_id(&self) -> Option<&str> {
        self.0.app_id()
    }

    /// See [`Session::is_encrypted`].
    pub fn is_encrypted(&self) -> bool {
        self.0.is_encrypted()
    }

    /// See [`Session::stats`].
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

/// # Asking
///
/// Messages leave in the order of these calls. Those made during a handshake wait for its end.
impl<P> Connection<P> {
    /// Sends a [`Call::Rpc`].
    pub fn send_rpc(&mut self, body: impl Into<Bytes>) -> Result<RequestId, SendError> {
        self.request(Call::Rpc(body.into()))
    }

    /// Sends a message that is never answered.
    pub fn send_one_way(&mut self, body: impl Into<Bytes>) -> Result<(), SendError> {
        self.check_room()?;
        self.0.send_one_way_now(body.into())
    }

    /// Sends a [`Call::Chunk`].
    pub fn fetch_chunk(&mut self, chunk: ChunkId) -> Result<RequestId, SendError> {
        self.request(Call::Chunk(chunk))
    }

    /// Sends a [`Call::ChunkInPieces`].
    pub fn download_chunk(&mut self, chunk: ChunkId) -> Result<RequestId, SendError> {
        self.request(Call::ChunkInPieces(chunk))
    }

    /// Sends a [`Call::Stream`].
    pub fn download(&mut self, stream_name: impl Into<String>) -> Result<RequestId, SendError> {
        self.request(Call::Stream(stream_name.into()))
    }

    /// Sends a [`Call::Upload`].
    pub fn upload(
        &mut self,
        meta: impl Into<Bytes>,
        data: impl Into<Body<P>>,
    ) -> Result<RequestId, SendError> {
        let (meta, data) = (meta.into(), data.into());
        self.request(Call::Upload { meta, data })
    }

    /// Sends a [`Call::MergedBlockMeta`].
    pub fn fetch_merged_block_meta(
        &mut self,
        block: MergedBlockId,
    ) -> Result<RequestId, SendError> {
        self.request(Call::MergedBlockMeta(block))
    }

    /// See [`Session::set_deadline`].
    pub fn set_deadline(&mut self, id: RequestId, deadline: Instant) {
        self.0.set_deadline(id, deadline);
    }

    /// See [`Session::cancel`].
    pub fn cancel(&mut self, id: RequestId) {
        self.0.cancel(id);
    }

    /// How much more to send. That much is never refused with [`SendError::Full`], whatever arrives
    /// in the meantime. Room returns as output is written and as requests complete.
    ///
    /// It shrinks while the peer's requests pile up, and while this end's own could fill the peer's
    /// [`max_parked_bytes`](ConnectionConfig::max_parked_bytes). Two ends that go by it stay clear
    /// of a deadlock.
    pub fn capacity(&self) -> Capacity {
        self.0.capacity()
    }

    /// Whether the peer's requests are piling up behind those that have been handed out. A caller
    /// that holds answers back until the output has room should send nothing else meanwhile.
    pub fn is_backlogged(&self) -> bool {
        self.0.is_backlogged()
    }

    fn request(&mut self, call: Call<P>) -> Result<RequestId, SendError> {
        if let Call::Chunk(chunk) | Call::ChunkInPieces(chunk) = call
            && self.0.outstanding.awaits_chunk(chunk)
        {
            // Waiting for room would not help, so this comes before `Full`.
            return Err(SendError::DuplicateChunk(chunk));
        }
        self.check_room()?;
        self.0.start(call, (), true)
    }

    fn check_room(&self) -> Result<(), SendError> {
        self.0.check_open()?;
        match self
            .0
            .capacity_within(self.0.config.send_buffer)
            .is_exhausted()
        {
            true => Err(SendError::Full),
            false => Ok(()),
        }
    }
}

/// # Answering
///
/// Requests may be answered in any order. Answers to streams are held until those before them have
/// gone, as the wire demands.
impl<P> Connection<P> {
    /// See [`Session::respond`].
    pub fn respond(&mut self, id: InboundId, body: impl Into<Body<P>>) -> Result<(), AnswerError> {
        self.0.respond(id, body)
    }

    /// See [`Session::respond_merged_block_meta`].
    pub fn respond_merged_block_meta(
        &mut self,
        id: InboundId,
        meta: MergedBlockMeta,
    ) -> Result<(), AnswerError> {
        self.0.respond_merged_block_meta(id, meta)
    }

    /// See [`Session::fail`].
    pub fn fail(&mut self, id: InboundId, error: &str) -> Result<(), AnswerError> {
        self.0.fail(id, error)
    }

    /// Holds back the peer's requests and one-way messages, or lets them through again, for a
    /// caller whose own queues are full. Answers to this end's requests still arrive.
    pub fn pause_requests(&mut self, paused: bool) {
        self.0.paused = paused;
    }
}

impl<P> fmt::Debug for Connection<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.0).finish()
    }
}
