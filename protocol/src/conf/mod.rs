//! Spark's settings: its keys, its time and size strings, and `spark-defaults.conf`.
//!
//! [`Settings`] turn the keys that a cluster already has into the
//! [`ConnectionConfig`](crate::connection::ConnectionConfig) and the
//! [`Security`](crate::security::Security) of a session. They reach files and environment variables
//! only through an [`Environment`].
//!
//! ```
//! use std::path::Path;
//! use std::{fmt, io};
//!
//! use flintwire_protocol::conf::{Environment, Module, Settings};
//! use flintwire_protocol::connection::ConnectionConfig;
//!
//! struct Process;
//!
//! impl Environment for Process {
//!     fn variable(&self, name: &str) -> Option<String> {
//!         std::env::var(name).ok()
//!     }
//!
//!     fn read_file(&self, path: &Path, _limit: usize) -> io::Result<Vec<u8>> {
//!         std::fs::read(path)
//!     }
//!
//!     fn warn(&self, message: fmt::Arguments<'_>) {
//!         eprintln!("{message}");
//!     }
//! }
//!
//! let mut settings = Settings::new(Process);
//! settings.set("spark.network.timeout", "0");
//! let config = settings.connection_config(Module::Rpc)?;
//! assert_eq!(config, ConnectionConfig::default().idle_timeout(None));
//! assert!(!settings.security()?.always_encrypts());
//! # Ok::<(), flintwire_protocol::conf::ConfError>(())
//! ```

mod environment;
mod error;
#[cfg(test)]
mod fake;
mod keys;
mod properties;
mod references;
mod security;
mod transport;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use environment::Environment;
#[cfg(feature = "tls")]
pub use environment::TlsReloader;
pub use error::ConfError;
pub use transport::Module;
use zeroize::Zeroizing;

/// Text values under `spark.*` keys, and the [`Environment`] in which they are read.
///
/// A value is judged only when a getter asks for it, so keys meant for others do no harm. Keys
/// match whatever their letter case. Neither `Debug` nor an error shows the value of a key that
/// looks like a secret. The typed getters expand references such as `${env:NAME}` in the keys where
/// Spark does.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Settings<E> {
    /// Indexed by the [`fold`] of each key.
    entries: BTreeMap<String, Entry>,
    environment: E,
}

#[derive(Clone)]
struct Entry {
    /// As the user spelled it, for messages.
    key: String,
    /// Any value may be a secret.
    value: Zeroizing<String>,
    /// Shared with the clones of the settings.
    was_read: Arc<AtomicBool>,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, &self.value) == (&other.key, &other.value)
    }
}

impl Eq for Entry {}

impl<E: Environment> Settings<E> {
    /// No settings.
    pub fn new(environment: E) -> Self {
        Self {
            entries: BTreeMap::new(),
            environment,
        }
    }

    /// Sets `key`, in place of any earlier value.
    pub fn set(&mut self, key: impl AsRef<str>, value: impl Into<String>) -> &mut Self {
        let (key, value) = (key.as_ref().trim().to_owned(), value.into().into());
        let was_read = Arc::default();
        self.entries.insert(
            fold(&key),
            Entry {
                key,
                value,
                was_read,
            },
        );
        self
    }

    /// Sets every key of `other`.
    pub fn override_with(&mut self, other: &Self) {
        for Entry { key, value, .. } in other.entries.values() {
            self.set(key, value.as_str());
        }
    }

    /// Unsets `key`, and says whether it was set.
    pub fn remove(&mut self, key: &str) -> bool {
        self.entries.remove(&fold(key)).is_some()
    }

    /// The value of `key`, as it was given.
    pub fn get(&self, key: &str) -> Option<&str> {
        let entry = self.entries.get(&fold(key))?;
        entry.was_read.store(true, Relaxed);
        Some(&entry.value)
    }

