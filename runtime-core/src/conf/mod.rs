//! Spark's settings, read in this process's environment.

mod process;
mod transport;

use std::ops::{Deref, DerefMut};
use std::path::Path;

use flintwire_protocol::conf::Settings;

pub use self::process::ProcessEnvironment;
use crate::ConfError;

/// Spark's [`Settings`], read with this process's files and environment variables. This type only
/// makes them: every getter and setter is that of `Settings`.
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
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SparkConf(Settings<ProcessEnvironment>);

impl SparkConf {
    /// No settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file such as `spark-defaults.conf`. See [`Settings::from_properties_file`].
    pub fn from_properties_file(path: impl AsRef<Path>) -> Result<Self, ConfError> {
        Settings::from_properties_file(path, ProcessEnvironment).map(Self)
    }

    /// See [`Settings::from_valid_lines`].
    pub fn from_valid_lines(path: impl AsRef<Path>, errors: &mut Vec<ConfError>) -> Self {
        Self(Settings::from_valid_lines(path, ProcessEnvironment, errors))
    }
}

impl Deref for SparkConf {
    type Target = Settings<ProcessEnvironment>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for SparkConf {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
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
