//! The applications and their executors, in memory. Nothing here touches a disk.
//!
//! Every change keeps three things in step with the applications: who has claimed which directory,
//! the memory used, and the rows that the store has yet to get.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use flintwire_protocol::blocks::{DirLayout, LayoutError};
use parking_lot::Mutex;

use super::database::{AppRecord, Enrolment, Record, Row};
use super::place::{Place, Presence};
use crate::ExecutorId;

#[derive(Debug, Default)]
pub(super) struct Tables {
    apps: HashMap<Arc<str>, App>,
    /// For each resolved directory and application, how many times it is registered.
    claims: BTreeMap<(Arc<Path>, Arc<str>), usize>,
    bytes: u64,
    /// Changes since the last save, or `None` if the next must write everything.
    unsaved: Option<Vec<Row>>,
}

#[derive(Debug)]
pub(super) struct App {
    pub(super) id: Arc<str>,
    pub(super) record: AppRecord,
    pub(super) executors: BTreeMap<Box<str>, Arc<Executor>>,
    pub(super) notes: BTreeMap<String, Arc<[u8]>>,
    /// Ahead of the record's, since it moves with every block.
    last_used: AtomicU64,
    bytes: u64,
}

impl Tables {
    pub(super) fn from_rows(rows: Vec<Row>) -> Result<Self, LayoutError> {
        let mut tables = Self::default();
        for row in rows {
            match row {
                Row::Application(app_id, Some(record)) => {
                    tables.change_record(&app_id, |old| *old = record);
                }
                Row::Executor(id, record) => {
                    tables.set_executor(&id, record.map(Executor::new).transpose()?);
                }
                Row::Note(app_id, key, note) => tables.set_note(&app_id, &key, note),
                Row::Application(_, None) => {}
            }
        }
        tables.unsaved = Some(Vec::new());
        Ok(tables)
    }

    pub(super) fn app(&self, app_id: &str) -> Option<&App> {
        self.apps.get(app_id)
    }

    pub(super) fn apps(&self) -> impl ExactSizeIterator<Item = &App> {
        self.apps.values()
    }

    /// An estimate of the memory that all applications take.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether an application may take `more` memory. None may hold more than it leaves free, so
    /// one that floods the registry stops at half, and the others still get in.
    pub(super) fn has_room(&self, app_id: &str, more: u64, limit: u64) -> bool {
        let own = self.app(app_id).map_or(APP_BYTES, |app| app.bytes);
        own + self.bytes + 2 * more <= limit
    }

    /// Whether an application other than `app_id` has registered `dir`.
    pub(super) fn is_claimed_by_other(&self, app_id: &str, dir: &Path) -> bool {
        let mut claims = self.claims_from(dir).take_while(|&(path, _)| path == dir);
        claims.any(|(_, owner)| owner != app_id)
    }

    /// Whether an application other than `app_id` has registered `dir` or one below it.
    pub(super) fn holds_claim_of_other(&self, app_id: &str, dir: &Path) -> bool {
        let mut claims = (self.claims_from(dir)).take_while(|(path, _)| path.starts_with(dir));
        claims.any(|(_, owner)| owner != app_id)
    }

    /// Paths are ordered name by name, so those below `dir` come right after it.
    fn claims_from(&self, dir: &Path) -> impl Iterator<Item = (&Path, &str)> {
        let claims = self.claims.range((dir.into(), "".into())..);
        claims.map(|((path, owner), _)| (&**path, &**owner))
    }

    /// Makes the application known if it is not.
    pub(super) fn change_record(&mut self, app_id: &str, change: impl FnOnce(&mut AppRecord)) {
        let app = self.known(app_id);
        app.record.last_used = app.last_used();
        let (old, was_stored) = (app.record.clone(), app.is_stored());
        change(&mut app.record);
        *app.last_used.get_mut() = app.record.last_used;
        let (id, new) = (app.id.clone(), app.record.clone());
        // Only a new file is free of what the old one held.
        let has_lost_secret = secret(&old).is_some() && secret(&old) != secret(&new);
        if has_lost_secret || was_stored != app.is_stored() {
            self.mark_unsaved();
        }
        self.release(&id, &old.merge_dirs, enrolment_bytes(&old));
        self.hold(&id, &new.merge_dirs, enrolment_bytes(&new));
        self.log(&id.clone(), Row::Application(id, Some(new)));
    }