    /// Like [`get`](Self::get), but it does not count as a [use](Self::used).
    pub fn peek(&self, key: &str) -> Option<&str> {
        self.entries.get(&fold(key)).map(|entry| &**entry.value)
    }

    /// The keys that a getter has been asked for, here or in a clone, with values that are fit to
    /// show: one that looks like a secret reads `(redacted)`.
    pub fn used(&self) -> impl Iterator<Item = (&str, &str)> {
        let used = self
            .entries
            .values()
            .filter(|entry| entry.was_read.load(Relaxed));
        used.map(|Entry { key, value, .. }| (&**key, redacted(key, value)))
    }

    /// A time such as `120s`: a whole number of `us`, `ms`, `s`, `m`, `min`, `h` or `d`, or of
    /// `bare_unit` if it has no suffix. A negative time reads as zero.
    ///
    /// In flintwire's own keys, a time other than zero must have a suffix.
    pub fn duration(&self, key: &str, bare_unit: Duration) -> Result<Option<Duration>, ConfError> {
        self.parsed(key, |text| match keys::is_own(key) {
            true => value::unambiguous_duration(text),
            false => value::duration(&fold(text), bare_unit),
        })
    }

    /// A size such as `48m`, in bytes: a whole number of `b`, `k`, `m`, `g`, `t` or `p` (powers of
    /// 1024, also spelled `kb`, `ki` or `kib`), or of `bare_unit` bytes if it has no suffix.
    ///
    /// In flintwire's own keys, a size cannot be zero, and must have a suffix if it is under 1 MiB.
    pub fn size(&self, key: &str, bare_unit: u64) -> Result<Option<u64>, ConfError> {
        self.parsed(key, |text| match keys::is_own(key) {
            true => value::unambiguous_size(&fold(text)),
            false => value::size(&fold(text), bare_unit),
        })
    }

    /// A whole number with no suffix, within the range of `T`.
    pub fn integer<T>(&self, key: &str) -> Result<Option<T>, ConfError>
    where
        T: FromStr<Err = ParseIntError>,
    {
        self.parsed(key, value::integer)
    }

    /// `true` or `false`. Anything else is an error, so that a slip cannot turn a safeguard off.
    pub fn boolean(&self, key: &str) -> Result<Option<bool>, ConfError> {
        self.parsed(key, |text| value::boolean(&fold(text)))
    }

    /// A time in which a bare number counts seconds, or `default` if the key is unset. Zero turns
    /// the timeout off, and gives `None`.
    pub fn timeout(
        &self,
        key: &str,
        default: Option<Duration>,
    ) -> Result<Option<Duration>, ConfError> {
        Ok(match self.duration(key, Duration::from_secs(1))? {
            None => default,
            Some(Duration::ZERO) => None,
            timeout => timeout,
        })
    }

    /// A whole number that is at least 1.
    pub fn count(&self, key: &str) -> Result<Option<usize>, ConfError> {
        match self.integer(key)? {
            Some(0) => Err(ConfError::invalid(key, "it must be at least 1")),
            count => Ok(count),
        }
    }

    fn parsed<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, ConfError> {
        let Some(expanded) = self.expanded(key)? else {
            return Ok(None);
        };
        parse(expanded.trim()).map(Some).map_err(|reason| {
            // Show the value before expansion, since a reference may lead to a secret.
            let text = self.get(key).unwrap_or_default();
            ConfError::invalid(key, format_args!("{:?} {reason}", redacted(key, text)))
        })
    }
}

impl<E> fmt::Debug for Settings<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.entries.values();
        f.debug_map()
            .entries(entries.map(|Entry { key, value, .. }| (key, redacted(key, value))))
            .finish()
    }
}

/// The form in which keys and words are compared.
fn fold(text: &str) -> String {
    text.trim().to_ascii_lowercase()
}

