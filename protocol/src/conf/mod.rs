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
mod properties;
mod references;
mod security;
mod transport;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

pub use environment::Environment;
pub use error::ConfError;
#[cfg(feature = "tls")]
pub use security::TlsReloader;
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
    /// Under keys that have been through [`fold`]. Any of them may be a secret.
    values: BTreeMap<String, Zeroizing<String>>,
    environment: E,
}

impl<E: Environment> Settings<E> {
    /// No settings.
    pub fn new(environment: E) -> Self {
        Self {
            values: BTreeMap::new(),
            environment,
        }
    }

    /// Sets `key`, in place of any earlier value.
    pub fn set(&mut self, key: impl AsRef<str>, value: impl Into<String>) -> &mut Self {
        self.values
            .insert(fold(key.as_ref()), Zeroizing::new(value.into()));
        self
    }

    /// The value of `key`, as it was given.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(&fold(key)).map(|value| value.as_str())
    }

    /// A time such as `120s`: a whole number of `us`, `ms`, `s`, `m`, `min`, `h` or `d`, or of
    /// `bare_unit` if it has no suffix. A negative time reads as zero.
    pub fn duration(&self, key: &str, bare_unit: Duration) -> Result<Option<Duration>, ConfError> {
        self.parsed(key, |text| value::duration(text, bare_unit))
    }

    /// A size such as `48m`, in bytes: a whole number of `b`, `k`, `m`, `g`, `t` or `p` (powers of
    /// 1024, also spelled `kb`, `ki` or `kib`), or of `bare_unit` bytes if it has no suffix.
    pub fn size(&self, key: &str, bare_unit: u64) -> Result<Option<u64>, ConfError> {
        self.parsed(key, |text| value::size(text, bare_unit))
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
        self.parsed(key, value::boolean)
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
        parse(&fold(&expanded)).map(Some).map_err(|reason| {
            // As it was written, since a reference may lead to a secret.
            let text = self.get(key).unwrap_or_default();
            ConfError::invalid(key, format_args!("{:?} {reason}", shown(key, text)))
        })
    }
}

impl<E> fmt::Debug for Settings<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.values.iter();
        f.debug_map()
            .entries(entries.map(|(key, value)| (key, shown(key, value))))
            .finish()
    }
}

fn fold(text: &str) -> String {
    text.trim().to_ascii_lowercase()
}

/// Like Spark, looks at the value too: `-Dtrust.password=...` hides under an innocent key.
fn shown<'a>(key: &str, value: &'a str) -> &'a str {
    let is_sensitive = |text| {
        let text = fold(text).replace(['.', '_', '-'], "");
        SENSITIVE_WORDS.iter().any(|word| text.contains(word))
    };
    match is_sensitive(key) || is_sensitive(value) {
        true => "(redacted)",
        false => value,
    }
}

const SENSITIVE_WORDS: [&str; 6] = [
    "secret",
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
    fn secrets_are_never_shown() {
        for (key, value) in [
            ("spark.authenticate.secret", "hunter2"),
            ("spark.ssl.keyStorePassword", "hunter2"),
            ("spark.hadoop.fs.s3a.access.key", "hunter2"),
            ("spark.driver.extraJavaOptions", "-Ddb.password=hunter2"),
        ] {
            let conf = Settings::of([(key, value)]);
            let error = conf.boolean(key).unwrap_err();
            assert!(!format!("{conf:?} {error} {error:?}").contains("hunter2"));
        }
    }
}
