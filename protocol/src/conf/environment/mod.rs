//! How settings reach files and environment variables.

#[cfg(any(feature = "auth", feature = "tls"))]
pub(super) mod file;
#[cfg(feature = "tls")]
pub(super) mod tls_files;
#[cfg(feature = "tls")]
mod tls_reloader;

use std::path::{Path, PathBuf};
use std::{fmt, io};

#[cfg(feature = "tls")]
pub use self::tls_reloader::TlsReloader;
#[cfg(feature = "tls")]
use crate::security::Tls;

/// What [`Settings`](super::Settings) need from the program around them. The
/// [module's example](super) implements it.
pub trait Environment {
    /// The value of an environment variable, such as `_SPARK_AUTH_SECRET`.
    fn variable(&self, name: &str) -> Option<String>;

    /// The contents of a file. No more than the first `limit` bytes are needed.
    fn read_file(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>>;

    /// Tells the user of a setting that is allowed, but is probably a mistake.
    fn warn(&self, message: fmt::Arguments<'_>);

    /// What `${system:user.dir}` stands for. By default that reference is not set.
    fn current_dir(&self) -> Option<PathBuf> {
        None
    }

    /// Whether a file may be read a second time, which a pipe may not. By default all may.
    fn can_read_again(&self, _path: &Path) -> bool {
        true
    }

    /// The TLS settings that connections will use. To take up renewed certificates, keep `reloader`
    /// running and give a [`Tls::from_fn`]. By default the files are read only once.
    #[cfg(feature = "tls")]
    fn watch_tls(&self, reloader: TlsReloader) -> io::Result<Tls> {
        Ok(reloader.current())
    }
}
