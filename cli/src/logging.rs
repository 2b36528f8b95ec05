use std::{env, io};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Log more to standard error; repeat for more still. RUST_LOG sets levels by module
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 100)]
    verbose: u8,
}

impl Args {
    pub(crate) fn init(&self, listens: bool) -> Result<()> {
        let everything_at = |level| Targets::new().with_default(level);
        let filter = match (self.verbose, env::var("RUST_LOG")) {
            (0, Ok(levels)) if !levels.is_empty() => levels.parse().context("invalid RUST_LOG")?,
            (0, _) if listens => everything_at(Level::WARN),
            // The end of a client's connection is told once, as the command's failure.
            (0, _) => {
                everything_at(Level::WARN).with_target("flintwire_runtime::driver", Level::ERROR)
            }
            (1, _) => everything_at(Level::INFO),
            (2, _) => everything_at(Level::DEBUG),
            _ => everything_at(Level::TRACE),
        };
        let lines = fmt::layer().with_writer(io::stderr);
        let lines = lines.log_internal_errors(false);
        tracing_subscriber::registry()
            .with(filter)
            .with(lines)
            .init();
        Ok(())
    }
}
