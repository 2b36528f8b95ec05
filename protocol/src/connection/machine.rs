//! The state of a connection, and the calls that drive it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Instant;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};

use super::gate::Gate;
use super::idle::{IdleTimer, Watch};
use super::inbound::Inbound;
use super::input::Input;
use super::output::{Origin, Outgoing, Output};
use super::outstanding::Outstanding;
use super::receive::Pace;
use super::seam::Cipher;
use super::{ConnectionConfig, ConnectionError, Event, Handshake, Stats, Transmit};

/// Either end of a connection, as a state machine that does no IO and reads no clock.
///
/// Both ends ask and answer. To drive one, repeat these steps:
///
/// 1. Take every event from [`poll_event`](Self::poll_event).
/// 2. Write what [`poll_transmit`](Self::poll_transmit) yields, and report it with
///    [`handle_written`](Self::handle_written). Writing makes room for more events, so go back to
///    step 1 if anything was written.
/// 3. Wait until the socket is readable (only if [`wants_read`](Self::wants_read)), or writable
///    (if output is left), or the time is [`poll_timeout`](Self::poll_timeout).
/// 4. Call [`handle_input`](Self::handle_input), [`handle_eof`](Self::handle_eof) or
///    [`handle_timeout`](Self::handle_timeout).
///
/// A call that comes late or out of order delays things, and never corrupts them. `P` is the
/// caller's token for a [payload](super::Body::Payload); leave it out if every body is in memory.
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
pub struct Connection<P = Infallible> {
    pub(super) config: ConnectionConfig,
    pub(super) gate: Gate,
    pub(super) cipher: Option<Box<dyn Cipher>>,
    pub(super) input: Input,
    pub(super) output: Output<P>,
    pub(super) outstanding: Outstanding,
    pub(super) inbound: Inbound<P>,
    pub(super) events: VecDeque<Event>,
    /// Whether the data being decoded belongs to an upload, not to an answer.
    pub(super) receiving_upload: bool,
    pub(super) paused: bool,
    pub(super) totals: Stats,
    pub(super) closed: Option<ConnectionError>,
    idle: IdleTimer,
}

/// # Driving
impl<P> Connection<P> {
    /// A connection with no authentication or encryption.
    pub fn new(config: ConnectionConfig, now: Instant) -> Self {
        Self::secured(config, Handshake::default(), now)
    }

    /// A connection that sends and serves nothing else until `handshake` has succeeded.
    pub fn secured(config: ConnectionConfig, handshake: Handshake, now: Instant) -> Self {
        let deadline = config
            .handshake_timeout
            .and_then(|timeout| now.checked_add(timeout));
        let gate = Gate::new(handshake.authenticator, deadline);
        let mut connection = Self {
            input: Input::new(gate.initial_limits().unwrap_or(config.frame_limits)),
            idle: IdleTimer::new(config.idle_timeout, now),
            config,
            gate,
            cipher: handshake.cipher,
            output: Output::new(),
            outstanding: Outstanding::default(),
            inbound: Inbound::new(),
            events: VecDeque::new(),
            receiving_upload: false,
            paused: false,
            totals: Stats::default(),
            closed: None,
        };
        if let Err(error) = connection.advance_handshake() {
            connection.end(error.into());
        }
        connection.idle.restart(connection.watch(), now);
        connection
    }

    /// Takes bytes from the peer. A slice is copied; a [`BytesMut`] is decrypted in place, and
    /// large bodies are cut from it.
    pub fn handle_input(&mut self, bytes: impl Into<BytesMut>, now: Instant) {
        let bytes = bytes.into();
        if self.closed.is_some() || bytes.is_empty() {
            return;
        }
        self.totals.bytes_received += bytes.len() as u64;
        self.input.push(bytes);
        self.receive_until_event();
        self.idle.restart(self.watch(), now);
    }

    /// The peer has closed. What it sent is still delivered; then whatever is left fails.
    pub fn handle_eof(&mut self) {
        self.end_of_input(None);
    }

    /// Reading or writing failed. Otherwise like [`handle_eof`](Self::handle_eof).
    pub fn handle_io_error(&mut self, error: &io::Error) {
        self.end_of_input(Some(ConnectionError::Io(error.into())));
    }

