//! References in values: `${env:NAME}`, `${system:NAME}` and `${spark.other.key}`.

use zeroize::Zeroizing;

use super::{ConfError, SparkConf, fold};

/// Looks up an environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) fn process_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl SparkConf {
    /// The value of `key`, with its references replaced if Spark replaces them in that key.
    pub(super) fn expanded(
        &self,
        key: &str,
        environment: Environment<'_>,
    ) -> Result<Option<Zeroizing<String>>, ConfError> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        if !is_expanded(key) {
            return Ok(Some(value.to_owned().into()));
        }
        let mut expansion = Expansion {
            conf: self,
            environment,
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

struct Expansion<'a> {
    conf: &'a SparkConf,
    environment: Environment<'a>,
    key: &'a str,
    text: Zeroizing<String>,
    /// How many have been met so far.
    references: usize,
}

impl Expansion<'_> {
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
        let value = match reference.split_once(':') {
            Some(("env", name)) => (self.environment)(name),
            // There is no JVM, so these are the properties that have an equivalent.
            Some(("system", "user.home")) => (self.environment)("HOME"),
            Some(("system", "user.name")) => (self.environment)("USER"),
            Some(("system", "java.home")) => (self.environment)("JAVA_HOME"),
            Some(("system", "user.dir")) => {
                Some(std::env::current_dir().ok()?.display().to_string())
            }
            Some(("system", key)) => setting(key),
            None if reference.starts_with("spark.") => setting(reference),
            _ => return None,
        };
        if value.is_none() {
            let (key, reference) = (self.key, flintwire_protocol::Printable(reference));
            tracing::warn!("{key} refers to ${{{reference}}}, which is not set");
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

/// It ends a circle, and a chain that doubles at each step.
const MAX_REFERENCES: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWORD: &str = "spark.ssl.rpc.keyStorePassword";

    fn expand(key: &str, value: &str) -> Result<String, ConfError> {
        let conf = SparkConf::from_iter([
            ("spark.a", "<${env:PW}>"),
            ("spark.loop", "${spark.loop}"),
            ("other", "no"),
            (key, value),
        ]);
        let environment = &|name: &str| match name {
            "PW" => Some("$1\\".into()),
            "HOME" => Some("/home/spark".into()),
            _ => None,
        };
        Ok(conf.expanded(key, environment)?.unwrap().to_string())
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
        let conf = SparkConf::from_iter([(port, "${spark.port}"), ("spark.port", "7447")]);
        assert_eq!(conf.integer(port), Ok(Some(7447)));
        assert_eq!(conf.get(port), Some("${spark.port}"));
    }
}
