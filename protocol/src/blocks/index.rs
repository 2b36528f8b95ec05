use std::ops::Range;

use bytes::Bytes;

use super::IndexError;

/// The content of an index file: where each partition lies in its data file.
///
/// ```
/// use flintwire_protocol::blocks::ShuffleIndex;
///
/// let file = ShuffleIndex::from_lengths([20, 0, 40]).to_bytes();
/// let index = ShuffleIndex::decode(&file)?;
/// assert_eq!(index.bytes_of(1..3)?, 20..60);
/// # Ok::<(), flintwire_protocol::blocks::IndexError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShuffleIndex {
    /// Never empty, and never descending.
    offsets: Box<[u64]>,
}

impl ShuffleIndex {
    /// The index of partitions with these lengths in bytes.
    pub fn from_lengths(lengths: impl IntoIterator<Item = u64>) -> Self {
        let ends = lengths.into_iter().scan(0u64, |end, length| {
            *end = end.saturating_add(length);
            Some(*end)
        });
        Self {
            offsets: [0].into_iter().chain(ends).collect(),
        }
    }

    /// Reads an index file.
    pub fn decode(file: &[u8]) -> Result<Self, IndexError> {
        let (words @ [_, ..], []) = file.as_chunks() else {
            return Err(IndexError::Length(file.len()));
        };
        let offsets: Box<[u64]> = words.iter().copied().map(u64::from_be_bytes).collect();
        let mut previous = 0;
        for (position, &offset) in offsets.iter().enumerate() {
            if !(previous..=i64::MAX as u64).contains(&offset) {
                return Err(IndexError::Unordered(position));
            }
            previous = offset;
        }
        Ok(Self { offsets })
    }

    /// The index as a file.
    pub fn to_bytes(&self) -> Bytes {
        self.offsets
            .iter()
            .flat_map(|offset| offset.to_be_bytes())
            .collect()
    }

    /// How many partitions there are.
    pub fn partitions(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The bytes of the data file that hold these partitions.
    pub fn bytes_of(&self, partitions: Range<i64>) -> Result<Range<u64>, IndexError> {
        let offset = |position| self.offsets.get(usize::try_from(position).ok()?);
        match (offset(partitions.start), offset(partitions.end)) {
            (Some(&start), Some(&end)) if partitions.start <= partitions.end => Ok(start..end),
            _ => Err(IndexError::OutOfBounds {
                wanted: partitions,
                partitions: self.partitions(),
            }),
        }
    }
}
