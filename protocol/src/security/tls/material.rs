//! Keys and certificates, from the contents of PEM files and PKCS#12 stores.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;

use super::failure;
use crate::connection::SecurityError;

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
                return Err(unreadable_key("it is in OpenSSL's traditional form"));
            }
            // The parser's error may quote the file.
            None => PrivateKeyDer::from_pem_slice(without_mark(key))
                .map_err(|_| failure("the file holds no private key in PEM form"))?,
        };
        Self::new(Trust::from_pem(chain)?.0, key)
    }

    /// Reads the first key of a PKCS#12 store, and its chain.
    ///
    /// # Errors
    /// The store cannot be read, is a JKS store, has another password, or holds no key.
    pub fn from_pkcs12(store: &[u8], password: &str) -> Result<Self, SecurityError> {
        let store = KeyStore::from_pkcs12(store, password, Pkcs12ImportPolicy::Strict)
            .map_err(|error| unreadable_store(store, error))?;
        let (_alias, entry) = (store.private_key_chain())
            .ok_or_else(|| failure("the store holds no private key with a certificate"))?;
        let chain = entry.certs().iter().map(certificate).collect();
        Self::new(chain, pkcs8_key(entry.key().as_der()))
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
            Err(error) => Err(failure(error)),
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

    /// Reads every certificate of a PKCS#12 store.
    ///
    /// # Errors
    /// The store cannot be read, is a JKS store, has another password, or holds no certificate.
    pub fn from_pkcs12(store: &[u8], password: &str) -> Result<Self, SecurityError> {
        let bags = Pkcs12Archive::from_pkcs12(store, password)
            .map_err(|error| unreadable_store(store, error))?;
        Self::new(
            bags.certs
                .iter()
                .map(|bag| certificate(&bag.cert))
                .collect(),
        )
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
    let password = password.ok_or_else(|| {
        failure("the private key is encrypted: set spark.ssl.rpc.privateKeyPassword")
    })?;
    let der = BASE64_STANDARD.decode(base64.split_whitespace().collect::<String>());
    let der = der.map_err(|_| failure("the private key is not valid PEM"))?;
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(&der[..]).map_err(unreadable_key)?;
    let key = encrypted.decrypt(password).map_err(|error| {
        failure(format!(
            "cannot decrypt the private key ({error}): is spark.ssl.rpc.privateKeyPassword right?"
        ))
    })?;
    Ok(pkcs8_key(key.as_bytes()))
}

fn unreadable_key(cause: impl fmt::Display) -> SecurityError {
    failure(format!(
        "cannot read the encrypted key ({cause}): convert it with `openssl pkcs8 -topk8 -v2 aes256`"
    ))
}

fn contains(file: &[u8], text: &str) -> bool {
    file.windows(text.len()).any(|part| part == text.as_bytes())
}

fn pkcs8_key(der: &[u8]) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(der.to_vec()).into()
}

fn certificate(certificate: &p12_keystore::Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}

fn unreadable_store(store: &[u8], error: p12_keystore::error::Error) -> SecurityError {
    match (store, error) {
        ([0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..], _) => failure(
            "JKS stores are not supported: convert it with `keytool -importkeystore \
             -srckeystore OLD.jks -destkeystore NEW.p12 -deststoretype PKCS12`",
        ),
        (_, p12_keystore::error::Error::MacError(_)) => failure("the store's password is wrong"),
        _ if contains(store, "-----BEGIN ") => failure(
            "the file is PEM, not a PKCS#12 store: set spark.ssl.rpc.certChain and \
             spark.ssl.rpc.privateKey in place of the stores",
        ),
        (_, error) => failure(format!("cannot read the file as a PKCS#12 store: {error}")),
    }
}

/// Before 3.2, OpenSSL makes version 1 unless it is given an extension.
const NEEDS_VERSION_3: &str =
    "it must be X.509 version 3, which OpenSSL makes if it is given a subjectAltName";
