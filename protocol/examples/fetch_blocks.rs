//! Fetches blocks from a shuffle service or an executor with a `Fetcher`, a `Session` and `std::net`,
//! and prints each block's id and size in bytes. Try `fetch_blocks localhost:7337 app-1 7 rdd_3_1`.

use std::io::{self, ErrorKind::TimedOut, ErrorKind::WouldBlock, Read, Write};
use std::net::TcpStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use flintwire_protocol::blocks::{ExecutorId, FetchConfig, FetchStep, FetchTicket, Fetcher};
use flintwire_protocol::connection::{Call, Session, SessionEvent, Transmit};

type Error = Box<dyn std::error::Error>;
/// Each call's token is the fetcher's ticket for it, and the size of its block once that is known.
type Peer = (TcpStream, Session<(FetchTicket, u64)>);

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let outcome = run(&args).inspect_err(|error| eprintln!("fetch_blocks: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(args: &[String]) -> Result<(), Error> {
    let (address, app, executor, names) = match args {
        [at, app, id, names @ ..] if at.contains(':') && !names.is_empty() => (at, app, id, names),
        _ => return Err("usage: fetch_blocks HOST:PORT APP EXECUTOR BLOCK...".into()),
    };
    // The sizes are unknown, so each block is asked for as a stream, which can have any size.
    let blocks = names.iter().map(|name| name.parse().map(|id| (id, 0)));
    let blocks: Vec<_> = blocks.collect::<Result<_, _>>()?;
    let config = FetchConfig::default().streams_only(true);
    let mut fetcher = Fetcher::new(ExecutorId::new(&**app, &**executor), blocks, config);
    let mut peer: Option<Peer> = None;
    loop {
        let Some(step) = fetcher.poll_step() else {
            drive(peer.as_mut().ok_or("not connected")?, &mut fetcher);
            continue;
        };
        let mut submit = |call, ticket| -> Result<(), Error> {
            let (_, session) = peer.as_mut().ok_or("not connected")?;
            Ok(session.submit(call, (ticket, 0)).map(drop)?)
        };
        let (ticket, started) = match step {
            FetchStep::Connect(ticket) => {
                let connected = connect(address).map(|new| peer = Some(new));
                (ticket, connected.map(|()| fetcher.handle_connected(ticket)))
            }
            FetchStep::Open(ticket, request) => (ticket, submit(Call::Rpc(request), ticket)),
            FetchStep::Request(ticket, _, request) => (ticket, submit(request.into(), ticket)),
            FetchStep::Deliver(block, size) => {
                writeln!(io::stdout(), "{block} {size}")?;
                fetcher.release();
                continue;
            }
            FetchStep::Retry(error) => {
                eprintln!("fetch_blocks: {error}; trying {address} again");
                let until = fetcher.poll_timeout().ok_or("the pause never ends")?;
                std::thread::sleep(until.saturating_duration_since(Instant::now()));
                fetcher.handle_timeout(until);
                continue;
            }
            FetchStep::Finish(end) => {
                return end.map_err(|(block, why)| format!("cannot fetch {block}: {why}").into());
            }
        };
        started.unwrap_or_else(|error| fetcher.handle_error(ticket, error, true, Instant::now()));
    }
}

fn connect(address: &str) -> Result<Peer, Error> {
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    Ok((socket, Session::new(Default::default(), Instant::now())))
}

/// Hands one event of the session to the fetcher, or else writes, or else reads.
fn drive((socket, session): &mut Peer, fetcher: &mut Fetcher<u64, Error>) {
    let (now, mut buffer) = (Instant::now(), [0; 16 * 1024]);
    match session.poll_event() {
        Some(SessionEvent::DownloadStart { id, len }) => {
            if let Some((_, size)) = session.token_mut(id) {
                *size = len;
            }
        }
        Some(SessionEvent::Completed { token, outcome, .. }) => {
            fetcher.handle_outcome(token.0, outcome, |_| token.1, now);
        }
        // With no request left pending, the session always has room to read.
        Some(SessionEvent::Request { id, .. }) => _ = session.fail(id, "nothing is served"),
        Some(SessionEvent::OneWay { id, .. }) => session.finish_one_way(id),
        Some(_) => {}
        None => match session.poll_transmit(now) {
            Some(Transmit::Bytes { segments, .. }) => match socket.write(&segments[0]) {
                Ok(len) => session.handle_written(len, now),
                Err(error) => session.handle_io_error(&error),
            },
            _ => match socket.read(&mut buffer) {
                Ok(0) => session.handle_eof(),
                Ok(len) => session.handle_input(&buffer[..len], Instant::now()),
                Err(e) if matches!(e.kind(), WouldBlock | TimedOut) => session.handle_timeout(now),
                Err(error) => session.handle_io_error(&error),
            },
        },
    }
}
