use std::sync::Arc;

use aws_lc_rs::cipher::{
    AES_128, AES_192, AES_256, DecryptingKey, DecryptionContext, UnboundCipherKey,
};
use bytes::{Bytes, BytesMut};

use super::{Codec, UnpackError};

/// How an application stores its shuffle blocks: perhaps compressed, and then perhaps encrypted.
/// [`AppSettings::block_format`](super::AppSettings::block_format) gives it.
#[derive(Debug, Clone)]
pub struct BlockFormat {
    /// An unknown codec is an error only for a caller that decompresses.
    pub(super) codec: Result<Option<Codec>, UnpackError>,
    pub(super) key: Option<Arc<DecryptingKey>>,
}

impl BlockFormat {
    /// The first step for every fetched block: refuses an [empty](UnpackError::Empty) one, and undoes
    /// `spark.io.encryption.enabled` if that is set.
    pub fn decrypt(&self, mut block: Bytes) -> Result<Bytes, UnpackError> {
        if block.is_empty() {
            return Err(UnpackError::Empty);
        }
        let Some(key) = &self.key else {
            return Ok(block);
        };
        let iv: [u8; 16] = *block.first_chunk().ok_or(UnpackError::MissingIv)?;
        let mut text = BytesMut::from(block.split_off(iv.len()));
        key.decrypt(&mut text, DecryptionContext::Iv128(iv.into()))
            .expect("CTR takes any length");
        Ok(text.freeze())
    }

    /// Undoes `spark.shuffle.compress` on a decrypted block, which may expand to `max_len` bytes.
    pub fn decompress(&self, block: Bytes, max_len: usize) -> Result<Bytes, UnpackError> {
        match self.codec.clone()? {
            Some(codec) => Ok(codec.decompress(&block, max_len)?.into()),
            None => Ok(block),
        }
    }
}

pub(super) fn aes_ctr(key: &[u8]) -> Option<DecryptingKey> {
    let mut algorithms = [&AES_128, &AES_192, &AES_256].into_iter().zip([16, 24, 32]);
    let (algorithm, _) = algorithms.find(|&(_, len)| len == key.len())?;
    DecryptingKey::ctr(UnboundCipherKey::new(algorithm, key).ok()?).ok()
}
