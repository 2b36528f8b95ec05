//! A server on a `mio` event loop, which follows the driving contract on `Session`'s page. It echoes
//! RPCs and serves a directory as `/files/NAME`, to any number of connections on one thread.
//!
//! ```sh
//! cargo run -p flintwire-protocol --features auth --example mio_loop ./data 127.0.0.1:7000
//! flintwire get spark://127.0.0.1:7000/files/report.csv
//! ```
//!
//! With `SPARK_SECRET` in its environment it authenticates and encrypts. A client then needs
//! `spark.authenticate`, that secret, `spark.network.crypto.enabled`,
//! `spark.network.crypto.cipher=AES/GCM/NoPadding` and `spark.network.crypto.authEngineVersion=2`.

use std::collections::HashMap;
use std::env;
use std::error::Error;
use std::fs::{self, File};
use std::io::ErrorKind::{Interrupted, NotFound, UnexpectedEof, WouldBlock};
use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use flintwire_protocol::connection::{
    Body, ConnectionConfig, Request, Session, SessionEvent, Transmit,
};
use flintwire_protocol::security::{Aes, AesMode, EngineVersion, Secret, Security};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LISTENER: Token = Token(0);
/// The most that one read or one piece of a file has.
const PIECE: usize = 256 * 1024;
/// How many rounds of events, a write and a read a connection gets before the next has its turn.
const ROUNDS_PER_TURN: usize = 8;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

fn main() -> Result<()> {
    let arg = |n| env::args().nth(n).ok_or("usage: mio_loop DIR IP:PORT");
    let (dir, address) = (fs::canonicalize(arg(1)?)?, arg(2)?.parse()?);
    let aes = Aes::new(AesMode::Gcm, EngineVersion::V2);
    let security = match env::var("SPARK_SECRET") {
        Ok(secret) => Security::aes(Secret::new(secret), aes),
        Err(env::VarError::NotPresent) => Security::default(),
        Err(_) => return Err("SPARK_SECRET is not UTF-8".into()),
    };
    let (mut poll, mut listener) = (Poll::new()?, TcpListener::bind(address)?);
    (poll.registry()).register(&mut listener, LISTENER, Interest::READABLE)?;
    println!("listening on {}", listener.local_addr()?);

    let (mut connections, mut last_token) = (HashMap::new(), LISTENER);
    let (mut readiness, mut buffer) = (Events::with_capacity(1024), vec![0; PIECE]);
    loop {
        let mut wake_at = loop {
            last_token.0 += 1;
            match Connection::accept(&listener, &security, &poll, last_token) {
                Ok(Some(connection)) => drop(connections.insert(last_token, connection)),
                Ok(None) => break None,
                // Such as a lack of file descriptors. The listener will not say again that it is ready.
                Err(error) => {
                    eprintln!("cannot accept: {error}");
                    break Some(Instant::now() + ACCEPT_PAUSE);
                }
            }
        };
        // With many thousands of connections, keep a queue of the ready ones and a heap of timers.
        connections.retain(|_, connection| {
            let is_open = connection.take_turn(&dir, &mut buffer);
            wake_at = wake_at.into_iter().chain(connection.wake_at()).min();
            is_open
        });
        match poll.poll(&mut readiness, wake_at.map(|at| at - Instant::now())) {
            Err(error) if error.kind() == Interrupted => continue,
            result => result?,
        }
        for event in &readiness {
            if let Some(connection) = connections.get_mut(&event.token()) {
                connection.is_ready = true;
                // A session that has no room does not read, and would miss a close behind its input.
                if event.is_read_closed() {
                    connection.session.handle_hangup();
                }
            }
        }
    }
}

/// What this server does with a request. The rest of the file is the same for any server.
fn answer(request: Request, dir: &Path) -> std::result::Result<Body<File>, String> {
    match request {
        Request::Rpc(body) => Ok(body.into()),
        Request::Stream(name) => {
            open(dir, &name).map_err(|_| format!("Stream '{name}' was not found."))
        }
        _ => Err("only RPCs and files are served".into()),
    }
}

fn open(dir: &Path, name: &str) -> io::Result<Body<File>> {
    let path = dir.join(name.strip_prefix("/files/").ok_or(NotFound)?);
    let path = path.canonicalize()?;
    if !path.starts_with(dir) || !path.is_file() {
        return Err(NotFound.into());
    }
    let token = File::open(path)?;
    let len = token.metadata()?.len();
    Ok(Body::Payload { token, len })
}

struct Connection {
    session: Session<(), File>,
    socket: TcpStream,
    /// `mio` reports only changes in readiness, so this holds until neither direction can move.
    is_ready: bool,
    /// When to drop the socket, once the session has closed.
    linger_until: Option<Instant>,
}

