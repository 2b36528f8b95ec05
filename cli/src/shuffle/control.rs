//! What an operator can have the running program do, through a command or a signal. All of it blocks.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use flintwire_shuffle::{ServiceConfig, ShuffleService};
use flintwire_tokio::SparkConf;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::{error, warn};

use super::service::Args;
use super::setup::Setting;
use super::{successor, supervised};
use crate::{failure, logging};

/// The answer to `Describe` is a [`Description`], and to the others a list of lines.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Describe,
    LogLevel(Option<String>),
    Reload,
    Upgrade,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub(super) version: String,
    pub(super) commit: String,
    pub(super) log_level: String,
    pub(super) settings: Vec<Setting>,
}

pub(super) struct Control {
    args: Arc<Args>,
    /// The keys that the YARN plug-in has given, which win over all others.
    from_parent: SparkConf,
    in_force: Mutex<SparkConf>,
    service: OnceLock<Weak<ShuffleService>>,
    one_upgrade: Mutex<()>,
    /// The process that has taken over, or why the YARN plug-in could start none.
    upgrade_outcome: Mutex<Option<Result<u32, String>>>,
    upgrade_ended: Condvar,
}

impl Control {
    pub(super) fn new(args: Arc<Args>, conf: SparkConf, from_parent: SparkConf) -> Arc<Self> {
        Arc::new(Self {
            args,
            from_parent,
            in_force: Mutex::new(conf),
            service: OnceLock::new(),
            one_upgrade: Mutex::default(),
            upgrade_outcome: Mutex::default(),
            upgrade_ended: Condvar::new(),
        })
    }

    /// A reload waits for this.
    pub(super) fn attach(&self, service: &Arc<ShuffleService>) {
        self.service.get_or_init(|| Arc::downgrade(service));
    }

    pub(super) fn end_upgrade(&self, outcome: Result<u32, String>) {
        *self.upgrade_outcome.lock() = Some(outcome);
        self.upgrade_ended.notify_all();
    }

    pub(super) fn answer_json(&self, request: Value) -> Result<Value, String> {
        let request = serde_json::from_value(request);
        self.answer(
            request.map_err(
                |_| "the running service is of a release that does not know this request",
            )?,
        )
    }

    /// Whatever changes, or fails to, is also logged.
    pub(super) fn answer(&self, request: Request) -> Result<Value, String> {
        let outcome = match request {
            Request::Describe => return Ok(json!(self.describe())),
            Request::LogLevel(None) => {
                return Ok(json!([format!("the log level is {}", logging::levels())]));
            }
            Request::LogLevel(Some(levels)) => logging::set_levels(&levels)
                .map(|()| vec![format!("the log level is now {}", logging::levels())]),
            Request::Reload => self.reload().context("nothing was reloaded"),
            Request::Upgrade => self
                .upgrade()
                .context("the upgrade has failed, and the old process serves on"),
        };
        match outcome.map_err(|error| failure::describe(&error)) {
            Ok(lines) => {
                lines
                    .iter()
                    .for_each(|line| warn!(target: logging::ALWAYS, "{line}"));
                Ok(json!(lines))
            }
            Err(reason) => {
                error!(target: logging::ALWAYS, "{reason}");
                Err(reason)
            }
        }
    }

    fn describe(&self) -> Description {
        Description {
            version: env!("CARGO_PKG_VERSION").into(),
            commit: env!("FLINTWIRE_COMMIT").into(),
            log_level: logging::levels(),
            settings: (self.args).settings_in_force(&self.in_force.lock(), &self.from_parent),
        }
    }

    /// Changes nothing unless a start with the new settings would accept them.
    fn reload(&self) -> Result<Vec<String>> {
        let (args, mut conf) = (&self.args, self.args.settings.load()?);
        conf.override_with(&self.from_parent);
        args.transport_config(&conf)?;
        args.listen_address(&conf)?;
        let config = args.service_config(&conf, args.roots(&conf)?)?;
        let service = self
            .service
            .wait()
            .upgrade()
            .context("the service has stopped")?;

        let (mut in_force, mut lines) = (self.in_force.lock(), Vec::new());
        service.reload(&config);
        let mut seen = BTreeSet::new();
        let keys = conf
            .used()
            .chain(in_force.used())
            .map(|(key, _)| key.to_owned());
        for key in Vec::from_iter(keys.filter(|key| seen.insert(key.to_ascii_lowercase()))) {
            let value = conf.get(&key);
            if value == in_force.peek(&key) {
                continue;
            }
            if !ServiceConfig::RELOADABLE
                .iter()
                .any(|it| it.eq_ignore_ascii_case(&key))
            {
                lines.push(format!(
                    "cannot reload {key}: `flintwire upgrade` or a restart applies the change"
                ));
                continue;
            }
            lines.push(format!(
                "reloaded {key}: it is now {}",
                value.unwrap_or("the default")
            ));
            match value {
                Some(value) => drop(in_force.set(&key, value).get(&key)),
                None => drop(in_force.remove(&key)),
            }
        }
        if lines.is_empty() {
            lines.push("reloaded the settings: none has changed".into());
        }
        Ok(lines)
    }

    fn upgrade(&self) -> Result<Vec<String>> {
        let _only = self
            .one_upgrade
            .try_lock()
            .context("another upgrade is under way")?;
        self.upgrade_outcome
            .lock()
            .take_if(|outcome| outcome.is_err());
        if self.args.container || std::process::id() == 1 {
            bail!(
                "a container ends with this process: start a second one with --container beside it"
            );
        } else if self.args.supervised {
            supervised::ask_for_successor()?;
        } else {
            successor::start(|| self.upgrade_outcome.lock().is_some())?;
        }
        let mut outcome = self.upgrade_outcome.lock();
        (self.upgrade_ended).wait_while_for(&mut outcome, |it| it.is_none(), MAX_WAIT_FOR_PARENT);
        let pid = outcome
            .clone()
            .context("the NodeManager has not answered")?;
        let (old, new) = (std::process::id(), pid.map_err(|reason| anyhow!(reason))?);
        Ok(vec![format!(
            "process {new} has taken over; process {old} exits once its connections are idle"
        )])
    }
}

/// Longer than the plug-in gives a child to start.
const MAX_WAIT_FOR_PARENT: Duration = Duration::from_secs(150);
