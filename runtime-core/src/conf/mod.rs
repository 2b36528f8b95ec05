//! Spark's settings: its keys, its time and size strings, and `spark-defaults.conf`.

mod error;
mod properties;
mod references;
mod security;
mod transport;
mod value;

use std::collections::BTreeMap;
use std::fmt;
use std::num::ParseIntError;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

pub use error::ConfError;
pub use transport::Module;
use zeroize::Zeroizing;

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
pub struct SparkConf {
    /// Under keys that have been through [`fold`]. Any of them may be a secret.
    values: BTreeMap<String, Zeroizing<String>>,
}

impl SparkConf {
    /// No settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file such as `spark-defaults.conf`: Java properties in UTF-8, values trimmed. The
    /// last line for a key wins.
    pub fn from_properties_file(path: impl AsRef<Path>) -> Result<Self, ConfError> {
        properties::read(path.as_ref())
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

    fn parsed<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, ConfError> {
        let Some(expanded) = self.expanded(key, &references::process_environment)? else {
            return Ok(None);
        };
        parse(&fold(&expanded)).map(Some).map_err(|reason| {
            // As it was written, since a reference may lead to a secret.
            let text = self.get(key).unwrap_or_default();
            ConfError::invalid(key, format_args!("{:?} {reason}", shown(key, text)))
        })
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
        let mut conf = SparkConf::from_iter([("spark.rpc.io.backLog", "1"), ("spark.a", "Kept")]);
        conf.set(" SPARK.RPC.IO.BACKLOG ", " 2 ");
        assert_eq!(conf.integer("spark.rpc.io.backLog"), Ok(Some(2)));
        assert_eq!(conf.get("spark.A"), Some("Kept"));
    }

    #[test]
    fn a_bad_value_names_its_key_and_stays_text() {
        let conf = SparkConf::from_iter([("spark.authenticate", "yes\x1b")]);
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
            let conf = SparkConf::from_iter([(key, value)]);
            let error = conf.boolean(key).unwrap_err();
            assert!(!format!("{conf:?} {error} {error:?}").contains("hunter2"));
        }
    }
}
