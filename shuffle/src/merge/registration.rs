//! Keeps the merger's applications in step with the registry's.

use std::path::Path;

use flintwire_protocol::blocks::merge::{FinalizedShuffles, Merger};
use flintwire_runtime::Failure;
use serde::Deserialize;
use serde_json::{Map, Value};
use tracing::{info, warn};

use super::{MergeDirs, MergeStore};
use crate::Registration;
use crate::paths::RegisteredDirs;
use crate::registry::{MergeRecord, Registry, boot_id};

impl MergeStore {
    /// The record of the executor's attempt, if it asks for merging and is the first of that attempt.
    pub(crate) async fn admit(
        &self,
        registration: &Registration,
    ) -> Result<Option<MergeRecord>, Failure> {
        let Some(MergeRequest { attempt, dir_name }) =
            MergeRequest::parse(&registration.shuffle_manager)?
        else {
            return Ok(None);
        };
        let (app_id, driver) = (registration.executor.app_id(), &self.driver);
        if !driver.inspect(|merger| merger.is_new_attempt(app_id, attempt)) {
            return Ok(None);
        }
        if !is_plain_name(app_id) {
            return Err("An appId that cannot be part of a file name cannot merge".into());
        }
        let beside = |dir: &String| {
            Path::new(dir)
                .with_file_name(&dir_name)
                .display()
                .to_string()
        };
        let dirs = Vec::from_iter(registration.layout.dirs().iter().map(beside));
        Ok(Some(MergeRecord {
            attempt,
            dirs: (driver.registry.admit(&driver.transport, app_id, &dirs)).await?,
            sub_dirs: registration.layout.sub_dirs(),
            boot_id: boot_id(),
            finalized: FinalizedShuffles::default(),
        }))
    }

    /// Makes an admitted attempt the current one, unless another executor was quicker. The caller saves.
    pub(crate) fn register(
        &self,
        registration: &Registration,
        record: MergeRecord,
    ) -> Result<(), Failure> {
        let (app_id, attempt) = (registration.executor.app_id(), record.attempt);
        self.driver.update(|merger| {
            if merger.is_new_attempt(app_id, attempt) {
                let dirs = merge_dirs(&record)?;
                self.driver.registry.set_merging(registration, record)?;
                info!(?app_id, attempt, dirs = ?dirs.dirs.registered(), "merging for an application");
                merger.register(app_id, attempt, dirs);
            }
            Ok(())
        })
    }

    pub(crate) fn remove_application(&self, app_id: &str) {
        (self.driver).update(|merger| merger.remove_application(app_id));
    }
}

/// Tells a new merger what the one before it knew.
pub(super) fn restore(registry: &Registry, merger: &mut Merger<MergeDirs>) {
    for app in registry.tables.read().apps() {
        let Some(record) = &app.record.merging else {
            continue;
        };
        match merge_dirs(record) {
            Ok(dirs) => merger.restore(&app.id, record.attempt, dirs, record.finalized.clone()),
            Err(failure) => warn!(app_id = ?app.id, %failure, "ignoring an invalid merge record"),
        }
    }
}

fn merge_dirs(record: &MergeRecord) -> Result<MergeDirs, Failure> {
    Ok(MergeDirs {
        dirs: RegisteredDirs::new(record.dirs.clone(), record.sub_dirs)?,
        may_have_lost_writes: record.boot_id.is_some() && record.boot_id != boot_id(),
    })
}

/// What an executor's registration says about merging.
#[derive(Debug, PartialEq)]
struct MergeRequest {
    attempt: i32,
    dir_name: String,
}

impl MergeRequest {
    /// Reads `<class>:<JSON>`. Spark follows the JSON with stray braces.
    fn parse(shuffle_manager: &str) -> Result<Option<Self>, Failure> {
        let json = shuffle_manager.split_once(':').map_or("", |(_, json)| json);
        let Ok(settings) = Map::deserialize(&mut serde_json::Deserializer::from_str(json)) else {
            return Ok(None);
        };
        let dir_name = settings.get("mergeDir").and_then(Value::as_str);
        let dir_name = (dir_name.filter(|name| is_plain_name(name)))
            .ok_or("mergeDir must be the plain name of a directory")?;
        let attempt = match settings.get("attemptId") {
            None | Some(Value::Null) => Ok(-1),
            Some(Value::String(text)) => text.parse(),
            Some(other) => other.to_string().parse(),
        };
        Ok(Some(Self {
            attempt: attempt.map_err(|_| "attemptId must be a whole number")?,
            dir_name: dir_name.into(),
        }))
    }
}

fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_after_the_class_is_read_as_spark_writes_it() {
        let parse = |json: &str| MergeRequest::parse(&format!("a.Manager{json}"));
        for (json, attempt) in [
            (r#":{"mergeDir":"m:1"}}}"#, -1),
            (r#":{"mergeDir":"m:1","attemptId":"2"}}}"#, 2),
            (r#": { "attemptId": 3, "mergeDir": "m:1", "new": [] }"#, 3),
        ] {
            let dir_name = "m:1".into();
            assert_eq!(parse(json), Ok(Some(MergeRequest { attempt, dir_name })));
        }
        for json in ["", ":", ":{", ":7", r#":{"mergeDir"}"#] {
            assert_eq!(parse(json), Ok(None));
        }
        for name in [
            r#""""#,
            r#"".""#,
            r#""..""#,
            r#""a/b""#,
            r#""a\\b""#,
            r#""\u0000""#,
            "null",
        ] {
            let failure = parse(&format!(r#":{{"mergeDir":{name}}}"#)).unwrap_err();
            assert!(failure.text().starts_with("mergeDir"));
        }
        assert!(parse(":{}").is_err());
        let failure = parse(r#":{"mergeDir":"m","attemptId":"x"}"#).unwrap_err();
        assert!(failure.text().starts_with("attemptId"));
    }
}
