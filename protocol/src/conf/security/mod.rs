//! Spark's keys for authentication and encryption.

#[cfg(feature = "auth")]
mod auth;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;

use super::{ConfError, Environment, Settings};
use crate::security::Security;

impl<E: Environment> Settings<E> {
    /// The security that these settings ask for, with secrets and passwords from Spark's
    /// environment variables too. It reads the files that they name.
    ///
    /// A safeguard that cannot be provided is an error, and so is one whose Cargo feature is off.
    /// So is a secret, a certificate or a cipher whose switch is neither `true` nor `false`.
    pub fn security(&self) -> Result<Security, ConfError> {
        self.check_keys()?;
        let (authenticate, tls) = (self.is_on(AUTHENTICATE)?, self.is_on(TLS)?);
        // Spark encrypts with AES or a SASL cipher only where it authenticates.
        let aes = authenticate && self.is_on(AES)?;
        self.check_switches(tls)?;
        if self.is_on(REQUIRE_ENCRYPTION)? && !aes && !tls {
            let reason = "it needs spark.ssl.rpc.enabled, or spark.authenticate and \
                spark.network.crypto.enabled";
            return Err(ConfError::invalid(REQUIRE_ENCRYPTION, reason));
        }

        let security = match (authenticate, tls) {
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
        };
        #[cfg(feature = "auth")]
        let security = (security.clone())
            .with_sasl_encryption(self.sasl_encryption()?)
            .unwrap_or(security);
        Ok(security)
    }

    /// Refuses a setting that has no effect because its switch was left out. Spark would start, and
    /// whoever wrote the setting would believe in a safeguard that is off.
    fn check_switches(&self, tls: bool) -> Result<(), ConfError> {
        let needs = |setting: &str, switch: &str| match self.get(switch) {
            Some(_) => Ok(()),
            None => Err(ConfError::invalid(
                setting,
                format_args!(
                    "it has no effect without {switch}=true; to run without that safeguard, set \
                     {switch}=false"
                ),
            )),
        };
        let is_given = |key: &str| self.get(key).is_some_and(|value| !value.trim().is_empty());

        if (self.environment.variable(SECRET_VARIABLE)).is_some_and(|secret| !secret.is_empty()) {
            needs(SECRET_VARIABLE, AUTHENTICATE)?;
        }
        for key in SECRET_FILES
            .into_iter()
            .chain([SECRET])
            .filter(|key| is_given(key))
        {
            needs(key, AUTHENTICATE)?;
        }
        for key in TLS_FILES.into_iter().filter(|key| is_given(key)) {
            needs(key, TLS)?;
        }
        if self.is_on(CLIENT_AUTH)? {
            needs(CLIENT_AUTH, TLS)?;
        }
        // With TLS the traffic is encrypted, whatever becomes of the other ciphers.
        if tls {
            return Ok(());
        }
        for key in SASL_CIPHER.into_iter().chain([AES]) {
            if self.is_on(key)? {
                needs(key, AUTHENTICATE)?;
            }
        }
        if is_given(AES_CIPHER) && self.boolean(AUTHENTICATE)? != Some(false) {
            needs(AES_CIPHER, AES)?;
        }
        Ok(())
    }

    fn is_on(&self, key: &str) -> Result<bool, ConfError> {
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
const AES_CIPHER: &str = "spark.network.crypto.cipher";
const CLIENT_AUTH: &str = "spark.ssl.rpc.needClientAuth";
const TLS: &str = "spark.ssl.rpc.enabled";
const REQUIRE_ENCRYPTION: &str = "spark.flintwire.requireEncryption";
const SASL_CIPHER: [&str; 2] = [
    "spark.authenticate.enableSaslEncryption",
    "spark.network.sasl.serverAlwaysEncrypt",
];
const SECRET: &str = "spark.authenticate.secret";
const SECRET_VARIABLE: &str = "_SPARK_AUTH_SECRET";
/// Spark picks one by its role. They must hold the same secret, so flintwire reads the first.
const SECRET_FILES: [&str; 3] = [
    "spark.authenticate.secret.file",
    "spark.authenticate.secret.driver.file",
    "spark.authenticate.secret.executor.file",
];
const TLS_FILES: [&str; 4] = [
    "spark.ssl.rpc.certChain",
    "spark.ssl.rpc.privateKey",
    "spark.ssl.rpc.keyStore",
    "spark.ssl.rpc.trustStore",
];
