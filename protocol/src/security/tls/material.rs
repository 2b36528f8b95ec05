//! Keys and certificates, from the contents of PEM files and key stores.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;

use super::failure;
use crate::connection::SecurityError;
use crate::keystore::{self, KeyEntry, Store, StoreError};

/// A private key and its certificate chain.
#[derive(Clone)]
pub struct Identity(pub(super) Arc<CertifiedKey>);

impl Identity {
    /// Reads a chain, its own certificate first, and a key: PKCS#8, PKCS#1 or SEC1. `password`
    /// opens an encrypted PKCS#8 key.
    ///
    /// # Errors
    /// Either cannot be read, the password is wrong, or the two do not belong together.
    pub fn from_pem(
        chain: &[u8],
        key: &[u8],
        password: Option<&str>,
    ) -> Result<Self, SecurityError> {
        let key = match encrypted_section(key) {
            Some(section) => decrypt_key(section, password)?,
            None if contains(key, "Proc-Type: 4,ENCRYPTED") => {
                return Err(failure(
                    "the key is encrypted in OpenSSL's traditional form, which Spark does not \
                     read either: convert it with `openssl pkcs8 -topk8`",
                ));
            }
            // The parser's error may quote the file.
            None => PrivateKeyDer::from_pem_slice(without_mark(key))
                .map_err(|_| failure("the file holds no private key in PEM form"))?,
        };
        Self::new(Trust::from_pem(chain)?.0, key)
    }

    /// Reads the first usable key of a JKS or PKCS#12 store, and its chain. The key is opened with
    /// `key_password`, or else with `password`. As in Java, the store's integrity is checked only
    /// if there is a `password`.
    ///
    /// # Errors
    /// The store cannot be read, a password is wrong, or it holds no usable key.
    pub fn from_key_store(
        store: &[u8],
        password: Option<&str>,
        key_password: Option<&str>,
    ) -> Result<Self, SecurityError> {
        let store = Store::read(store, password, key_password).map_err(failure)?;
        let passwords = [key_password, password].map(Option::unwrap_or_default);
        let identities = (store.keys.iter()).map(|entry| Self::from_entry(entry, passwords));
        first_usable(identities)
    }

    /// [`from_key_store`](Self::from_key_store), with one password for the store and its key.
    ///
    /// # Errors
    /// The same.
    pub fn from_pkcs12(store: &[u8], password: &str) -> Result<Self, SecurityError> {
        Self::from_key_store(store, Some(password), Some(password))
    }

    fn from_entry(entry: &KeyEntry, passwords: [&str; 2]) -> Result<Self, SecurityError> {
        let key = (entry
            .open(passwords[0])
            .or_else(|_| entry.open(passwords[1])))
        .map_err(|error| undecryptable_key(&error, "keyPassword"))?;
        first_usable((entry.chains.iter()).map(|chain| Self::new(chain.clone(), pkcs8_key(&key))))
    }

    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, SecurityError> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        match CertifiedKey::from_der(chain, key, &provider) {
            Ok(key) => Ok(Self(Arc::new(key))),
            Err(rustls::Error::InconsistentKeys(_)) => Err(failure(
                "the private key does not belong to the first certificate of the chain",
            )),
            Err(rustls::Error::InvalidCertificate(error)) => Err(failure(format!(
                "cannot use the certificate ({error}): {NEEDS_VERSION_3}"
            ))),
            Err(error) => Err(failure(format!("{error} ({KEY_TYPES})"))),
        }
    }

    pub(super) fn trust(&self) -> Trust {
        Trust(self.0.cert.clone())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identity(..)")
    }
}

/// The certificates that a peer must present, or be certified by.
#[derive(Clone)]
pub struct Trust(pub(super) Vec<CertificateDer<'static>>);

impl Trust {
    /// Reads every certificate of a PEM file.
    ///
    /// # Errors
    /// The file cannot be read, or holds no certificate.
    pub fn from_pem(certificates: &[u8]) -> Result<Self, SecurityError> {
        let certificates: Result<_, _> =
            CertificateDer::pem_slice_iter(without_mark(certificates)).collect();
        Self::new(certificates.map_err(|_| failure("the certificates are not valid PEM"))?)
    }

    /// Reads every certificate of a JKS or PKCS#12 store. As in Java, the store's integrity is
    /// checked only if there is a `password`.
    ///
    /// # Errors
    /// The store cannot be read, has another password, or holds no certificate.
    pub fn from_key_store(store: &[u8], password: Option<&str>) -> Result<Self, SecurityError> {
        let store = Store::read(store, password, None).map_err(failure)?;
        Self::new(store.certificates)
    }

    /// [`from_key_store`](Self::from_key_store), with a password.
    ///
    /// # Errors
    /// The same.
    pub fn from_pkcs12(store: &[u8], password: &str) -> Result<Self, SecurityError> {
        Self::from_key_store(store, Some(password))
    }

    fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self, SecurityError> {
        match certificates.is_empty() {
            true => Err(failure("the file holds no certificate")),
            false => Ok(Self(certificates)),
        }
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trust({} certificates)", self.0.len())
    }
}

/// After a byte order mark, the parser would skip the first section without a word.
fn without_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

/// The base64 of an encrypted PKCS#8 key, a kind of section that rustls skips.
fn encrypted_section(pem: &[u8]) -> Option<&str> {
    let pem = str::from_utf8(pem).ok()?;
    let (_, rest) = pem.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----")?;
    rest.split('-').next()
}

fn decrypt_key(
    base64: &str,
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, SecurityError> {
    let der = BASE64_STANDARD.decode(base64.split_whitespace().collect::<String>());
    let der = der.map_err(|_| failure("the private key is not valid PEM"))?;
    let key = keystore::decrypt_key(&der, password.unwrap_or_default());
    Ok(pkcs8_key(&key.map_err(|error| {
        undecryptable_key(&error, "privateKeyPassword")
    })?))
}

fn undecryptable_key(error: &StoreError, setting: &str) -> SecurityError {
    let cause = match error {
        StoreError::Password => format!("is spark.ssl.rpc.{setting} set, and right?"),
        StoreError::Malformed => "it is damaged".into(),
        _ => error.to_string(),
    };
    failure(format!("cannot decrypt the private key: {cause}"))
}

/// The first success, or else the first error.
fn first_usable(
    attempts: impl Iterator<Item = Result<Identity, SecurityError>>,
) -> Result<Identity, SecurityError> {
    let mut first_error = None;
    for attempt in attempts {
        match attempt {
            Ok(identity) => return Ok(identity),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| failure("the store holds no private key with a certificate")))
}

fn contains(file: &[u8], text: &str) -> bool {
    file.windows(text.len()).any(|part| part == text.as_bytes())
}

fn pkcs8_key(der: &[u8]) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(der.to_vec()).into()
}

const KEY_TYPES: &str =
    "a key must be RSA of 2048 to 8192 bits, EC on P-256, P-384 or P-521, or Ed25519";

/// Before 3.2, OpenSSL makes version 1 unless it is given an extension.
const NEEDS_VERSION_3: &str =
    "it must be X.509 version 3, which OpenSSL makes if it is given a subjectAltName";
