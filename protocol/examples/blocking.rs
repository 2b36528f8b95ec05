//! The core on blocking `std::net` sockets, a thread to each end: an RPC, a download that the server
//! never holds in memory, and a failure.
//!
//! ```sh
//! cargo run -p flintwire-protocol --example blocking
//! ```

use std::error::Error;
use std::io::ErrorKind::{NotConnected, TimedOut, WouldBlock};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use flintwire_protocol::connection::{
    Body, Call, ConnectionConfig, ConnectionError, Request, RequestError, Response, Session,
    SessionEvent, Transmit,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const STREAM_LEN: u64 = 4 << 20;

fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut client = Driver::new(TcpStream::connect(listener.local_addr()?)?)?;
    let server = thread::spawn(move || serve(Driver::new(listener.accept()?.0)?));

    let session = &mut client.session;
    session.submit(Call::Rpc("hello".into()), "rpc")?;
    session.submit(Call::Stream("/sevens".into()), "sevens")?;
    session.submit(Call::Stream("/missing".into()), "missing")?;

    let (mut outcomes, mut downloaded) = (0, 0);
    while outcomes < 3 {
        match client.next_event()? {
            SessionEvent::DownloadData { data, .. } => {
                assert!(data.iter().all(|&byte| byte == 7));
                downloaded += data.len() as u64;
            }
            SessionEvent::Completed { token, outcome, .. } => {
                println!("{token}: {outcome:?}");
                match outcome {
                    Ok(Response::Rpc(body)) => assert_eq!((token, body), ("rpc", "HELLO".into())),
                    Ok(_) => assert_eq!((token, downloaded), ("sevens", STREAM_LEN)),
                    Err(RequestError::Remote(_)) => assert_eq!(token, "missing"),
                    Err(error) => return Err(error.into()),
                }
                outcomes += 1;
            }
            _ => {}
        }
    }
    drop(client);
    server.join().expect("the server does not panic")
}

fn serve(mut server: Driver) -> Result<()> {
    loop {
        let event = server.next_event()?;
        let session = &mut server.session;
        match event {
            SessionEvent::Request { id, request } => match request {
                Request::Rpc(body) => session.respond(id, body.to_ascii_uppercase())?,
                Request::Stream(name) if name == "/sevens" => {
                    let (token, len) = (Box::new(io::repeat(7)) as _, STREAM_LEN);
                    session.respond(id, Body::Payload { token, len })?
                }
                _ => session.fail(id, "not found")?,
            },
            SessionEvent::OneWay { id, .. } => session.finish_one_way(id),
            SessionEvent::Closed(ConnectionError::PeerClosed) => return Ok(()),
            SessionEvent::Closed(cause) => return Err(cause.into()),
            _ => {}
        }
    }
}

/// It does not read while it writes, which suits ends that speak one at a time. For traffic in both
/// directions at once, see the `mio_loop` example.
struct Driver {
    /// A call's token is its name, and a payload's token is the reader that it comes from.
    session: Session<&'static str, Box<dyn Read>>,
    socket: TcpStream,
    buffer: Vec<u8>,
}

impl Driver {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self {
            session: Session::new(ConnectionConfig::default(), Instant::now()),
            socket,
            buffer: vec![0; 64 * 1024],
        })
    }

    fn next_event(&mut self) -> io::Result<SessionEvent<&'static str>> {
        loop {
            if let Some(event) = self.session.poll_event() {
                return Ok(event);
            }
            match self.write()? {
                true => {}
                false if self.session.wants_read() => self.read()?,
                false => self.wait_for_timer()?,
            }
        }
    }

    /// Says whether there was anything to write.
    fn write(&mut self) -> io::Result<bool> {
        match self.session.poll_transmit(Instant::now()) {
            None => return Ok(false),
            Some(Transmit::Bytes { segments, .. }) => {
                let written = self.socket.write(&segments[0])?;
                self.session.handle_written(written, Instant::now());
            }
            Some(Transmit::Payload {
                token, remaining, ..
            }) => {
                let mut piece = vec![0; remaining.min(256 * 1024) as usize];
                match token.read_exact(&mut piece) {
                    Ok(()) => self.session.feed_payload(piece),
                    Err(error) => self.session.fail_payload(&error),
                }
            }
        }
        Ok(true)
    }

    /// The session has no room for input, so only its timers can bring news.
    fn wait_for_timer(&mut self) -> io::Result<()> {
        let deadline = self.session.poll_timeout().ok_or(NotConnected)?;
        thread::sleep(deadline - Instant::now());
        self.session.handle_timeout(Instant::now());
        // `std` can tell only a reset. `poll` with `POLLRDHUP` would tell an orderly close too.
        if self.session.poll_hangup_check() && self.socket.take_error()?.is_some() {
            self.session.handle_hangup();
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<()> {
        let deadline = self.session.poll_timeout();
        // A socket refuses a timeout of zero.
        let wait = deadline.map(|at| (at - Instant::now()).max(Duration::from_millis(1)));
        self.socket.set_read_timeout(wait)?;
        match self.socket.read(&mut self.buffer) {
            Ok(0) => self.session.handle_eof(),
            Ok(len) => self
                .session
                .handle_input(&self.buffer[..len], Instant::now()),
            Err(error) if matches!(error.kind(), WouldBlock | TimedOut) => {
                self.session.handle_timeout(Instant::now())
            }
            Err(error) => self.session.handle_io_error(&error),
        }
        Ok(())
    }
}
