//! `shuffle-service --supervised`: the child's side of the YARN plug-in.
//!
//! Each line of standard input is a JSON object: first a [`Greeting`], then [`Command`]s. Each gets
//! one line of standard output, `ok` or `error: REASON`; the greeting's comes once the service
//! listens. The end of the input stops the service, so it cannot outlive its parent.
//!
//! Every five seconds the service also writes `metrics NAME=VALUE ...`, which shows that it is alive.
//! It writes `upgrade` when an operator asks for one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io, mem, thread};

use anyhow::{Context, Result, anyhow};
use flintwire_protocol::Printable;
use flintwire_shuffle::{Admin, AppConfig, ServiceConfig, ShuffleService, Takeover};
use flintwire_tokio::SparkConf;
use rustix::process::{Signal, getpid, kill_process};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::control::Control;
use crate::output;

/// The program that has started this one. It must be dropped after the service.
pub(super) struct Parent {
    lines: Option<Receiver<String>>,
    has_gone: Arc<AtomicBool>,
    /// Serves the parent's next child, but nobody once the parent has gone.
    temporary_state: Option<PathBuf>,
    running: Vec<Command>,
    spark_stores: Option<SparkStores>,
}

impl Parent {
    /// Adds the parent's settings to `conf`, and starts to watch for the parent's end.
    pub(super) fn greet(conf: &mut SparkConf, state_dir: &Path) -> Result<Self> {
        let line = io::stdin().lines().next().transpose();
        let line = line.context("cannot read standard input")?;
        let greeting: Greeting = parse(&line.context("standard input holds no settings")?)?;
        for (key, value) in &greeting.conf {
            conf.set(key, value);
        }

        // The parent awaits each answer, so this thread is always free to see the input end, even
        // while a command waits for a disk.
        let (sender, lines) = mpsc::sync_channel(1);
        let has_gone = Arc::new(AtomicBool::new(false));
        let for_thread = has_gone.clone();
        spawn("parent-input", move || {
            let mut input = io::stdin().lines().map_while(Result::ok);
            let _ = input.try_for_each(|line| sender.send(line));
            for_thread.store(true, Ordering::Release);
            kill_process(getpid(), Signal::TERM).expect("a process may signal itself");
        })?;
        Ok(Self {
            lines: Some(lines),
            has_gone,
            temporary_state: greeting.temporary_state.then(|| state_dir.into()),
            running: greeting.running,
            spark_stores: greeting.spark_stores,
        })
    }

    /// Adds the applications that are running, whose executors must not find their secrets missing,
    /// and those of Spark's own service.
    pub(super) fn add_running(
        &mut self,
        mut config: ServiceConfig,
        needs_secrets: bool,
    ) -> ServiceConfig {
        if let Some(stores) = self.spark_stores.take() {
            let takeover = Takeover::new(stores.rows, stores.running);
            config = config.take_over(match stores.complete_at {
                Some(millis) => takeover.complete_at(UNIX_EPOCH + Duration::from_millis(millis)),
                None => takeover,
            });
        }
        for command in mem::take(&mut self.running) {
            // The parent has been told, or will be, why an application cannot be added.
            if let Command::Add(app) = command
                && let Ok(settings) = app.config(needs_secrets, self.temporary_state.is_some())
            {
                config = config.application(app.app_id, settings);
            }
        }
        // An end that is queued for a child that is down is lost when the NodeManager restarts.
        config.forget_deleted_applications(true)
    }

    /// Keeps a temporary state directory from being deleted, since another child has taken it over.
    pub(super) fn leave_state(&mut self) {
        self.temporary_state = None;
    }

    /// Answers the greeting, and carries out commands from now on.
    pub(super) fn obey(
        &mut self,
        service: &ShuffleService,
        control: Arc<Control>,
        needs_secrets: bool,
    ) -> Result<()> {
        let admin = service.admin();
        let lines = self.lines.take().into_iter().flatten();
        let is_temporary = self.temporary_state.is_some();
        // After `ok` the parent deletes the stores that were taken over.
        output::line(
            service
                .problem()
                .map_or("ok".into(), |it| format!("error: {it}")),
        )?;
        spawn("parent-commands", move || {
            for line in lines {
                let done = parse(&line)
                    .and_then(|it: Command| it.run(&admin, &control, needs_secrets, is_temporary));
                // A parent that cannot be answered has gone, which the end of the input shows.
                let _ = match done {
                    Ok(()) => output::line("ok"),
                    Err(error) => {
                        output::line(format_args!("error: {}", Printable(&error.to_string())))
                    }
                };
            }
        })
    }
}

/// The parent answers by starting a child with `--upgrade`, or with [`Command::UpgradeFailed`].
pub(super) fn ask_for_successor() -> Result<()> {
    output::line("upgrade")
}

