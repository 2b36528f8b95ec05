use super::{
    AES_CIPHER, AUTHENTICATE, REQUIRE_ENCRYPTION, SASL_CIPHER, SECRET, SECRET_FILES,
    SECRET_VARIABLE, TLS,
};
use crate::conf::environment::file;
use crate::conf::{ConfError, Environment, Settings};
use crate::security::{Aes, AesMode, EngineVersion, SaslEncryption, Secret};

impl<E: Environment> Settings<E> {
    /// The secret, from the first of its sources in Spark's order of precedence.
    pub(super) fn secret(&self) -> Result<Secret, ConfError> {
        let setting = self.get(SECRET).filter(|secret| !secret.is_empty());
        let variable = self.environment.variable(SECRET_VARIABLE);
        if let Some(secret) = variable.filter(|secret| !secret.is_empty()) {
            if setting.is_some_and(|setting| setting != secret) {
                (self.environment).warn(format_args!("{SECRET_VARIABLE} overrides {SECRET}"));
            }
            return self.secret_from_text(SECRET_VARIABLE, secret);
        }
        if let Some(secret) = setting {
            if secret.starts_with("${") && secret.ends_with('}') {
                let reason = "Spark expands no reference in this key, so anyone could guess the \
                    secret: give it in _SPARK_AUTH_SECRET, which takes any text as it is";
                return Err(ConfError::invalid(SECRET, reason));
            }
            return self.secret_from_text(SECRET, secret.to_owned());
        }
        for key in SECRET_FILES {
            if let Some(path) = self.word(key)? {
                let contents = file::read(&self.environment, &path)
                    .map_err(|reason| ConfError::invalid(key, reason))?;
                return Ok(Secret::from_file_contents(&contents));
            }
        }
        let reason = "there is no secret: set _SPARK_AUTH_SECRET, spark.authenticate.secret or \
            spark.authenticate.secret.file";
        Err(ConfError::invalid(AUTHENTICATE, reason))
    }

    /// A secret given as text. It is used exactly as it is, since Spark does not tidy it either.
    fn secret_from_text(&self, source: &str, secret: String) -> Result<Secret, ConfError> {
        if secret.contains(char::REPLACEMENT_CHARACTER) {
            let reason = "it is not UTF-8 text; for raw bytes, use spark.authenticate.secret.file";
            return Err(ConfError::invalid(source, reason));
        }
        if secret.trim().trim_matches(['"', '\'']) != secret {
            self.environment.warn(format_args!(
                "{source} starts or ends with a space, a line end or a quote, which counts as part \
                 of the secret"
            ));
        }
        Ok(Secret::new(secret))
    }

    pub(super) fn aes(&self) -> Result<Aes, ConfError> {
        let modes = [
            ("AES/CTR/NoPadding", AesMode::Ctr),
            ("AES/GCM/NoPadding", AesMode::Gcm),
        ];
        let mode = self.choice(AES_CIPHER, &modes)?;
        let version = match self.integer("spark.network.crypto.authEngineVersion")? {
            None | Some(1) => EngineVersion::V1,
            Some::<i32>(_) => EngineVersion::V2,
        };
        let aes = Aes::new(mode, version);
        let falls_back = self.boolean("spark.network.crypto.saslFallback")?;
        if falls_back == Some(false) || self.is_on(REQUIRE_ENCRYPTION)? {
            return Ok(aes.require_encryption(true));
        }
        // SASL without its cipher is plaintext, unless it runs inside TLS. A key that asks for that
        // cipher asks for encryption, so it overrides `saslFallback=true`.
        let allows_plain_sasl = self.is_on(TLS)?
            || (falls_back == Some(true)
                && self.sasl_encryption()? == SaslEncryption::IfPeerInsists);
        Ok(match allows_plain_sasl {
            true => aes.require_encryption(false),
            false => aes,
        })
    }

    pub(super) fn sasl_encryption(&self) -> Result<SaslEncryption, ConfError> {
        let [as_client, as_server] = SASL_CIPHER.map(|key| self.is_on(key));
        Ok(match (as_client?, as_server?) {
            (false, false) => SaslEncryption::IfPeerInsists,
            (true, false) => SaslEncryption::AsClient,
            (false, true) => SaslEncryption::AsServer,
            (true, true) => SaslEncryption::Always,
        })
    }
}
