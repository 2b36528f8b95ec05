//! The rows of Spark's recovery stores, which its service in a NodeManager keeps in LevelDB or
//! RocksDB. A key is a prefix, a semicolon and JSON; a value is JSON.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::from_str;

use super::tables::App;
use crate::paths::RegisteredDir;
use crate::{SORT_SHUFFLE, ShuffleMergeId};

/// What Spark's stores hold about one application.
#[derive(Default)]
pub(super) struct SparkApp {
    pub(super) secret: Option<String>,
    pub(super) executors: BTreeMap<String, ExecutorValue>,
    /// By attempt.
    pub(super) merge_dirs: BTreeMap<i32, MergeDirsValue>,
    /// With their attempts.
    pub(super) finalized: Vec<(i32, ShuffleMergeId)>,
}

/// Spark deletes a row by writing its key again, so the order of these fields matters.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    app_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    exec_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shuffle_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shuffle_merge_id: Option<i32>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ExecutorValue {
    pub(super) local_dirs: Vec<String>,
    pub(super) sub_dirs_per_local_dir: i32,
    pub(super) shuffle_manager: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct MergeDirsValue {
    pub(super) active_local_dirs: Vec<String>,
    pub(super) sub_dirs_per_local_dir: i32,
}

const EXECUTOR: &str = "AppExecShuffleInfo";
const SECRET: &str = "AppCreds";
const MERGE_DIRS: &str = "AppAttemptPathInfo";
const FINALIZED: &str = "AppAttemptShuffleFinalized";

/// Adds one row to `apps`. `None` if it is malformed.
pub(super) fn read(apps: &mut BTreeMap<String, SparkApp>, key: &str, value: &str) -> Option<()> {
    let (prefix, key) = key.split_once(';')?;
    let key: Key = from_str(key).ok()?;
    let app = apps.entry(key.app_id).or_default();
    match prefix {
        EXECUTOR => drop(app.executors.insert(key.exec_id?, from_str(value).ok()?)),
        SECRET => {
            let secret = BASE64_STANDARD
                .decode(from_str::<String>(value).ok()?)
                .ok()?;
            // Spark also stores the empty secret of an application that does not authenticate.
            app.secret = Some(String::from_utf8(secret).ok()?).filter(|secret| !secret.is_empty());
        }
        MERGE_DIRS => drop(
            app.merge_dirs
                .insert(key.attempt_id?, from_str(value).ok()?),
        ),
        FINALIZED => {
            let merge = ShuffleMergeId::new(key.shuffle_id?, key.shuffle_merge_id?);
            app.finalized.push((key.attempt_id?, merge));
        }
        _ => return None,
    }
    Some(())
}

/// The rows that Spark's service would hold for an application.
pub(super) fn write(app: &App) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    let mut add = |prefix, key: Key, value: String| {
        let app_id = app.id.to_string();
        rows.push((format!("{prefix};{}", json(&Key { app_id, ..key })), value));
    };
    if let Some(secret) = app.record.stored_secret() {
        add(
            SECRET,
            Key::default(),
            json(&BASE64_STANDARD.encode(secret.0)),
        );
    }
    for (exec_id, executor) in &app.executors {
        let value = ExecutorValue {
            local_dirs: executor.dirs.registered(),
            sub_dirs_per_local_dir: executor.dirs.sub_dirs(),
            shuffle_manager: SORT_SHUFFLE.into(),
        };
        let exec_id = Some(exec_id.to_string());
        add(
            EXECUTOR,
            Key {
                exec_id,
                ..Key::default()
            },
            json(&value),
        );
    }
    if let Some(merging) = &app.record.merging {
        let key = |merge: Option<ShuffleMergeId>| Key {
            attempt_id: Some(merging.attempt),
            shuffle_id: merge.map(|merge| merge.shuffle_id),
            shuffle_merge_id: merge.map(|merge| merge.merge_id),
            ..Key::default()
        };
        let as_registered = |dir: &RegisteredDir| dir.registered.clone();
        let value = MergeDirsValue {
            active_local_dirs: merging.dirs.iter().map(as_registered).collect(),
            sub_dirs_per_local_dir: merging.sub_dirs,
        };
        add(MERGE_DIRS, key(None), json(&value));
        for merge in merging.finalized.iter() {
            add(FINALIZED, key(Some(merge)), String::new());
        }
    }
    rows
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a row holds only text and numbers")
}
