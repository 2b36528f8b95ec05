//! The file that registrations survive a restart in.
//!
//! Every later release must open what this one writes: `tests/samples` holds a file of each format.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};

use super::roots::Place;
use crate::{ExecutorId, ServiceError};

const FILE_NAME: &str = "executors.redb";
const FORMAT: u64 = 1;
/// Holds `"format"`.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// From application and executor to a [`Record`] in JSON.
const EXECUTORS: TableDefinition<(&str, &str), &str> = TableDefinition::new("executors");
/// The file is read only at start, so its cache need hold little more than a path down the tree.
const CACHE_SIZE: usize = 256 << 10;

/// What is kept of a registration.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) dirs: Vec<Place>,
    pub(super) sub_dirs: i32,
}

#[derive(Debug)]
pub(super) struct Database {
    path: PathBuf,
    /// Absent after a failed write, which redb recovers from only by opening the file again.
    open: Option<redb::Database>,
    /// Unlike redb's own lock, this one also covers creating and reopening.
    _lock: File,
}

impl Database {
    /// Opens the store in `dir`, or makes one if there is none, and returns its content.
    pub(super) fn open(dir: &Path) -> Result<(Self, Vec<(ExecutorId, Record)>), ServiceError> {
        let _lock = lock(dir)?;
        let path = Self::path_in(dir);
        let exists = path.try_exists().map_err(ServiceError::io("open", &path))?;
        if !exists {
            create(dir, &path).map_err(|error| ServiceError::store("create", &path, error))?;
        }
        let open = open(&path).map_err(|error| unreadable(&path, error))?;
        match format(&open).map_err(|error| unreadable(&path, error))? {
            FORMAT => {}
            format => return Err(ServiceError::UnknownFormat { path, format }),
        }
        let records = records(&open).map_err(|error| unreadable(&path, error))?;
        let open = Some(open);
        Ok((Self { path, open, _lock }, records))
    }

    pub(super) fn path_in(dir: &Path) -> PathBuf {
        dir.join(FILE_NAME)
    }

    /// Sets or removes records, all or none, and returns once that is on the disk.
    pub(super) fn write<'a>(
        &mut self,
        changes: impl Iterator<Item = (&'a ExecutorId, Option<&'a Record>)>,
    ) -> Result<(), ServiceError> {
        let write = || {
            let database = self.open.take().map_or_else(|| open(&self.path), Ok)?;
            let transaction = begin_write(&database)?;
            let mut table = transaction.open_table(EXECUTORS)?;
            for (executor, record) in changes {
                let key = (executor.app_id(), executor.exec_id());
                match record {
                    Some(record) => table.insert(key, &*to_json(record))?,
                    None => table.remove(key)?,
                };
            }
            drop(table);
            transaction.commit()?;
            Ok(database)
        };
        self.open = Some(write().map_err(|error| ServiceError::store("write", &self.path, error))?);
        Ok(())
    }
}

fn lock(dir: &Path) -> Result<File, ServiceError> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.map_err(ServiceError::io("create the state directory", dir))?;
    let path = dir.join("lock");
    let file = File::create(&path).map_err(ServiceError::io("open", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(ServiceError::InUse(dir.into())),
        Err(TryLockError::Error(error)) => Err(ServiceError::io("lock", &path)(error)),
    }
}

/// The file gets its name only when complete, so an empty or partial one is always damage.
fn create(dir: &Path, path: &Path) -> Result<(), redb::Error> {
    let partial = path.with_extension("new");
    File::create(&partial)?;
    let database = redb::Database::create(&partial)?;
    let transaction = begin_write(&database)?;
    transaction.open_table(META)?.insert("format", FORMAT)?;
    transaction.open_table(EXECUTORS)?;
    transaction.commit()?;
    database.close()?;
    fs::rename(partial, path)?;
    Ok(File::open(dir)?.sync_all()?)
}

fn open(path: &Path) -> Result<redb::Database, redb::Error> {
    Ok(redb::Builder::new()
        .set_cache_size(CACHE_SIZE)
        .set_check_integrity_on_open(true)
        .open(path)?)
}

