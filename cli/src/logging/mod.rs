//! The log on standard error. That of a command that listens is fed by peers, so it goes through
//! a [`queue`] that neither blocks nor floods.

mod queue;

use std::{env, io};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

pub(crate) use self::queue::{FlushOnDrop, dropped_lines};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Log more to standard error; repeat for more still. RUST_LOG sets levels by module
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 100)]
    verbose: u8,
}

impl Args {
    pub(crate) fn init(&self, listens: bool) -> Result<Option<FlushOnDrop>> {
        let (levels, log) = (self.levels(listens)?, tracing_subscriber::registry());
        let lines = fmt::layer().log_internal_errors(false);
        if !listens {
            log.with(lines.with_writer(io::stderr).with_filter(levels))
                .init();
            return Ok(None);
        }
        // A connection's span names the peer on each of its lines, whatever their level.
        let spans = filter_fn(|site| site.is_span() && *site.level() <= Level::INFO)
            .with_max_level_hint(Level::INFO);
        let filter = levels.with_target(queue::TARGET, Level::WARN).or(spans);
        let (writer, flush) = queue::start().context("cannot start the log")?;
        log.with(lines.with_writer(writer).with_filter(filter))
            .init();
        Ok(Some(flush))
    }

    fn levels(&self, listens: bool) -> Result<Targets> {
        let everything_at = |level| Targets::new().with_default(level);
        Ok(match (self.verbose, env::var("RUST_LOG")) {
            (0, Ok(levels)) if !levels.is_empty() => levels.parse().context("invalid RUST_LOG")?,
            (0, _) if listens => everything_at(Level::WARN),
            // The end of a client's connection is told once, as the command's failure.
            (0, _) => {
                everything_at(Level::WARN).with_target("flintwire_runtime::driver", Level::ERROR)
            }
            (1, _) => everything_at(Level::INFO),
            (2, _) => everything_at(Level::DEBUG),
            _ => everything_at(Level::TRACE),
        })
    }
}