    /// Fires the timers that are due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Instant) {
        // An answer that arrived in time must win, even if nobody has polled for it.
        while self.receive(Pace::Limited) {}
        self.events
            .extend(std::iter::from_fn(|| self.outstanding.expire(now)));
        if let Some(error) = self.gate.expired(now) {
            self.end(error.into());
        } else if let Some(error) = self.idle.expired(self.watch(), now) {
            self.end(self.explain(error));
        }
    }

    /// Reports that the first `len` bytes of the latest [`Transmit`] have been written.
    pub fn handle_written(&mut self, len: usize, now: Instant) {
        if len == 0 {
            return;
        }
        let is_payload =
            !self.output.has_staged() && self.cipher.is_none() && self.gate.releases_output();
        let result = match is_payload {
            true => self.output.advance_payload(len),
            false => self.output.advance(len),
        };
        match result {
            Ok(()) => self.totals.bytes_sent += len as u64,
            Err(error) => self.abort(error),
        }
        self.idle.restart(self.watch(), now);
    }

    /// Supplies the next bytes of the [`Transmit::Payload`] that is due. Pieces of 256 KiB suit it
    /// best.
    pub fn feed_payload(&mut self, piece: impl Into<Bytes>) {
        if self.closed.is_none()
            && let Err(error) = self.output.feed_payload(piece.into())
        {
            self.abort(error);
        }
    }

    /// Reports that the payload that is due cannot be produced. Its header has gone, so this ends
    /// the connection.
    pub fn fail_payload(&mut self, error: &io::Error) {
        self.end(ConnectionError::Payload(error.into()));
    }

    /// Ends the connection now. To lose nothing, wait until it [is quiet](Self::is_quiet).
    pub fn close(&mut self) {
        self.end(ConnectionError::LocallyClosed);
    }

    /// The next event. Input is decoded on demand, so one that is not polled for costs nothing.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.receive_until_event();
        self.events.pop_front()
    }

    /// What to write next. The same bytes come first until they are reported written or fed.
    ///
    /// After [`Event::Closed`] there may be last words, such as why a handshake was refused. Write
    /// them if the socket takes them.
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Transmit<'_, P>> {
        if self.gate.releases_output()
            && let Err(error) = self.output.stage(&mut self.cipher)
        {
            self.abort(error.into());
        }
        self.idle.observe(self.watch(), now);
        if let Some(cipher) = &mut self.cipher {
            if self.closed.is_some() && !self.output.has_queued() {
                cipher.close();
            }
            // Left in the cipher while the socket is behind, where it has its own bound.
            if !self.output.has_staged() {
                let mut own_bytes = BytesMut::new();
                cipher.flush(&mut own_bytes);
                self.output.stage_wire_bytes(own_bytes.freeze());
            }
        }
        self.output
            .transmit(self.gate.releases_output(), self.cipher.is_none())
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn poll_timeout(&self) -> Option<Instant> {
        if self.closed.is_some() {
            return None;
        }
        let timers = [
            self.gate.deadline(),
            self.outstanding.next_deadline(),
            self.idle.deadline(self.watch()),
        ];
        timers.into_iter().flatten().min()
    }

    /// Whether to read from the socket. While this is false, earlier input is waiting for its
    /// events to be polled or for room; reading on would make memory grow without bound.
    pub fn wants_read(&self) -> bool {
        // One event is decoded ahead; more pile up when timers fire and nobody polls.
        self.closed.is_none() && self.input.is_drained() && self.events.len() <= 1
    }

    /// Whether nothing is under way in either direction, so that closing would lose nothing.
    pub fn is_quiet(&self) -> bool {
        !self.depends_on_peer()
            && self.inbound.is_empty()
            && self.input.is_drained()
            && self.events.is_empty()
    }

    /// The application id that the handshake authenticated.
    pub fn app_id(&self) -> Option<&str> {
        self.gate.app_id()
    }

    /// Whether a cipher is in force.
    pub fn is_encrypted(&self) -> bool {
        self.cipher.is_some()
    }

    /// The connection's counters.
    pub fn stats(&self) -> Stats {
        Stats {
            outstanding_requests: self.outstanding.len(),
            pending_requests: self.inbound.pending_len(),
            unsent_bytes: self.output.len(),
            ..self.totals
        }
    }

    pub(super) fn enqueue(&mut self, message: Outgoing<P>, origin: Origin) {
        self.totals.messages_sent += 1;
        self.output.push(message, origin);
    }

    /// Makes `cause` final, and fails everything that is outstanding.
    pub(super) fn end(&mut self, cause: ConnectionError) {
        if self.closed.is_some() {
            return;
        }
        self.events
            .extend(std::iter::from_fn(|| self.inbound.unpark(true)));
        self.events.extend(self.outstanding.close(&cause));
        self.events.push_back(Event::Closed(cause.clone()));
        self.inbound = Inbound::new();
        self.input = Input::new(self.config.frame_limits);
        self.output.close(self.gate.releases_output());
        self.closed = Some(cause);
    }

    /// Ends with no last words, for when it is not known where the wire stands.
    fn abort(&mut self, cause: ConnectionError) {
        self.end(cause);
        self.output = Output::new();
    }

    fn end_of_input(&mut self, io_error: Option<ConnectionError>) {
        while self.receive(Pace::Unlimited) {}
        let cause = match (self.input.explain_end(self.cipher.as_deref()), io_error) {
            (foreign @ ConnectionError::Decode(_), _) => foreign,
            (cause, io_error) => io_error.unwrap_or(cause),
        };
        self.end(self.explain(cause));
    }

    fn receive_until_event(&mut self) {
        while self.events.is_empty() && self.receive(Pace::Limited) {}
    }

    fn depends_on_peer(&self) -> bool {
        !self.outstanding.is_empty() || !self.output.is_empty() || self.awaits_rest_of_message()
    }

    /// Input that this end holds back does not count.
    fn awaits_rest_of_message(&self) -> bool {
        let is_mid_record = self
            .cipher
            .as_ref()
            .is_some_and(|cipher| cipher.is_mid_record());
        (is_mid_record || !self.input.is_between_messages())
            && self.input.is_drained()
            && self.inbound.parked_weight() == 0
    }

    fn watch(&self) -> Watch {
        if self.depends_on_peer() {
            Watch::Peer
        } else if self.config.close_when_idle
            && !self.paused
            && self.inbound.is_empty()
            && self.input.is_drained()
        {
            Watch::Disuse
        } else {
            Watch::Nothing
        }
    }
}

impl<P> fmt::Debug for Connection<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("stats", &self.stats())
            .field("closed", &self.closed)
            .finish_non_exhaustive()
    }
}
