//! The state of a connection, and the calls that drive it.
//!
//! A session is *unconnected*, then *in its handshake*, then *established*, then *closed* for good.
//! Its invariant: every call is in one table from `submit` until its one outcome, and every message
//! of the peer's is in exactly one place: undecoded, parked, waiting for its lookup, or handed out.
//! `flow` says why it makes progress.

mod answer;
mod ask;
mod flow;
mod handshake;
mod idleness;
mod reading;
mod receive;
mod shutdown;
mod small_rpcs;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Instant;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};

use crate::connection::chunk_batch::ChunkBatch;
use crate::connection::cipher::Cipher;
use crate::connection::deadlines::earlier;
use crate::connection::gate::HandshakeGate;
use crate::connection::idle::IdleTimer;
use crate::connection::inbound::Inbound;
use crate::connection::input::Input;
use crate::connection::outgoing::Outgoing;
use crate::connection::output::{Origin, Output};
use crate::connection::outstanding::Outstanding;
use crate::connection::{
    ConnectionConfig, ConnectionError, Handshake, SessionEvent, Stats, Transmit,
};

#[doc = include_str!("driving.md")]
pub struct Session<T, P = Infallible> {
    config: ConnectionConfig,
    is_connected: bool,
    gate: HandshakeGate,
    cipher: Option<Box<dyn Cipher>>,
    input: Input,
    output: Output<P>,
    outstanding: Outstanding<T, P>,
    inbound: Inbound<P>,
    chunk_batch: ChunkBatch,
    events: VecDeque<SessionEvent<T>>,
    /// Whether the data being decoded belongs to an upload, not to an answer.
    receiving_upload: bool,
    is_reading_paused: bool,
    last_hangup_check: Instant,
    is_hangup_check_due: bool,
    peer_has_gone: bool,
    shutdown: Shutdown,
    totals: Stats,
    closed: Option<ConnectionError>,
    idle: IdleTimer,
    last_heard: Instant,
    /// When output was last polled, and how many requests were outstanding then.
    latency_sample: (Instant, u32),
}

#[derive(Default)]
struct Shutdown {
    has_begun: bool,
    /// When to close, whatever is under way.
    deadline: Option<Instant>,
    /// How many `hold_open` calls have not been released.
    holds: usize,
    /// Whether the session closed with nothing under way.
    was_graceful: bool,
    has_sent_one_way: bool,
}

/// Whether the limits on the peer's requests hold. Once the input has ended they do not: what was
/// received is bounded already, and must not be lost.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Limits {
    Apply,
    Ignore,
}

/// # Driving
impl<T, P> Session<T, P> {
    /// A session with no authentication or encryption.
    pub fn new(config: ConnectionConfig, now: Instant) -> Self {
        Self::secured(config, Handshake::default(), now)
    }

    /// A session that sends and serves nothing else until `handshake` has succeeded.
    pub fn secured(config: ConnectionConfig, handshake: Handshake, now: Instant) -> Self {
        let mut session = Self::unconnected(config, now);
        session.handle_connected(handshake, now);
        session
    }

    /// A session whose socket is still connecting. Calls wait in line, and only their own deadlines
    /// run, until [`handle_connected`](Self::handle_connected).
    pub fn unconnected(config: ConnectionConfig, now: Instant) -> Self {
        Self {
            input: Input::new(config.frame_limits),
            idle: IdleTimer::new(&config, now),
            inbound: Inbound::new(&config),
            config,
            is_connected: false,
            gate: HandshakeGate::new(None, None),
            cipher: None,
            output: Output::new(),
            outstanding: Outstanding::new(),
            chunk_batch: ChunkBatch::default(),
            events: VecDeque::new(),
            receiving_upload: false,
            is_reading_paused: false,
            last_hangup_check: now,
            is_hangup_check_due: false,
            peer_has_gone: false,
            shutdown: Shutdown::default(),
            totals: Stats::default(),
            closed: None,
            last_heard: now,
            latency_sample: (now, 0),
        }
    }

