//! flintwire's own keys, and the mistyped keys that are too dangerous to ignore.

use super::{ConfError, Environment, Settings, fold};

/// Every key under `spark.flintwire.`, whichever crate reads it. Any other is refused.
const OWN_KEYS: &[&str] = &[
    "spark.flintwire.maxChunkSize",
    "spark.flintwire.maxConnections",
    "spark.flintwire.maxOutstandingRequests",
    "spark.flintwire.maxPendingRequests",
    "spark.flintwire.requireEncryption",
    "spark.flintwire.sendfile",
    "spark.flintwire.shuffle.diskTimeout",
    "spark.flintwire.shuffle.drainIdleTime",
    "spark.flintwire.shuffle.maxRegistrySize",
    "spark.flintwire.shuffle.maxStreamMemory",
    "spark.flintwire.shuffle.merge.enabled",
    "spark.flintwire.shuffle.merge.maxBookkeepingSize",
    "spark.flintwire.shuffle.merge.maxBufferSize",
    "spark.flintwire.shuffle.merge.maxOpenPartitions",
    "spark.flintwire.shuffle.retention",
    "spark.flintwire.shuffle.retention.dryRun",
    "spark.flintwire.shuffle.sweepInterval",
    "spark.flintwire.ssl.verifyHostname",
    "spark.flintwire.yarn.bindHost",
    "spark.flintwire.yarn.http",
    "spark.flintwire.yarn.program",
    "spark.flintwire.yarn.unhealthyAfter",
];

/// Spark's keys that turn a safeguard on. A slip in one of them would leave the safeguard off.
const SAFEGUARDS: &[&str] = &[
    "spark.authenticate",
    "spark.authenticate.enableSaslEncryption",
    "spark.network.crypto.enabled",
    "spark.network.sasl.serverAlwaysEncrypt",
    "spark.ssl.rpc.enabled",
    "spark.ssl.rpc.needClientAuth",
];

/// Three edits would turn `spark.ssl.rpc.enabled` into Spark's `spark.ssl.ui.enabled`.
const MAX_EDITS: usize = 2;

impl<E: Environment> Settings<E> {
    /// Refuses an unknown key under `spark.flintwire.`, and any other key that is plainly a slip
    /// for one of flintwire's or for one that turns security on. The error suggests the right key.
    ///
    /// [`connection_config`](Self::connection_config) and [`security`](Self::security) call this.
    pub fn check_keys(&self) -> Result<(), ConfError> {
        self.entries.values().try_for_each(|entry| {
            // Whatever follows the first word may be a secret.
            let word = entry.key.split(is_separator).find(|word| !word.is_empty());
            check(&entry.key).map_err(|reason| ConfError::invalid(word.unwrap_or("key"), reason))
        })
    }
}

pub(super) fn is_own(key: &str) -> bool {
    fold(key).starts_with("spark.flintwire")
}

/// Fails with the reason if `key` is mistyped. The reason does not repeat `key`.
pub(super) fn check(key: &str) -> Result<(), String> {
    let key = fold(key);
    let known = || OWN_KEYS.iter().chain(SAFEGUARDS);
    if known().any(|known| known.eq_ignore_ascii_case(&key)) {
        return Ok(());
    }
    let is_invisible =
        |c: char| matches!(c, '\u{200b}' | '\u{feff}') || (c.is_whitespace() && !c.is_ascii());
    if key.contains(is_invisible) {
        return Err("the key holds a no-break space or an invisible character; retype it".into());
    }
    if names_spark_key(&key) && (!key.starts_with("spark.") || key.contains(is_separator)) {
        return Err(PLAIN_SYNTAX.into());
    }
    let intended = match is_own(&key) {
        true => (OWN_KEYS.iter()).min_by_key(|own| strsim::osa_distance(&key, &fold(own))),
        false => known().find(|known| is_slip_for(&key, &fold(known))),
    };
    match intended {
        Some(intended) => Err(format!(
            "there is no such key; did you mean {intended}? If not, remove it"
        )),
        None => Ok(()),
    }
}

