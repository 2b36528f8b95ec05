//! A failure is one line on standard error and a non-zero exit code.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use flintwire_protocol::Printable;

use crate::shuffle::systemd::Misconfigured;
use crate::signal::Signal;

/// Exits with 1, as a shell would for the signal that cut the command short, or as systemd expects.
pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    complain(&describe(error));
    match error.is::<Misconfigured>() {
        true => ExitCode::from(Misconfigured::EXIT_CODE),
        false => ExitCode::from(error.downcast_ref().map_or(1, Signal::exit_code)),
    }
}

/// The error and its causes.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain().map(ToString::to_string) {
        // Many errors quote their source, and a JVM's text goes on with a stack trace.
        let cause = cause.split("\n\tat ").next().unwrap_or_default().trim_end();
        if line.is_empty() {
            line = cause.into();
        } else if !line.ends_with(cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Exits with 2, unless help or the version was all that was asked for.
pub(crate) fn report_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let paragraphs: Vec<_> = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"))
        .map(|text| text.lines().map(str::trim).collect::<Vec<_>>().join(" "))
        .collect();
    complain(&format!("{} (see --help)", paragraphs.join("; ")));
    ExitCode::from(2)
}

fn complain(line: &str) {
    // With standard error gone, the exit code is all that is left to tell.
    let _ = writeln!(io::stderr(), "flintwire: {}", Printable(line));
}