    /// Makes the application known if it is not.
    pub(super) fn set_executor(&mut self, id: &ExecutorId, new: Option<Arc<Executor>>) {
        let app = self.known(id.app_id());
        let old = match new.clone() {
            Some(new) => app.executors.insert(id.exec_id().into(), new),
            None => app.executors.remove(id.exec_id()),
        };
        let (app_id, overhead) = (app.id.clone(), executor_overhead(id));
        if let Some(old) = old {
            self.release(&app_id, &old.record.dirs, overhead);
        }
        let record = new.map(|new| new.record.clone());
        if let Some(record) = &record {
            self.hold(&app_id, &record.dirs, overhead);
        }
        self.log(&app_id, Row::Executor(id.clone(), record));
    }

    /// Makes the application known if it is not.
    pub(super) fn set_note(&mut self, app_id: &str, key: &str, new: Option<Arc<[u8]>>) {
        let app = self.known(app_id);
        let old = match new.clone() {
            Some(new) => app.notes.insert(key.into(), new),
            None => app.notes.remove(key),
        };
        let id = app.id.clone();
        self.release(&id, &[], old.map_or(0, |old| note_bytes(key, &old)));
        self.hold(&id, &[], new.as_ref().map_or(0, |new| note_bytes(key, new)));
        self.log(app_id, Row::Note(id, key.into(), new));
    }

    pub(super) fn remove_app(&mut self, app_id: &str) -> Option<App> {
        let app = self.apps.remove(app_id)?;
        self.bytes -= app.bytes;
        for place in app.places() {
            self.claims.remove(&claim(place, &app.id));
        }
        match &mut self.unsaved {
            _ if !app.is_stored() => {}
            Some(unsaved) if app.secret().is_none() => unsaved.extend(app.rows().map(removal)),
            _ => self.unsaved = None,
        }
        Some(app)
    }

    /// Has the next save record when each application was last used.
    pub(super) fn note_activity(&mut self) {
        let used = self.apps().filter(|a| a.last_used() > a.record.last_used);
        for app_id in used.map(|app| app.id.clone()).collect::<Vec<_>>() {
            self.change_record(&app_id, |_| {});
        }
    }

    pub(super) fn has_unsaved(&self) -> bool {
        self.unsaved.as_ref().is_none_or(|rows| !rows.is_empty())
    }

    /// Has the next save write everything.
    pub(super) fn mark_unsaved(&mut self) {
        self.unsaved = None;
    }

    /// The changes since the last call, unless everything must be written.
    pub(super) fn take_unsaved(&mut self) -> Option<Vec<Row>> {
        self.unsaved.replace(Vec::new())
    }

    /// All that belongs in the store.
    pub(super) fn rows(&self) -> Vec<Row> {
        let stored = self.apps().filter(|app| app.is_stored());
        stored.flat_map(App::rows).collect()
    }

    fn known(&mut self, app_id: &str) -> &mut App {
        if !self.apps.contains_key(app_id) {
            let app = App::new(app_id);
            self.bytes += app.bytes;
            self.apps.insert(app.id.clone(), app);
        }
        self.apps.get_mut(app_id).expect("it was just inserted")
    }

    fn hold(&mut self, app_id: &Arc<str>, places: &[Place], overhead: u64) {
        let bytes = overhead + places_bytes(places);
        self.bytes += bytes;
        self.known(app_id).bytes += bytes;
        for place in places {
            *self.claims.entry(claim(place, app_id)).or_default() += 1;
        }
    }

    fn release(&mut self, app_id: &Arc<str>, places: &[Place], overhead: u64) {
        let bytes = overhead + places_bytes(places);
        self.bytes -= bytes;
        self.known(app_id).bytes -= bytes;
        for key in places.iter().map(|place| claim(place, app_id)) {
            if let Some(count @ 2..) = self.claims.remove(&key) {
                self.claims.insert(key, count - 1);
            }
        }
    }

    fn log(&mut self, app_id: &str, row: Row) {
        let is_stored = self.app(app_id).is_some_and(App::is_stored);
        match &mut self.unsaved {
            _ if !is_stored => {}
            Some(unsaved) if unsaved.len() < MAX_UNSAVED => unsaved.push(row),
            _ => self.unsaved = None,
        }
    }
}

impl App {
    fn new(app_id: &str) -> Self {
        let now = millis(SystemTime::now());
        Self {
            id: app_id.into(),
            record: AppRecord {
                enrolment: None,
                merge_dirs: Vec::new(),
                first_seen: now,
                last_used: now,
            },
            executors: BTreeMap::new(),
            notes: BTreeMap::new(),
            last_used: now.into(),
            bytes: APP_BYTES + app_id.len() as u64,
        }
    }

    pub(super) fn secret(&self) -> Option<&str> {
        secret(&self.record)
    }

