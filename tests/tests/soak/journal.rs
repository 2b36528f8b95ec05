//! Tells the nodes when a fault is under way, so that they excuse its effects only then.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

/// A file that gains a byte when a fault begins, and another when it has ended. A node can read
/// that length even when it is out of descriptors.
pub(crate) struct Journal(pub(crate) PathBuf);

/// Tells whether a fault has been under way at any time since a request began.
pub(crate) struct Watch {
    journal: Journal,
    len_at_start: u64,
}

impl Journal {
    /// `fault` must also repair what it breaks.
    pub(crate) fn record(&self, fault: impl FnOnce()) {
        let file = File::options().create(true).append(true).open(&self.0);
        let mut file = file.unwrap();
        file.write_all(b"-").unwrap();
        fault();
        file.write_all(b"+").unwrap();
    }

    pub(crate) fn watch(self) -> Watch {
        Watch {
            len_at_start: self.len(),
            journal: self,
        }
    }

    fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }
}

impl Watch {
    pub(crate) fn saw_fault(&self) -> bool {
        self.len_at_start % 2 == 1 || self.journal.len() != self.len_at_start
    }
}
