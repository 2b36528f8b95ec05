//! `flintwire bench`: a server to measure against, and clients that measure.

mod content;
mod measure;
mod report;
mod server;
mod workload;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use flintwire_protocol::rpc::RpcAddress;
use flintwire_tokio::{Config, Module};
use tokio::runtime::Builder;

use self::measure::Plan;
use self::report::Report;
use self::server::BenchServer;
use self::workload::Workload;
use crate::settings::{self, Settings};
use crate::{address, listen, output, signal};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    mode: Mode,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Mode {
    /// Echo every RPC, and serve test chunks and streams
    Serve(listen::Args),
    /// Measure RPCs against any echo server [defaults: 256 in flight, 64 bytes]
    Rpc(Load),
    /// Measure chunk fetches from a file [defaults: 16 in flight, 64k]
    Chunks(Load),
    /// Measure stream downloads from a file [defaults: 1 in flight, 64m]
    Stream(Load),
}

#[derive(clap::Args)]
struct Load {
    /// The server, as HOST:PORT; without one, a server is started in this process
    #[arg(value_name = "ADDR", value_parser = address::peer)]
    address: Option<RpcAddress>,
    /// How many requests to keep outstanding
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    in_flight: Option<u32>,
    /// The size of each body, such as 64, 4k or 1m
    #[arg(long, value_name = "BYTES", value_parser = settings::size)]
    size: Option<u64>,
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "5", value_parser = settings::seconds)]
    seconds: Duration,
    /// How many seconds to run before measuring [default: a fifth of --seconds, at most 1]
    #[arg(long, value_name = "S", value_parser = settings::seconds)]
    warm_up: Option<Duration>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(crate) fn listens(&self) -> bool {
        matches!(self.mode, Mode::Serve(_))
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let transport = args.settings.transport(Module::Rpc)?;
    let (workload, load) = match args.mode {
        Mode::Serve(listen) => return listen.serve(&transport, BenchServer::new()?).await,
        Mode::Rpc(load) => (Workload::Rpc, load),
        Mode::Chunks(load) => (Workload::Chunks, load),
        Mode::Stream(load) => (Workload::Stream, load),
    };
    let plan = load.plan(workload)?;
    let (address, _own_server) = match load.address {
        Some(address) => (address, None),
        None => {
            let address = RpcAddress::new(address::LOOPBACK, 0);
            let server = listen::bind(&transport, &address, BenchServer::new()?).await?;
            (server.local_addr().into(), Some(server))
        }
    };
    let config = transport.config().clone();
    let client = transport.blocking(move || run_client(config, &address, workload, &plan));
    let report = client.await?;
    match load.json {
        true => output::line(output::json(&report)?),
        false => output::line(report),
    }
}

/// Takes a runtime of one thread, so that no request crosses from one core to another.
fn run_client(
    config: Config,
    address: &RpcAddress,
    workload: Workload,
    plan: &Plan,
) -> Result<Report> {
    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the runtime")?;
    runtime.block_on(signal::interruptible(async {
        let client = flintwire_tokio::transport(config).connect(address).await?;
        let sample = workload.run(&client, plan).await?;
        Ok(Report::new(workload, plan, &sample))
    }))
}

impl Load {
    fn plan(&self, workload: Workload) -> Result<Plan> {
        let (in_flight, size, max_size) = match workload {
            Workload::Rpc => (256, 64, MAX_BODY),
            Workload::Chunks => (16, 64 << 10, MAX_BODY),
            Workload::Stream => (1, 64 << 20, content::LEN),
        };
        let size = self.size.unwrap_or(size);
        ensure!(
            size <= max_size,
            "--size exceeds the limit of {max_size} bytes"
        );
        ensure!(!self.seconds.is_zero(), "--seconds must be more than 0");
        let warm_up = (self.seconds / 5).min(Duration::from_secs(1));
        Ok(Plan {
            in_flight: self.in_flight.unwrap_or(in_flight),
            size,
            warm_up: self.warm_up.unwrap_or(warm_up),
            duration: self.seconds,
        })
    }
}

/// The most whole MiB that fit in a frame.
const MAX_BODY: u64 = 2047 << 20;
