//! Taking a node over from Spark's own service while jobs run, and handing it back.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use flintwire_protocol::Printable;
use flintwire_runtime::{Failure, Transport};
use futures::future::join_all;
use tracing::{info, warn};

use super::spark_rows::{self, SparkApp};
use super::{Enrolment, MergeRecord, Registry, SecretText, boot_id, millis};
use crate::{DirLayout, ExecutorId, Registration};

/// What Spark's service knew, for [`ServiceConfig::take_over`](crate::ServiceConfig::take_over).
/// [`Admin::spark_rows`](crate::Admin::spark_rows) is the way back.
#[derive(Clone)]
pub struct Takeover {
    rows: Vec<(String, String)>,
    running: BTreeMap<String, Vec<PathBuf>>,
    complete_at: Option<SystemTime>,
}

impl Takeover {
    /// `rows` are the keys and values of Spark's recovery stores, without their `StoreVersion`.
    ///
    /// Only the applications in `running` are taken over, since Spark's stores can outlive theirs.
    /// Each is [confined](crate::AppConfig::confine_to) to the directories given.
    pub fn new(rows: Vec<(String, String)>, running: BTreeMap<String, Vec<PathBuf>>) -> Self {
        let complete_at = None;
        Self {
            rows,
            running,
            complete_at,
        }
    }

    /// Says that the rows name every application that was running at `time`. Any other that this
    /// service last saw before then has ended while Spark's service ran, and is forgotten. One that
    /// it has seen since then keeps the executors that it has here.
    #[must_use]
    pub fn complete_at(mut self, time: SystemTime) -> Self {
        self.complete_at = Some(time);
        self
    }
}

impl fmt::Debug for Takeover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The rows hold secrets.
        (f.debug_struct("Takeover").field("running", &self.running)).finish_non_exhaustive()
    }
}

impl Registry {
    /// Adds Spark's applications to those that it knows. Repeating it changes nothing. The caller saves.
    pub(crate) async fn take_over(&self, transport: &Transport, takeover: &Takeover) {
        let mut apps = BTreeMap::new();
        for (key, value) in &takeover.rows {
            if spark_rows::read(&mut apps, key, value).is_none() {
                warn!(key = %Printable(key), "ignoring a row of Spark's stores that is malformed");
            }
        }
        apps.retain(|app_id, _| takeover.running.contains_key(app_id));
        let written_at = takeover.complete_at.map(millis);
        if let Some(time) = written_at {
            let mut tables = self.tables.write();
            let absent = tables.apps().filter(|app| !apps.contains_key(&*app.id));
            let ended = absent
                .filter(|app| app.last_used() < time)
                .map(|app| app.id.clone());
            Vec::from_iter(ended)
                .iter()
                .for_each(|app_id| _ = tables.end(app_id));
        }
        let imports = apps.iter().map(async |(app_id, app)| {
            // A store that could not be read at first is out of date by now, and an application's
            // next attempt uses the same executor ids for other files.
            let newer_here = (self.tables.read().app(app_id))
                .filter(|here| written_at.is_some_and(|time| here.last_used() > time))
                .map(|here| BTreeSet::from_iter(here.executors.keys().cloned()))
                .unwrap_or_default();
            let known = || Some(self.tables.read().app(app_id)?.record.secret()?.to_owned());
            let secret = app.secret.clone().or_else(known);
            let enrolment = Enrolment {
                secret: secret
                    .filter(|_| self.rules.per_app_secrets)
                    .map(SecretText),
                confined_to: takeover.running[app_id].clone(),
                ..Enrolment::default()
            };
            self.enrol(app_id, enrolment);
            let wanted = (app.executors.iter()).filter(|(id, _)| !newer_here.contains(id.as_str()));
            let executors = wanted.map(async |(exec_id, row)| {
                let (dirs, sub_dirs) = (&row.local_dirs, row.sub_dirs_per_local_dir);
                let registration = registration(app_id, exec_id, dirs, sub_dirs)?;
                self.register(&registration, self.admit(transport, app_id, dirs).await?)
            });
            let mut outcomes = join_all(Vec::from_iter(executors)).await;
            outcomes.push(self.take_over_merging(transport, app_id, app).await);
            for failure in outcomes.into_iter().filter_map(Result::err) {
                warn!(?app_id, %failure, "cannot take over a registration");
            }
        });
        join_all(Vec::from_iter(imports)).await;
        info!(
            applications = apps.len(),
            "took over from Spark's shuffle service"
        );
    }

    /// The rows with which Spark's service can go on from here.
    pub(crate) fn spark_rows(&self) -> Vec<(String, String)> {
        let tables = self.tables.read();
        let stored = tables.apps().filter(|app| app.is_stored);
        stored.flat_map(spark_rows::write).collect()
    }

    async fn take_over_merging(
        &self,
        transport: &Transport,
        app_id: &str,
        app: &SparkApp,
    ) -> Result<(), Failure> {
        let Some((&attempt, row)) = app.merge_dirs.last_key_value() else {
            return Ok(());
        };
        let known = self
            .tables
            .read()
            .app(app_id)
            .and_then(|app| app.record.merging.clone());
        let (dirs, sub_dirs) = (&row.active_local_dirs, row.sub_dirs_per_local_dir);
        let mut record = match known.filter(|known| known.attempt >= attempt) {
            Some(known) => known,
            None => MergeRecord {
                attempt,
                dirs: self.admit(transport, app_id, dirs).await?,
                sub_dirs,
                boot_id: boot_id(),
                finalized: Default::default(),
            },
        };
        for &(attempt, merge) in &app.finalized {
            let is_later = record.finalized.get(merge.shuffle_id) < Some(merge.merge_id);
            if attempt == record.attempt && is_later {
                record.finalized.insert(merge);
            }
        }
        self.set_merging(&registration(app_id, "", dirs, sub_dirs)?, record)
    }
}

fn registration(
    app_id: &str,
    exec_id: &str,
    dirs: &[String],
    sub_dirs: i32,
) -> Result<Registration, Failure> {
    Ok(Registration {
        executor: ExecutorId::new(app_id, exec_id),
        layout: DirLayout::new(dirs, sub_dirs)?,
        shuffle_manager: String::new(),
        authenticated: false,
    })
}
