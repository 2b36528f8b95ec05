//! What every command that listens does.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use flintwire_protocol::rpc::RpcAddress;
use flintwire_tokio::{Handler, Server, Transport};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::address::{self, ListenAddress};
use crate::output;
use crate::signal::Signals;

/// How long transfers get to finish after a signal: less than the ten seconds that `docker stop`
/// waits.
pub(crate) const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Where to listen, as HOST:PORT, HOST or PORT; without a port, or with 0, any free one
    #[arg(short, long, value_name = "ADDR", value_parser = ListenAddress::parse)]
    #[arg(default_value = address::LOOPBACK)]
    listen: ListenAddress,
}

impl Args {
    /// Runs `handler` until a signal comes.
    pub(crate) async fn serve(&self, transport: &Transport, handler: impl Handler) -> Result<()> {
        let server = bind(transport, &self.listen.or_port(0), handler).await?;
        until_signal(server.local_addr(), server.shutdown(GRACE)).await
    }
}

pub(crate) async fn bind(
    transport: &Transport,
    address: &RpcAddress,
    handler: impl Handler,
) -> Result<Server> {
    let server = transport.listen(address, handler).await;
    server.with_context(|| format!("cannot listen on {address}"))
}

/// Announces `address`, waits for a signal, and then for `shutdown` or a second signal.
pub(crate) async fn until_signal(
    address: SocketAddr,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    allow_more_descriptors();
    // Signals are caught first, since whoever reads the address may send one at once.
    let signals = Signals::watch()?;
    output::line(format_args!("listening on {address}"))?;
    drain_on_signal(signals, shutdown).await;
    Ok(())
}

async fn drain_on_signal(mut signals: Signals, shutdown: impl Future<Output = ()>) {
    let signal = signals.next().await;
    tracing::info!("{signal}: finishing what is under way");
    tokio::select! {
        () = shutdown => {}
        _ = signals.next() => {}
    }
}

/// Raises the limit on open files as a JVM does, since the usual soft limit of 1,024 is a few hundred peers.
pub(crate) fn allow_more_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