    /// Its executors' directories and its merge directories.
    pub(super) fn places(&self) -> impl Iterator<Item = &Place> {
        let of_executors = self.executors.values().flat_map(|e| &e.record.dirs);
        of_executors.chain(&self.record.merge_dirs)
    }

    /// In milliseconds since 1970.
    pub(super) fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    pub(super) fn touch(&self, at: SystemTime) {
        // Read first, so that threads that serve one application share the cache line.
        if millis(at) > self.last_used() {
            self.last_used.fetch_max(millis(at), Relaxed);
        }
    }

    fn is_stored(&self) -> bool {
        !(self.record.enrolment.as_ref()).is_some_and(|enrolment| enrolment.memory_only)
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        let executors = self.executors.iter().map(|(exec_id, executor)| {
            let id = ExecutorId::new(self.id.clone(), &**exec_id);
            Row::Executor(id, Some(executor.record.clone()))
        });
        let notes = (self.notes.iter())
            .map(|(key, note)| Row::Note(self.id.clone(), key.clone(), Some(note.clone())));
        let own = Row::Application(self.id.clone(), Some(self.record.clone()));
        executors.chain(notes).chain([own])
    }
}

/// One registration.
#[derive(Debug)]
pub(super) struct Executor {
    /// Tells it from every other, earlier ones of the same executor included.
    pub(super) serial: u64,
    /// Over the resolved directories.
    pub(super) layout: DirLayout,
    pub(super) record: Arc<Record>,
    unreachable_since: Mutex<Option<Instant>>,
}

impl Executor {
    pub(super) fn new(record: Arc<Record>) -> Result<Arc<Self>, LayoutError> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let resolved = record.dirs.iter().map(|place| &place.resolved);
        Ok(Arc::new(Self {
            serial: SERIAL.fetch_add(1, Relaxed),
            layout: DirLayout::new(resolved, record.sub_dirs)?,
            record,
            unreachable_since: Mutex::default(),
        }))
    }

    /// Blocks on its disks.
    pub(super) fn has_vanished(&self, now: Instant) -> bool {
        let presence = self.record.dirs.iter().map(Place::presence).max();
        let mut since = self.unreachable_since.lock();
        *since = (presence == Some(Presence::Unreachable)).then(|| since.unwrap_or(now));
        presence == Some(Presence::Deleted) || since.is_some_and(|since| now - since >= DISK_GRACE)
    }
}

fn removal(row: Row) -> Row {
    match row {
        Row::Application(app_id, _) => Row::Application(app_id, None),
        Row::Executor(id, _) => Row::Executor(id, None),
        Row::Note(app_id, key, _) => Row::Note(app_id, key, None),
    }
}

fn claim(place: &Place, app_id: &Arc<str>) -> (Arc<Path>, Arc<str>) {
    (Path::new(&place.resolved).into(), app_id.clone())
}

fn secret(record: &AppRecord) -> Option<&str> {
    Some(&record.enrolment.as_ref()?.secret.as_ref()?.0)
}

pub(super) fn millis(time: SystemTime) -> u64 {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
    since_1970.map_or(0, |since| since.as_millis() as u64)
}

/// The resolved path is kept in the record, in the layout and in the claim.
pub(super) fn places_bytes(places: &[Place]) -> u64 {
    let text = |p: &Place| p.registered.len() + p.anchor.len() + 3 * p.resolved.len();
    places.iter().map(|p| text(p) as u64 + 300).sum()
}

pub(super) fn executor_overhead(id: &ExecutorId) -> u64 {
    300 + id.exec_id().len() as u64
}

pub(super) fn note_bytes(key: &str, note: &[u8]) -> u64 {
    (150 + key.len() + note.len()) as u64
}

fn enrolment_bytes(record: &AppRecord) -> u64 {
    let prefixes = record
        .enrolment
        .iter()
        .flat_map(|e: &Enrolment| &e.confined_to);
    let prefixes = prefixes.map(|dir| dir.as_os_str().len() + mem::size_of_val(dir));
    (prefixes.sum::<usize>() + secret(record).map_or(0, str::len)) as u64
}

/// Its slot in a table that may be half empty, and the first node of its executors' tree.
const APP_BYTES: u64 = 800;

/// Changes pile up only while a write hangs. Past this many, writing everything is as quick.
const MAX_UNSAVED: usize = 4096;

/// How long a disk may be away before its executors are forgotten. Forgetting too early loses
/// their shuffles, while waiting costs about a kilobyte each.
pub(super) const DISK_GRACE: Duration = Duration::from_secs(24 * 60 * 60);
