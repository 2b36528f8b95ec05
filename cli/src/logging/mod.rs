//! The log on standard error. That of a command that listens is fed by peers, so it goes through
//! a [`queue`] that neither blocks nor floods.

mod queue;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::{self, PanicHookInfo};
use std::sync::OnceLock;
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tracing::{Level, error};
use tracing_subscriber::filter::{FilterExt, LevelFilter, Targets, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

pub(crate) use self::queue::{FlushOnDrop, dropped_lines};

/// The target of lines that are logged whole whatever the level, such as what an operator has changed.
pub(crate) const ALWAYS: &str = "flintwire::operator";

/// The levels of a command that listens.
static LEVELS: OnceLock<Levels> = OnceLock::new();

struct Levels {
    at_start: Targets,
    current: Mutex<Targets>,
    filter: reload::Handle<Targets, Registry>,
}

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
        let (filter, handle) = reload::Layer::new(with_own_lines(levels.clone()));
        LEVELS.get_or_init(|| Levels {
            current: Mutex::new(levels.clone()),
            at_start: levels,
            filter: handle,
        });
        let filter = filter.or(spans);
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

/// In the syntax of `RUST_LOG`.
pub(crate) fn levels() -> String {
    LEVELS
        .get()
        .map(|levels| levels.current.lock().to_string())
        .unwrap_or_default()
}

/// Takes that syntax, or `default` for the levels at the start.
pub(crate) fn set_levels(text: &str) -> Result<()> {
    let levels = LEVELS
        .get()
        .context("this command's log has fixed levels")?;
    let text = text
        .to_ascii_lowercase()
        .replace(' ', "")
        .replace("warning", "warn");
    // `RUST_LOG` would take a mistyped level for a module, and log nothing else.
    let is_plain = |part: &str| {
        let level = part.rsplit('=').next().unwrap_or_default();
        !level.is_empty() && level.parse::<LevelFilter>().is_ok()
    };
    ensure!(
        text == "default" || text.split(',').all(is_plain),
        "{text:?} is no log level: give error, warn, info, debug, trace or default, or a list such as \
         warn,flintwire_shuffle=debug"
    );
    let new = match &*text {
        "default" => levels.at_start.clone(),
        _ => text.parse()?,
    };
    let mut current = levels.current.lock();
    levels.filter.reload(with_own_lines(new.clone()))?;
    *current = new;
    Ok(())
}

/// Panics, and the counts of what was left out, are logged whatever `RUST_LOG` says.
fn with_own_lines(levels: Targets) -> Targets {
    levels.with_targets([(module_path!(), Level::WARN), (ALWAYS, Level::WARN)])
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
