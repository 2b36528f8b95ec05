use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::file::OpenFile;

/// Requests can wait long for a slow reader, and a file can be overwritten meanwhile.
const CHECK_LASTS: Duration = Duration::from_millis(1);

/// The open files of a block: the two of a map task, or the one of a persisted block. `D` names a disk.
#[derive(Debug)]
pub(super) struct BlockFiles<D> {
    pub(super) index: Option<OpenFile>,
    pub(super) data: OpenFile,
    pub(super) data_disk: D,
    /// When the latest check that both passed began.
    checked_at: Mutex<Instant>,
}

impl<D> BlockFiles<D> {
    pub(super) fn new(
        index: Option<OpenFile>,
        data: OpenFile,
        data_disk: D,
        opened_after: Instant,
    ) -> Self {
        Self {
            index,
            data,
            data_disk,
            checked_at: Mutex::new(opened_after),
        }
    }

    /// Whether [`Self::is_current`] is sure to notice any change since the files were opened.
    pub(super) fn were_settled(&self) -> bool {
        self.index.iter().all(|index| index.was_settled) && self.data.was_settled
    }

    /// Whether neither file had changed when a block was asked for. Checking is a third of the cost
    /// of a small block, so one check serves all the requests that were already waiting.
    pub(super) fn is_current(&self, asked_at: Instant, now: Instant) -> bool {
        let checked_at = *self.checked_at.lock();
        if asked_at < checked_at && now < checked_at + CHECK_LASTS {
            return true;
        }
        let is_current = self.index.iter().all(OpenFile::is_current) && self.data.is_current();
        if is_current {
            *self.checked_at.lock() = now;
        }
        is_current
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_check_serves_only_earlier_requests_and_not_for_long() {
        let (dir, start) = (tempfile::tempdir().unwrap(), Instant::now());
        let open = |name| {
            fs::write(dir.path().join(name), "").unwrap();
            OpenFile::open_blocking(dir.path().join(name)).unwrap()
        };
        let output = BlockFiles::new(Some(open("index")), open("data"), (), start);
        let at = |micros| start + Duration::from_micros(micros);
        assert!(output.is_current(at(10), at(20)));

        fs::remove_file(dir.path().join("data")).unwrap();
        assert!(output.is_current(at(10), at(30)));
        assert!(!output.is_current(at(20), at(30)));
        assert!(!output.is_current(at(25), at(40)));
        assert!(!output.is_current(at(10), at(20) + CHECK_LASTS));
    }
}
