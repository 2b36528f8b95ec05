//! Java's `writeUTF`: a 16-bit byte count, then modified UTF-8.

use std::borrow::Cow;

use bytes::BufMut;
use simd_cesu8::mutf8;

use crate::wire::{FieldError, Reader};

#[inline]
pub(crate) fn read<'a>(
    r: &mut Reader<'a>,
    field: &'static str,
) -> Result<Cow<'a, str>, FieldError> {
    read_bytes(r, field).map(decode)
}

/// The same, for [`decode`] to finish.
#[inline]
pub(crate) fn read_bytes<'a>(
    r: &mut Reader<'a>,
    field: &'static str,
) -> Result<&'a [u8], FieldError> {
    let len = u16::from_be_bytes(r.array(field)?);
    r.take(len.into(), field)
}

/// Half a surrogate pair, which a Java string may hold, becomes U+FFFD.
#[inline]
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    mutf8::decode_lossy(bytes)
}

pub(crate) fn write(text: &str, field: &'static str, out: &mut Vec<u8>) -> Result<(), FieldError> {
    let bytes = encode(text);
    out.put_u16(count(bytes.len(), field)?);
    out.put_slice(&bytes);
    Ok(())
}

/// `text` in modified UTF-8.
#[inline]
pub(crate) fn encode(text: &str) -> Cow<'_, [u8]> {
    match is_plain(text.as_bytes()) {
        true => text.as_bytes().into(),
        false => mutf8::encode(text),
    }
}

/// Whether it is ASCII without a zero. With no early exit this is vectorised, and for short text
/// takes a fraction of the time of the general search.
fn is_plain(bytes: &[u8]) -> bool {
    (bytes.iter()).fold(true, |is_plain, byte| is_plain & matches!(byte, 1..=127))
}

/// `len`, if it fits the 16 or 32 bits that `field` has for it.
pub(crate) fn count<T: TryFrom<usize>>(len: usize, field: &'static str) -> Result<T, FieldError> {
    T::try_from(len).map_err(|_| FieldError::OutOfRange {
        field,
        value: len as i64,
    })
}

/// The start of `text`, in at most `max` bytes.
pub(crate) fn clip(text: &str, max: usize) -> &str {
    let mut ends = (0..=max.min(text.len())).rev();
    &text[..ends.find(|&end| text.is_char_boundary(end)).unwrap_or(0)]
}
