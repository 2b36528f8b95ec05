use std::collections::VecDeque;
use std::fmt;
use std::io;
use std::ops::{Index, IndexMut, Not};
use std::rc::Rc;
use std::time::{Duration, Instant};

use arbitrary::Arbitrary;
use bytes::{Bytes, BytesMut};
use flintwire_protocol::connection::{
    ConnectionConfig, Handshake, Session, SessionEvent, Transmit,
};

/// A payload's token is its content.
pub type Token = Rc<[u8]>;

/// Two sessions whose calls need no tokens.
pub type Pair = SessionPair<()>;

/// Two [`Session`]s on a link that holds a limited number of bytes, under a virtual clock. Their calls
/// have tokens of type `T`.
pub struct SessionPair<T> {
    /// The end that connected.
    pub client: End<T>,
    /// The end that accepted.
    pub server: End<T>,
    /// The time at both ends.
    pub now: Instant,
    /// How many unread bytes each direction holds before a write would block.
    pub link_size: usize,
}

impl<T> fmt::Debug for SessionPair<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pair")
            .field("client", &self.client.session)
            .field("server", &self.server.session)
            .finish_non_exhaustive()
    }
}

/// One session and its socket.
#[derive(Debug)]
pub struct End<T> {
    /// The state machine.
    pub session: Session<T, Token>,
    /// The events that have been polled and not yet taken from here.
    pub events: VecDeque<SessionEvent<T>>,
    /// What this end has written and the other has yet to read.
    pub wire: BytesMut,
    /// How many more bytes this end can write before its link breaks.
    pub breaks_after: usize,
    /// When this end last read or wrote a byte.
    pub last_moved: Instant,
    saw_close: bool,
    hung_up: bool,
}

/// One end of a [`Pair`]; `!side` is the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Arbitrary)]
#[expect(missing_docs)]
pub enum Side {
    Client,
    Server,
}

impl<T> SessionPair<T> {
    /// Two ends with the same settings and no security.
    pub fn new(config: ConnectionConfig) -> Self {
        Self::secured([config.clone(), config], Default::default())
    }

    /// Takes the client's settings and handshake, then the server's.
    pub fn secured(configs: [ConnectionConfig; 2], handshakes: [Handshake; 2]) -> Self {
        let now = Instant::now();
        let end = |config, handshake| End {
            session: Session::secured(config, handshake, now),
            events: VecDeque::new(),
            wire: BytesMut::new(),
            breaks_after: usize::MAX,
            last_moved: now,
            saw_close: false,
            hung_up: false,
        };
        let ([client_config, server_config], [client, server]) = (configs, handshakes);
        Self {
            client: end(client_config, client),
            server: end(server_config, server),
            now,
            link_size: 64 * 1024,
        }
    }

    /// Moves bytes and polls events until nothing more happens. No time passes. Says whether
    /// anything did happen.
    pub fn settle(&mut self) -> bool {
        let mut happened = false;
        while self.step(Side::Client) | self.step(Side::Server) {
            happened = true;
        }
        happened
    }

    /// One pass of a driver's loop. Says whether anything happened.
    pub fn step(&mut self, side: Side) -> bool {
        self.poll(side, usize::MAX)
            | self.write(side, usize::MAX, true)
            | self.read(side, usize::MAX)
    }

    /// Lets `time` pass with no byte moving, and fires the timers when they ask for it.
    pub fn wait(&mut self, time: Duration) {
        let until = self.now + time;
        loop {
            let timers = Side::BOTH.map(|side| Some((self[side].session.poll_timeout()?, side)));
            let next = timers.into_iter().flatten().min_by_key(|timer| timer.0);
            let Some((due, side)) = next.filter(|timer| timer.0 <= until) else {
                break;
            };
            let now = self.now.max(due);
            self.now = now;
            let peer_has_gone = self[!side].hung_up;
            let session = &mut self[side].session;
            session.handle_timeout(now);
            if session.poll_hangup_check() && peer_has_gone {
                session.handle_hangup();
            }
            assert!(
                session.poll_timeout().is_none_or(|next| next > now),
                "a timer spins"
            );
        }
        self.now = until;
    }

