//! `flintwire log-level`, `reload` and `upgrade`: requests to the program of a running service.

use anyhow::{Context, Result};
use flintwire_protocol::Printable;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::State;
use super::control::Request;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct LogLevel {
    /// error, warn, info, debug or trace; levels by module, as in RUST_LOG; or `default`
    levels: Option<String>,
    #[command(flatten)]
    state: State,
}

pub(crate) fn log_level(args: LogLevel) -> Result<()> {
    print(ask(&args.state, &Request::LogLevel(args.levels))?)
}

pub(crate) fn reload(state: &State) -> Result<()> {
    print(ask(state, &Request::Reload)?)
}

pub(crate) fn upgrade(state: &State) -> Result<()> {
    print(ask(state, &Request::Upgrade)?)
}

pub(super) fn ask<T: DeserializeOwned>(state: &State, request: &Request) -> Result<T> {
    let answer = state.admin().ask_program(json!(request))?;
    serde_json::from_value(answer).context("cannot understand the service's answer")
}

fn print(lines: Vec<String>) -> Result<()> {
    lines
        .iter()
        .try_for_each(|line| output::line(Printable(line)))
}
