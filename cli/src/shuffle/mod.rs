//! `flintwire shuffle-service`, and the commands of its operator.

// The service.
mod check;
mod control;
mod http;
mod kubernetes;
pub(crate) mod service;
mod setup;
mod successor;
mod supervised;
pub(crate) mod systemd;

// The operator's commands.
pub(crate) mod apps;
pub(crate) mod operate;
pub(crate) mod status;
mod table;
pub(crate) mod top;

use std::path::PathBuf;

use flintwire_shuffle::Admin;

#[derive(clap::Args)]
pub(crate) struct State {
    /// The state directory of the service
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
}

impl State {
    fn admin(&self) -> Admin {
        Admin::new(&self.state_dir)
    }
}
