//! An environment for tests.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::{Environment, Settings};

#[derive(Default)]
pub(super) struct Fake {
    pub(super) variables: HashMap<String, String>,
    pub(super) files: HashMap<PathBuf, Vec<u8>>,
    pub(super) warnings: RefCell<Vec<String>>,
}

impl Environment for Fake {
    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    /// An absolute path names a real file, such as a test certificate.
    fn read_file(&self, path: &Path, _limit: usize) -> io::Result<Vec<u8>> {
        match path.is_absolute() {
            true => std::fs::read(path),
            false => (self.files.get(path).cloned()).ok_or(io::ErrorKind::NotFound.into()),
        }
    }

    fn warn(&self, message: fmt::Arguments<'_>) {
        self.warnings.borrow_mut().push(message.to_string());
    }
}

impl Settings<Fake> {
    /// A name in capitals is an environment variable, and any other is a key.
    pub(super) fn of<S: AsRef<str>>(pairs: impl IntoIterator<Item = (S, S)>) -> Self {
        let mut settings = Self::new(Fake::default());
        for (name, value) in pairs {
            let (name, value) = (name.as_ref(), value.as_ref());
            if name.contains(char::is_lowercase) {
                settings.set(name, value);
            } else {
                (settings.environment.variables).insert(name.into(), value.into());
            }
        }
        settings
    }

    pub(super) fn write_file(&mut self, path: &str, contents: impl Into<Vec<u8>>) {
        self.environment.files.insert(path.into(), contents.into());
    }
}
