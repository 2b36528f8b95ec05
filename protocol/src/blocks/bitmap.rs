use std::iter;
use std::ops::RangeInclusive;

use bytes::BufMut;
use roaring::RoaringBitmap;

use super::BlockDecodeError;
use super::field::Field;
use crate::wire::{FieldError, Reader};

/// A set of map indexes, sent as a RoaringBitmap in its portable format.
///
/// With `serde` it serializes as its [`runs`](Self::runs), each a pair of first and last member,
/// since a few bytes can stand for billions of members.
///
/// ```
/// use flintwire_protocol::blocks::Bitmap;
///
/// let maps: Bitmap = [0, 1, 2, 7].into_iter().collect();
/// assert!(maps.runs().eq([0..=2, 7..=7]));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bitmap(pub(super) RoaringBitmap);

impl Bitmap {
    /// Reads bitmaps that lie end to end, as those of a merged partition's chunks do.
    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, BlockDecodeError> {
        let r = &mut Reader::new(bytes);
        iter::from_fn(|| (!r.rest().is_empty()).then(|| Self::read(r, "bitmaps")))
            .collect::<Result<_, _>>()
            .map_err(|error| BlockDecodeError::Malformed("MergedBlockMeta", error))
    }

    /// The members, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter()
    }

    /// The runs of consecutive members, in ascending order.
    pub fn runs(&self) -> impl Iterator<Item = RangeInclusive<u32>> {
        let mut members = self.0.iter();
        iter::from_fn(move || members.next_range())
    }
}

impl FromIterator<u32> for Bitmap {
    fn from_iter<I: IntoIterator<Item = u32>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

impl Field for Bitmap {
    const MIN_LEN: usize = 8;

    fn read(r: &mut Reader<'_>, field: &'static str) -> Result<Self, FieldError> {
        let mut rest = r.rest();
        let bitmap = RoaringBitmap::deserialize_from(&mut rest)
            .map_err(|_| FieldError::BadBitmap { field })?;
        r.take(r.rest().len() - rest.len(), field)?;
        Ok(Self(bitmap))
    }

    fn write(&self, out: &mut impl BufMut) {
        self.0
            .serialize_into(out.writer())
            .expect("like every `put`, this needs a buffer that has room or can grow");
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Bitmap {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.runs().map(RangeInclusive::into_inner))
    }
}
