use flintwire_protocol::connection::SecurityError;
use flintwire_protocol::security::{Identity, Tls, TlsBuilder, TlsVersion, Trust};
use zeroize::Zeroizing;

use super::{ConfError, Sources, TLS};

impl Sources<'_> {
    pub(super) fn tls(&self) -> Result<Tls, ConfError> {
        if self.on(&self.ssl_key("trustStoreReloadingEnabled")?)? {
            tracing::warn!("trustStoreReloadingEnabled has no effect: the store is read once");
        }
        let versions = [("TLSv1.3", TlsVersion::V1_3), ("TLSv1.2", TlsVersion::V1_2)];
        let suites = self.word(&self.ssl_key("enabledAlgorithms")?);
        let verifies_name = self.conf.boolean("spark.flintwire.ssl.verifyHostname")?;
        let tls = Tls::builder()
            .version(self.choice(&self.ssl_key("protocol")?, &versions)?)
            .cipher_suites(suites.unwrap_or_default().split(',').map(str::trim))
            .danger_skip_name_check(verifies_name == Some(false))
            // Not inherited: `spark.ssl.needClientAuth` is about the web UI alone.
            .require_client_certificate(self.on("spark.ssl.rpc.needClientAuth")?);
        (self.with_certificates(tls)?.build()).map_err(|error| ConfError::invalid(TLS, error))
    }

    /// As in Spark, a pair of PEM files wins over the stores, and trusts its own chain.
    fn with_certificates(&self, mut tls: TlsBuilder) -> Result<TlsBuilder, ConfError> {
        let chain = self.load("certChain", |pem| Ok((Trust::from_pem(pem)?, pem.to_vec())))?;
        if let Some((trust, chain)) = chain {
            let password = self.password("privateKeyPassword", "PRIVATE_KEY")?;
            let password = password.as_deref().map(String::as_str);
            match self.load("privateKey", |key| {
                Identity::from_pem(&chain, key, password)
            })? {
                Some(identity) => return Ok(tls.identity(identity)),
                None => tls = tls.trust(trust),
            }
        }

        let password = self.password("keyStorePassword", "KEY_STORE")?;
        let password = password
            .or(self.password("keyPassword", "KEY")?)
            .unwrap_or_default();
        if let Some(identity) =
            self.load("keyStore", |store| Identity::from_pkcs12(store, &password))?
        {
            tls = tls.identity(identity);
        }
        let password = self
            .password("trustStorePassword", "TRUST_STORE")?
            .unwrap_or_default();
        if let Some(trust) =
            self.load("trustStore", |store| Trust::from_pkcs12(store, &password))?
        {
            tls = tls.trust(trust);
        }
        Ok(tls)
    }

    /// Reads the file that a TLS setting names.
    fn load<T>(
        &self,
        setting: &str,
        parse: impl FnOnce(&[u8]) -> Result<T, SecurityError>,
    ) -> Result<Option<T>, ConfError> {
        let key = self.ssl_key(setting)?;
        let parsed = self.file(&key)?.map(|contents| parse(&contents));
        (parsed.transpose()).map_err(|error| ConfError::invalid(key, error))
    }

    fn password(&self, setting: &str, of: &str) -> Result<Option<Zeroizing<String>>, ConfError> {
        let set = self.conf.get(&self.ssl_key(setting)?).map(String::from);
        let password = set.or_else(|| (self.environment)(&format!("_SPARK_SSL_RPC_{of}_PASSWORD")));
        Ok(password.map(Zeroizing::new))
    }

    /// The key of a TLS setting. One that is unset for RPC is inherited if `spark.ssl.enabled`.
    fn ssl_key(&self, setting: &str) -> Result<String, ConfError> {
        let own = format!("spark.ssl.rpc.{setting}");
        match self.conf.get(&own).is_none() && self.on("spark.ssl.enabled")? {
            true => Ok(format!("spark.ssl.{setting}")),
            false => Ok(own),
        }
    }
}
