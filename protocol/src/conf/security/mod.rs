//! Spark's keys for authentication and encryption.

#[cfg(feature = "auth")]
mod auth;
#[cfg(any(feature = "auth", feature = "tls"))]
mod file;
#[cfg(feature = "tls")]
mod reload;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;

#[cfg(feature = "tls")]
pub use reload::TlsReloader;

use super::{ConfError, Environment, Settings};
use crate::security::Security;

impl<E: Environment> Settings<E> {
    /// The security that these settings ask for, with secrets and passwords from Spark's
    /// environment variables too. It reads the files that they name.
    ///
    /// A safeguard that cannot be provided is an error, and so is one whose Cargo feature is off.
    pub fn security(&self) -> Result<Security, ConfError> {
        self.check_keys()?;
        let (authenticate, aes, tls) = (self.on(AUTHENTICATE)?, self.on(AES)?, self.on(TLS)?);
        // Spark would start, and silently leave AES off.
        if aes && !authenticate && !tls {
            return Err(ConfError::invalid(AES, "it needs spark.authenticate=true"));
        }
        // Spark uses a SASL cipher only where it authenticates, and only in place of AES.
        for key in SASL_CIPHER {
            if self.on(key)? && authenticate && !aes {
                let reason = "SASL encryption (3DES or RC4) is not supported: at both ends, unset \
                    it and set spark.network.crypto.enabled or spark.ssl.rpc.enabled";
                return Err(ConfError::invalid(key, reason));
            }
        }
        if self.on(REQUIRE_ENCRYPTION)? && !aes && !tls {
            let reason = "it needs spark.network.crypto.enabled or spark.ssl.rpc.enabled";
            return Err(ConfError::invalid(REQUIRE_ENCRYPTION, reason));
        }

        for (setting, switch) in self.without_effect() {
            (self.environment).warn(format_args!(
                "{setting} has no effect without {switch}=true"
            ));
        }

        Ok(match (authenticate, tls) {
            (false, false) => Security::default(),
            #[cfg(feature = "auth")]
            (true, false) if aes => Security::aes(self.secret()?, self.aes()?),
            #[cfg(feature = "auth")]
            (true, false) => Security::sasl(self.secret()?),
            #[cfg(feature = "tls")]
            (false, true) => Security::tls(self.tls()?),
            #[cfg(all(feature = "auth", feature = "tls"))]
            (true, true) if aes => Security::tls_with_aes(self.tls()?, self.secret()?, self.aes()?),
            #[cfg(all(feature = "auth", feature = "tls"))]
            (true, true) => Security::tls_with_sasl(self.tls()?, self.secret()?),
            #[cfg(not(all(feature = "auth", feature = "tls")))]
            _ => {
                let (key, feature) = match authenticate && !cfg!(feature = "auth") {
                    true => (AUTHENTICATE, "auth"),
                    false => (TLS, "tls"),
                };
                let reason = format!("this build lacks flintwire's Cargo feature `{feature}`");
                return Err(ConfError::invalid(key, reason));
            }
        })
    }

    /// Each setting whose switch is unset, and that switch. Whoever sets the one without the other
    /// believes in a safeguard that is off.
    fn without_effect(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let secret = self
            .environment
            .variable(SECRET_VARIABLE)
            .map(|_| (SECRET_VARIABLE, AUTHENTICATE));
        DEPENDENT_KEYS
            .into_iter()
            .chain(SECRET_FILES.map(|key| (key, AUTHENTICATE)))
            .filter(|(key, _)| self.get(key).is_some())
            .chain(secret)
            .filter(|(_, switch)| self.get(switch).is_none())
    }

    fn on(&self, key: &str) -> Result<bool, ConfError> {
        Ok(self.boolean(key)?.unwrap_or(false))
    }
}

#[cfg(any(feature = "auth", feature = "tls"))]
impl<E: Environment> Settings<E> {
    /// The value of `key` without spaces around it, unless that is empty.
    fn word(&self, key: &str) -> Result<Option<String>, ConfError> {
        let value = self.expanded(key)?;
        let word = value.map(|value| value.trim().to_owned());
        Ok(word.filter(|word| !word.is_empty()))
    }

    /// The one of `choices` that `key` names, in any letter case, or the default.
    fn choice<T: Copy + Default>(&self, key: &str, choices: &[(&str, T)]) -> Result<T, ConfError> {
        let Some(word) = self.word(key)? else {
            return Ok(T::default());
        };
        match choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&word))
        {
            Some(&(_, choice)) => Ok(choice),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(ConfError::invalid(
                    key,
                    format!("expected {}", names.join(" or ")),
                ))
            }
        }
    }
}

const AUTHENTICATE: &str = "spark.authenticate";
const AES: &str = "spark.network.crypto.enabled";
const TLS: &str = "spark.ssl.rpc.enabled";
const REQUIRE_ENCRYPTION: &str = "spark.flintwire.requireEncryption";
const SASL_CIPHER: [&str; 2] = [
    "spark.authenticate.enableSaslEncryption",
    "spark.network.sasl.serverAlwaysEncrypt",
];
const SECRET_VARIABLE: &str = "_SPARK_AUTH_SECRET";
/// All hold the same secret, and this process is neither driver nor executor.
const SECRET_FILES: [&str; 3] = [
    "spark.authenticate.secret.file",
    "spark.authenticate.secret.driver.file",
    "spark.authenticate.secret.executor.file",
];
const DEPENDENT_KEYS: [(&str, &str); 7] = [
    ("spark.authenticate.secret", AUTHENTICATE),
    ("spark.network.crypto.cipher", AES),
    ("spark.ssl.rpc.certChain", TLS),
    ("spark.ssl.rpc.privateKey", TLS),
    ("spark.ssl.rpc.keyStore", TLS),
    ("spark.ssl.rpc.trustStore", TLS),
    ("spark.ssl.rpc.needClientAuth", TLS),
];
