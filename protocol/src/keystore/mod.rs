//! Key stores and encrypted keys, in every form that a JVM loads.

mod jks;
mod pbe;
mod pkcs12;

use rustls::pki_types::CertificateDer;
use thiserror::Error;
use zeroize::Zeroizing;

pub(crate) use self::pbe::decrypt_key;

/// The contents of a JKS or PKCS#12 store. Each key has a password of its own, and a trust store
/// is read without them, so the keys are still encrypted.
#[derive(Default)]
pub(crate) struct Store {
    pub(crate) keys: Vec<KeyEntry>,
    pub(crate) certificates: Vec<CertificateDer<'static>>,
}

pub(crate) struct KeyEntry {
    key: StoredKey,
    /// The chains that may be this key's. Only PKCS#12 can leave more than one possible.
    pub(crate) chains: Vec<Vec<CertificateDer<'static>>>,
}

enum StoredKey {
    Plain(Zeroizing<Vec<u8>>),
    /// A PKCS#8 `EncryptedPrivateKeyInfo`.
    Encrypted(Vec<u8>),
}

#[derive(Debug, Error)]
pub(crate) enum StoreError {
    #[error("the store's password is wrong, or the file is damaged")]
    StorePassword,
    #[error("the store's certificates are encrypted, and its password is not set")]
    NoPassword,
    #[error("the password is wrong")]
    Password,
    #[error(
        "its algorithm, {0}, is not supported: encrypt it again with AES-256, which is the \
         default of keytool and openssl"
    )]
    Algorithm(der::oid::ObjectIdentifier),
    #[error("deriving its key from the password would take too long")]
    TooCostly,
    #[error("the file is cut short or damaged, or is neither a JKS nor a PKCS#12 store")]
    Malformed,
    #[error(
        "Spark does not read JCEKS stores, nor does flintwire: convert it with `keytool \
         -importkeystore -srckeystore OLD -srcstoretype JCEKS -destkeystore NEW.p12`"
    )]
    Jceks,
    #[error(
        "the file is PEM, not a JKS or PKCS#12 store: set spark.ssl.rpc.certChain and \
         spark.ssl.rpc.privateKey in place of the stores"
    )]
    Pem,
}

impl Store {
    /// As in Java, the content tells the format, and only a `password` has the store's integrity
    /// checked. Without one, `key_password` is tried on encrypted certificates.
    pub(crate) fn read(
        file: &[u8],
        password: Option<&str>,
        key_password: Option<&str>,
    ) -> Result<Self, StoreError> {
        match file {
            [0xfe, 0xed, 0xfe, 0xed, ..] => jks::read(file, password),
            [0xce, 0xce, 0xce, 0xce, ..] => Err(StoreError::Jceks),
            _ if str::from_utf8(file).is_ok_and(|text| text.contains("-----BEGIN ")) => {
                Err(StoreError::Pem)
            }
            _ => pkcs12::read(file, password, key_password),
        }
    }
}

impl KeyEntry {
    /// The key as plain PKCS#8.
    pub(crate) fn open(&self, password: &str) -> Result<Zeroizing<Vec<u8>>, StoreError> {
        match &self.key {
            StoredKey::Plain(key) => Ok(key.clone()),
            StoredKey::Encrypted(key) => decrypt_key(key, password),
        }
    }
}

impl From<der::Error> for StoreError {
    fn from(_: der::Error) -> Self {
        Self::Malformed
    }
}

impl From<bytes::TryGetError> for StoreError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed
    }
}

/// A password as Java holds it.
fn utf16(password: &str) -> Zeroizing<Vec<u8>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * password.len() + 2));
    bytes.extend(password.encode_utf16().flat_map(u16::to_be_bytes));
    bytes
}
