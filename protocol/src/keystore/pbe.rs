//! Password-based encryption: which derivation and which cipher each algorithm identifier means.
//!
//! Most of these are obsolete, but older tools chose them by default and Java still reads them.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, StreamCipher};
use der::oid::ObjectIdentifier;
use der::{Any, AnyRef, Decode};
use md5::{Digest, Md5};
use pkcs5::{pbes1, pbes2};
use pkcs12::cms::cert::x509::spki::AlgorithmIdentifierOwned;
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pbes2Params, Pkcs12PbeParams};
use sha1::Sha1;
use zeroize::Zeroizing;

use super::{StoreError, jks, utf16};

type Secret = Zeroizing<Vec<u8>>;

/// Opens a PKCS#8 `EncryptedPrivateKeyInfo`.
pub(crate) fn decrypt_key(key: &[u8], password: &str) -> Result<Secret, StoreError> {
    let key = EncryptedPrivateKeyInfo::from_der(key)?;
    let data = key.encrypted_data.as_bytes();
    decrypt(&key.encryption_algorithm, data, password)
}

/// Opens `data`, whose plaintext is one DER value. With RC4 nothing else shows a wrong password.
pub(super) fn decrypt(
    algorithm: &AlgorithmIdentifierOwned,
    data: &[u8],
    password: &str,
) -> Result<Secret, StoreError> {
    let parameters = || algorithm.parameters.as_ref().ok_or(StoreError::Malformed);
    let is_der = |plaintext: &Secret| AnyRef::from_der(plaintext).is_ok();
    let with_pkcs12_key = |key_len, cipher: Decrypt| {
        let Pkcs12PbeParams { salt, iterations } = parameters()?.decode_as()?;
        check_cost(iterations)?;
        for password in pkcs12_passwords(password) {
            let derive = |kind, len| {
                derive_key::<Sha1>(&password, salt.as_bytes(), kind, iterations, len)
                    .map(Zeroizing::new)
            };
            let key = derive(Pkcs12KeyType::EncryptionKey, key_len)?;
            let plaintext = cipher(&key, &derive(Pkcs12KeyType::Iv, 8)?, data).filter(is_der);
            if plaintext.is_some() {
                return Ok(plaintext);
            }
        }
        Ok::<_, StoreError>(None)
    };

    let plaintext = match algorithm.oid {
        pbes2::PBES2_OID => pbes2(parameters()?, data, password)?,
        pbes1::PBE_WITH_MD5_AND_DES_CBC_OID => md5_and_des(parameters()?, data, password)?,
        pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC => {
            with_pkcs12_key(24, cbc::<des::TdesEde3>)?
        }
        pkcs12::PKCS_12_PBE_WITH_SHAAND128_BIT_RC2_CBC => with_pkcs12_key(16, cbc::<rc2::Rc2>)?,
        pkcs12::PKCS_12_PBEWITH_SHAAND40_BIT_RC2_CBC => with_pkcs12_key(5, cbc::<rc2::Rc2>)?,
        pkcs12::PKCS_12_PBE_WITH_SHAAND128_BIT_RC4 => with_pkcs12_key(16, rc4)?,
        pkcs12::PKCS_12_PBE_WITH_SHAAND40_BIT_RC4 => with_pkcs12_key(5, rc4)?,
        JKS_KEY_PROTECTOR => Some(jks::unprotect(data, password)?),
        other => return Err(StoreError::Algorithm(other)),
    };
    plaintext.filter(is_der).ok_or(StoreError::Password)
}

/// The bytes that PKCS#12 derives keys from. Tools disagree on whether an empty password has the
/// terminator, so there are two candidates for it.
pub(super) fn pkcs12_passwords(password: &str) -> impl Iterator<Item = Secret> {
    let mut terminated = utf16(password);
    terminated.extend([0, 0]);
    let bare = password.is_empty().then(Secret::default);
    [terminated].into_iter().chain(bare)
}

pub(super) fn check_cost(iterations: impl Into<i64>) -> Result<(), StoreError> {
    match iterations.into() {
        ..=MAX_ITERATIONS => Ok(()),
        _ => Err(StoreError::TooCostly),
    }
}

fn pbes2(parameters: &Any, data: &[u8], password: &str) -> Result<Option<Secret>, StoreError> {
    let Pbes2Params { encryption, .. } = parameters.decode_as()?;
    let scheme = parameters
        .decode_as::<pbes2::Parameters>()
        .map_err(|error| match error.kind() {
            der::ErrorKind::OidUnknown { oid } => StoreError::Algorithm(oid),
            _ => StoreError::Algorithm(encryption.oid),
        })?;
    if let Some(pbkdf2) = scheme.kdf.pbkdf2() {
        check_cost(pbkdf2.iteration_count)?;
    }
    if let Some(scrypt) = scheme.kdf.scrypt() {
        let blocks = (scrypt.cost_parameter).saturating_mul(scrypt.block_size.into());
        if blocks > MAX_SCRYPT_BLOCKS || scrypt.parallelization > MAX_SCRYPT_LANES {
            return Err(StoreError::TooCostly);
        }
    }
    Ok(scheme.decrypt(password, data).ok().map(Zeroizing::new))
}

/// The default of `openssl pkcs8` before 1.1. The `pkcs5` crate names it but does not open it.
fn md5_and_des(
    parameters: &Any,
    data: &[u8],
    password: &str,
) -> Result<Option<Secret>, StoreError> {
    let Pkcs12PbeParams { salt, iterations } = parameters.decode_as()?;
    check_cost(iterations)?;
    let first = Md5::new_with_prefix(password).chain_update(salt.as_bytes());
    let derived = (1..iterations).fold(first.finalize(), |digest, _| Md5::digest(digest));
    Ok(cbc::<des::Des>(&derived[..8], &derived[8..], data))
}

type Decrypt = fn(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Secret>;

fn cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Secret> {
    let cipher = cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?;
    let plaintext = cipher.decrypt_padded_vec::<Pkcs7>(data);
    plaintext.ok().map(Zeroizing::new)
}

fn rc4(key: &[u8], _iv: &[u8], data: &[u8]) -> Option<Secret> {
    let mut text = Zeroizing::new(data.to_vec());
    let mut cipher = rc4::Rc4::new_from_slice(key).ok()?;
    cipher.apply_keystream(&mut text);
    Some(text)
}

const JKS_KEY_PROTECTOR: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.42.2.17.1.1");

/// Java's own limit.
const MAX_ITERATIONS: i64 = 5_000_000;

/// Each is 128 bytes, so this is 1 GiB of memory.
const MAX_SCRYPT_BLOCKS: u64 = 1 << 23;
const MAX_SCRYPT_LANES: u16 = 16;
