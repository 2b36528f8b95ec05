//! References in values: `${env:NAME}`, `${system:NAME}` and `${spark.other.key}`.

use zeroize::Zeroizing;

use super::{ConfError, Environment, Settings, fold};
use crate::Printable;

impl<E: Environment> Settings<E> {
    /// The value of `key`, with its references replaced if Spark replaces them in that key.
    pub(super) fn expanded(&self, key: &str) -> Result<Option<Zeroizing<String>>, ConfError> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        if !is_expanded(key) {
            return Ok(Some(value.to_owned().into()));
        }
        let mut expansion = Expansion {
            conf: self,
            key,
            text: Zeroizing::default(),
            references: 0,
        };
        expansion.append(value)?;
        Ok(Some(expansion.text))
    }
}

/// Spark expands a value or not according to which of its classes reads it. These are the keys
/// that flintwire shares with a class that does.
fn is_expanded(key: &str) -> bool {
    let key = fold(key);
    let is_among =
        |text: &str, names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(text));
    match key.strip_prefix("spark.ssl.") {
        Some(setting) => is_among(
            setting.strip_prefix("rpc.").unwrap_or(setting),
            &TLS_SETTINGS,
        ),
        None => is_among(&key, &KEYS),
    }
}

struct Expansion<'a, E> {
    conf: &'a Settings<E>,
    key: &'a str,
    text: Zeroizing<String>,
    /// How many references have been expanded so far.
    references: usize,
}

impl<E: Environment> Expansion<'_, E> {
    /// A reference to nothing stays as it is written, as in Spark: it may be part of a password.
    fn append(&mut self, mut value: &str) -> Result<(), ConfError> {
        while let Some((before, after)) = value.split_once("${") {
            self.text.push_str(before);
            self.references += 1;
            if self.references > MAX_REFERENCES {
                let reason =
                    format!("its references form a circle, or number over {MAX_REFERENCES}");
                return Err(ConfError::invalid(self.key, reason));
            }
            let reference = after.split_once('}');
            match reference.and_then(|(name, rest)| Some((self.look_up(name)?, rest))) {
                Some((target, rest)) => {
                    self.append(&target)?;
                    value = rest;
                }
                None => {
                    self.text.push_str("${");
                    value = after;
                }
            }
        }
        self.text.push_str(value);
        Ok(())
    }

    fn look_up(&self, reference: &str) -> Option<Zeroizing<String>> {
        if reference.contains(char::is_whitespace) {
            return None;
        }
        let setting = |key: &str| {
            let value = self.conf.get(key).filter(|_| key.starts_with("spark."));
            value.map(String::from)
        };
        let environment = &self.conf.environment;
        let value = match reference.split_once(':') {
            Some(("env", name)) => environment.variable(name),
            // There is no JVM, so these are the properties that have an equivalent.
            Some(("system", "user.home")) => environment.variable("HOME"),
            Some(("system", "user.name")) => environment.variable("USER"),
            Some(("system", "java.home")) => environment.variable("JAVA_HOME"),
            Some(("system", "user.dir")) => Some(environment.current_dir()?.display().to_string()),
            Some(("system", key)) => setting(key),
            None if reference.starts_with("spark.") => setting(reference),
            _ => return None,
        };
        if value.is_none() {
            let (key, reference) = (self.key, Printable(reference));
            environment.warn(format_args!(
                "{key} refers to ${{{reference}}}, which is not set"
            ));
        }
        value.map(Zeroizing::new)
    }
}

const TLS_SETTINGS: [&str; 8] = [
    "enabledAlgorithms",
    "keyPassword",
    "keyStore",
    "keyStorePassword",
    "privateKeyPassword",
    "protocol",
    "trustStore",
    "trustStorePassword",
];

const KEYS: [&str; 12] = [
    "spark.authenticate",
    "spark.authenticate.secret.driver.file",
    "spark.authenticate.secret.executor.file",
    "spark.authenticate.secret.file",
    "spark.network.maxRemoteBlockSizeFetchToMem",
    "spark.reducer.maxBlocksInFlightPerAddress",
    "spark.reducer.maxReqsInFlight",
    "spark.reducer.maxSizeInFlight",
    "spark.rpc.message.maxSize",
    "spark.shuffle.registration.maxAttempts",
    "spark.shuffle.registration.timeout",
    "spark.shuffle.service.port",
];

/// Stops references that form a circle, or whose text doubles at each step.
const MAX_REFERENCES: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWORD: &str = "spark.ssl.rpc.keyStorePassword";

    fn expand(key: &str, value: &str) -> Result<String, ConfError> {
        let conf = Settings::of([
            ("spark.a", "<${env:PW}>"),
            ("spark.loop", "${spark.loop}"),
            ("other", "no"),
            ("PW", "$1\\"),
            ("HOME", "/home/spark"),
            (key, value),
        ]);
        Ok(conf.expanded(key)?.unwrap().to_string())
    }

    #[test]
    fn references_expand_as_in_spark() {
        for (value, expected) in [
            ("${env:PW}", "$1\\"),
            ("a${spark.a}b${system:spark.a}", "a<$1\\>b<$1\\>"),
            ("${system:user.home}/x", "/home/spark/x"),
            ("${ ${env:PW}}", "${ $1\\}"),
        ] {
            assert_eq!(expand(PASSWORD, value).unwrap(), expected);
        }
        for kept in [
            "${env:NONE}",
            "${env:pw}",
            "${other}",
            "${PW}",
            "${env:PW",
            "${}",
            "$PW",
        ] {
            assert_eq!(expand(PASSWORD, kept).unwrap(), kept);
        }
        let circle = expand(PASSWORD, "${spark.loop}").unwrap_err();
        assert_eq!(circle.key(), Some(PASSWORD));
        assert!(circle.reason().contains("circle"));
    }

    #[test]
    fn only_the_keys_that_spark_expands_are_expanded() {
        for (key, expected) in [
            ("spark.ssl.trustStore", true),
            ("spark.authenticate.secret.file", true),
            ("spark.authenticate.secret", false),
            ("spark.local.dir", false),
            ("spark.network.timeout", false),
            ("spark.ssl.rpc.certChain", false),
            ("spark.ssl.rpc.privateKey", false),
        ] {
            assert_eq!(
                expand(key, "${env:PW}").unwrap() == "$1\\",
                expected,
                "{key}"
            );
        }
        let port = "spark.shuffle.service.port";
        let conf = Settings::of([(port, "${spark.port}"), ("spark.port", "7447")]);
        assert_eq!(conf.integer(port), Ok(Some(7447)));
        assert_eq!(conf.get(port), Some("${spark.port}"));
    }
}
