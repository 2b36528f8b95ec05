//! Java's own store format: a list of entries, then a SHA-1 of them and the password.
//!
//! The `jks` crate is not used because it allocates whatever a damaged file declares, and cannot
//! open a store whose password is not Latin-1.

use bytes::Buf;
use rustls::pki_types::CertificateDer;
use sha1::{Digest, Sha1};
use zeroize::Zeroizing;

use super::{KeyEntry, Store, StoreError, StoredKey, utf16};

pub(super) fn read(file: &[u8], password: Option<&str>) -> Result<Store, StoreError> {
    let mut rest = file;
    let (_magic, version) = (rest.try_get_u32()?, rest.try_get_u32()?);
    let mut store = Store::default();
    for _ in 0..rest.try_get_u32()? {
        let kind = rest.try_get_u32()?;
        skip_text(&mut rest)?;
        let _created = rest.try_get_u64()?;
        match kind {
            PRIVATE_KEY => {
                let key = StoredKey::Encrypted(take_bytes(&mut rest)?);
                let chain = (0..rest.try_get_u32()?).map(|_| take_certificate(&mut rest, version));
                let chain = chain.collect::<Result<Vec<_>, _>>()?;
                store.certificates.extend(chain.clone());
                let chains = vec![chain];
                store.keys.push(KeyEntry { key, chains });
            }
            TRUSTED_CERTIFICATE => (store.certificates).push(take_certificate(&mut rest, version)?),
            _ => return Err(StoreError::Malformed),
        }
    }

    let entries = &file[..file.len() - rest.len()];
    let digest = rest.get(..DIGEST_LEN).ok_or(StoreError::Malformed)?;
    match password {
        Some(password) if sha1(&[&utf16(password), b"Mighty Aphrodite", entries]) != digest => {
            Err(StoreError::StorePassword)
        }
        _ => Ok(store),
    }
}

/// Opens a salt, a key masked by a chain of digests that starts there, and a digest of the key.
pub(super) fn unprotect(data: &[u8], password: &str) -> Result<Zeroizing<Vec<u8>>, StoreError> {
    let (salt, rest) = data.split_first_chunk().ok_or(StoreError::Malformed)?;
    let (masked, digest) = rest.split_last_chunk().ok_or(StoreError::Malformed)?;
    let (password, mut mask) = (utf16(password), *salt);
    let mut key = Zeroizing::new(masked.to_vec());
    for block in key.chunks_mut(DIGEST_LEN) {
        mask = sha1(&[&password, &mask]);
        (block.iter_mut().zip(mask)).for_each(|(byte, mask)| *byte ^= mask);
    }
    match sha1(&[&password, &key]) == *digest {
        true => Ok(key),
        false => Err(StoreError::Password),
    }
}

fn take_certificate(rest: &mut &[u8], version: u32) -> Result<CertificateDer<'static>, StoreError> {
    // Version 2 names the type, which is always X.509.
    if version > 1 {
        skip_text(rest)?;
    }
    Ok(take_bytes(rest)?.into())
}

fn take_bytes(rest: &mut &[u8]) -> Result<Vec<u8>, StoreError> {
    let len = rest.try_get_u32()? as usize;
    Ok(rest.split_off(..len).ok_or(StoreError::Malformed)?.to_vec())
}

fn skip_text(rest: &mut &[u8]) -> Result<(), StoreError> {
    let len = usize::from(rest.try_get_u16()?);
    rest.split_off(..len).map(drop).ok_or(StoreError::Malformed)
}

fn sha1(parts: &[&[u8]]) -> [u8; DIGEST_LEN] {
    let digest = parts.iter().fold(Sha1::new(), Sha1::chain_update);
    digest.finalize().into()
}

const PRIVATE_KEY: u32 = 1;
const TRUSTED_CERTIFICATE: u32 = 2;
const DIGEST_LEN: usize = 20;
