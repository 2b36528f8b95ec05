//! The `flintwire` program: arguments, output and exit codes over the libraries' public API.

// One module a command.
mod ask;
mod bench;
mod decode;
mod fetch;
mod get;
mod manual;
mod map_outputs;
mod ping;
mod read_partition;
mod serve;
mod shuffle;

// What the commands share.
mod address;
mod driver;
mod endpoint;
mod failure;
mod identify;
mod listen;
mod logging;
mod output;
mod settings;
mod signal;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

/// Apache Spark's network protocol, without a JVM.
#[derive(Parser)]
#[command(name = "flintwire", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the files below a directory, as a driver serves its own
    Serve(serve::Args),
    /// Download a file from a driver or from `flintwire serve`
    Get(get::Args),
    /// Save blocks from a shuffle service or an executor as files
    Fetch(fetch::Args),
    /// Save one partition of a running application's shuffle, given its driver
    ReadPartition(read_partition::Args),
    /// Show a running application's shuffle by host, and its largest partitions
    MapOutputs(map_outputs::Args),
    /// Say what listens on a port and whether it accepts the credentials, or check an RPC endpoint
    Ping(ping::Args),
    /// Send a message to an RPC endpoint, and print its reply as JSON
    Ask(ask::Args),
    /// Serve the shuffle files of this host's executors, as Spark's external shuffle service does
    ShuffleService(shuffle::service::Args),
    /// Add, list, throttle, block or remove the applications that a shuffle service knows
    #[command(subcommand)]
    ShuffleApps(shuffle::apps::Args),
    /// Watch the applications and the disks of a running shuffle service
    Top(shuffle::top::Args),
    /// Show a running shuffle service's release, settings, limits and latest failures
    Status(shuffle::status::Args),
    /// Show or change how much a running shuffle service logs
    LogLevel(shuffle::operate::LogLevel),
    /// Have a running shuffle service read its settings again, as SIGHUP does
    Reload(shuffle::State),
    /// Have a running shuffle service start its program anew, and hand over to that without a retry
    Upgrade(shuffle::State),
    /// Measure RPCs, chunk fetches or streams
    Bench(bench::Args),
    /// List the messages in a packet capture, or in the bytes that one end sent
    Decode(decode::Args),
    /// Print the script with which a shell completes these commands
    Completions(manual::Completions),
    /// For the packages: write a man page for each command
    #[command(hide = true)]
    ManPages(manual::ManPages),
}

impl Command {
    fn listens(&self) -> bool {
        match self {
            Self::Serve(_) | Self::ShuffleService(_) => true,
            Self::Bench(args) => args.listens(),
            _ => false,
        }
    }
}

fn main() -> ExitCode {
    match Cli::try_parse().map(run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => failure::report(&error),
        Err(error) => failure::report_usage(&error),
    }
}

fn run(cli: Cli) -> Result<()> {
    let _log = cli.logging.init(cli.command.listens())?;
    match cli.command {
        Command::Serve(args) => block_on(serve::run(args)),
        Command::Get(args) => block_on(get::run(args)),
        Command::Fetch(args) => block_on(fetch::run(args)),
        Command::ReadPartition(args) => block_on(read_partition::run(args)),
        Command::MapOutputs(args) => block_on(map_outputs::run(args)),
        Command::Ping(args) => block_on(ping::run(args)),
        Command::Ask(args) => block_on(ask::run(args)),
        Command::ShuffleService(args) => {
            // Connections and disks have threads of their own, which leaves little for this runtime.
            block_on_with(
                Builder::new_multi_thread().worker_threads(1),
                shuffle::service::run(args),
            )
        }
        Command::ShuffleApps(args) => shuffle::apps::run(args),
        Command::Top(args) => block_on(shuffle::top::run(args)),
        Command::Status(args) => shuffle::status::run(&args),
        Command::LogLevel(args) => shuffle::operate::log_level(args),
        Command::Reload(state) => shuffle::operate::reload(&state),
        Command::Upgrade(state) => shuffle::operate::upgrade(&state),
        Command::Bench(args) => block_on(bench::run(args)),
        Command::Decode(args) => decode::run(&args),
        Command::Completions(args) => args.print(Cli::command()),
        Command::ManPages(args) => args.write(Cli::command()),
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    block_on_with(&mut Builder::new_multi_thread(), command)
}

fn block_on_with(runtime: &mut Builder, command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = runtime
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let result = runtime.block_on(command);
    // Long enough for a disk job to tidy up, but a name look-up that hangs cannot hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}
