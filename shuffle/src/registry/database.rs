//! The file that applications and registrations survive a restart in.
//!
//! Every later release must open what this one writes: `tests/samples` holds a file of each format.
//!
//! | Format | Tables |
//! |---|---|
//! | 1 | `meta`, `executors` |
//! | 2 | Those, `applications`, and `notes`, which has the state of merging |
//! | 3 | `meta`, `executors`, `applications`, `claims` |

use std::fs::File;

use flintwire_protocol::blocks::merge::{FinalizedShuffles, ShuffleMergeId};
use redb::backends::{FileBackend, InMemoryBackend};
use redb::{ReadTransaction, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::records::{AppRecord, MergeRecord, Row};
use crate::ExecutorId;
use crate::paths::RegisteredDir;

const FORMAT: u64 = 3;
/// Holds `"format"`, and `"service_time"`: the milliseconds for which services have run on the store.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// The values of these three are JSON.
const APPLICATIONS: TableDefinition<&str, &str> = TableDefinition::new("applications");
const EXECUTORS: TableDefinition<(&str, &str), &str> = TableDefinition::new("executors");
const CLAIMS: TableDefinition<(&str, &str), &str> = TableDefinition::new("claims");
/// The file is read only at start, so its cache need hold little more than a path down the tree.
const CACHE_SIZE: usize = 256 << 10;

/// Rows, with the reading of the service's clock at which they were taken.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Snapshot {
    pub(super) rows: Vec<Row>,
    pub(super) service_time: u64,
}

/// Why a file gives no rows.
#[derive(Debug)]
pub(super) enum Unreadable {
    Damaged(String),
    LaterFormat(u64),
}

impl<E: std::error::Error> From<E> for Unreadable {
    fn from(error: E) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// The content of a file of any format, applications first. redb writes to a file that it opens,
/// even to one that it then refuses, so it gets a copy in memory.
pub(super) fn decode(file: Vec<u8>) -> Result<Snapshot, Unreadable> {
    let copy = InMemoryBackend::new();
    copy.set_len(file.len() as u64)?;
    copy.write(0, &file)?;
    drop(file);
    let database = (builder().set_check_integrity_on_open(true)).create_with_backend(copy)?;
    let tables = database.begin_read()?;
    let meta = tables.open_table(META)?;
    let format = match meta.get("format")?.map(|format| format.value()) {
        Some(format @ 1..=FORMAT) => format,
        Some(format) => return Err(Unreadable::LaterFormat(format)),
        None => return Err(Unreadable::Damaged("it has no format version".into())),
    };

    let mut rows = Vec::new();
    if format >= 2 {
        for entry in tables.open_table(APPLICATIONS)?.iter()? {
            let (app_id, json) = entry?;
            let (app_id, json) = (app_id.value(), json.value());
            match format {
                2 => rows.extend(application_of_format_2(&tables, app_id, json)?),
                _ => rows.push(Row::Application(app_id.into(), Some(from_json(json)?))),
            }
        }
    }
    if format >= 3 {
        for entry in tables.open_table(CLAIMS)?.iter()? {
            let (key, json) = entry?;
            let ((app_id, path), dir) = (key.value(), from_json(json.value())?);
            rows.push(Row::Claim(app_id.into(), path.into(), Some(dir)));
        }
    }
    for entry in tables.open_table(EXECUTORS)?.iter()? {
        let (key, json) = entry?;
        let ((app_id, exec_id), record) = (key.value(), from_json(json.value())?);
        rows.push(Row::Executor(
            ExecutorId::new(app_id, exec_id),
            Some(record),
        ));
    }
    let service_time = meta.get("service_time")?.map_or(0, |time| time.value());
    Ok(Snapshot { rows, service_time })
}

/// Format 2 has the merge directories in the application's record, its attempt in the note `merge`,
/// and each finalized shuffle in a note `merge/<shuffle id>`.
fn application_of_format_2(
    tables: &ReadTransaction,
    app_id: &str,
    json: &str,
) -> Result<Vec<Row>, Unreadable> {
    #[derive(Deserialize)]
    struct Dirs {
        merge_dirs: Vec<RegisteredDir>,
    }
    #[derive(Deserialize)]
    struct Note {
        attempt: i32,
        #[serde(alias = "sub_dirs", alias = "merge_id")]
        number: i32,
    }

    let (mut record, Dirs { merge_dirs }): (AppRecord, _) = (from_json(json)?, from_json(json)?);
    let notes = tables.open_table(NOTES_OF_FORMAT_2)?;
    for entry in notes.range((app_id, "merge")..(app_id, "merge0"))? {
        let (key, note) = entry?;
        let Note { attempt, number } = from_json(str::from_utf8(note.value())?)?;
        match (key.value().1.strip_prefix("merge/"), &mut record.merging) {
            (None, merging) => {
                *merging = Some(MergeRecord {
                    attempt,
                    dirs: merge_dirs.clone(),
                    sub_dirs: number,
                    boot_id: None,
                    finalized: FinalizedShuffles::default(),
                });
            }
            (Some(shuffle_id), Some(merging)) if merging.attempt == attempt => {
                (merging.finalized).insert(ShuffleMergeId::new(shuffle_id.parse()?, number));
            }
            // A job of an attempt that had been replaced could still write its note.
            _ => {}
        }
    }
    let claim = |dir: RegisteredDir| Row::Claim(app_id.into(), dir.resolved.clone(), Some(dir));
    let application = Row::Application(app_id.into(), Some(record));
    Ok([application]
        .into_iter()
        .chain(merge_dirs.into_iter().map(claim))
        .collect())
}

const NOTES_OF_FORMAT_2: TableDefinition<(&str, &str), &[u8]> = TableDefinition::new("notes");

/// A file in the current format, open for writing.
#[derive(Debug)]
pub(super) struct Database(redb::Database);

impl Database {
    /// Starts a store in an empty file. It is complete after the first [`write`](Self::write).
    pub(super) fn create(file: File) -> Result<Self, redb::Error> {
        let backend = FileBackend::new(file);
        Ok(Self(builder().create_with_backend(backend)?))
    }

