//! The log on standard error. That of a command that listens is fed by peers, so it goes through
//! a [`queue`] that neither blocks nor floods.

mod queue;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::{self, PanicHookInfo};
use std::{env, io, thread};

use anyhow::{Context, Result};
use tracing::{Level, error};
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
        // Panics, and the counts of what was left out, are logged whatever `RUST_LOG` says.
        let filter = levels.with_target(module_path!(), Level::WARN).or(spans);
        let (writer, flush) = queue::start().context("cannot start the log")?;
        log.with(lines.with_writer(writer).with_filter(filter))
            .init();
        panic::set_hook(Box::new(log_panic));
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

/// A listener outlives a panic in a handler, and Rust's own report would wait for standard error.
fn log_panic(panic: &PanicHookInfo<'_>) {
    error!(thread = thread::current().name(), "{panic}");
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        error!(target: queue::TARGET, "{backtrace}");
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The log and the hook belong to the whole process, so the test starts itself again.
    #[test]
    fn panics_are_cut_and_summed_up_like_warnings() {
        const IS_CHILD: &str = "FLINTWIRE_TEST_PANICS";
        if env::var_os(IS_CHILD).is_some() {
            let _log = Args { verbose: 0 }.init(true).unwrap();
            for _ in 0..100 {
                panic::catch_unwind(|| panic!("{} is wrong", "x".repeat(5000))).unwrap_err();
            }
            return;
        }
        let child = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env_clear()
            .envs([(IS_CHILD, "1"), ("RUST_LOG", "off")])
            .output();
        let log = String::from_utf8(child.unwrap().stderr).unwrap();
        let is_fit = |line: &str| line.len() < 1500 && line.contains("x is wrong");
        assert!(log.lines().all(is_fit), "{log}");
        assert!(log.contains("left out 90 similar lines"), "{log}");
    }
}