/// `value`, unless it looks like a secret. Like Spark, this looks at the value as well as the key:
/// `-Dtrust.password=...` hides under an innocent key.
fn redacted<'a>(key: &str, value: &'a str) -> &'a str {
    let is_sensitive = |text| {
        let text = fold(text).replace(['.', '_', '-'], "");
        SENSITIVE_WORDS.iter().any(|word| text.contains(word))
    };
    match is_sensitive(key) || is_sensitive(value) {
        true => "(redacted)",
        false => value,
    }
}

const SENSITIVE_WORDS: [&str; 7] = [
    "secret",
    "private",
    "passw",
    "token",
    "credential",
    "accesskey",
    "accountkey",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_match_in_any_case_and_the_later_value_wins() {
        let mut conf = Settings::of([("spark.rpc.io.backLog", "1"), ("spark.a", "Kept")]);
        conf.set(" SPARK.RPC.IO.BACKLOG ", " 2 ");
        assert_eq!(conf.integer("spark.rpc.io.backLog"), Ok(Some(2)));
        assert_eq!(conf.get("spark.A"), Some("Kept"));
    }

    #[test]
    fn only_keys_that_were_read_are_listed_and_never_with_a_secret() {
        let conf = Settings::of([("spark.a", "1"), ("spark.b", "2"), ("spark.a.secret", "3")]);
        for key in ["SPARK.A", "spark.a.secret", "spark.c"] {
            conf.get(key);
        }
        assert!(
            conf.used()
                .eq([("spark.a", "1"), ("spark.a.secret", "(redacted)")])
        );
    }

    #[test]
    fn a_bad_value_names_its_key_and_stays_text() {
        let conf = Settings::of([("spark.authenticate", "yes\x1b")]);
        let error = conf.boolean("spark.authenticate").unwrap_err();
        assert_eq!(error.key(), Some("spark.authenticate"));
        assert_eq!(
            error.to_string(),
            r#"invalid spark.authenticate: "yes\u{1b}" is neither true nor false"#
        );
    }

    #[test]
    fn a_value_that_could_mean_two_things_is_refused_in_our_own_keys() {
        let second = Duration::from_secs(1);
        let time = |key, text| Settings::of([(key, text)]).duration(key, second);
        let ours = "spark.flintwire.shuffle.retention";
        for text in ["2", " 86400 ", "1M"] {
            let error = time(ours, text).unwrap_err();
            assert!(error.reason().contains("could mean"), "{error}");
        }
        for (text, seconds) in [
            ("2D", 172_800),
            ("2m", 120),
            ("2MIN", 120),
            ("0", 0),
            ("-1", 0),
        ] {
            assert_eq!(time(ours, text), Ok(Some(second * seconds)));
        }
        assert_eq!(time("spark.network.timeout", "2"), Ok(Some(second * 2)));

        let size = |key, text| Settings::of([(key, text)]).size(key, 1);
        let ours = "spark.flintwire.maxChunkSize";
        for text in ["64", "1048575", "0", "0m"] {
            let error = size(ours, text).unwrap_err();
            assert!(error.reason().contains("could mean"), "{error}");
        }
        for (text, bytes) in [("64b", 64), ("64M", 64 << 20), ("1048576", 1 << 20)] {
            assert_eq!(size(ours, text), Ok(Some(bytes)));
        }
        assert_eq!(size("spark.size", "64"), Ok(Some(64)));
    }

    #[test]
    fn secrets_are_never_redacted() {
        for (key, value) in [
            ("spark.authenticate.secret", "hunter2"),
            ("spark.ssl.keyStorePassword", "hunter2"),
            (
                "spark.ssl.rpc.privateKey",
                "-----BEGIN PRIVATE KEY----- hunter2",
            ),
            ("spark.hadoop.fs.s3a.access.key", "hunter2"),
            ("spark.driver.extraJavaOptions", "-Ddb.password=hunter2"),
        ] {
            let conf = Settings::of([(key, value)]);
            let error = conf.boolean(key).unwrap_err();
            assert!(!format!("{conf:?} {error} {error:?}").contains("hunter2"));
        }
    }
}