    /// The socket of an [`unconnected`](Self::unconnected) session has connected, so `handshake`
    /// starts. Any other session ignores this.
    pub fn handle_connected(&mut self, handshake: Handshake, now: Instant) {
        if std::mem::replace(&mut self.is_connected, true) || self.closed.is_some() {
            return;
        }
        let deadline = (self.config.handshake_timeout).and_then(|timeout| now.checked_add(timeout));
        self.gate = HandshakeGate::new(handshake.authenticator, deadline);
        self.cipher = handshake.cipher;
        if let Some(limits) = self.gate.initial_limits() {
            self.input.set_limits(limits);
        }
        if let Err(error) = self.advance_handshake() {
            self.end(error.into());
        }
        self.idle.restart(self.waiting_for(), now);
    }

    /// Takes bytes from the peer. A slice is copied; a [`BytesMut`] is decrypted in place, and
    /// large bodies are cut from it.
    pub fn handle_input(&mut self, bytes: impl Into<BytesMut> + AsRef<[u8]>, now: Instant) {
        if self.closed.is_some() || bytes.as_ref().is_empty() {
            return;
        }
        self.totals.bytes_received += bytes.as_ref().len() as u64;
        self.last_heard = now;
        match self.gate.is_open() && self.cipher.is_none() {
            true => self.input.push_plain(bytes),
            false => self.input.push(bytes.into()),
        }
        self.receive_until_event();
        self.idle.restart(self.waiting_for(), now);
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
        while self.receive(Limits::Apply) {}
        self.events
            .extend(std::iter::from_fn(|| self.outstanding.expire(now)));
        if let Some(error) = self.gate.expired(now) {
            self.end(error.into());
        } else if let Some(error) = self.idle.expired(self.waiting_for(), now) {
            self.end(self.explain(error));
        } else if self.shutdown.deadline.is_some_and(|at| at <= now) {
            self.close();
        }
        if self.next_hangup_check().is_some_and(|due| due <= now) {
            (self.last_hangup_check, self.is_hangup_check_due) = (now, true);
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
        self.idle.restart(self.waiting_for(), now);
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

    /// Ends the connection now. To lose nothing, [shut it down](Self::shutdown) instead.
    pub fn close(&mut self) {
        self.end(ConnectionError::LocallyClosed);
    }

    /// Ends the connection now for the caller's own `cause`, and drops whatever is unsent.
    pub fn abort(&mut self, cause: ConnectionError) {
        self.end(cause);
        self.output = Output::new();
    }

    /// The next event. Input is decoded on demand, so one that is not polled for costs nothing.
    #[inline(always)]
    pub fn poll_event(&mut self) -> Option<SessionEvent<T>> {
        if self.events.is_empty()
            && !self.outstanding.has_waiting()
            && let Some(event) = self.receive_small_rpc()
        {
            return Some(event);
        }
        self.has_event();
        self.events.pop_front()
    }

    /// Whether [`poll_event`](Self::poll_event) has something.
    #[inline]
    pub fn has_event(&mut self) -> bool {
        self.receive_until_event();
        self.send_waiting();
        !self.events.is_empty()
    }

    /// What to write next. The same bytes come first until they are reported written or fed.
    ///
    /// After [`SessionEvent::Closed`] there may be a little more, such as why a handshake was
    /// refused. Write it if the socket takes it, and then [linger](Self::linger).
    #[inline(always)]
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Transmit<'_, P>> {
        self.send_waiting();
        self.count_latency(now);
        if self.may_have_output() {
            return self.next_transmit(now);
        }
        self.idle.observe(self.waiting_for(), now);
        None
    }

    fn next_transmit(&mut self, now: Instant) -> Option<Transmit<'_, P>> {
        if self.output.has_queued()
            && self.gate.releases_output()
            && let Err(error) = self.output.stage(&mut self.cipher)
        {
            self.abort(error.into());
        }
        self.idle.observe(self.waiting_for(), now);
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

    /// Whether [`poll_transmit`](Self::poll_transmit) may have something. This is much cheaper.
    #[inline]
    pub fn may_have_output(&self) -> bool {
        // A cipher sends alerts by itself.
        !self.output.is_empty() || self.outstanding.has_waiting() || self.cipher.is_some()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        if self.closed.is_some() {
            return None;
        }
        let rare = earlier(self.gate.deadline, self.shutdown.deadline);
        let rare = earlier(rare, self.next_hangup_check());
        let calls = earlier(rare, self.outstanding.next_deadline());
        earlier(calls, self.idle.deadline(self.waiting_for()))
    }

    /// The application id that the handshake authenticated.
    pub fn app_id(&self) -> Option<&str> {
        self.gate.app_id()
    }

    /// Whether a cipher is in force.
    pub fn is_encrypted(&self) -> bool {
        self.cipher.is_some()
    }

    /// Whether SASL encryption is in force. Its cipher, 3DES, is weak and slow.
    pub fn uses_sasl_encryption(&self) -> bool {
        self.cipher.as_ref().is_some_and(|cipher| cipher.is_sasl())
    }

    /// How many bytes it holds of a frame whose end is still to come. A listener adds these up, to
    /// bound the memory that peers can take by never finishing their requests.
    pub fn partial_frame_len(&self) -> usize {
        let encrypted = self
            .cipher
            .as_ref()
            .map(|cipher| cipher.partial_record_len());
        self.input.partial_frame_len() + encrypted.unwrap_or(0)
    }

    /// When input last arrived, or else when the session was made.
    pub fn last_heard(&self) -> Instant {
        self.last_heard
    }

    /// The connection's counters.
    pub fn stats(&self) -> Stats {
        Stats {
            outstanding_requests: self.outstanding.sent_len(),
            completed_requests: self.outstanding.completed,
            failed_requests: self.outstanding.failed,
            waiting_calls: self.outstanding.waiting_len(),
            pending_requests: self.inbound.pending_len(),
            unsent_bytes: self.output.len(),
            ..self.totals
        }
    }

    fn enqueue(&mut self, message: Outgoing<P>, origin: Origin) {
        self.totals.messages_sent += 1;
        self.output.push(message, origin);
    }

    /// Makes `cause` final, and fails everything that is outstanding.
    fn end(&mut self, cause: ConnectionError) {
        if self.closed.is_some() {
            return;
        }
        while self.inbound.can_unpark(true) {
            self.events.extend(self.inbound.unpark());
        }
        self.events.extend(self.outstanding.close(&cause));
        self.events.push_back(SessionEvent::Closed(cause.clone()));
        self.inbound = Inbound::new(&self.config);
        self.input = Input::new(self.config.frame_limits);
        self.output.close(self.gate.releases_output());
        self.closed = Some(cause);
    }

    /// Summing the outstanding requests over time gives their total latency with no clock read and
    /// no timestamp for each.
    #[inline(always)]
    fn count_latency(&mut self, now: Instant) {
        let outstanding = u32::try_from(self.outstanding.sent_len()).unwrap_or(u32::MAX);
        let (then, count) = std::mem::replace(&mut self.latency_sample, (now, outstanding));
        if count > 0 && now != then {
            let latency = now.duration_since(then).saturating_mul(count);
            self.totals.total_latency = self.totals.total_latency.saturating_add(latency);
        }
    }

    fn end_of_input(&mut self, io_error: Option<ConnectionError>) {
        while self.receive(Limits::Ignore) {}
        let cause = match (self.input.explain_end(self.cipher.as_deref()), io_error) {
            (foreign @ ConnectionError::Decode(_), _) => foreign,
            (cause, io_error) => io_error.unwrap_or(cause),
        };
        self.end(self.explain(cause));
    }

    #[inline]
    fn receive_until_event(&mut self) {
        while self.events.is_empty() && self.may_have_input() && self.receive(Limits::Apply) {}
    }
}

impl<T, P> fmt::Debug for Session<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("stats", &self.stats())
            .field("closed", &self.closed)
            .finish_non_exhaustive()
    }
}