/// Never returns, unless it cannot start.
pub(super) async fn report_metrics(service: &ShuffleService) -> Result<()> {
    // A parent that stops reading must not stop the service.
    let (sender, reports) = mpsc::sync_channel::<String>(1);
    spawn("parent-metrics", move || {
        drop(reports.into_iter().try_for_each(output::line))
    })?;
    // After a hand-over the figures are the successor's to report.
    while !service.has_handed_over() {
        let page = service.metrics();
        let samples = page
            .lines()
            .filter_map(|line| line.strip_prefix("flintwire_shuffle_"));
        // Other labels hold users' text.
        let is_bucket = |sample: &str| {
            let labels = sample.split_once('{').unwrap_or_default().1;
            labels.starts_with("le=") && !labels.contains(',')
        };
        let plain = samples.filter(|sample| !sample.contains('{') || is_bucket(sample));
        let pairs = plain.map(|sample| format!(" {}", sample.replace(' ', "=")));
        let _ = sender.try_send(format!("metrics{}", String::from_iter(pairs)));
        // On a task of its own, so that a report also shows that the event loop is running.
        tokio::spawn(tokio::time::sleep(Duration::from_secs(5))).await?;
    }
    std::future::pending().await
}

impl Drop for Parent {
    fn drop(&mut self) {
        if let Some(dir) = &self.temporary_state
            && self.has_gone.load(Ordering::Acquire)
            && let Err(error) = fs::remove_dir_all(dir)
        {
            tracing::warn!(?dir, %error, "cannot delete the temporary state directory");
        }
    }
}

#[derive(Deserialize)]
struct Greeting {
    /// Spark's keys. Some are passwords, which a command line would show to every user.
    conf: BTreeMap<String, String>,
    temporary_state: bool,
    running: Vec<Command>,
    spark_stores: Option<SparkStores>,
}

/// The arguments of a [`Takeover`].
#[derive(Deserialize)]
struct SparkStores {
    rows: Vec<(String, String)>,
    running: BTreeMap<String, Vec<PathBuf>>,
    /// In milliseconds since 1970.
    complete_at: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    Add(Application),
    Remove { app_id: String },
    UpgradeFailed(String),
}

#[derive(Deserialize)]
struct Application {
    app_id: String,
    service_data: String,
    dirs: Vec<PathBuf>,
}

impl Command {
    fn run(
        self,
        admin: &Admin,
        control: &Control,
        needs_secrets: bool,
        is_state_temporary: bool,
    ) -> Result<()> {
        match self {
            Self::Add(app) => {
                admin
                    .add_application(&app.app_id, app.config(needs_secrets, is_state_temporary)?)?;
            }
            // YARN deletes the files, and also reports applications that are not Spark's.
            Self::Remove { app_id } => drop(admin.end_application(&app_id, false)?),
            Self::UpgradeFailed(reason) => control.end_upgrade(Err(reason)),
        }
        Ok(())
    }
}

impl Application {
    /// A temporary state directory outlives a kill of both processes, so it gets no secret.
    fn config(&self, needs_secrets: bool, is_state_temporary: bool) -> Result<AppConfig> {
        let data = ServiceData::read(self.service_data.clone());
        let config = (AppConfig::default().confine_to(&self.dirs))
            .persistent(data.may_be_stored)
            .persistent_secret(!is_state_temporary);
        if !needs_secrets {
            return Ok(config);
        }
        let missing = "the application has no secret: run it with spark.authenticate=true";
        Ok(config.secret(data.secret.context(missing)?))
    }
}

/// What a Spark application sends to its shuffle service with each container.
struct ServiceData {
    secret: Option<String>,
    may_be_stored: bool,
}

impl ServiceData {
    /// Whatever is not a JSON object is the secret itself.
    fn read(text: String) -> Self {
        let (secret, may_be_stored) = match serde_json::from_str::<Map<_, _>>(&text) {
            Ok(fields) => (
                fields.get("secret").and_then(Value::as_str).map(Into::into),
                fields.get(RECOVERY_DISABLED) != Some(&Value::Bool(true)),
            ),
            Err(_) => (Some(text), true),
        };
        Self {
            secret: secret.filter(|secret| !secret.is_empty()),
            may_be_stored,
        }
    }
}

/// The error leaves out the parser's own text, which may quote a secret.
fn parse<T: DeserializeOwned>(line: &str) -> Result<T> {
    serde_json::from_str(line).map_err(|error| {
        anyhow!(
            "a line of standard input is not understood at column {}: are the plug-in and the \
             program of the same release?",
            error.column()
        )
    })
}

fn spawn(name: &str, job: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name(name.into()).spawn(job);
    thread.map(drop).context("cannot start a thread")
}

const RECOVERY_DISABLED: &str = "spark.yarn.shuffle.server.recovery.disabled";
