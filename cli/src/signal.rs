//! Ctrl-C and SIGTERM.

use std::error::Error;
use std::fmt;

use anyhow::{Context, Result};
#[cfg(unix)]
use tokio::signal::unix::{Signal as Watch, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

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
    #[cfg(unix)]
    watches: (Watch, Watch),
    #[cfg(windows)]
    watches: (CtrlC, CtrlBreak),
}

impl Signals {
    pub(crate) fn watch() -> Result<Self> {
        #[cfg(unix)]
        let (interrupt, terminate) = (
            signal(SignalKind::interrupt()),
            signal(SignalKind::terminate()),
        );
        #[cfg(windows)]
        let (interrupt, terminate) = (ctrl_c(), ctrl_break());
        let watches = interrupt.and_then(|interrupt| Ok((interrupt, terminate?)));
        let watches = watches.context("cannot watch for signals")?;
        Ok(Self { watches })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        let (interrupt, terminate) = &mut self.watches;
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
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
