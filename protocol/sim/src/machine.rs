//! What a pair needs of the machines at its ends.

use std::io;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use flintwire_protocol::connection::{
    Connection, ConnectionConfig, Event, Handshake, Session, SessionEvent, Transmit,
};

use crate::Token;

/// A [`Session`] or a [`Connection`].
#[expect(missing_docs, reason = "each method is the machine's own of that name")]
pub trait Machine {
    type Event;

    fn is_close(event: &Self::Event) -> bool;
    fn secured(config: ConnectionConfig, handshake: Handshake, now: Instant) -> Self;
    fn poll_event(&mut self) -> Option<Self::Event>;
    fn poll_transmit(&mut self, now: Instant) -> Option<Transmit<'_, Token>>;
    fn poll_timeout(&self) -> Option<Instant>;
    fn wants_read(&self) -> bool;
    fn handle_input(&mut self, bytes: BytesMut, now: Instant);
    fn handle_eof(&mut self);
    fn handle_io_error(&mut self, error: &io::Error);
    fn handle_timeout(&mut self, now: Instant);
    fn handle_written(&mut self, len: usize, now: Instant);
    fn feed_payload(&mut self, piece: Bytes);
}

macro_rules! forward_methods {
    () => {
        fn is_close(event: &Self::Event) -> bool {
            matches!(event, Self::Event::Closed(_))
        }
        fn secured(config: ConnectionConfig, handshake: Handshake, now: Instant) -> Self {
            Self::secured(config, handshake, now)
        }
        fn poll_event(&mut self) -> Option<Self::Event> {
            self.poll_event()
        }
        fn poll_transmit(&mut self, now: Instant) -> Option<Transmit<'_, Token>> {
            self.poll_transmit(now)
        }
        fn poll_timeout(&self) -> Option<Instant> {
            self.poll_timeout()
        }
        fn wants_read(&self) -> bool {
            self.wants_read()
        }
        fn handle_input(&mut self, bytes: BytesMut, now: Instant) {
            self.handle_input(bytes, now)
        }
        fn handle_eof(&mut self) {
            self.handle_eof()
        }
        fn handle_io_error(&mut self, error: &io::Error) {
            self.handle_io_error(error)
        }
        fn handle_timeout(&mut self, now: Instant) {
            self.handle_timeout(now)
        }
        fn handle_written(&mut self, len: usize, now: Instant) {
            self.handle_written(len, now)
        }
        fn feed_payload(&mut self, piece: Bytes) {
            self.feed_payload(piece)
        }
    };
}

impl Machine for Connection<Token> {
    type Event = Event;
    forward_methods!();
}

impl<T> Machine for Session<T, Token> {
    type Event = SessionEvent<T>;
    forward_methods!();
}