    /// Polls up to `max` events into [`End::events`].
    pub fn poll(&mut self, side: Side, max: usize) -> bool {
        let end = &mut self[side];
        let before = end.events.len();
        for event in std::iter::from_fn(|| end.session.poll_event()).take(max) {
            assert!(!end.saw_close, "an event came after the close");
            end.saw_close = matches!(event, SessionEvent::Closed(_));
            end.events.push_back(event);
        }
        end.events.len() > before
    }

    /// One write of up to `max` bytes. A payload goes straight to the link if `direct` and the
    /// connection allow it, and is fed otherwise.
    pub fn write(&mut self, side: Side, max: usize, direct: bool) -> bool {
        let (now, link_size, peer_gone) = (self.now, self.link_size, self[!side].hung_up);
        let end = &mut self[side];
        if end.hung_up {
            return false;
        }
        if peer_gone {
            end.wire.clear();
        }
        let room = link_size.saturating_sub(end.wire.len());
        let moved = end.write(max.min(room).min(end.breaks_after), direct, now);
        if end.breaks_after == 0 {
            let error = io::ErrorKind::BrokenPipe.into();
            end.session.handle_io_error(&error);
        }
        end.hung_up = end.breaks_after == 0 || (end.saw_close && !moved);
        moved || end.hung_up
    }

    /// One read of up to `max` bytes, or of the end of the input, if the connection wants one.
    pub fn read(&mut self, side: Side, max: usize) -> bool {
        if !self[side].session.wants_read() {
            return false;
        }
        let (now, peer) = (self.now, &mut self[!side]);
        if peer.wire.is_empty() && peer.hung_up {
            self[side].session.handle_eof();
            return true;
        }
        let bytes = peer.wire.split_to(max.min(peer.wire.len()));
        if bytes.is_empty() {
            let closes = max > 0 && self[side].session.is_ready_to_close();
            if closes {
                self[side].session.handle_empty_read();
            }
            return closes;
        }
        self[side].session.handle_input(bytes, now);
        self[side].last_moved = now;
        true
    }
}

impl<T> End<T> {
    fn write(&mut self, max: usize, try_direct: bool, now: Instant) -> bool {
        let before = self.wire.len();
        match self.session.poll_transmit(now) {
            None => {}
            Some(Transmit::Bytes { segments, .. }) => {
                assert!(!segments.is_empty() && !segments.iter().any(Bytes::is_empty));
                for segment in segments {
                    let room = max - (self.wire.len() - before);
                    self.wire
                        .extend_from_slice(&segment[..room.min(segment.len())]);
                }
            }
            Some(Transmit::Payload {
                token,
                offset,
                remaining,
                direct,
                ..
            }) => {
                let rest = &token[offset as usize..];
                assert!(remaining > 0 && remaining == rest.len() as u64);
                let piece = &rest[..max.min(rest.len())];
                if !(direct && try_direct) {
                    let piece = Bytes::copy_from_slice(piece);
                    self.session.feed_payload(piece);
                    return max > 0;
                }
                self.wire.extend_from_slice(piece);
            }
        }
        let written = self.wire.len() - before;
        self.session.handle_written(written, now);
        self.breaks_after -= written;
        if written > 0 {
            self.last_moved = now;
        }
        written > 0
    }
}

impl Side {
    /// The client, then the server.
    pub const BOTH: [Self; 2] = [Self::Client, Self::Server];
}

impl Not for Side {
    type Output = Self;

    fn not(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

impl<T> Index<Side> for SessionPair<T> {
    type Output = End<T>;

    fn index(&self, side: Side) -> &End<T> {
        [&self.client, &self.server][side as usize]
    }
}

impl<T> IndexMut<Side> for SessionPair<T> {
    fn index_mut(&mut self, side: Side) -> &mut End<T> {
        match side {
            Side::Client => &mut self.client,
            Side::Server => &mut self.server,
        }
    }
}
