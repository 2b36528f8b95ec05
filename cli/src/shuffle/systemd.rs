//! What the service tells systemd. Outside a unit of `Type=notify`, none of it does anything.

use std::env;
use std::error::Error;
use std::fmt;
use std::io::ErrorKind;

use flintwire_protocol::Printable;
use flintwire_shuffle::ServiceError;
use sd_notify::NotifyState;

use crate::failure;

pub(super) fn report_ready() {
    notify(&[NotifyState::Ready]);
}

/// Must come before this process exits, or the unit would count as stopped.
pub(super) fn report_successor(pid: u32) {
    notify(&[NotifyState::MainPid(pid)]);
}

/// Has `systemctl status` show why the service has not started, and marks an error that starting
/// again cannot mend.
pub(super) fn report_failure(error: anyhow::Error) -> anyhow::Error {
    let text = failure::describe(&error);
    notify(&[NotifyState::Status(&Printable(&text).to_string())]);
    let may_pass = match error.downcast_ref() {
        Some(ServiceError::InUse(_)) => true,
        Some(ServiceError::Io { source, .. }) => !matches!(
            source.kind(),
            ErrorKind::PermissionDenied | ErrorKind::NotADirectory | ErrorKind::Other
        ),
        _ => false,
    };
    match may_pass || env::var_os("NOTIFY_SOCKET").is_none() {
        true => error,
        false => Misconfigured(text).into(),
    }
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// A failure after which systemd should not start the service again.
#[derive(Debug)]
pub(crate) struct Misconfigured(String);

impl Misconfigured {
    /// `EX_CONFIG`, which the unit names in `RestartPreventExitStatus`.
    pub(crate) const EXIT_CODE: u8 = 78;
}

impl fmt::Display for Misconfigured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Misconfigured {}
