use roaring::{MultiOps, RoaringBitmap};

use super::ShuffleMergeId;
use crate::blocks::{Bitmap, BlockDecodeError};

/// The merge id at which each shuffle of an application was finalized or removed.
///
/// An application can run millions of shuffles, and a late push to any of them must be refused.
/// Spark numbers them in sequence, and their merge ids are small, so this holds a bitmap of shuffle
/// ids for each bit of the merge id. A run of shuffles takes four bytes, and any other a few bits.
///
/// ```
/// use flintwire_protocol::blocks::merge::{FinalizedShuffles, ShuffleMergeId};
///
/// let mut finalized = FinalizedShuffles::default();
/// (0..1000).for_each(|shuffle_id| finalized.insert(ShuffleMergeId::new(shuffle_id, 0)));
/// assert_eq!([finalized.get(999), finalized.get(1000)], [Some(0), None]);
/// assert!(finalized.to_bytes().len() < 20);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FinalizedShuffles {
    /// The shuffles whose merge id, plus one, has each bit set, lowest bit first.
    bits: Vec<RoaringBitmap>,
}

impl FinalizedShuffles {
    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Stores keep this, so it must never change.
    pub fn decode(bytes: &[u8]) -> Result<Self, BlockDecodeError> {
        let bitmaps = Bitmap::decode_all(bytes)?.into_iter().take(32);
        let bits = bitmaps.map(|bitmap| bitmap.0).collect();
        Ok(Self { bits })
    }

    /// Its RoaringBitmaps, end to end.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for bitmap in &self.bits {
            (bitmap.serialize_into(&mut bytes)).expect("writing to a Vec cannot fail");
        }
        bytes
    }

    /// The merge id of a shuffle.
    pub fn get(&self, shuffle_id: i32) -> Option<i32> {
        let bits = self.bits.iter().rev();
        let bits = bits.map(|bitmap| u32::from(bitmap.contains(shuffle_id.cast_unsigned())));
        let stored = bits.fold(0, |stored, bit| stored << 1 | bit);
        stored.checked_sub(1)?.try_into().ok()
    }

    /// Each shuffle with its merge id, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = ShuffleMergeId> {
        let shuffle_ids = self.bits.iter().union().into_iter().map(u32::cast_signed);
        shuffle_ids.filter_map(|id| Some(ShuffleMergeId::new(id, self.get(id)?)))
    }

    /// Sets the merge id of a shuffle. A merge id of -1 clears it.
    pub fn insert(&mut self, merge: ShuffleMergeId) {
        let stored = merge.merge_id.cast_unsigned().wrapping_add(1);
        let len = (u32::BITS - stored.leading_zeros()) as usize;
        (self.bits).resize_with(len.max(self.bits.len()), RoaringBitmap::new);
        for (bit, bitmap) in self.bits.iter_mut().enumerate() {
            let has_changed = match stored >> bit & 1 {
                1 => bitmap.insert(merge.shuffle_id.cast_unsigned()),
                _ => bitmap.remove(merge.shuffle_id.cast_unsigned()),
            };
            if has_changed {
                bitmap.optimize();
            }
        }
    }

    /// An estimate of the memory that it takes.
    pub fn memory(&self) -> usize {
        let containers = |bitmap: &RoaringBitmap| bitmap.statistics().n_containers as usize;
        let bytes = |bitmap: &RoaringBitmap| bitmap.serialized_size() + 64 * containers(bitmap);
        self.bits.iter().map(bytes).sum()
    }
}
