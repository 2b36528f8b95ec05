use super::{
    AUTHENTICATE, ConfError, REQUIRE_ENCRYPTION, SASL_CIPHER, SECRET_FILES, SECRET_VARIABLE, file,
};
use crate::conf::{Environment, Settings};
use crate::security::{Aes, AesMode, EngineVersion, Secret};

impl<E: Environment> Settings<E> {
    /// In Spark's order of precedence.
    pub(super) fn secret(&self) -> Result<Secret, ConfError> {
        let given = [
            self.environment.variable(SECRET_VARIABLE),
            self.get("spark.authenticate.secret").map(String::from),
        ];
        let given = given.map(|secret| secret.filter(|secret| !secret.is_empty()).map(Secret::new));
        if let Some(secret) = given.into_iter().flatten().next() {
            return Ok(secret);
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

    pub(super) fn aes(&self) -> Result<Aes, ConfError> {
        let modes = [
            ("AES/CTR/NoPadding", AesMode::Ctr),
            ("AES/GCM/NoPadding", AesMode::Gcm),
        ];
        let mode = self.choice("spark.network.crypto.cipher", &modes)?;
        let version = match self.integer("spark.network.crypto.authEngineVersion")? {
            None | Some(1) => EngineVersion::V1,
            Some::<i32>(_) => EngineVersion::V2,
        };
        let mut required = self.boolean("spark.network.crypto.saslFallback")? == Some(false);
        // Who asks for a SASL cipher does not want the fallback to be plaintext.
        for key in SASL_CIPHER.into_iter().chain([REQUIRE_ENCRYPTION]) {
            required |= self.on(key)?;
        }
        Ok(Aes::new(mode, version).require_encryption(required))
    }
}
