//! The file that applications and registrations survive a restart in.
//!
//! Every later release must open what this one writes: `tests/samples` holds a file of each format.
//! Format 1 has the tables `meta` and `executors`. Format 2 adds `applications` and `notes`.

use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use redb::backends::{FileBackend, InMemoryBackend};
use redb::{ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::place::Place;
use crate::ExecutorId;

const FORMAT: u64 = 2;
/// Holds `"format"`.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// From application to an [`AppRecord`] in JSON.
const APPLICATIONS: TableDefinition<&str, &str> = TableDefinition::new("applications");
/// From application and executor to a [`Record`] in JSON.
const EXECUTORS: TableDefinition<(&str, &str), &str> = TableDefinition::new("executors");
/// From application and key to bytes that only their writer understands.
const NOTES: TableDefinition<(&str, &str), &[u8]> = TableDefinition::new("notes");
/// The file is read only at start, so its cache need hold little more than a path down the tree.
const CACHE_SIZE: usize = 256 << 10;

/// One entry of a table. `None` removes the entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Row {
    Application(Arc<str>, Option<AppRecord>),
    Executor(ExecutorId, Option<Arc<Record>>),
    Note(Arc<str>, String, Option<Arc<[u8]>>),
}

/// What is kept of an application. Times are milliseconds since 1970.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct AppRecord {
    /// Absent if the application is known only from its executors.
    pub(super) enrolment: Option<Enrolment>,
    pub(super) merge_dirs: Vec<Place>,
    pub(super) first_seen: u64,
    pub(super) last_used: u64,
}

/// What an operator or a cluster manager has said about an application.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub(crate) secret: Option<SecretText>,
    /// Its directories must lie in one of these, if there are any.
    pub(crate) confined_to: Vec<PathBuf>,
    /// Nothing about the application is written to the store.
    pub(crate) memory_only: bool,
}

/// A secret that can be stored, and that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SecretText(pub(crate) String);

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// What is kept of a registration.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) dirs: Vec<Place>,
    pub(super) sub_dirs: i32,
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

