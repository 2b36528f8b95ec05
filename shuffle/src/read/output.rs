use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_protocol::disks::JobKind;
use futures::future::join_all;
use parking_lot::Mutex;

use crate::disks::OpenFile;

/// Requests can wait long for a slow reader, and a file can be overwritten meanwhile.
const CHECK_LASTS: Duration = Duration::from_millis(1);

/// Half the time between two rounds of closing files.
const IN_USE_FOR: Duration = Duration::from_millis(500);

/// The open files of a block: the two of a map task, or the one of a persisted block.
#[derive(Debug)]
pub(super) struct BlockFiles {
    pub(super) index: Option<OpenFile>,
    pub(super) data: OpenFile,
    /// When the latest check that both passed began.
    checked_at: Mutex<Instant>,
}

impl BlockFiles {
    pub(super) fn new(index: Option<OpenFile>, data: OpenFile, opened_after: Instant) -> Self {
        Self {
            index,
            data,
            checked_at: Mutex::new(opened_after),
        }
    }

    pub(super) fn allow_event_loop(&self) -> bool {
        self.both().all(OpenFile::allows_event_loop)
    }

    pub(super) fn is_in_use(&self, now: Instant) -> bool {
        now < *self.checked_at.lock() + IN_USE_FOR
    }

    /// Whether [`Self::is_current`] is sure to notice any change since the files were opened.
    pub(super) fn were_settled(&self) -> bool {
        self.both().all(|file| file.was_settled)
    }

    /// Whether neither file had changed when a block was asked for. Checking is a third of the cost
    /// of a small block, so one check serves all the requests that were already waiting.
    pub(super) fn is_current(&self, asked_at: Instant, now: Instant) -> bool {
        let checked_at = *self.checked_at.lock();
        if asked_at < checked_at && now < checked_at + CHECK_LASTS {
            return true;
        }
        let is_current = self.both().all(OpenFile::is_current);
        if is_current {
            *self.checked_at.lock() = now;
        }
        is_current
    }

    /// The same for files that the event loop may not touch. A check then costs a job, so it is made
    /// only if the files were opened before the block was asked for.
    pub(super) async fn check_on_disks(self: &Arc<Self>, asked_at: Instant) -> bool {
        if asked_at < *self.checked_at.lock() {
            return true;
        }
        let checks = Vec::from_iter(self.both().enumerate().map(|(position, file)| {
            let files = self.clone();
            let check = move || files.both().nth(position).is_some_and(OpenFile::is_current);
            file.queue().run(JobKind::Check, check)
        }));
        (join_all(checks).await.into_iter()).all(|is_current| is_current.unwrap_or(false))
    }

    fn both(&self) -> impl Iterator<Item = &OpenFile> {
        self.index.iter().chain([&self.data])
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::disks::Disks;
    use crate::paths::Roots;

    #[test]
    fn a_check_serves_only_earlier_requests_and_not_for_long() {
        let (dir, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let disks = Disks::start(Roots::new(&[]).unwrap(), dir.path(), Default::default());
        let queue = disks.unwrap().at(dir.path()).own_queue();
        let open = |name| {
            fs::write(dir.path().join(name), "").unwrap();
            queue.clone().open_blocking(dir.path().join(name)).unwrap()
        };
        let output = BlockFiles::new(Some(open("index")), open("data"), start);
        let at = |micros| start + Duration::from_micros(micros);
        assert!(output.is_current(at(10), at(20)));

        fs::remove_file(dir.path().join("data")).unwrap();
        assert!(output.is_current(at(10), at(30)));
        assert!(!output.is_current(at(20), at(30)));
        assert!(!output.is_current(at(25), at(40)));
        assert!(!output.is_current(at(10), at(20) + CHECK_LASTS));
    }
}