impl Connection {
    fn accept(
        listener: &TcpListener,
        security: &Security,
        poll: &Poll,
        token: Token,
    ) -> Result<Option<Self>> {
        let (mut socket, _) = match listener.accept() {
            Err(error) if error.kind() == WouldBlock => return Ok(None),
            accepted => accepted?,
        };
        socket.set_nodelay(true)?;
        (poll.registry()).register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)?;
        let handshake = security.server(seed)?;
        Ok(Some(Self {
            session: Session::secured(ConnectionConfig::default(), handshake, Instant::now()),
            socket,
            is_ready: true,
            linger_until: None,
        }))
    }

    fn wake_at(&self) -> Option<Instant> {
        let now = self.is_ready.then(Instant::now);
        now.or(self.linger_until).or(self.session.poll_timeout())
    }

    /// Returns whether to keep the connection.
    fn take_turn(&mut self, dir: &Path, buffer: &mut [u8]) -> bool {
        if self.wake_at().is_none_or(|at| at > Instant::now()) {
            return true;
        }
        self.session.handle_timeout(Instant::now());
        self.is_ready = true;
        for _ in 0..ROUNDS_PER_TURN {
            self.handle_events(dir);
            if let Some(until) = self.linger_until {
                return self.linger(buffer).is_ok() && Instant::now() < until;
            }
            let has_written = self.write().unwrap_or_else(|error| {
                self.session.handle_io_error(&error);
                true
            });
            self.is_ready = has_written | self.read(buffer) || self.session.has_event();
            if !self.is_ready {
                break;
            }
        }
        true
    }

    fn handle_events(&mut self, dir: &Path) {
        while let Some(event) = self.session.poll_event() {
            match event {
                SessionEvent::Request { id, request } => {
                    let answered = match answer(request, dir) {
                        Ok(body) => self.session.respond(id, body),
                        Err(cause) => self.session.fail(id, &cause),
                    };
                    // This concerns one request, and the connection goes on.
                    if let Err(error) = answered {
                        eprintln!("an answer was not sent: {error}");
                    }
                }
                SessionEvent::OneWay { id, .. } => self.session.finish_one_way(id),
                SessionEvent::Closed(cause) => {
                    println!("closed: {cause}");
                    let linger = self.session.linger().unwrap_or_default();
                    self.linger_until = Some(Instant::now() + linger);
                }
                _ => {}
            }
        }
    }

    /// Returns whether anything happened.
    fn write(&mut self) -> io::Result<bool> {
        let written = match self.session.poll_transmit(Instant::now()) {
            None => return Ok(false),
            Some(Transmit::Bytes { segments, .. }) => {
                let slices = Vec::from_iter(segments.iter().map(|bytes| IoSlice::new(bytes)));
                self.socket.write_vectored(&slices)
            }
            #[cfg(target_os = "linux")]
            Some(Transmit::Payload {
                token: file,
                mut offset,
                remaining,
                direct: true,
                ..
            }) => {
                let len = remaining.min(PIECE as u64) as usize;
                match rustix::fs::sendfile(&self.socket, file, Some(&mut offset), len) {
                    // The file has shrunk. A full socket would have given `WouldBlock`.
                    Ok(0) => {
                        self.session.fail_payload(&UnexpectedEof.into());
                        return Ok(true);
                    }
                    sent => sent.map_err(Into::into),
                }
            }
            Some(Transmit::Payload {
                token: file,
                offset,
                remaining,
                ..
            }) => {
                let mut piece = vec![0; remaining.min(PIECE as u64) as usize];
                match file.read_exact_at(&mut piece, offset) {
                    Ok(()) => self.session.feed_payload(piece),
                    Err(error) => self.session.fail_payload(&error),
                }
                return Ok(true);
            }
        };
        match written {
            Ok(len) => self.session.handle_written(len, Instant::now()),
            Err(error) if error.kind() == WouldBlock => return Ok(false),
            Err(error) if error.kind() == Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Returns whether anything happened.
    fn read(&mut self, buffer: &mut [u8]) -> bool {
        if !self.session.wants_read() {
            return false;
        }
        match self.socket.read(buffer) {
            Ok(0) => self.session.handle_eof(),
            Ok(len) => self.session.handle_input(&buffer[..len], Instant::now()),
            Err(error) if error.kind() == WouldBlock => return false,
            Err(error) if error.kind() == Interrupted => {}
            Err(error) => self.session.handle_io_error(&error),
        }
        true
    }

    /// Writes a closed session's last bytes, and discards input. It fails once the peer has gone.
    fn linger(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        while self.write()? {}
        if self.session.poll_transmit(Instant::now()).is_none() {
            self.socket.shutdown(Shutdown::Write)?;
        }
        match self.socket.read(buffer) {
            Ok(0) => return Err(UnexpectedEof.into()),
            Ok(_) => {}
            Err(error) if error.kind() == WouldBlock => self.is_ready = false,
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
