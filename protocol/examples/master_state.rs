//! Asks a standalone Master for its status and its workers, with a `Link`, a `Session` and `std::net`.
//!
//! ```sh
//! cargo run -p flintwire-protocol --example master_state spark://Master@localhost:7077
//! ```

use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use flintwire_protocol::Printable;
use flintwire_protocol::connection::{Call, ConnectionConfig, Session, SessionEvent, Transmit};
use flintwire_protocol::rpc::{
    EndpointAddress, JavaLimits, JavaValue, Link, LinkAction, Payload, Recipient,
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const REQUEST: &str = "org.apache.spark.deploy.DeployMessages$RequestMasterState";

fn main() -> ExitCode {
    let outcome = run().inspect_err(|error| eprintln!("master_state: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let usage = "usage: master_state spark://Master@HOST:PORT";
    let master = std::env::args().nth(1).ok_or(usage)?.parse()?;
    let state = ask(&master, JavaValue::case_object(REQUEST))?;
    print(&state).ok_or("the reply is not a Master's state".into())
}

fn print(state: &JavaValue) -> Option<()> {
    println!("status: {}", Printable(state.field("status")?.as_enum()?));
    let workers = state.field("workers")?.elements()?;
    println!("workers: {}", workers.len());
    for worker in workers {
        let text = |name| worker.field(name)?.as_str().map(Printable);
        let number = |name| worker.field(name)?.as_i64();
        let (id, host, port) = (text("id")?, text("host")?, number("port")?);
        let (cores, memory) = (number("cores")?, number("memory")?);
        println!("{id} at {host}:{port}, {cores} cores, {memory} MiB");
    }
    Some(())
}

fn ask(endpoint: &EndpointAddress, message: JavaValue) -> Result<JavaValue> {
    let address = endpoint.address().ok_or("the URI has no host and port")?;
    let mut socket = TcpStream::connect(address.to_string())
        .map_err(|error| format!("cannot connect to {address}: {error}"))?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    let config = ConnectionConfig::default().idle_timeout(Some(Duration::from_secs(20)));
    let mut session: Session<_> = Session::new(config, Instant::now());
    let mut link = Link::new(None, address.clone());
    link.ask(Recipient::new(None, endpoint)?.message(message)?, ());

    let mut buffer = [0; 16 * 1024];
    loop {
        // The link may need several RPCs to learn which classes this Spark expects.
        if let Some(action) = link.poll_action() {
            match action {
                LinkAction::Rpc { body, token } => session.submit(Call::Rpc(body), token)?,
                LinkAction::Finished { outcome, .. } => {
                    return Ok(JavaValue::decode(&outcome?, &JavaLimits::default())?);
                }
                _ => unreachable!("this program neither sends nor replies"),
            };
        } else if let Some(event) = session.poll_event() {
            match event {
                SessionEvent::Completed { token, outcome, .. } => {
                    link.handle_outcome(token, outcome);
                }
                // With no request left pending, the session always has room to read.
                SessionEvent::Request { id, .. } => _ = session.fail(id, "nothing is served"),
                SessionEvent::OneWay { id, .. } => session.finish_one_way(id),
                SessionEvent::Closed(cause) => return Err(cause.into()),
                _ => {}
            }
        } else if let Some(Transmit::Bytes { segments, .. }) = session.poll_transmit(Instant::now())
        {
            let written = socket.write(&segments[0])?;
            session.handle_written(written, Instant::now());
        } else {
            match socket.read(&mut buffer) {
                Ok(0) => session.handle_eof(),
                Ok(len) => session.handle_input(&buffer[..len], Instant::now()),
                Err(error) if matches!(error.kind(), WouldBlock | TimedOut) => {}
                Err(error) => session.handle_io_error(&error),
            }
            session.handle_timeout(Instant::now());
        }
    }
}