/// The rows in a file of any format, applications first. redb writes to a file that it opens, even
/// to one that it then refuses, so it gets a copy in memory.
pub(super) fn decode(file: Vec<u8>) -> Result<Vec<Row>, Unreadable> {
    let copy = InMemoryBackend::new();
    copy.set_len(file.len() as u64)?;
    copy.write(0, &file)?;
    drop(file);
    let database = (builder().set_check_integrity_on_open(true)).create_with_backend(copy)?;
    let tables = database.begin_read()?;
    let format = match tables.open_table(META)?.get("format")?.map(|v| v.value()) {
        Some(format @ 1..=FORMAT) => format,
        Some(format) => return Err(Unreadable::LaterFormat(format)),
        None => return Err(Unreadable::Damaged("it has no format version".into())),
    };

    let mut rows = Vec::new();
    if format >= 2 {
        for entry in tables.open_table(APPLICATIONS)?.iter()? {
            let (app_id, json) = entry?;
            let record = from_json(json.value())?;
            rows.push(Row::Application(app_id.value().into(), Some(record)));
        }
        for entry in tables.open_table(NOTES)?.iter()? {
            let (key, note) = entry?;
            let ((app_id, key), note) = (key.value(), note.value().into());
            rows.push(Row::Note(app_id.into(), key.into(), Some(note)));
        }
    }
    for entry in tables.open_table(EXECUTORS)?.iter()? {
        let (key, json) = entry?;
        let ((app_id, exec_id), record) = (key.value(), from_json::<Record>(json.value())?);
        let id = ExecutorId::new(app_id, exec_id);
        rows.push(Row::Executor(id, Some(record.into())));
    }
    Ok(rows)
}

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
    pub(super) fn write(&self, rows: &[Row]) -> Result<(), redb::Error> {
        let mut transaction = self.0.begin_write()?;
        // Otherwise damage to the last commit passes for a torn write, and is rolled back in silence.
        transaction.set_two_phase_commit(true);
        transaction.open_table(META)?.insert("format", FORMAT)?;
        let mut applications = transaction.open_table(APPLICATIONS)?;
        let mut executors = transaction.open_table(EXECUTORS)?;
        let mut notes = transaction.open_table(NOTES)?;
        for row in rows {
            match row {
                Row::Application(app_id, Some(record)) => {
                    applications.insert(&**app_id, &*to_json(record))?;
                }
                Row::Application(app_id, None) => drop(applications.remove(&**app_id)?),
                Row::Executor(id, Some(record)) => {
                    executors.insert((id.app_id(), id.exec_id()), &*to_json(&**record))?;
                }
                Row::Executor(id, None) => drop(executors.remove((id.app_id(), id.exec_id()))?),
                Row::Note(app_id, key, Some(note)) => {
                    notes.insert((&**app_id, &**key), &**note)?;
                }
                Row::Note(app_id, key, None) => drop(notes.remove((&**app_id, &**key))?),
            }
        }
        drop((applications, executors, notes));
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
mod tests {
    use std::fs;

    use super::*;

    const FORMAT_1: &[u8] = include_bytes!("../../tests/samples/format-1.redb");
    const FORMAT_2: &[u8] = include_bytes!("../../tests/samples/format-2.redb");

    fn place(dir: &str) -> Place {
        Place {
            registered: format!("/data/{dir}"),
            resolved: format!("/mnt/disk1/{dir}"),
            anchor: "/mnt/disk1".into(),
            anchor_inode: 2,
        }
    }

    fn format_1_rows() -> Vec<Row> {
        let row = |app_id, exec_id, dirs: &[&str], sub_dirs| {
            let dirs = dirs.iter().copied().map(place).collect();
            let record = Record { dirs, sub_dirs };
            Row::Executor(ExecutorId::new(app_id, exec_id), Some(record.into()))
        };
        vec![
            row("app-1", "0", &["blockmgr-a", "blockmgr-b"], 64),
            row("app-é", "1", &["blockmgr-c"], 300),
        ]
    }

    fn format_2_rows() -> Vec<Row> {
        let enrolled = AppRecord {
            enrolment: Some(Enrolment {
                secret: Some(SecretText("a sample's secret".into())),
                confined_to: vec!["/data".into()],
                memory_only: false,
            }),
            merge_dirs: vec![place("merge_manager")],
            first_seen: 1_750_000_000_000,
            last_used: 1_750_000_060_000,
        };
        let bare = AppRecord {
            enrolment: None,
            merge_dirs: Vec::new(),
            ..enrolled.clone()
        };
        let rows = [
            Row::Application("app-1".into(), Some(enrolled)),
            Row::Application("app-é".into(), Some(bare)),
            Row::Note("app-1".into(), "sample".into(), Some([0, 255].into())),
        ];
        rows.into_iter().chain(format_1_rows()).collect()
    }

    fn file_after(change: impl FnOnce(&Database)) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        change(&Database::create(file.reopen().unwrap()).unwrap());
        fs::read(file.path()).unwrap()
    }

    #[test]
    fn the_committed_samples_open_whole() {
        assert_eq!(decode(FORMAT_1.into()).unwrap(), format_1_rows());
        assert_eq!(decode(FORMAT_2.into()).unwrap(), format_2_rows());
    }

    #[test]
    fn rows_are_set_and_removed() {
        let file = file_after(|database| {
            database.write(&format_2_rows()).unwrap();
            let removals = [
                Row::Application("app-1".into(), None),
                Row::Note("app-1".into(), "sample".into(), None),
                Row::Executor(ExecutorId::new("app-1", "0"), None),
            ];
            database.write(&removals).unwrap();
        });
        let left = [1, 4].map(|at| format_2_rows().remove(at));
        assert_eq!(decode(file).unwrap(), left);
    }

    #[test]
    fn damage_is_never_taken_for_content() {
        for sample in [FORMAT_1, FORMAT_2] {
            let mut altered = sample.to_vec();
            for at in (0..sample.len()).filter(|&at| sample[at..].starts_with(b"blockmgr-a")) {
                altered[at] ^= 1;
            }
            let cuts = (0..sample.len()).step_by(4096).chain([100]);
            let cut_short = cuts.map(|len| sample[..len].to_vec());
            for file in cut_short.chain([altered, vec![0x5a; sample.len()]]) {
                let (len, outcome) = (file.len(), decode(file));
                assert!(matches!(outcome, Err(Unreadable::Damaged(_))), "{len}");
            }
        }
    }

    #[test]
    fn a_later_format_is_not_damage() {
        let file = file_after(|database| {
            let transaction = database.0.begin_write().unwrap();
            let mut meta = transaction.open_table(META).unwrap();
            meta.insert("format", FORMAT + 1).unwrap();
            drop(meta);
            transaction.commit().unwrap();
        });
        assert!(matches!(decode(file), Err(Unreadable::LaterFormat(3))));
    }
}
