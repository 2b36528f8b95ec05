//! Spark's TLS keys, and the files that they name.

use std::time::Duration;

use zeroize::Zeroizing;

use super::reload::TlsReloader;
use super::{TLS, file};
use crate::conf::{ConfError, Environment, Settings};
use crate::connection::{SecurityError, SecurityErrorKind};
use crate::security::{Identity, Tls, TlsBuilder, TlsVersion, Trust};

type Password = Option<Zeroizing<String>>;

/// All that a [`Tls`] is built from, kept so that it can be built again when a file changes.
pub(super) struct Recipe {
    settings: TlsBuilder,
    suites_key: String,
    pub(super) chain: Option<NamedFile>,
    pub(super) private_key: Option<NamedFile>,
    pub(super) key_store: Option<NamedFile>,
    pub(super) trust_store: Option<NamedFile>,
    private_key_password: Password,
    key_password: Password,
    key_store_password: Password,
    trust_store_password: Password,
}

/// The file that a setting names, as it was last read.
pub(super) struct NamedFile {
    key: String,
    path: String,
    contents: Result<Zeroizing<Vec<u8>>, String>,
    can_read_again: bool,
}

impl<E: Environment> Settings<E> {
    pub(super) fn tls(&self) -> Result<Tls, ConfError> {
        (self.environment.watch_tls(self.reloader()?))
            .map_err(|error| ConfError::invalid(TLS, format!("cannot watch its files: {error}")))
    }

    pub(super) fn reloader(&self) -> Result<TlsReloader, ConfError> {
        let is_on = self.boolean(&self.ssl_key("trustStoreReloadingEnabled")?)?;
        let key = self.ssl_key("trustStoreReloadIntervalMs")?;
        let interval = self.duration(&key, Duration::from_millis(1))?;
        TlsReloader::new(self.recipe()?, is_on != Some(false), interval)
    }

    fn recipe(&self) -> Result<Recipe, ConfError> {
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
        let settings = Tls::builder()
            .version(self.choice(&self.ssl_key("protocol")?, &versions)?)
            .cipher_suites(suites.split(',').map(str::trim))
            .danger_skip_name_check(verifies_name == Some(false))
            // Not inherited: `spark.ssl.needClientAuth` is about the web UI alone.
            .require_client_certificate(self.on("spark.ssl.rpc.needClientAuth")?);

        // As in Spark, a pair of PEM files wins over the stores. A chain without a key is only
        // something to trust, for want of a trust store.
        let is_set = |setting| Ok::<_, ConfError>(self.word(&self.ssl_key(setting)?)?.is_some());
        let is_pem = is_set("certChain")? && is_set("privateKey")?;
        let file_if = |is_used: bool, setting| match is_used {
            true => self.named_file(setting),
            false => Ok(None),
        };
        Ok(Recipe {
            settings,
            suites_key,
            chain: file_if(is_pem || !is_set("trustStore")?, "certChain")?,
            private_key: file_if(is_pem, "privateKey")?,
            key_store: file_if(!is_pem, "keyStore")?,
            trust_store: file_if(!is_pem, "trustStore")?,
            private_key_password: self.password("privateKeyPassword", "PRIVATE_KEY")?,
            key_password: self.password("keyPassword", "KEY")?,
            key_store_password: self.password("keyStorePassword", "KEY_STORE")?,
            trust_store_password: self.password("trustStorePassword", "TRUST_STORE")?,
        })
    }

    fn named_file(&self, setting: &str) -> Result<Option<NamedFile>, ConfError> {
        let key = self.ssl_key(setting)?;
        Ok(self.word(&key)?.map(|path| NamedFile {
            key,
            contents: file::read(&self.environment, &path),
            can_read_again: self.environment.can_read_again(path.as_ref()),
            path,
        }))
    }

    /// In Spark's order: the key for RPC, a variable that is not blank, then the inherited key.
    fn password(&self, setting: &str, of: &str) -> Result<Password, ConfError> {
        let variable = self
            .environment
            .variable(&format!("_SPARK_SSL_RPC_{of}_PASSWORD"));
        let variable = variable.map(Zeroizing::new);
        match variable.filter(|password| !password.trim().is_empty()) {
            Some(password) if self.get(&rpc_key(setting)).is_none() => Ok(Some(password)),
            _ => self.expanded(&self.ssl_key(setting)?),
        }
    }

    /// The key of a TLS setting. One that is unset for RPC is inherited if `spark.ssl.enabled`.
    fn ssl_key(&self, setting: &str) -> Result<String, ConfError> {
        let own = rpc_key(setting);
        match self.get(&own).is_none() && self.on("spark.ssl.enabled")? {
            true => Ok(format!("spark.ssl.{setting}")),
            false => Ok(own),
        }
    }
}

impl Recipe {
    pub(super) fn build(&self) -> Result<Tls, ConfError> {
        let mut tls = self.settings.clone();
        if let Some(chain) = &self.chain {
            tls = tls.trust(chain.parse(Trust::from_pem)?);
            if let Some(key) = &self.private_key {
                let (chain, password) = (chain.contents()?, text(&self.private_key_password));
                tls = tls.identity(key.parse(|key| Identity::from_pem(chain, key, password))?);
            }
        }
        if let Some(store) = &self.key_store {
            let (password, key_password) =
                (text(&self.key_store_password), text(&self.key_password));
            tls = tls.identity(
                store.parse(|store| Identity::from_key_store(store, password, key_password))?,
            );
        }
        if let Some(store) = &self.trust_store {
            let password = text(&self.trust_store_password);
            tls = tls.trust(store.parse(|store| Trust::from_key_store(store, password))?);
        }
        tls.build().map_err(|error| match error.kind() {
            SecurityErrorKind::Mismatch => ConfError::invalid(&self.suites_key, error),
            _ => ConfError::invalid(TLS, error),
        })
    }
}

impl NamedFile {
    /// Reads the file again, and says whether it has changed.
    pub(super) fn refresh(&mut self, environment: &impl Environment) -> bool {
        self.can_read_again
            && std::mem::replace(&mut self.contents, file::read(environment, &self.path))
                != self.contents
    }

    fn contents(&self) -> Result<&[u8], ConfError> {
        let contents = self.contents.as_deref().map(Vec::as_slice);
        contents.map_err(|reason| ConfError::invalid(&self.key, reason))
    }

    fn parse<T>(
        &self,
        parse: impl FnOnce(&[u8]) -> Result<T, SecurityError>,
    ) -> Result<T, ConfError> {
        parse(self.contents()?).map_err(|error| ConfError::invalid(&self.key, error))
    }
}

fn rpc_key(setting: &str) -> String {
    format!("spark.ssl.rpc.{setting}")
}

fn text(password: &Password) -> Option<&str> {
    password.as_deref().map(String::as_str)
}
