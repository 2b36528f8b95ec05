//! `AES/GCM/NoPadding`: the stream is cut into records, each with a key of its own, and a record
//! into segments, each with a tag.
//!
//! ```text
//! record  = length:i64  header_size:u8  salt[key size]  nonce_prefix[7]  segment*
//! segment = ciphertext[32752, or less in the last]  tag[16]
//! ```
//!
//! The format has no sequence number, and Spark's salts are random. Ours count up from a value that
//! both ends derive. Spark cannot tell the difference, and a flintwire peer notices a record that
//! has been dropped, repeated or moved.

use std::mem;

use aws_lc_rs::aead::{Aad, LessSafeKey, Nonce, Tag};
use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::keys::Key;
use crate::connection::cipher::{COPY_BELOW, Cipher};
use crate::connection::{SecurityError, SecurityErrorKind};

pub(super) struct Gcm {
    key: Key,
    own_salts: Salts,
    peer_salts: Salts,
    inbound: Option<Record>,
    /// The start of a header or segment that the last input ended in.
    partial: BytesMut,
}

impl Gcm {
    pub(super) fn new(key: Key, own_salts: Salts, peer_salts: Salts) -> Self {
        Self {
            key,
            own_salts,
            peer_salts,
            inbound: None,
            partial: BytesMut::new(),
        }
    }

    fn header_len(&self) -> usize {
        PREAMBLE + self.key.bytes().len() + NONCE_PREFIX
    }

    fn read_header(&mut self, input: &mut BytesMut) -> Result<Option<Record>, SecurityError> {
        let header_len = self.header_len();
        let header = gather(&mut self.partial, input, header_len);
        // Judged before it is whole: a peer with another cipher may never send that much.
        let Some(preamble) = header.as_ref().unwrap_or(&self.partial).first_chunk() else {
            return Ok(None);
        };
        let segments_len = segments_len(preamble, header_len)?;
        // Spark sends a record without segments for an empty file. Having no tag, it is anyone's.
        let Some(header) = header.filter(|_| segments_len > 0) else {
            return Ok(None);
        };
        let salt = &header[PREAMBLE..];
        if self.own_salts.contains(salt)
            || (self.peer_salts.contains(salt) && !self.peer_salts.advance().starts_with(salt))
        {
            return Err(corrupt("it is out of sequence"));
        }
        Ok(Some(Record::new(&self.key, &header, segments_len)))
    }
}

impl Cipher for Gcm {
    fn encrypt(
        &mut self,
        plaintext: Bytes,
        emit: &mut dyn FnMut(Bytes),
    ) -> Result<(), SecurityError> {
        let mut text = BytesMut::from(plaintext);
        let header_len = self.header_len();
        let tags_len = text.len().div_ceil(SEGMENT - TAG) * TAG;
        let segments_len = text.len() + tags_len;

        // One buffer holds the small parts: the header, the tags, and a short last segment.
        let short_len = Some(text.len() % (SEGMENT - TAG)).filter(|&len| len < COPY_BELOW);
        let mut small = BytesMut::with_capacity(header_len + tags_len + short_len.unwrap_or(0));
        small.put_u64((header_len + segments_len) as u64);
        small.put_u8((header_len - LENGTH) as u8);
        small.put_slice(&self.own_salts.advance()[..header_len - PREAMBLE]);

        let mut record = Record::new(&self.key, &small, segments_len as u64);
        while record.left > 0 {
            let mut segment = text.split_to(record.segment_len() - TAG);
            let tag = record.seal(&mut segment);
            if segment.len() < COPY_BELOW {
                small.put(segment);
            } else {
                emit(small.split().freeze());
                emit(segment.freeze());
            }
            small.put_slice(tag.as_ref());
        }
        emit(small.freeze());
        Ok(())
    }

    fn decrypt(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, SecurityError> {
        while !input.is_empty() {
            let Some(record) = &mut self.inbound else {
                self.inbound = self.read_header(input)?;
                continue;
            };
            if let Some(segment) = gather(&mut self.partial, input, record.segment_len()) {
                let plaintext = record.open(segment)?;
                self.inbound.take_if(|record| record.left == 0);
                return Ok(Some(plaintext));
            }
        }
        Ok(None)
    }

    fn is_mid_record(&self) -> bool {
        self.inbound.is_some() || !self.partial.is_empty()
    }
}

/// The next salt and nonce prefix of one direction: a counter, then bytes that mark the sequence.
/// A 128-bit key uses only the start.
pub(super) struct Salts(pub(super) [u8; 32 + NONCE_PREFIX]);

impl Salts {
    fn advance(&mut self) -> [u8; 32 + NONCE_PREFIX] {
        let salt = self.0;
        (&mut self.0[..]).put_u64((&salt[..]).get_u64().wrapping_add(1));
        salt
    }

