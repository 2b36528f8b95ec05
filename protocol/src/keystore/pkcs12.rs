//! PKCS#12: bags of keys and certificates, in safes that may be encrypted, under one MAC.

use der::asn1::{ContextSpecific, OctetString};
use der::oid::ObjectIdentifier;
use der::oid::db::{rfc5911, rfc5912};
use der::{Any, Decode, Encode, Tagged};
use hmac::digest::block_api::BlockSizeUser;
use hmac::digest::{Digest, FixedOutputReset};
use hmac::{KeyInit, Mac, SimpleHmac};
use pkcs12::cms::content_info::ContentInfo;
use pkcs12::cms::encrypted_data::EncryptedData;
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use pkcs12::safe_bag::SafeContents;
use pkcs12::{AuthenticatedSafe, CertBag, MacData, Pfx, SafeBag};
use rustls::pki_types::CertificateDer;

use super::{KeyEntry, Store, StoreError, StoredKey, pbe};

pub(super) fn read(
    file: &[u8],
    password: Option<&str>,
    key_password: Option<&str>,
) -> Result<Store, StoreError> {
    let pfx = Pfx::from_der(file)?;
    if pfx.auth_safe.content_type != rfc5911::ID_DATA {
        return Err(StoreError::Malformed);
    }
    let safes = pfx.auth_safe.content.decode_as::<OctetString>()?;
    let safes = safes.as_bytes();
    if let (Some(mac), Some(password)) = (&pfx.mac_data, password) {
        verify(mac, safes, password)?;
    }

    let (mut keys, mut certificates) = (Vec::new(), Vec::new());
    for safe in AuthenticatedSafe::from_der(safes)? {
        let bags = open_safe(&safe, password.or(key_password).unwrap_or_default());
        for bag in bags.map_err(|error| match (error, password) {
            (StoreError::Password, None) => StoreError::NoPassword,
            (StoreError::Password, Some(_)) => StoreError::StorePassword,
            (error, _) => error,
        })? {
            let id = key_id(&bag);
            let value = ContextSpecific::<Any>::from_der(&bag.bag_value)?.value;
            match bag.bag_id {
                pkcs12::PKCS_12_KEY_BAG_OID => {
                    keys.push((id, StoredKey::Plain(value.to_der()?.into())));
                }
                pkcs12::PKCS_12_PKCS8_KEY_BAG_OID => {
                    keys.push((id, StoredKey::Encrypted(value.to_der()?)));
                }
                pkcs12::PKCS_12_CERT_BAG_OID => {
                    let der = value.decode_as::<CertBag>()?.cert_value.as_bytes().to_vec();
                    certificates.push(Certificate::new(id, der)?);
                }
                // Symmetric keys and revocation lists.
                _ => {}
            }
        }
    }

    let keys = keys.into_iter().map(|(id, key)| KeyEntry {
        key,
        chains: chains(id.as_ref(), &certificates),
    });
    Ok(Store {
        keys: keys.collect(),
        certificates: certificates.into_iter().map(|bag| bag.der).collect(),
    })
}

fn verify(mac: &MacData, data: &[u8], password: &str) -> Result<(), StoreError> {
    let is_right = match mac.mac.algorithm.oid {
        rfc5912::ID_SHA_1 => is_right::<sha1::Sha1>,
        rfc5912::ID_SHA_224 => is_right::<sha2::Sha224>,
        rfc5912::ID_SHA_256 => is_right::<sha2::Sha256>,
        rfc5912::ID_SHA_384 => is_right::<sha2::Sha384>,
        rfc5912::ID_SHA_512 => is_right::<sha2::Sha512>,
        SHA_512_224 => is_right::<sha2::Sha512_224>,
        SHA_512_256 => is_right::<sha2::Sha512_256>,
        other => return Err(StoreError::Algorithm(other)),
    };
    pbe::check_cost(mac.iterations)?;
    match pbe::pkcs12_passwords(password).any(|password| is_right(mac, data, &password)) {
        true => Ok(()),
        false => Err(StoreError::StorePassword),
    }
}

