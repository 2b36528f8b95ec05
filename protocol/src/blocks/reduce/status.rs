//! The statuses that a driver keeps for a shuffle. Each is `Externalizable`, and a release may add
//! fields at the end, as 4.3 does.

use std::collections::BTreeMap;
use std::fmt;

use super::StatusError;
use crate::Printable;
use crate::blocks::Bitmap;
use crate::blocks::field::Field;
use crate::jvm::{JavaRef, JavaValue, RpcAddress, utf};
use crate::wire::{FieldError, Reader};

/// Where blocks are fetched from: Spark's `BlockManagerId`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    /// The executor that wrote the blocks.
    pub exec_id: String,
    /// Its shuffle service, or else its own block port.
    pub address: RpcAddress,
}

impl Location {
    /// Reads the reply to [`DriverRequest::PieceLocations`](super::DriverRequest::PieceLocations).
    pub fn all_from_reply(reply: &JavaValue) -> Result<Vec<Self>, StatusError> {
        let ids = reply.root().elements();
        let ids = ids.ok_or(StatusError::Expected("a list of BlockManagerIds"))?;
        let read = |id| Ok(Self::read(&mut Reader::new(&external_data(id)?))?);
        ids.take(MAX_LOCATIONS).map(read).collect()
    }

    fn read(r: &mut Reader<'_>) -> Result<Self, FieldError> {
        let exec_id = utf::read(r, "an executor id")?.into_owned();
        let (host, port) = (utf::read(r, "a host")?, r.i32("a port")?);
        let address = RpcAddress::new(&host, in_range(port, "a port")?);
        if bool::read(r, "a topology")? {
            utf::read(r, "a topology")?;
        }
        Ok(Self { exec_id, address })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} (executor {})",
            self.address,
            Printable(&self.exec_id)
        )
    }
}

/// Where one map task's output is, and about how large its blocks are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapStatus {
    location: Location,
    map_id: i64,
    pub(super) sizes: BlockSizes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum BlockSizes {
    /// A size byte for each partition.
    Each(Vec<u8>),
    /// What Spark keeps above 2,000 partitions. It does not say how many there are.
    Averaged {
        empty: Bitmap,
        average: u64,
        huge: BTreeMap<u32, u8>,
    },
}

impl MapStatus {
    /// A status with these block lengths, which it rounds as Spark does.
    pub fn new(location: Location, map_id: i64, lengths: impl IntoIterator<Item = u64>) -> Self {
        let byte = |len| (0..=u8::MAX).find(|&byte| size_of_byte(byte) >= len);
        let bytes = lengths.into_iter().map(|len| byte(len).unwrap_or(u8::MAX));
        Self {
            location,
            map_id,
            sizes: BlockSizes::Each(bytes.collect()),
        }
    }

    /// Where the output is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The id that names its blocks, which is the task attempt's and not the map's index.
    pub fn map_id(&self) -> i64 {
        self.map_id
    }

    /// The estimated length of a block, which is 0 only if the block is empty. It is up to a tenth
    /// too high, or above 2,000 partitions may be the average of the map's blocks.
    pub fn size(&self, partition: u32) -> u64 {
        match &self.sizes {
            BlockSizes::Each(bytes) => bytes
                .get(partition as usize)
                .copied()
                .map_or(0, size_of_byte),
            BlockSizes::Averaged { empty, .. } if empty.0.contains(partition) => 0,
            BlockSizes::Averaged { average, huge, .. } => {
                huge.get(&partition).copied().map_or(*average, size_of_byte)
            }
        }
    }