fn begin_write(database: &redb::Database) -> Result<redb::WriteTransaction, redb::Error> {
    let mut transaction = database.begin_write()?;
    // Otherwise damage to the last commit passes for a torn write, and is rolled back in silence.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

fn format(database: &redb::Database) -> Result<u64, redb::Error> {
    let format = database
        .begin_read()?
        .open_table(META)?
        .get("format")?
        .map(|v| v.value());
    format.ok_or_else(|| redb::Error::Corrupted("it has no format version".into()))
}

fn records(database: &redb::Database) -> Result<Vec<(ExecutorId, Record)>, redb::Error> {
    let table = database.begin_read()?.open_table(EXECUTORS)?;
    let records = table.iter()?.map(|entry| {
        let (key, json) = entry?;
        let (app_id, exec_id) = key.value();
        let record = serde_json::from_str(json.value())
            .map_err(|error| redb::Error::Corrupted(error.to_string()))?;
        Ok((ExecutorId::new(app_id, exec_id), record))
    });
    records.collect()
}

fn to_json(record: &Record) -> String {
    serde_json::to_string(record).expect("a record holds only text and numbers")
}

/// Tells a fault of the file's content from one of the system, such as a missing permission.
fn unreadable(path: &Path, error: redb::Error) -> ServiceError {
    match error {
        redb::Error::Io(error) if error.raw_os_error().is_some() => {
            ServiceError::io("open", path)(error)
        }
        error => ServiceError::Damaged {
            path: path.into(),
            reason: error.to_string(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &[u8] = include_bytes!("../../tests/samples/format-1.redb");

    fn sample_records() -> Vec<(ExecutorId, Record)> {
        let place = |dir: &str| Place {
            registered: format!("/data/{dir}"),
            resolved: format!("/mnt/disk1/{dir}"),
            anchor: "/mnt/disk1".into(),
            anchor_inode: 2,
        };
        let record = |dirs: &[&str], sub_dirs| Record {
            dirs: dirs.iter().copied().map(place).collect(),
            sub_dirs,
        };
        vec![
            (
                ExecutorId::new("app-1", "0"),
                record(&["blockmgr-a", "blockmgr-b"], 64),
            ),
            (ExecutorId::new("app-é", "1"), record(&["blockmgr-c"], 300)),
        ]
    }

    fn state_with(file: &[u8]) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        fs::write(Database::path_in(dir.path()), file).unwrap();
        dir
    }

    #[test]
    fn the_committed_sample_opens_and_takes_changes() {
        let (dir, mut expected) = (state_with(SAMPLE), sample_records());
        let (mut database, records) = Database::open(dir.path()).unwrap();
        assert_eq!(records, expected);

        database
            .write([(&expected.remove(0).0, None)].into_iter())
            .unwrap();
        drop(database);
        assert_eq!(Database::open(dir.path()).unwrap().1, expected);
    }

    #[test]
    fn damage_is_reported_and_the_file_is_kept() {
        let mut altered = SAMPLE.to_vec();
        for at in (0..SAMPLE.len()).filter(|&at| SAMPLE[at..].starts_with(b"blockmgr-a")) {
            altered[at] ^= 1;
        }
        let garbage = vec![0x5a; SAMPLE.len()];
        for file in [
            &[][..],
            &SAMPLE[..100],
            &SAMPLE[..SAMPLE.len() / 2],
            &altered,
            &garbage,
        ] {
            let dir = state_with(file);
            for _restart in 0..2 {
                let error = Database::open(dir.path()).unwrap_err();
                assert!(matches!(error, ServiceError::Damaged { .. }), "{error}");
            }
            assert!(fs::read(Database::path_in(dir.path())).unwrap() == file);
        }
    }

    #[test]
    fn a_later_format_is_refused() {
        let dir = state_with(SAMPLE);
        let database = open(&Database::path_in(dir.path())).unwrap();
        let transaction = database.begin_write().unwrap();
        transaction
            .open_table(META)
            .unwrap()
            .insert("format", 2)
            .unwrap();
        transaction.commit().unwrap();
        drop(database);
        let error = Database::open(dir.path()).unwrap_err();
        assert!(
            matches!(error, ServiceError::UnknownFormat { format: 2, .. }),
            "{error}"
        );
    }
}