    fn contains(&self, salt: &[u8]) -> bool {
        self.0[size_of::<u64>()..].starts_with(&salt[size_of::<u64>()..])
    }
}

/// The segments of one record that are still to be sealed or opened.
struct Record {
    key: LessSafeKey,
    nonce_prefix: [u8; NONCE_PREFIX],
    index: u32,
    /// How many bytes the remaining segments take on the wire.
    left: u64,
}

impl Record {
    fn new(key: &Key, header: &[u8], segments_len: u64) -> Self {
        let (salt, nonce_prefix) = header[PREAMBLE..]
            .split_last_chunk()
            .expect("the header is whole");
        Self {
            key: key.derive(salt, &header[..LENGTH]).gcm(),
            nonce_prefix: *nonce_prefix,
            index: 0,
            left: segments_len,
        }
    }

    fn segment_len(&self) -> usize {
        self.left.min(SEGMENT as u64) as usize
    }

    fn seal(&mut self, segment: &mut [u8]) -> Tag {
        let nonce = self.advance();
        (self.key)
            .seal_in_place_separate_tag(nonce, Aad::empty(), segment)
            .expect("a segment is within the cipher's limit")
    }

    fn open(&mut self, mut segment: BytesMut) -> Result<Bytes, SecurityError> {
        let nonce = self.advance();
        (self.key.open_in_place(nonce, Aad::empty(), &mut segment))
            .map_err(|_| corrupt("a segment fails its integrity check"))?;
        segment.truncate(segment.len() - TAG);
        Ok(segment.freeze())
    }

    /// Steps over a segment, and gives its nonce.
    fn advance(&mut self) -> Nonce {
        self.left -= self.segment_len() as u64;
        let mut nonce = [0; 12];
        let mut fields = &mut nonce[..];
        fields.put_slice(&self.nonce_prefix);
        fields.put_u32(self.index);
        fields.put_u8(u8::from(self.left == 0));
        self.index += 1;
        Nonce::assume_unique_for_key(nonce)
    }
}

/// Checks the start of a header, and gives the size of the segments that follow the header.
fn segments_len(preamble: &[u8; PREAMBLE], header_len: usize) -> Result<u64, SecurityError> {
    let [length @ .., header_size] = *preamble;
    if usize::from(header_size) != header_len - LENGTH {
        return Err(corrupt("its header has the wrong size"));
    }
    u64::from_be_bytes(length)
        .checked_sub(header_len as u64)
        .filter(|&len| len <= MAX_SEGMENTS_LEN)
        .filter(|&len| !(1..=TAG as u64).contains(&(len % SEGMENT as u64)))
        .ok_or_else(|| corrupt("its length is impossible"))
}

/// Takes the next `len` bytes once they have all come. Only what straddles two inputs is copied.
fn gather(partial: &mut BytesMut, input: &mut BytesMut, len: usize) -> Option<BytesMut> {
    if partial.is_empty() && input.len() >= len {
        return Some(input.split_to(len));
    }
    let missing = len - partial.len();
    partial.reserve(missing);
    partial.put(input.take(missing));
    (partial.len() == len).then(|| mem::take(partial))
}

fn corrupt(cause: &str) -> SecurityError {
    let message = format!("cannot decrypt an AES-GCM record: {cause}");
    SecurityError::new(SecurityErrorKind::Integrity, message)
}

const LENGTH: usize = 8;
/// The length and the header's size.
const PREAMBLE: usize = LENGTH + 1;
const NONCE_PREFIX: usize = 7;
const TAG: usize = 16;
/// A full segment on the wire, and so the most that a reader holds back.
const SEGMENT: usize = 32 * 1024;
/// Segments are numbered in 32 bits.
const MAX_SEGMENTS_LEN: u64 = u32::MAX as u64 * SEGMENT as u64;
