//! The keys, certificates and stores that the settings of TLS name.

use zeroize::Zeroizing;

use super::{Environment, file};
use crate::conf::ConfError;
use crate::connection::{SecurityError, SecurityErrorKind};
use crate::security::{Identity, Tls, TlsBuilder, Trust};

pub(crate) type Password = Option<Zeroizing<String>>;

/// All that a [`Tls`] is built from, kept so that it can be built again when a file changes.
pub(crate) struct TlsFiles {
    /// The settings that come from no file.
    pub(crate) builder: TlsBuilder,
    /// The key to blame if no cipher suite can be used.
    pub(crate) suites_key: String,
    pub(crate) chain: Option<TlsFile>,
    pub(crate) private_key: Option<TlsFile>,
    pub(crate) key_store: Option<TlsFile>,
    pub(crate) trust_store: Option<TlsFile>,
    pub(crate) private_key_password: Password,
    pub(crate) key_password: Password,
    pub(crate) key_store_password: Password,
    pub(crate) trust_store_password: Password,
}

/// The file that a setting names, as it was last read.
pub(crate) struct TlsFile {
    key: String,
    path: String,
    contents: Result<Zeroizing<Vec<u8>>, String>,
    can_read_again: bool,
}

impl TlsFiles {
    pub(super) fn build(&self) -> Result<Tls, ConfError> {
        let mut tls = self.builder.clone();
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
            _ => ConfError::invalid("spark.ssl.rpc.enabled", error),
        })
    }
}

impl TlsFile {
    /// Reads the file at `path`, which `key` names. A failure is kept until the file is used.
    pub(crate) fn read(environment: &impl Environment, key: String, path: String) -> Self {
        Self {
            key,
            contents: file::read(environment, &path),
            can_read_again: environment.can_read_again(path.as_ref()),
            path,
        }
    }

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

fn text(password: &Password) -> Option<&str> {
    password.as_deref().map(String::as_str)
}
