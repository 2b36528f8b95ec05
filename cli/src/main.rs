//! The `flintwire` program: arguments, output and exit codes over the libraries' public API.

// One module a command.
mod decode;

// What the commands share.
mod address;
mod failure;
mod logging;
mod output;
mod settings;
mod signal;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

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
    /// List the messages in one direction of a captured connection
    Decode(decode::Args),
}

fn main() -> ExitCode {
    match Cli::try_parse().map(run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => failure::report(&error),
        Err(error) => failure::report_usage(&error),
    }
}

fn run(cli: Cli) -> Result<()> {
    cli.logging.init()?;
    match cli.command {
        Command::Decode(args) => decode::run(&args),
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(command);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
