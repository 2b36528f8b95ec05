//! `AES/CTR/NoPadding`: one keystream for each direction, with no framing and no integrity.

use aws_lc_rs::cipher::{AES_128, AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use bytes::{Bytes, BytesMut};

use super::keys::Key;
use crate::connection::SecurityError;
use crate::connection::cipher::Cipher;

pub(super) struct Ctr {
    key: EncryptingKey,
    outbound: Keystream,
    inbound: Keystream,
}

impl Ctr {
    pub(super) fn new(key: &Key, outbound_iv: [u8; BLOCK], inbound_iv: [u8; BLOCK]) -> Self {
        let algorithm = match key {
            Key::Aes128(_) => &AES_128,
            Key::Aes256(_) => &AES_256,
        };
        Self {
            key: UnboundCipherKey::new(algorithm, key.bytes())
                .and_then(EncryptingKey::ctr)
                .expect("the sizes match"),
            outbound: Keystream::new(outbound_iv),
            inbound: Keystream::new(inbound_iv),
        }
    }
}

impl Cipher for Ctr {
    fn encrypt(
        &mut self,
        plaintext: Bytes,
        emit: &mut dyn FnMut(Bytes),
    ) -> Result<(), SecurityError> {
        let mut text = BytesMut::from(plaintext);
        self.outbound.apply(&self.key, &mut text);
        emit(text.freeze());
        Ok(())
    }

    fn decrypt(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, SecurityError> {
        if input.is_empty() {
            return Ok(None);
        }
        self.inbound.apply(&self.key, input);
        Ok(Some(input.split().freeze()))
    }
}

/// A position in a keystream. The library works in place only from the start of a block.
struct Keystream {
    counter: u128,
    /// How much of the counter's block has been used.
    offset: usize,
}

impl Keystream {
    fn new(iv: [u8; BLOCK]) -> Self {
        Self {
            counter: u128::from_be_bytes(iv),
            offset: 0,
        }
    }

    fn apply(&mut self, key: &EncryptingKey, data: &mut [u8]) {
        let (head, aligned) = data.split_at_mut(data.len().min((BLOCK - self.offset) % BLOCK));
        if !head.is_empty() {
            let mut block = [0; BLOCK];
            let (start, end) = (self.offset, self.offset + head.len());
            block[start..end].copy_from_slice(head);
            self.apply_from_block_start(key, &mut block[..end]);
            head.copy_from_slice(&block[start..end]);
        }
        if !aligned.is_empty() {
            self.apply_from_block_start(key, aligned);
        }
    }

    fn apply_from_block_start(&mut self, key: &EncryptingKey, data: &mut [u8]) {
        let context = EncryptionContext::Iv128(self.counter.to_be_bytes().into());
        key.less_safe_encrypt(data, context)
            .expect("CTR takes any length");
        self.counter = self.counter.wrapping_add((data.len() / BLOCK) as u128);
        self.offset = data.len() % BLOCK;
    }
}

const BLOCK: usize = 16;
