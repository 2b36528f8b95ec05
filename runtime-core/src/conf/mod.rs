//! Spark's settings, read in this process's environment.

mod process;
mod transport;

use std::fmt;
use std::num::ParseIntError;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use flintwire_protocol::conf::Settings;

use self::process::Process;
use crate::{ConfError, Security};

/// Settings as Spark spells them: text values under `spark.*` keys.
///
/// A value is judged only when a getter asks for it, so keys meant for others do no harm. Keys
/// match whatever their letter case. Neither `Debug` nor an error shows the value of a key that
/// looks like a secret. The typed getters expand references such as `${env:NAME}` in the keys where
/// Spark does.
///
/// ```
/// use std::time::Duration;
/// use flintwire_runtime::SparkConf;
///
/// let mut conf = SparkConf::new();
/// conf.set("spark.network.timeout", "1500ms");
/// let timeout = conf.duration("spark.network.timeout", Duration::from_secs(1))?;
/// assert_eq!(timeout, Some(Duration::from_millis(1500)));
/// assert_eq!(conf.boolean("spark.authenticate")?, None);
/// # Ok::<(), flintwire_runtime::ConfError>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SparkConf(Settings<Process>);

impl SparkConf {
    /// No settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file such as `spark-defaults.conf`: Java properties in UTF-8, values trimmed. The
    /// last line for a key wins.
    pub fn from_properties_file(path: impl AsRef<Path>) -> Result<Self, ConfError> {
        Settings::from_properties_file(path, Process).map(Self)
    }

    /// Sets `key`, in place of any earlier value.
    pub fn set(&mut self, key: impl AsRef<str>, value: impl Into<String>) -> &mut Self {
        self.0.set(key, value);
        self
    }

    /// The value of `key`, as it was given.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)
    }

    /// A time such as `120s`: a whole number of `us`, `ms`, `s`, `m`, `min`, `h` or `d`, or of
    /// `bare_unit` if it has no suffix. A negative time reads as zero.
    pub fn duration(&self, key: &str, bare_unit: Duration) -> Result<Option<Duration>, ConfError> {
        self.0.duration(key, bare_unit)
    }

    /// A size such as `48m`, in bytes: a whole number of `b`, `k`, `m`, `g`, `t` or `p` (powers of
    /// 1024, also spelled `kb`, `ki` or `kib`), or of `bare_unit` bytes if it has no suffix.
    pub fn size(&self, key: &str, bare_unit: u64) -> Result<Option<u64>, ConfError> {
        self.0.size(key, bare_unit)
    }

    /// A whole number with no suffix, within the range of `T`.
    pub fn integer<T>(&self, key: &str) -> Result<Option<T>, ConfError>
    where
        T: FromStr<Err = ParseIntError>,
    {
        self.0.integer(key)
    }

    /// `true` or `false`. Anything else is an error, so that a slip cannot turn a safeguard off.
    pub fn boolean(&self, key: &str) -> Result<Option<bool>, ConfError> {
        self.0.boolean(key)
    }

    /// The security that these settings ask for, with secrets and passwords from Spark's
    /// environment variables too. It reads the files that they name. With the feature `tls`, a thread
    /// then watches the files of TLS for as long as the result or a clone of it lives.
    ///
    /// A safeguard that cannot be provided is an error, and so is one whose Cargo feature is off.
    ///
    /// ```
    /// use flintwire_runtime::SparkConf;
    ///
    /// let conf = SparkConf::from_iter([("spark.network.crypto.enabled", "true")]);
    /// let error = conf.security().unwrap_err();
    /// assert_eq!(error.reason(), "it needs spark.authenticate=true");
    /// ```
    pub fn security(&self) -> Result<Security, ConfError> {
        self.0.security()
    }
}

impl<K: AsRef<str>, V: Into<String>> Extend<(K, V)> for SparkConf {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        for (key, value) in pairs {
            self.set(key, value);
        }
    }
}

impl<K: AsRef<str>, V: Into<String>> FromIterator<(K, V)> for SparkConf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut conf = Self::new();
        conf.extend(pairs);
        conf
    }
}

impl fmt::Debug for SparkConf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
