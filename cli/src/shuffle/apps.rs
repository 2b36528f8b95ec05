use std::io::{self, IsTerminal, Read};
use std::num::NonZeroU64;
use std::path::{self, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use flintwire_protocol::Printable;
use flintwire_shuffle::{Admin, AppConfig, AppInfo, DiskUse, Restriction};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::{State, table};
use crate::{output, settings};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Add an application, with the secret that standard input holds
    Add {
        app_id: String,
        #[command(flatten)]
        state: State,
        /// Let it register only directories below this one; repeat for each
        #[arg(long, value_name = "DIR")]
        confine_to: Vec<PathBuf>,
        /// Read no secret, for a service that runs without --per-app-secrets
        #[arg(long)]
        no_secret: bool,
    },
    /// List the applications and how many executors each has
    List {
        #[command(flatten)]
        state: State,
        /// Print one JSON object a line, with the executors' ids
        #[arg(long)]
        json: bool,
        /// Also show times and directories, as is the default on a terminal
        #[arg(long)]
        long: bool,
        /// Also add up the files in each one's directories; implies --long
        #[arg(long)]
        disk_use: bool,
    },
    /// Forget an application's secret and executors, and close its connections
    Remove {
        app_id: String,
        #[command(flatten)]
        state: State,
        /// Also delete its blocks, and then its empty folders
        #[arg(long)]
        delete_files: bool,
    },
    /// Slow an application's fetches and pushes down; they wait, and do not fail
    Throttle {
        app_id: String,
        /// Bytes a second, with a unit, such as 50m
        #[arg(value_parser = rate)]
        rate: NonZeroU64,
        #[command(flatten)]
        state: State,
    },
    /// Fail an application's fetches, pushes and registrations
    Block {
        app_id: String,
        #[command(flatten)]
        state: State,
    },
    /// End an application's throttle or block
    Lift {
        app_id: String,
        #[command(flatten)]
        state: State,
    },
    /// For the YARN plug-in: print the rows of Spark's recovery stores, secrets included
    #[command(hide = true)]
    SparkRows(State),
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args {
        Args::Add {
            app_id,
            state,
            confine_to,
            no_secret,
        } => {
            let dirs: io::Result<Vec<_>> = confine_to.iter().map(path::absolute).collect();
            let mut config = AppConfig::default().confine_to(dirs.context("invalid --confine-to")?);
            if !no_secret {
                config = config.secret(read_secret()?);
            }
            state.admin().add_application(&app_id, config)?;
            output::line(format_args!("added {}", Printable(&app_id)))
        }
        Args::List {
            state,
            json,
            long,
            disk_use,
        } => {
            // Scripts rely on a line having exactly two fields.
            let is_long = long || disk_use || io::stdout().is_terminal();
            for app in state.admin().describe_applications(disk_use)? {
                output::line(match json {
                    true => output::json(&as_json(&app))?,
                    false => as_text(&app, is_long),
                })?;
            }
            Ok(())
        }
        Args::Throttle {
            app_id,
            rate,
            state,
        } => restrict(&state, &app_id, Some(Restriction::Throttled(rate))),
        Args::Block { app_id, state } => restrict(&state, &app_id, Some(Restriction::Blocked)),
        Args::Lift { app_id, state } => restrict(&state, &app_id, None),
        Args::SparkRows(state) => {
            let rows = state.admin().spark_rows()?;
            (rows.iter()).try_for_each(|(key, value)| output::line(format_args!("{key}\t{value}")))
        }
        Args::Remove {
            app_id,
            state,
            delete_files,
        } => remove(&state.admin(), &app_id, delete_files),
    }
}

/// A bare number is refused, since 50 could be meant as megabytes.
fn rate(text: &str) -> Result<NonZeroU64, String> {
    let size = text.trim().trim_end_matches("/s").replace(' ', "");
    if size.ends_with(|c: char| c.is_ascii_digit()) {
        return Err("give a unit, as in 50m for 50 MiB a second".into());
    }
    NonZeroU64::new(settings::size(&size)?).ok_or_else(|| "to stop an application, block it".into())
}

fn restrict(state: &State, app_id: &str, restriction: Option<Restriction>) -> Result<()> {
    let is_known = state.admin().restrict_application(app_id, restriction)?;
    ensure!(is_known, "no application {app_id:?} is registered");
    let now = restriction.map_or("not restricted".into(), table::restriction);
    output::line(format_args!("{} is now {now}", Printable(app_id)))
}

fn read_secret() -> Result<String> {
    /// More than the library accepts, which then names its limit.
    const MAX_LEN: u64 = 1 << 20;
    let mut input = String::new();
    (io::stdin().take(MAX_LEN).read_to_string(&mut input))
        .context("cannot read the secret from standard input")?;
    let secret = (input.strip_suffix("\r\n").or(input.strip_suffix('\n'))).unwrap_or(&input);
    // Some editors put a byte order mark first.
    let secret = secret.strip_prefix('\u{feff}').unwrap_or(secret);
    ensure!(
        !secret.is_empty(),
        "the secret on standard input is empty (--no-secret adds an application without one)"
    );
    Ok(secret.into())
}

fn remove(admin: &Admin, app_id: &str, delete_files: bool) -> Result<()> {
    let removal = admin.end_application(app_id, delete_files)?;
    let removal = removal.with_context(|| format!("no application {app_id:?} is registered"))?;
    let executors = count(removal.executors as u64, "executor");
    output::line(format_args!("removed {executors} of {}", Printable(app_id)))?;
    if delete_files {
        output::line(format_args!("deleted {}", amount(&removal.deleted)))?;
    }
    let faults = removal.deleted.faults;
    ensure!(faults.is_empty(), "did not delete {}", faults.join("; "));
    Ok(())
}

/// One line, with a tab between fields.
fn as_text(app: &AppInfo, is_long: bool) -> String {
    let mut fields = vec![
        app.app_id.clone(),
        count(app.executors.len() as u64, "executor"),
    ];
    if is_long {
        fields.push(format!("first seen {}", time(app.first_seen)));
        fields.push(format!("last used {}", time(app.last_used)));
        let disk_use = app.disk_use.iter();
        fields.extend(disk_use.map(|used| match used.faults.is_empty() {
            true => amount(used),
            false => format!("{}, without {}", amount(used), used.faults.join("; ")),
        }));
        fields.extend(app.dirs.iter().cloned());
    }
    let fields = fields.iter().map(|field| Printable(field).to_string());
    fields.collect::<Vec<_>>().join("\t")
}

fn as_json(app: &AppInfo) -> Value {
    let mut object = json!({
        "app_id": app.app_id,
        "executors": app.executors,
        "dirs": app.dirs,
        "has_secret": app.has_secret,
        "confined_to": app.confined_to,
        "first_seen": time(app.first_seen),
        "last_used": time(app.last_used),
    });
    if let Some(used) = &app.disk_use {
        object["disk_use"] = json!(used);
    }
    object
}

fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

fn amount(used: &DiskUse) -> String {
    format!(
        "{} in {}",
        HumanBytes(used.bytes),
        count(used.files, "file")
    )
}

fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
