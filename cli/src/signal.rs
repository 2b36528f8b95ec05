//! Ctrl-C and SIGTERM, and the signals that ask a service for something.

use std::error::Error;
use std::fmt;

use anyhow::{Context, Result};
use tokio::signal::unix::{self, SignalKind};

/// Runs a command that ends by itself. A signal drops it, so that it cleans up, and is its error.
pub(crate) async fn interruptible<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let mut signals = Signals::watch()?;
    tokio::select! {
        result = command => result,
        signal = signals.next() => Err(signal.into()),
    }
}

/// Catches signals from the moment it is made, so make it before announcing an address.
pub(crate) struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    pub(crate) fn watch() -> Result<Self> {
        let watch = |kind| unix::signal(kind).context("cannot watch for signals");
        Ok(Self {
            interrupt: watch(SignalKind::interrupt())?,
            terminate: watch(SignalKind::terminate())?,
        })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::Interrupt,
            _ = self.terminate.recv() => Signal::Terminate,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Signal {
    Interrupt = 2,
    Terminate = 15,
}

impl Signal {
    pub(crate) fn exit_code(&self) -> u8 {
        128 + *self as u8
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Interrupt => "interrupted",
            Self::Terminate => "terminated",
        })
    }
}

impl Error for Signal {}

/// Catches the signals that would otherwise kill a service without a word.
pub(crate) struct Hints([unix::Signal; 3]);

#[derive(Clone, Copy)]
pub(crate) enum Hint {
    Reload,
    Report,
    Upgrade,
}

impl Hints {
    pub(crate) fn watch() -> Result<Self> {
        let watch = |kind| unix::signal(kind).context("cannot watch for signals");
        Ok(Self([
            watch(SignalKind::hangup())?,
            watch(SignalKind::user_defined1())?,
            watch(SignalKind::user_defined2())?,
        ]))
    }

    pub(crate) async fn next(&mut self) -> Hint {
        let [reload, report, upgrade] = &mut self.0;
        tokio::select! {
            _ = reload.recv() => Hint::Reload,
            _ = report.recv() => Hint::Report,
            _ = upgrade.recv() => Hint::Upgrade,
        }
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reload => "SIGHUP",
            Self::Report => "SIGUSR1",
            Self::Upgrade => "SIGUSR2",
        })
    }
}