fn is_right<D>(mac: &MacData, data: &[u8], password: &[u8]) -> bool
where
    D: Digest + FixedOutputReset + BlockSizeUser,
{
    let (salt, len) = (mac.mac_salt.as_bytes(), <D as Digest>::output_size());
    let key = derive_key::<D>(password, salt, Pkcs12KeyType::Mac, mac.iterations, len);
    let hmac = (key.ok()).and_then(|key| SimpleHmac::<D>::new_from_slice(&key).ok());
    let digest = mac.mac.digest.as_bytes();
    hmac.is_some_and(|hmac| hmac.chain_update(data).verify_slice(digest).is_ok())
}

fn open_safe(safe: &ContentInfo, password: &str) -> Result<SafeContents, StoreError> {
    let bags = match safe.content_type {
        rfc5911::ID_DATA => safe.content.value().to_vec().into(),
        rfc5911::ID_ENCRYPTED_DATA => {
            let content = safe.content.decode_as::<EncryptedData>()?.enc_content_info;
            let data = content
                .encrypted_content
                .as_ref()
                .map(OctetString::as_bytes);
            pbe::decrypt(&content.content_enc_alg, data.unwrap_or_default(), password)?
        }
        other => return Err(StoreError::Algorithm(other)),
    };
    Ok(SafeContents::from_der(&bags)?)
}

/// What a key and its certificate have in common, if the writer has marked them.
fn key_id(bag: &SafeBag) -> Option<Any> {
    let mut attributes = bag.bag_attributes.as_ref()?.iter();
    let attribute = attributes.find(|attribute| attribute.oid == LOCAL_KEY_ID)?;
    attribute.values.iter().next().cloned()
}

struct Certificate {
    key_id: Option<Any>,
    der: CertificateDer<'static>,
    issuer: Any,
    subject: Any,
}

impl Certificate {
    /// Looks at the two names alone, so that an oddity in another field cannot break a chain.
    fn new(key_id: Option<Any>, der: Vec<u8>) -> Result<Self, StoreError> {
        let signed = Vec::<Any>::from_der(&der)?;
        let fields: Vec<Any> = signed.first().ok_or(StoreError::Malformed)?.decode_as()?;
        // After an optional version: serial number, algorithm, issuer, validity, subject.
        let mut fields = (fields.into_iter()).skip_while(|field| field.tag().is_context_specific());
        Ok(Self {
            key_id,
            der: der.into(),
            issuer: fields.nth(2).ok_or(StoreError::Malformed)?,
            subject: fields.nth(1).ok_or(StoreError::Malformed)?,
        })
    }
}

/// Bags have no order, so a chain is found by following issuers from the key's own certificate.
/// If no certificate has the key's id, each one starts a possible chain.
fn chains(key_id: Option<&Any>, all: &[Certificate]) -> Vec<Vec<CertificateDer<'static>>> {
    let is_marked = |leaf: &Certificate| key_id.is_some() && leaf.key_id.as_ref() == key_id;
    let any_is_marked = all.iter().any(is_marked);
    let chain_from = |leaf: &Certificate| {
        let (mut last, mut chain) = (leaf, vec![leaf.der.clone()]);
        while chain.len() < MAX_CHAIN
            && last.subject != last.issuer
            && let Some(issuer) = all.iter().find(|issuer| issuer.subject == last.issuer)
        {
            chain.push(issuer.der.clone());
            last = issuer;
        }
        chain
    };
    let leaves = all.iter().filter(|leaf| is_marked(leaf) || !any_is_marked);
    leaves.map(chain_from).collect()
}

/// Java's limit in a handshake. It also ends a circle of issuers.
const MAX_CHAIN: usize = 10;

const LOCAL_KEY_ID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.21");
const SHA_512_224: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.5");
const SHA_512_256: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.6");
