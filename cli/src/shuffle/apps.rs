use std::path::PathBuf;

use anyhow::{Result, ensure};
use flintwire_protocol::Printable;
use flintwire_shuffle::Admin;

use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the applications that have executors registered
    List {
        #[command(flatten)]
        state: State,
        /// Print one JSON object a line, with the executors' ids
        #[arg(long)]
        json: bool,
    },
    /// Forget an application's executors; their files stay
    Remove {
        app_id: String,
        #[command(flatten)]
        state: State,
    },
}

#[derive(clap::Args)]
pub(crate) struct State {
    /// The state directory of the service, which may be running or stopped
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args {
        Args::List { state, json } => {
            for (app_id, executors) in Admin::new(state.state_dir).applications()? {
                output::line(match json {
                    true => output::json(
                        &serde_json::json!({"app_id": app_id, "executors": executors}),
                    )?,
                    false => format!("{}\t{}", Printable(&app_id), count(executors.len())),
                })?;
            }
            Ok(())
        }
        Args::Remove { app_id, state } => {
            let removed = Admin::new(state.state_dir).remove_application(&app_id)?;
            ensure!(removed > 0, "no application {app_id:?} is registered");
            output::line(format_args!(
                "removed {} of {}",
                count(removed),
                Printable(&app_id)
            ))
        }
    }
}

fn count(executors: usize) -> String {
    format!(
        "{executors} executor{}",
        if executors == 1 { "" } else { "s" }
    )
}