    pub(super) fn read(class: &str, r: &mut Reader<'_>) -> Result<Self, StatusError> {
        let read_sizes = match class.strip_prefix("org.apache.spark.scheduler.") {
            Some("CompressedMapStatus") => BlockSizes::read_each,
            Some("HighlyCompressedMapStatus") => BlockSizes::read_averaged,
            _ => return Err(StatusError::Expected("one of Spark's own map statuses")),
        };
        let (location, sizes) = (Location::read(r)?, read_sizes(r)?);
        if sizes.min_partitions() > MAX_PARTITIONS {
            return Err(StatusError::Expected("at most 16,777,216 partitions"));
        }
        Ok(Self {
            location,
            sizes,
            map_id: r.i64("a map id")?,
        })
    }
}

impl BlockSizes {
    /// How many partitions there must be at least.
    pub(super) fn min_partitions(&self) -> usize {
        match self {
            Self::Each(bytes) => bytes.len(),
            Self::Averaged { empty, huge, .. } => {
                let last = empty.0.max().max(huge.keys().next_back().copied());
                last.map_or(0, |last| (last as usize).saturating_add(1))
            }
        }
    }

    fn read_each(r: &mut Reader<'_>) -> Result<Self, FieldError> {
        Ok(Self::Each(r.bytes("the block sizes")?.to_vec()))
    }

    fn read_averaged(r: &mut Reader<'_>) -> Result<Self, FieldError> {
        let empty = Bitmap::read(r, "the empty blocks")?;
        let average = in_range(r.i64("the average size")?, "the average size")?;
        let mut huge = BTreeMap::new();
        for _ in 0..r.count(5, "the huge blocks")? {
            let partition = in_range(r.i32("a partition")?, "a partition")?;
            huge.insert(partition, u8::read(r, "a size")?);
        }
        Ok(Self::Averaged {
            empty,
            average,
            huge,
        })
    }
}

/// Where the merged part of one partition is, and which maps are in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MergeStatus {
    /// The service that merged it.
    pub location: Location,
    /// Which attempt at merging the shuffle it was.
    pub merge_id: i32,
    /// The indexes of the maps.
    pub maps: Bitmap,
    /// Its exact length.
    pub size: u64,
}

impl MergeStatus {
    pub(super) fn read(class: &str, r: &mut Reader<'_>) -> Result<Self, StatusError> {
        if class != "org.apache.spark.scheduler.MergeStatus" {
            return Err(StatusError::Expected("a MergeStatus"));
        }
        Ok(Self {
            location: Location::read(r)?,
            merge_id: r.i32("a merge id")?,
            maps: Bitmap::read(r, "the merged maps")?,
            size: in_range(r.i64("a merged size")?, "a merged size")?,
        })
    }
}

/// What an object's `writeExternal` wrote, which a JVM cuts into blocks of 1 KiB.
pub(super) fn external_data(object: JavaRef<'_>) -> Result<Vec<u8>, StatusError> {
    // An array can be referred to many times, so it must not pass for a block.
    let blocks = object.custom_data();
    let blocks = blocks.map(|block| block.as_bytes().filter(|_| block.class_name().is_none()));
    let blocks = blocks.collect::<Option<Vec<_>>>();
    Ok(blocks.ok_or(StatusError::Expected("only bytes"))?.concat())
}

/// Spark keeps a size as its logarithm to the base 1.1.
pub(super) fn size_of_byte(byte: u8) -> u64 {
    const SIZES: [u64; 256] = {
        let (mut sizes, mut size, mut byte) = ([0; 256], 1.0, 1);
        while byte < sizes.len() {
            size *= 1.1;
            sizes[byte] = size as u64;
            byte += 1;
        }
        sizes
    };
    SIZES[usize::from(byte)]
}

fn in_range<T: TryFrom<i64>>(value: impl Into<i64>, field: &'static str) -> Result<T, FieldError> {
    let value = value.into();
    T::try_from(value).map_err(|_| FieldError::OutOfRange { field, value })
}

/// The most that Spark's serialized shuffle can write. It bounds what is sized by partition.
pub(super) const MAX_PARTITIONS: usize = 1 << 24;
/// Every executor may have a piece of a broadcast, and a few are enough to try.
const MAX_LOCATIONS: usize = 16;
