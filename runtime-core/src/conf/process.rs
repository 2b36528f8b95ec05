//! The files, environment variables and log of this process, for its settings.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use flintwire_protocol::conf::Environment;
#[cfg(feature = "tls")]
use flintwire_protocol::{conf::TlsReloader, security::Tls};
use tracing::warn;

/// The [`Environment`] of a [`SparkConf`](crate::SparkConf): real files and variables, with warnings
/// sent to `tracing`. A thread watches the files of TLS for as long as their settings are in use.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProcessEnvironment;

impl Environment for ProcessEnvironment {
    fn variable(&self, name: &str) -> Option<String> {
        // A secret that is not UTF-8 must not pass for one that is unset.
        env::var_os(name).map(|value| value.to_string_lossy().into_owned())
    }

    fn read_file(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let file = File::open(path)?;
        // A buffer that grew would leave copies of a secret behind.
        let regular = file.metadata().ok().filter(Metadata::is_file);
        let len = regular.map_or(u64::MAX, |file| file.len());
        let mut contents = Vec::with_capacity(len.min(limit as u64) as usize + 1);
        file.take(limit as u64).read_to_end(&mut contents)?;
        Ok(contents)
    }

    fn warn(&self, message: fmt::Arguments<'_>) {
        warn!("{message}");
    }

    fn current_dir(&self) -> Option<PathBuf> {
        env::current_dir().ok()
    }

    fn can_read_again(&self, path: &Path) -> bool {
        path.is_file()
    }

    /// Watches the files from a thread, where a slow disk holds up no connection. The thread ends
    /// when the last clone of the result is dropped.
    #[cfg(feature = "tls")]
    fn watch_tls(&self, mut reloader: TlsReloader) -> io::Result<Tls> {
        use std::sync::{Arc, mpsc};

        let current = Arc::new(parking_lot::Mutex::new(reloader.current()));
        let (latest, (in_use, dropped)) = (current.clone(), mpsc::channel::<()>());
        let thread = std::thread::Builder::new().name("flintwire-tls".into());
        thread.spawn(move || {
            while dropped.recv_timeout(reloader.pause()) == Err(mpsc::RecvTimeoutError::Timeout) {
                match reloader.check(&Self) {
                    Ok(false) => {}
                    Ok(true) => {
                        *latest.lock() = reloader.current();
                        tracing::info!("new connections use the replaced TLS files");
                    }
                    Err(error) => warn!("keeping the previous TLS files: {error}"),
                }
            }
        })?;
        Ok(Tls::from_fn(move || {
            // Dropping this closure drops the sender, which ends the thread.
            let _sender = &in_use;
            current.lock().clone()
        }))
    }
}

#[test]
fn no_more_of_a_file_is_read_than_the_limit() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 30).unwrap();
    assert_eq!(
        ProcessEnvironment.read_file(huge.path(), 3).unwrap(),
        [0; 3]
    );
}