/// Whether a word of `text` is a key of Spark's, perhaps written as an option (`-Dspark.x`).
pub(super) fn names_spark_key(text: &str) -> bool {
    let text = fold(text);
    let mut words = text.split(is_separator);
    words.any(|word| {
        let word = word.strip_prefix("-d").unwrap_or(word);
        word.trim_start_matches(['-', '–', '—'])
            .starts_with("spark.")
    })
}

pub(super) const PLAIN_SYNTAX: &str = "Spark would ignore this setting; write it as \
    spark.some.key=value, with no quotes and nothing before the key, or remove it";

/// A few wrong letters, a missing `spark.` or `flintwire.`, or an added `.enabled`.
fn is_slip_for(key: &str, known: &str) -> bool {
    let is_close = |key: &str| {
        key.len().abs_diff(known.len()) <= MAX_EDITS
            && strsim::osa_distance(key, known) <= MAX_EDITS
    };
    let key = key.replace("authentication", "authenticate");
    is_close(&key)
        || is_close(&format!("spark.{key}"))
        || key == known.replace("flintwire.", "")
        || key.strip_suffix(".enabled") == Some(known)
}

/// What other formats put around a key or after it. No key of Spark's holds one of these.
fn is_separator(c: char) -> bool {
    c.is_whitespace() || "\"'`“”‘’(){}<>,;|=＝：".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conf::Module;

    #[test]
    fn a_mistyped_key_is_refused_and_the_right_one_suggested() {
        let dry_run = "spark.flintwire.shuffle.retention.dryRun";
        for (typed, intended) in [
            ("spark.flintwire.shuffle.retention.dry-run", dry_run),
            ("spark.flintwire.retention.dryRun", dry_run),
            (
                "spark.flintwire.shuffle.dryRun.retention",
                "spark.flintwire.",
            ),
            ("spark.flintwrie.shuffle.retention.dryRun", dry_run),
            ("flintwire.shuffle.retention.dryRun", dry_run),
            ("spark.shuffle.retention.dryRun", dry_run),
            ("spark.flintwire.yarn.host", "spark.flintwire.yarn."),
            ("spark.authentication", "spark.authenticate?"),
            ("spark.authenticate.enabled", "spark.authenticate?"),
            ("SPARK_AUTHENTICATE", "spark.authenticate?"),
            ("authenticate", "spark.authenticate?"),
            (
                "spark.network.crypto.enable",
                "spark.network.crypto.enabled",
            ),
        ] {
            let settings = Settings::of([(&*typed.to_lowercase(), "true")]);
            let error = settings.connection_config(Module::Rpc).unwrap_err();
            assert_eq!(error.key(), Some(&*typed.to_lowercase()));
            let suggestion = format!("did you mean {intended}");
            assert!(error.reason().contains(&suggestion), "{error}");
            assert_eq!(settings.security().unwrap_err(), error);
        }
    }

    #[test]
    fn known_keys_in_any_case_and_keys_of_others_pass() {
        let others = [
            "SPARK.FLINTWIRE.SHUFFLE.RETENTION.DRYRUN",
            "spark.ssl.enabled",
            "spark.ssl.ui.enabled",
            "spark.ssl.fs.enabled",
            "spark.ssl.ui.needClientAuth",
            "spark.authenticate.secretBitLength",
            "spark.io.encryption.enabled",
            "spark.executorEnv.FLINTWIRE_HOME",
            "spark.kubernetes.driver.label.app.kubernetes.io/name",
            "spark.metrics.conf.*.sink.jmx.class",
            "log4j.logger.org.apache.spark.network",
        ];
        for key in OWN_KEYS.iter().chain(SAFEGUARDS).chain(&others) {
            assert_eq!(check(key), Ok(()), "{key}");
        }
    }

    #[test]
    fn a_key_that_has_swallowed_its_secret_does_not_show_it() {
        let settings = Settings::of([("spark.authenticate.secret hunter2", "=")]);
        let error = settings.check_keys().unwrap_err();
        assert_eq!(error.key(), Some("spark.authenticate.secret"));
        assert!(!error.to_string().contains("hunter2"));
    }
}
