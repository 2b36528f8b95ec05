//! Whether an application may use the directories that it names.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_protocol::Printable;
use flintwire_protocol::disks::JobKind;
use flintwire_runtime::{Failure, JobOutcome, Transport, is_shortage};
use futures::future::{join_all, try_join_all};
use tracing::warn;

use super::{App, Registry};
use crate::disks::Disks;
use crate::paths::RegisteredDir;

impl Registry {
    /// Admits directories that lie in the roots, and within the application's confinement. One bad
    /// disk costs only the blocks on it, so a directory that cannot be looked at is taken by name.
    pub(crate) async fn admit(
        &self,
        transport: &Transport,
        app_id: &str,
        dirs: &[String],
    ) -> Result<Vec<RegisteredDir>, Failure> {
        if dirs.len() > MAX_DIRS || dirs.iter().any(|dir| dir.len() > MAX_PATH_LEN) {
            return Err(Failure::new(format_args!(
                "localDirs may have at most {MAX_DIRS} entries, of at most {MAX_PATH_LEN} bytes"
            )));
        }
        let admission = Admission {
            disks: &self.disks,
            transport,
            app_id: app_id.into(),
            deadline: transport.now() + MAX_WAIT_FOR_DISKS,
        };
        let admitted = try_join_all(dirs.iter().map(|dir| admission.admit(dir))).await?;
        let obstacles = Vec::from_iter(admitted.iter().filter_map(|(dir, obstacle)| {
            Some(format!("{}: {}", dir.registered, obstacle.as_ref()?))
        }));
        match &obstacles[..] {
            [] => {}
            [first, ..] if obstacles.len() == dirs.len() => {
                return Err(Failure::new(format_args!(
                    "localDirs entry cannot be entered by the service: {first}"
                )));
            }
            _ => warn!(
                ?app_id,
                ?obstacles,
                "the blocks in some directories cannot be served"
            ),
        }

        let confinement = |app: &App| Some(app.record.enrolment.as_ref()?.confined_to.clone());
        let prefixes = self.tables.read().app(app_id).and_then(confinement);
        let prefixes = prefixes.unwrap_or_default();
        // Below a root a prefix is taken by name, since its application could swap it for a link.
        let prefixes = join_all(prefixes.iter().map(|prefix| admission.enter(prefix))).await;
        let is_within = |dir: &RegisteredDir| {
            let holds = |prefix: &PathBuf| dir.path().starts_with(prefix);
            prefixes.is_empty() || prefixes.iter().flatten().any(holds)
        };
        let confine = |(dir, _): (RegisteredDir, _)| match is_within(&dir) {
            true => Ok(dir),
            false => Err(Failure::new(format_args!(
                "localDirs entry is not within application {app_id}'s directory: {}",
                dir.registered
            ))),
        };
        admitted.into_iter().map(confine).collect()
    }
}

struct Admission<'a> {
    disks: &'a Arc<Disks>,
    transport: &'a Transport,
    app_id: Arc<str>,
    deadline: Instant,
}

impl Admission<'_> {
    async fn admit(&self, dir: &str) -> Result<(RegisteredDir, Option<String>), Failure> {
        self.look_at(dir).await.map_err(|cause| {
            if is_shortage(&cause) || cause.kind() == ErrorKind::TimedOut {
                return Failure::overloaded(cause);
            }
            warn!(dir = %Printable(dir), %cause, "refused a directory");
            // One text for every cause, so that a peer learns nothing of paths outside the roots.
            Failure::new(format_args!(
                "localDirs entry is not under any of the service's local directories: {dir}"
            ))
        })
    }

    async fn look_at(&self, dir: &str) -> io::Result<(RegisteredDir, Option<String>)> {
        let entered = self.enter(dir.as_ref()).await?;
        let top = self.disks.top_of(&entered);
        let top = top.ok_or_else(|| io::Error::other(format!("it leads to {entered:?}")))?;
        let (disks, registered, path) = (self.disks.clone(), dir.to_owned(), entered.clone());
        let queue = self.disks.at(&top).queue(&self.app_id);
        let look = queue.run(JobKind::Register, move || {
            disks.roots.admit(registered, &path)
        });
        match self.until_deadline(look).await {
            Ok(admitted) => admitted.inspect(|(dir, _)| drop(self.disks.at(dir.anchor.as_ref()))),
            Err(error) if entered.components().any(|c| c == Component::ParentDir) => Err(error),
            Err(_) => {
                let dir = RegisteredDir {
                    registered: dir.into(),
                    resolved: PathBuf::from_iter(&entered).display().to_string(),
                    anchor: top.display().to_string(),
                    anchor_inode: 0,
                };
                Ok((dir, None))
            }
        }
    }

    /// `path`, resolved as far as the root that it leads into. That root's disk is not touched.
    async fn enter(&self, path: &Path) -> io::Result<PathBuf> {
        if let Some(entered) = self.disks.roots.enter_by_name(path) {
            return Ok(entered);
        }
        let (disks, path) = (self.disks.clone(), path.to_owned());
        let follow = move || disks.roots.enter_by_links(&path);
        let queue = self.disks.outside.queue(&self.app_id);
        self.until_deadline(queue.run(JobKind::Register, follow))
            .await?
    }

    async fn until_deadline<T>(&self, job: JobOutcome<T>) -> io::Result<T> {
        let now = self.transport.now();
        let left = self.deadline.saturating_duration_since(now);
        let outcome = self.transport.timeout(left.max(MIN_WAIT), job).await;
        outcome.unwrap_or(Err(ErrorKind::TimedOut.into()))
    }
}

/// An executor waits five seconds for its registration to be answered, which includes a save.
const MAX_WAIT_FOR_DISKS: Duration = Duration::from_secs(2);
/// For a job on a sound disk, after another disk has used up the time.
const MIN_WAIT: Duration = Duration::from_millis(500);
/// An executor has one directory for each disk.
const MAX_DIRS: usize = 1024;
/// `PATH_MAX` on Linux.
const MAX_PATH_LEN: usize = 4096;
