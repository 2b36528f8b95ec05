//! SASL encryption (RFC 2831, 2.4) with two-key 3DES in CBC mode, the cipher that Spark's client
//! picks. The stream is cut into records, and chaining continues from one to the next.
//!
//! ```text
//! record = length:i64  encrypted(plaintext  padding[1..=8]  mac[10])  version:u16  sequence:u32
//! ```

use std::mem;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use cbc::cipher::{Array, BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use des::TdesEde2;
use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use zeroize::Zeroizing;

use super::digest::DirectionKeys;
use crate::connection::cipher::Cipher;
use crate::connection::{SecurityError, SecurityErrorKind};

pub(super) struct TripleDes {
    outbound: Direction<cbc::Encryptor<TdesEde2>>,
    inbound: Direction<cbc::Decryptor<TdesEde2>>,
    /// As much of the next record as has come.
    partial: BytesMut,
}

impl TripleDes {
    pub(super) fn new(outbound: &DirectionKeys, inbound: &DirectionKeys) -> Self {
        Self {
            outbound: Direction::new(outbound),
            inbound: Direction::new(inbound),
            partial: BytesMut::new(),
        }
    }

    fn seal(&mut self, plaintext: &[u8]) -> Bytes {
        let padding = BLOCK - (plaintext.len() + MAC) % BLOCK;
        let len = LENGTH + plaintext.len() + padding + MAC + TRAILER;
        let mac = self.outbound.mac(plaintext).finalize().into_bytes();
        let mut record = BytesMut::with_capacity(len);
        record.put_u64(len as u64);
        record.put_slice(plaintext);
        record.put_bytes(padding as u8, padding);
        record.put_slice(&mac[..MAC]);
        let (blocks, _) = Array::slice_as_chunks_mut(&mut record[LENGTH..]);
        self.outbound.cbc.encrypt_blocks(blocks);
        record.put_slice(&self.outbound.advance());
        record.freeze()
    }

    /// Takes a whole record, whose length [`record_len`] has accepted.
    fn open(&mut self, mut record: BytesMut) -> Result<Bytes, SecurityError> {
        record.advance(LENGTH);
        let trailer = record.split_off(record.len() - TRAILER);
        let (blocks, _) = Array::slice_as_chunks_mut(&mut record);
        self.inbound.cbc.decrypt_blocks(blocks);
        let mac = record.split_off(record.len() - MAC);
        let padding_len = record[record.len() - 1];
        let padding = record.split_off(record.len().saturating_sub(padding_len.into()));

        // Bad padding and a bad MAC get one error, after the same work, to give no padding oracle.
        let is_padded = (1..=BLOCK).contains(&padding.len())
            && padding
                .iter()
                .all(|&byte| usize::from(byte) == padding.len());
        let is_signed = self
            .inbound
            .mac(&record)
            .verify_truncated_left(&mac)
            .is_ok();
        if trailer != self.inbound.advance()[..] {
            return Err(corrupt("it is out of sequence"));
        }
        match is_padded && is_signed {
            true => Ok(record.freeze()),
            false => Err(corrupt("it fails its integrity check")),
        }
    }
}

impl Cipher for TripleDes {
    fn encrypt(
        &mut self,
        plaintext: Bytes,
        emit: &mut dyn FnMut(Bytes),
    ) -> Result<(), SecurityError> {
        for piece in plaintext.chunks(MAX_SENT) {
            emit(self.seal(piece));
        }
        Ok(())
    }

    fn decrypt(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, SecurityError> {
        loop {
            let wanted = self.partial.first_chunk().map_or(Ok(LENGTH), record_len)?;
            if self.partial.len() == wanted {
                let record = mem::take(&mut self.partial);
                return self.open(record).map(Some);
            }
            if input.is_empty() {
                return Ok(None);
            }
            let missing = wanted - self.partial.len();
            self.partial.put(input.take(missing));
        }
    }

    fn is_mid_record(&self) -> bool {
        !self.partial.is_empty()
    }

    fn partial_record_len(&self) -> usize {
        self.partial.len()
    }

    fn is_sasl(&self) -> bool {
        true
    }
}

struct Direction<Cbc> {
    cbc: Cbc,
    hmac: Hmac<Md5>,
    sequence: u32,
}

impl<Cbc: KeyIvInit> Direction<Cbc> {
    fn new(keys: &DirectionKeys) -> Self {
        // DES takes seven bits from each byte of its key, and ignores the lowest.
        let bits = u128::from_be_bytes(*keys.sealing);
        let key: [u8; 16] = std::array::from_fn(|i| (bits >> (120 - 7 * i)) as u8);
        Self {
            cbc: Cbc::new_from_slices(&*Zeroizing::new(key), &keys.sealing[BLOCK..])
                .expect("the sizes match"),
            hmac: Hmac::new_from_slice(&*keys.signing).expect("HMAC takes a key of any size"),
            sequence: 0,
        }
    }

    fn mac(&self, plaintext: &[u8]) -> Hmac<Md5> {
        (self.hmac.clone())
            .chain_update(self.sequence.to_be_bytes())
            .chain_update(plaintext)
    }

    /// Steps over a record, and gives its trailer. The sequence number wraps, as Java's does.
    fn advance(&mut self) -> [u8; TRAILER] {
        let [a, b, c, d] = self.sequence.to_be_bytes();
        self.sequence = self.sequence.wrapping_add(1);
        [0, 1, a, b, c, d]
    }
}

fn record_len(length: &[u8; LENGTH]) -> Result<usize, SecurityError> {
    let len = usize::try_from(u64::from_be_bytes(*length)).unwrap_or(usize::MAX);
    match len.checked_sub(LENGTH + TRAILER) {
        Some(encrypted) if encrypted > MAX_RECEIVED + MAC + BLOCK => Err(corrupt(
            "its length is over 16 MiB: check the peer's spark.network.sasl.maxEncryptedBlockSize",
        )),
        Some(encrypted) if encrypted > MAC && encrypted % BLOCK == 0 => Ok(len),
        _ => Err(corrupt("its length is impossible")),
    }
}

fn corrupt(cause: &str) -> SecurityError {
    let message = format!("cannot decrypt a SASL record: {cause}");
    SecurityError::new(SecurityErrorKind::Integrity, message)
}

const LENGTH: usize = 8;
const BLOCK: usize = 8;
const MAC: usize = 10;
/// The version and the sequence number.
const TRAILER: usize = 6;
/// The most plaintext in a record of ours: well within the 64 KiB that Spark announces.
const MAX_SENT: usize = 32 * 1024;
/// The most plaintext in a peer's record, which is held until its MAC has come. Spark sends 64 KiB
/// unless it is set to send more; this is the largest buffer that DIGEST-MD5 can announce.
const MAX_RECEIVED: usize = 16 * 1024 * 1024;
