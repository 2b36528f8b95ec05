//! Spark's TLS keys, and the files that they name.

use std::time::Duration;

use zeroize::Zeroizing;

use super::{CLIENT_AUTH, TLS};
use crate::conf::environment::tls_files::{Password, TlsFile, TlsFiles};
use crate::conf::{ConfError, Environment, Settings, TlsReloader};
use crate::security::{Tls, TlsVersion};

impl<E: Environment> Settings<E> {
    pub(super) fn tls(&self) -> Result<Tls, ConfError> {
        (self.environment.watch_tls(self.reloader()?))
            .map_err(|error| ConfError::invalid(TLS, format!("cannot watch its files: {error}")))
    }

    pub(super) fn reloader(&self) -> Result<TlsReloader, ConfError> {
        let is_on = self.boolean(&self.ssl_key("trustStoreReloadingEnabled")?)?;
        let key = self.ssl_key("trustStoreReloadIntervalMs")?;
        let interval = self.duration(&key, Duration::from_millis(1))?;
        TlsReloader::new(self.tls_files()?, is_on != Some(false), interval)
    }

    fn tls_files(&self) -> Result<TlsFiles, ConfError> {
        let versions = [
            ("TLSv1.3", TlsVersion::V1_3),
            ("TLSv1.2", TlsVersion::V1_2),
            // Java's names for no version in particular.
            ("TLS", TlsVersion::Either),
            ("SSL", TlsVersion::Either),
        ];
        let suites_key = self.ssl_key("enabledAlgorithms")?;
        let suites = self.word(&suites_key)?.unwrap_or_default();
        let verifies_name = self.boolean("spark.flintwire.ssl.verifyHostname")?;
        // Not inherited: `spark.ssl.needClientAuth` is about the web UI alone.
        let checks_clients = self.is_on(CLIENT_AUTH)?;
        let builder = Tls::builder()
            .version(self.choice(&self.ssl_key("protocol")?, &versions)?)
            .cipher_suites(suites.split(',').map(str::trim))
            .danger_skip_name_check(verifies_name == Some(false))
            .require_client_certificate(checks_clients);

        // As in Spark, a pair of PEM files wins over the key store. A chain without a key is only
        // something to trust, if there is no trust store.
        let is_set = |setting| Ok::<_, ConfError>(self.word(&self.ssl_key(setting)?)?.is_some());
        let is_pem = is_set("certChain")? && is_set("privateKey")?;
        // Spark ignores any trust store beside PEM files. flintwire ignores only one that is
        // inherited from the web UI's settings, and only if it does not have to check clients.
        let uses_trust_store =
            !is_pem || checks_clients || self.get(&rpc_key("trustStore")).is_some();
        let file_if = |is_used: bool, setting| match is_used {
            true => self.tls_file(setting),
            false => Ok(None),
        };
        Ok(TlsFiles {
            builder,
            suites_key,
            chain: file_if(is_pem || !is_set("trustStore")?, "certChain")?,
            private_key: file_if(is_pem, "privateKey")?,
            key_store: file_if(!is_pem, "keyStore")?,
            trust_store: file_if(uses_trust_store, "trustStore")?,
            private_key_password: self.password("privateKeyPassword", "PRIVATE_KEY")?,
            key_password: self.password("keyPassword", "KEY")?,
            key_store_password: self.password("keyStorePassword", "KEY_STORE")?,
            trust_store_password: self.password("trustStorePassword", "TRUST_STORE")?,
        })
    }

    fn tls_file(&self, setting: &str) -> Result<Option<TlsFile>, ConfError> {
        let key = self.ssl_key(setting)?;
        let path = self.word(&key)?;
        Ok(path.map(|path| TlsFile::read(&self.environment, key, path)))
    }

    /// In Spark's order: the key for RPC, a variable that is not blank, then the inherited key.
    fn password(&self, setting: &str, variable_part: &str) -> Result<Password, ConfError> {
        let variable = self
            .environment
            .variable(&format!("_SPARK_SSL_RPC_{variable_part}_PASSWORD"));
        let variable = variable.map(Zeroizing::new);
        match variable.filter(|password| !password.trim().is_empty()) {
            Some(password) if self.get(&rpc_key(setting)).is_none() => Ok(Some(password)),
            _ => self.expanded(&self.ssl_key(setting)?),
        }
    }

    /// The key of a TLS setting. One that is unset for RPC is inherited if `spark.ssl.enabled`.
    fn ssl_key(&self, setting: &str) -> Result<String, ConfError> {
        let own = rpc_key(setting);
        match self.get(&own).is_none() && self.is_on("spark.ssl.enabled")? {
            true => Ok(format!("spark.ssl.{setting}")),
            false => Ok(own),
        }
    }
}

fn rpc_key(setting: &str) -> String {
    format!("spark.ssl.rpc.{setting}")
}
