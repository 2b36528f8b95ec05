//! The state directory: its lock, and the store in it.
//!
//! A store that is found here is only ever read. The first write, and the first after a failure,
//! puts everything into a new file and renames that over the old one; later writes go to the new
//! file. So one path serves for upgrading, for erasing a secret, and for recovering from a full disk
//! or from the loss of the file.
//! A file that could not be read is never replaced, but renamed first.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use tracing::{error, warn};

use super::database::{self, Database, Snapshot, Unreadable};
use crate::ServiceError;

const STORE: &str = "executors.redb";
const LOCK: &str = "lock";
/// A number follows.
const SET_ASIDE: &str = "executors.redb.damaged-";

#[derive(Debug)]
pub(crate) struct StateDir {
    path: PathBuf,
    /// With the inode and the length that its file had after the last write.
    database: Option<(Database, (u64, u64))>,
    /// Whether a store that is there has been read or written by this process.
    may_replace_store: bool,
    lock: Option<File>,
}

impl StateDir {
    /// Touches nothing yet.
    pub(super) fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            database: None,
            may_replace_store: false,
            lock: None,
        }
    }

    /// For a process that has been given the content of the store, and the lock.
    pub(super) fn inherited(path: &Path, lock: File, may_replace_store: bool) -> Self {
        Self {
            may_replace_store,
            lock: Some(lock),
            ..Self::new(path)
        }
    }

    /// The arguments of [`inherited`](Self::inherited). The lock lasts while either copy is open.
    pub(super) fn bequest(&self) -> io::Result<(File, bool)> {
        let lock = self
            .lock
            .as_ref()
            .ok_or_else(|| io::Error::other("it is not locked"))?;
        Ok((lock.try_clone()?, self.may_replace_store))
    }

    /// Closes the store and this process's copy of the lock.
    pub(crate) fn release(&mut self) {
        (self.database, self.lock) = (None, None);
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn store_in(dir: &Path) -> PathBuf {
        dir.join(STORE)
    }

    /// The damaged stores that have been set aside, and not deleted since.
    pub(crate) fn stores_set_aside(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(SET_ASIDE) {
                paths.push(entry.path());
            }
        }
        paths.sort();
        Ok(paths)
    }

    /// Locks the directory, which is made if need be, and hands the content of its store to `accept`.
    pub(super) fn load<T>(
        &mut self,
        accept: impl FnOnce(Snapshot) -> Result<T, Unreadable>,
    ) -> Result<T, ServiceError> {
        self.lock()?;
        let loaded = self.read(accept)?;
        self.may_replace_store = true;
        Ok(loaded)
    }

    /// The same without the lock, so that nothing is made or changed.
    pub(super) fn read<T>(
        &self,
        accept: impl FnOnce(Snapshot) -> Result<T, Unreadable>,
    ) -> Result<T, ServiceError> {
        let path = Self::store_in(&self.path);
        let content = match fs::read(&path) {
            Ok(file) => database::decode(file),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Snapshot::default()),
            Err(error) => return Err(ServiceError::io("read", &path)(error)),
        };
        content.and_then(accept).map_err(|fault| match fault {
            Unreadable::Damaged(reason) => ServiceError::Damaged { path, reason },
            Unreadable::LaterFormat(format) => ServiceError::UnknownFormat { path, format },
        })
    }

    /// False while a disk fault has kept the service from making the directory its own.
    pub(crate) fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    /// Lets go of the store or the lock if it has been deleted, replaced or cut since the last write,
    /// as a cleaner of temporary files may do. The next write is then a rewrite.
    pub(super) fn forget_lost_files(&mut self) {
        let named = self.path.join(LOCK).metadata().map(|lock| lock.ino()).ok();
        let is_lost = |lock: &mut File| lock.metadata().is_ok_and(|held| Some(held.ino()) != named);
        let has_lost_lock = self.lock.take_if(is_lost).is_some();
        let store = self.identify_store().ok();
        let is_stale = |(_, written): &mut (Database, _)| has_lost_lock || store != Some(*written);
        if let Some((_, (written_inode, _))) = self.database.take_if(is_stale) {
            warn!(state_dir = ?self.path, "the store or its lock has been deleted or changed");
            self.may_replace_store = store.is_none_or(|(inode, _)| inode == written_inode);
        }
    }

    /// Whether [`update`](Self::update) will do, or it takes a [`rewrite`](Self::rewrite).
    pub(super) fn is_open(&self) -> bool {
        self.database.is_some()
    }

    /// Adds changes to the store that was last written.
    pub(super) fn update(&mut self, content: &Snapshot) -> Result<(), ServiceError> {
        // After a failure redb takes no further write.
        let database = self.database.take().ok_or(redb::Error::DatabaseClosed);
        let written = database.and_then(|(database, _)| database.write(content).map(|()| database));
        self.keep_open(written)
    }

    /// Replaces the store with one that holds exactly `content`.
    pub(super) fn rewrite(&mut self, content: &Snapshot) -> Result<(), ServiceError> {
        self.database = None;
        self.lock()?;
        if !self.may_replace_store {
            self.set_store_aside()?;
        }
        let partial = Self::store_in(&self.path).with_extension("new");
        let written = self.write_and_rename(&partial, content).inspect_err(|_| {
            // It would hold on to the last free blocks of the disk.
            let _ = fs::remove_file(&partial);
        });
        self.keep_open(written)
    }

    fn keep_open(&mut self, written: Result<Database, redb::Error>) -> Result<(), ServiceError> {
        let opened = written.and_then(|database| Ok((database, self.identify_store()?)));
        let failed = |error| ServiceError::store("write", &Self::store_in(&self.path), error);
        self.database = Some(opened.map_err(failed)?);
        Ok(())
    }

    fn identify_store(&self) -> io::Result<(u64, u64)> {
        let metadata = Self::store_in(&self.path).metadata()?;
        Ok((metadata.ino(), metadata.len()))
    }

    /// The file gets its name only when complete, so an empty or partial one is always damage.
    fn write_and_rename(
        &self,
        partial: &Path,
        content: &Snapshot,
    ) -> Result<Database, redb::Error> {
        // Left by a kill. `create_private` reports any other fault.
        let _ = fs::remove_file(partial);
        let database = Database::create(self.create_private(partial)?)?;
        database.write(content)?;
        fs::rename(partial, Self::store_in(&self.path))?;
        File::open(&self.path)?.sync_all()?;
        Ok(database)
    }

    fn set_store_aside(&mut self) -> Result<(), ServiceError> {
        let store = Self::store_in(&self.path);
        let mut names = (1..).map(|number| self.path.join(format!("{SET_ASIDE}{number}")));
        let aside = names.find(|name| !name.exists()).unwrap_or_default();
        match fs::rename(&store, &aside) {
            Ok(()) => error!(path = ?aside, "set the unreadable store aside, unchanged"),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(ServiceError::io("set aside", &store)(error)),
        }
        self.may_replace_store = true;
        Ok(())
    }

    fn lock(&mut self) -> Result<(), ServiceError> {
        if self.lock.is_some() {
            return Ok(());
        }
        let (dir, path) = (&self.path, self.path.join(LOCK));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        made.map_err(ServiceError::io("create the state directory", dir))?;
        // Reading is enough for a lock, and works on a disk that has turned read-only.
        let file = match self.create_private(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => File::open(&path),
            created => created,
        };
        let file = file.map_err(ServiceError::io("open", &path))?;
        match file.try_lock() {
            Ok(()) => self.lock = Some(file),
            Err(TryLockError::WouldBlock) => return Err(ServiceError::InUse(dir.clone())),
            Err(TryLockError::Error(error)) => return Err(ServiceError::io("lock", &path)(error)),
        }
        Ok(())
    }

    /// A new file that only the service's user can read.
    fn create_private(&self, path: &Path) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        let file = options.open(path)?;
        // An operator's `sudo` must not lock a stopped service out. Only root can, or need, do this.
        let dir = self.path.metadata()?;
        let _ = fchown(&file, Some(dir.uid()), None);
        Ok(file)
    }
}

/// Whether a service should start in spite of this. A missing permission or a wrong path is the
/// operator's mistake, and a later format must not be lost, so those stop it.
pub(crate) fn is_disk_fault(error: &ServiceError) -> bool {
    match error {
        ServiceError::Damaged { .. } => true,
        ServiceError::Io { source, .. } if source.kind() == ErrorKind::TimedOut => true,
        ServiceError::Io { source, .. } => matches!(
            Errno::from_io_error(source),
            Some(Errno::NOSPC | Errno::DQUOT | Errno::FBIG | Errno::ROFS | Errno::IO)
        ),
        _ => false,
    }
}