    /// Sets or removes rows, all or none, and returns once that is on the disk.
    pub(super) fn write(&self, snapshot: &Snapshot) -> Result<(), redb::Error> {
        let mut transaction = self.0.begin_write()?;
        // Otherwise damage to the last commit passes for a torn write, and is rolled back in silence.
        transaction.set_two_phase_commit(true);
        let mut meta = transaction.open_table(META)?;
        meta.insert("format", FORMAT)?;
        meta.insert("service_time", snapshot.service_time)?;
        let mut applications = transaction.open_table(APPLICATIONS)?;
        let mut executors = transaction.open_table(EXECUTORS)?;
        let mut claims = transaction.open_table(CLAIMS)?;
        for row in &snapshot.rows {
            match row {
                Row::Application(id, Some(app)) => applications.insert(&**id, &*to_json(app))?,
                Row::Application(id, None) => applications.remove(&**id)?,
                Row::Executor(id, Some(executor)) => {
                    executors.insert((id.app_id(), id.exec_id()), &*to_json(executor))?
                }
                Row::Executor(id, None) => executors.remove((id.app_id(), id.exec_id()))?,
                Row::Claim(id, path, Some(dir)) => {
                    claims.insert((&**id, &**path), &*to_json(dir))?
                }
                Row::Claim(id, path, None) => claims.remove((&**id, &**path))?,
            };
        }
        drop((meta, applications, executors, claims));
        Ok(transaction.commit()?)
    }
}

fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_cache_size(CACHE_SIZE);
    builder
}

fn to_json(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("a record holds only text and numbers")
}

/// serde's own message may quote the text, which may be a secret.
fn from_json<T: DeserializeOwned>(json: &str) -> Result<T, Unreadable> {
    serde_json::from_str(json).map_err(|_| Unreadable::Damaged("a record is malformed".into()))
}

#[cfg(test)]
mod tests;
