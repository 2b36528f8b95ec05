//! The core on a `mio` event loop: both ends of a connection on one thread, each flooding the other
//! with RPCs as fast as backpressure allows.
//!
//! ```sh
//! cargo run -p flintwire-protocol --example mio_loop
//! ```

use std::error::Error;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, IoSlice, Read, Write};
use std::net;
use std::time::Instant;

use flintwire_protocol::connection::{
    Call, ConnectionConfig, Request, Response, Session, SessionEvent, Transmit,
};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

const REQUESTS: u32 = 50_000;

fn main() -> Result<(), Box<dyn Error>> {
    let listener = net::TcpListener::bind("127.0.0.1:0")?;
    let connected = net::TcpStream::connect(listener.local_addr()?)?;
    let mut poll = Poll::new()?;
    let mut ends = [
        End::new(connected, &poll, Token(0))?,
        End::new(listener.accept()?.0, &poll, Token(1))?,
    ];

    let (mut readiness, mut buffer) = (Events::with_capacity(8), vec![0; 64 * 1024]);
    loop {
        for end in &mut ends {
            end.drive(&mut buffer)?;
        }
        if ends.iter().all(|end| end.answered == REQUESTS) {
            println!("each end had {REQUESTS} RPCs answered, all correctly");
            return Ok(());
        }
        let deadline = ends
            .iter()
            .filter_map(|end| end.session.poll_timeout())
            .min();
        match poll.poll(&mut readiness, deadline.map(|at| at - Instant::now())) {
            Err(error) if error.kind() == Interrupted => {}
            result => result?,
        }
        // A session that has no room does not read, and would miss a close behind the unread input.
        for event in readiness.iter().filter(|event| event.is_read_closed()) {
            ends[event.token().0].session.handle_hangup();
        }
    }
}

struct End {
    /// A call's token is the number that it asked the other end to echo.
    session: Session<u32>,
    socket: TcpStream,
    sent: u32,
    answered: u32,
}

impl End {
    fn new(socket: net::TcpStream, poll: &Poll, token: Token) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let mut socket = TcpStream::from_std(socket);
        poll.registry()
            .register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            session: Session::new(ConnectionConfig::default(), Instant::now()),
            socket,
            sent: 0,
            answered: 0,
        })
    }

    /// `mio` reports only changes in readiness, so this goes on until neither direction can move.
    fn drive(&mut self, buffer: &mut [u8]) -> Result<(), Box<dyn Error>> {
        self.session.handle_timeout(Instant::now());
        loop {
            self.handle_events()?;
            self.send_requests()?;
            if !(self.write() | self.read(buffer)) {
                return Ok(());
            }
        }
    }

    fn handle_events(&mut self) -> Result<(), Box<dyn Error>> {
        while let Some(event) = self.session.poll_event() {
            match event {
                SessionEvent::Request { id, request } => match request {
                    Request::Rpc(body) => self.session.respond(id, body)?,
                    _ => self.session.fail(id, "only RPCs are served")?,
                },
                SessionEvent::OneWay { id, .. } => self.session.finish_one_way(id),
                SessionEvent::Completed { token, outcome, .. } => {
                    assert_eq!(outcome?, Response::Rpc(token.to_string().into()));
                    self.answered += 1;
                }
                SessionEvent::Closed(cause) => return Err(cause.into()),
                _ => {}
            }
        }
        Ok(())
    }

    fn send_requests(&mut self) -> Result<(), Box<dyn Error>> {
        while self.sent < REQUESTS && self.session.has_room() {
            let call = Call::Rpc(self.sent.to_string().into());
            self.session.submit(call, self.sent)?;
            self.sent += 1;
        }
        Ok(())
    }

    /// All that is queued shares one system call. Says whether anything happened.
    fn write(&mut self) -> bool {
        let now = Instant::now();
        let Some(Transmit::Bytes { segments, .. }) = self.session.poll_transmit(now) else {
            return false;
        };
        let slices: Vec<_> = segments.iter().map(|bytes| IoSlice::new(bytes)).collect();
        match self.socket.write_vectored(&slices) {
            Ok(len) => self.session.handle_written(len, now),
            Err(error) if error.kind() == WouldBlock => return false,
            Err(error) => self.session.handle_io_error(&error),
        }
        true
    }

    /// Says whether anything happened.
    fn read(&mut self, buffer: &mut [u8]) -> bool {
        if !self.session.wants_read() {
            return false;
        }
        match self.socket.read(buffer) {
            Ok(0) => self.session.handle_eof(),
            Ok(len) => self.session.handle_input(&buffer[..len], Instant::now()),
            Err(error) if error.kind() == WouldBlock => return false,
            Err(error) => self.session.handle_io_error(&error),
        }
        true
    }
}
