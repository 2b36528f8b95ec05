//! The core on blocking `std::net` sockets, a thread to each end: an RPC, a download that the server
//! never holds in memory, and a failure.
//!
//! ```sh
//! cargo run -p flintwire-protocol --example blocking
//! ```

use std::error::Error;
use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use flintwire_protocol::connection::{
    Body, Connection, ConnectionConfig, ConnectionError, Event, Request, RequestError, Response,
    Transmit,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const STREAM_LEN: u64 = 4 << 20;

fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut client = Driver::new(TcpStream::connect(listener.local_addr()?)?)?;
    let server = thread::spawn(move || serve(Driver::new(listener.accept()?.0)?));

    let rpc = client.connection.send_rpc("hello")?;
    let stream = client.connection.download("/sevens")?;
    let missing = client.connection.download("/missing")?;

    let (mut outcomes, mut downloaded) = (0, 0);
    while outcomes < 3 {
        match client.next_event()? {
            Event::DownloadData { data, .. } => {
                assert!(data.iter().all(|&byte| byte == 7));
                downloaded += data.len() as u64;
            }
            Event::Completed { id, outcome } => {
                println!("{id:?}: {outcome:?}");
                match outcome {
                    Ok(Response::Rpc(body)) => assert_eq!((id, body), (rpc, "HELLO".into())),
                    Ok(_) => assert_eq!((id, downloaded), (stream, STREAM_LEN)),
                    Err(RequestError::Remote(_)) => assert_eq!(id, missing),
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
        let connection = &mut server.connection;
        match event {
            Event::Request { id, request } => match request {
                Request::Rpc(body) => connection.respond(id, body.to_ascii_uppercase())?,
                Request::Stream(name) if name == "/sevens" => {
                    let (token, len) = (Box::new(io::repeat(7)) as _, STREAM_LEN);
                    connection.respond(id, Body::Payload { token, len })?
                }
                _ => connection.fail(id, "not found")?,
            },
            Event::Closed(ConnectionError::PeerClosed) => return Ok(()),
            Event::Closed(cause) => return Err(cause.into()),
            _ => {}
        }
    }
}

/// It does not read while it writes, which suits ends that take turns. For much traffic in both
/// directions at once, see the `mio_loop` example.
struct Driver {
    /// A payload's token is the reader that it comes from.
    connection: Connection<Box<dyn Read>>,
    socket: TcpStream,
    buffer: Vec<u8>,
}

impl Driver {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self {
            connection: Connection::new(ConnectionConfig::default(), Instant::now()),
            socket,
            buffer: vec![0; 64 * 1024],
        })
    }

    fn next_event(&mut self) -> io::Result<Event> {
        loop {
            if let Some(event) = self.connection.poll_event() {
                return Ok(event);
            }
            if !self.write()? {
                self.read()?;
            }
        }
    }

    /// Says whether there was anything to write.
    fn write(&mut self) -> io::Result<bool> {
        match self.connection.poll_transmit(Instant::now()) {
            None => return Ok(false),
            Some(Transmit::Bytes { segments, .. }) => {
                let written = self.socket.write(&segments[0])?;
                self.connection.handle_written(written, Instant::now());
            }
            Some(Transmit::Payload {
                token, remaining, ..
            }) => {
                let mut piece = vec![0; remaining.min(256 * 1024) as usize];
                match token.read_exact(&mut piece) {
                    Ok(()) => self.connection.feed_payload(piece),
                    Err(error) => self.connection.fail_payload(&error),
                }
            }
        }
        Ok(true)
    }

    fn read(&mut self) -> io::Result<()> {
        let deadline = self.connection.poll_timeout();
        // A socket refuses a timeout of zero.
        let wait = deadline.map(|at| (at - Instant::now()).max(Duration::from_millis(1)));
        self.socket.set_read_timeout(wait)?;
        match self.socket.read(&mut self.buffer) {
            Ok(0) => self.connection.handle_eof(),
            Ok(len) => self
                .connection
                .handle_input(&self.buffer[..len], Instant::now()),
            Err(error) if matches!(error.kind(), WouldBlock | TimedOut) => {
                self.connection.handle_timeout(Instant::now())
            }
            Err(error) => self.connection.handle_io_error(&error),
        }
        Ok(())
    }
}
