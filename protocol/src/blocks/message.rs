use bytes::{BufMut, Bytes};

use super::BlockDecodeError;
use super::field::Field;
use crate::wire::{FieldError, Reader};

/// Derives the enum and its codec from one table: a message is its type byte, then its fields.
macro_rules! block_messages {
    ($(
        $(#[$doc:meta])*
        $id:literal => $name:ident $(if $feature:literal)? {
            $($(#[$field_attr:meta])* $field:ident: $type:ty,)*
        }
    )*) => {
        /// Spark's `BlockTransferMessage`: the body of an RPC or of its answer, unless noted.
        ///
        /// With the `serde` feature it serializes with its name as `type`, Spark's field names,
        /// and bytes in hex.
        ///
        /// ```
        /// use flintwire_protocol::blocks::BlockMessage;
        ///
        /// let message = BlockMessage::BlocksRemoved { num_removed_blocks: 3 };
        /// assert_eq!(message.to_bytes(), b"\x08\0\0\0\x03"[..]);
        /// assert_eq!(BlockMessage::decode(&message.to_bytes()), Ok(message));
        /// ```
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[cfg_attr(feature = "serde", serde(tag = "type", rename_all_fields = "camelCase"))]
        #[non_exhaustive]
        pub enum BlockMessage {$(
            $(#[$doc])*
            $(#[cfg(feature = $feature)])?
            $name { $($(#[$field_attr])* $field: $type,)* },
        )*}

        impl BlockMessage {
            /// Reads a message. Bytes after its last field are ignored, as they are by Spark.
            pub fn decode(body: &[u8]) -> Result<Self, BlockDecodeError> {
                let (id, fields) = body.split_first().ok_or(BlockDecodeError::Empty)?;
                let r = &mut Reader::new(fields);
                match id {
                    $($(#[cfg(feature = $feature)])? $id => Ok(Self::$name {$(
                        $field: Field::read(r, stringify!($field))
                            .map_err(|e| BlockDecodeError::Malformed(stringify!($name), e))?,
                    )*}),)*
                    _ => Err(BlockDecodeError::UnknownType(*id)),
                }
            }

            /// The message as a body.
            pub fn to_bytes(&self) -> Bytes {
                let mut out = Vec::with_capacity(64);
                match self {$(
                    $(#[cfg(feature = $feature)])?
                    Self::$name { $($field),* } => {
                        out.put_u8($id);
                        $($field.write(&mut out);)*
                    }
                )*}
                out.into()
            }

            /// The [`name`](Self::name) of the message in `body`, from its first byte alone.
            pub fn name_of(body: &[u8]) -> Result<&'static str, BlockDecodeError> {
                match body.first().ok_or(BlockDecodeError::Empty)? {
                    $($(#[cfg(feature = $feature)])? $id => Ok(stringify!($name)),)*
                    id => Err(BlockDecodeError::UnknownType(*id)),
                }
            }

            /// The name of its class in Spark.
            pub fn name(&self) -> &'static str {
                match self {$(
                    $(#[cfg(feature = $feature)])?
                    Self::$name { .. } => stringify!($name),
                )*}
            }
        }
    };
}

// Types 4 and 5 belonged to Mesos, and Spark no longer decodes them.
block_messages! {
    /// Opens a stream with one chunk for each named block. Answered by `StreamHandle`.
    0 => OpenBlocks {
        /// The application.
        app_id: String,
        /// The executor that wrote the blocks.
        exec_id: String,
        /// The blocks' names.
        block_ids: Vec<String>,
    }
    /// Stores a block on an executor. Answered by an empty body.
    1 => UploadBlock {
        /// The application.
        app_id: String,
        /// The executor that is to hold the block.
        exec_id: String,
        /// The block's name.
        block_id: String,
        /// Its storage level and class tag, serialized by Java.
        #[cfg_attr(feature = "serde", serde(with = "hex"))]
        metadata: Bytes,
        /// Its content.
        #[cfg_attr(feature = "serde", serde(with = "hex"))]
        block_data: Bytes,
    }
    /// Tells a shuffle service where an executor keeps its files. Answered by an empty body.
    2 => RegisterExecutor {
        /// The application.
        app_id: String,
        /// The executor.
        exec_id: String,
        /// Its directories.
        local_dirs: Vec<String>,
        /// How many subdirectories each has.
        sub_dirs_per_local_dir: i32,
        /// The class that writes its shuffles.
        shuffle_manager: String,
    }
    /// Names a stream that was opened.
    3 => StreamHandle {
        /// The stream.
        stream_id: i64,
        /// How many chunks it has.
        num_chunks: i32,
    }
    /// The `meta` of an upload whose data is a block for an executor to store.
    6 => UploadBlockStream {
        /// The block's name.
        block_id: String,
        /// Its storage level and class tag, serialized by Java.
        #[cfg_attr(feature = "serde", serde(with = "hex"))]
        metadata: Bytes,
    }
    /// Deletes files. Answered by `BlocksRemoved`.
    7 => RemoveBlocks {
        /// The application.
        app_id: String,
        /// The executor that wrote the blocks.
        exec_id: String,
        /// The names of the files, such as `shuffle_0_0_0.data`.
        block_ids: Vec<String>,
    }
    /// Says what `RemoveBlocks` did.
    8 => BlocksRemoved {
        /// How many files were deleted.
        num_removed_blocks: i32,
    }
    /// Opens a stream of shuffle blocks. Answered by `StreamHandle`.
    9 => FetchShuffleBlocks {
        /// The application.
        app_id: String,
        /// The executor that wrote the blocks.
        exec_id: String,
        /// The shuffle.
        shuffle_id: i32,
        /// The map outputs.
        map_ids: Vec<i64>,
        /// For each of them, the partitions wanted.
        reduce_ids: Vec<Vec<i32>>,
        /// Whether each list is instead `[start, end)`, and makes a single chunk.
        batch_fetch_enabled: bool,
    }
    /// Asks where executors keep their files. Answered by `LocalDirsForExecutors`.
    10 => GetLocalDirsForExecutors {
        /// The application.
        app_id: String,
        /// The executors.
        exec_ids: Vec<String>,
    }
    /// Says where executors keep their files.
    11 => LocalDirsForExecutors {
        /// The executors.
        exec_ids: Vec<String>,
        /// How many directories each has.
        num_local_dirs_by_exec: Vec<i32>,
        /// Their directories, end to end.
        all_local_dirs: Vec<String>,
    }
    /// The `meta` of an upload whose data is a block to merge. Answered by
    /// `BlockPushReturnCode`.
    12 => PushBlockStream {
        /// The application.
        app_id: String,
        /// The application's attempt, or -1.
        app_attempt_id: i32,
        /// The shuffle.
        shuffle_id: i32,
        /// Which attempt at merging that shuffle.
        shuffle_merge_id: i32,
        /// The map partition that wrote the block.
        map_index: i32,
        /// The partition to merge it into.
        reduce_id: i32,
        /// Its position among the blocks pushed together.
        index: i32,
    }
    /// Ends the merging of a shuffle. Answered by `MergeStatuses`.
    13 => FinalizeShuffleMerge {
        /// The application.
        app_id: String,
        /// The application's attempt, or -1.
        app_attempt_id: i32,
        /// The shuffle.
        shuffle_id: i32,
        /// Which attempt at merging that shuffle.
        shuffle_merge_id: i32,
    }
    /// Says what was merged. Without the `bitmaps` feature, its type counts as unknown.
    14 => MergeStatuses if "bitmaps" {
        /// The shuffle.
        shuffle_id: i32,
        /// Which attempt at merging that shuffle.
        shuffle_merge_id: i32,
        /// For each partition, the maps that it holds.
        bitmaps: Vec<super::Bitmap>,
        /// The partitions.
        reduce_ids: Vec<i32>,
        /// Their sizes in bytes.
        sizes: Vec<i64>,
    }
    /// Opens a stream of chunks of merged partitions. Answered by `StreamHandle`.
    15 => FetchShuffleBlockChunks {
        /// The application.
        app_id: String,
        /// Always `shuffle-push-merger`.
        exec_id: String,
        /// The shuffle.
        shuffle_id: i32,
        /// Which attempt at merging that shuffle.
        shuffle_merge_id: i32,
        /// The partitions.
        reduce_ids: Vec<i32>,
        /// For each of them, the chunks wanted.
        chunk_ids: Vec<Vec<i32>>,
    }
    /// Asks why a block could not be read. Answered by `CorruptionCause`.
    16 => DiagnoseCorruption {
        /// The application.
        app_id: String,
        /// The executor that wrote the blocks.
        exec_id: String,
        /// The shuffle.
        shuffle_id: i32,
        /// The map output.
        map_id: i64,
        /// The partition.
        reduce_id: i32,
        /// The checksum of the bytes that the reader received.
        checksum: i64,
        /// `ADLER32`, `CRC32` or `CRC32C`.
        algorithm: String,
    }
    /// Says why a block could not be read.
    17 => CorruptionCause {
        /// The finding.
        cause: Corruption,
    }
    /// Says what became of a pushed block.
    18 => BlockPushReturnCode {
        /// 0 merged, 1 too late, 2 collision, 3 stale merge, 4 stale attempt.
        return_code: u8,
        /// The block's name, unless it was merged.
        failure_block_id: String,
    }
    /// Deletes a shuffle's merged files. Sent one-way.
    19 => RemoveShuffleMerge {
        /// The application.
        app_id: String,
        /// The application's attempt, or -1.
        app_attempt_id: i32,
        /// The shuffle.
        shuffle_id: i32,
        /// Which attempt at merging that shuffle, or -1 for the current one.
        shuffle_merge_id: i32,
    }
}

/// What a shuffle service found when it checked a block that a reader could not use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "SCREAMING_SNAKE_CASE"))]
#[non_exhaustive]
pub enum Corruption {
    /// The bytes on disk are not those that were written.
    DiskIssue = 0,
    /// The bytes on disk are sound, but the reader received others.
    NetworkIssue = 1,
    /// The block or its checksum could not be read.
    UnknownIssue = 2,
    /// The reader received what was written.
    ChecksumVerifyPass = 3,
    /// The service does not know the algorithm.
    UnsupportedChecksumAlgorithm = 4,
}

impl Field for Corruption {
    const MIN_LEN: usize = 1;

    fn read(r: &mut Reader<'_>, field: &'static str) -> Result<Self, FieldError> {
        match u8::read(r, field)? {
            0 => Ok(Self::DiskIssue),
            1 => Ok(Self::NetworkIssue),
            2 => Ok(Self::UnknownIssue),
            3 => Ok(Self::ChecksumVerifyPass),
            4 => Ok(Self::UnsupportedChecksumAlgorithm),
            value => Err(FieldError::OutOfRange {
                field,
                value: value.into(),
            }),
        }
    }

    fn write(&self, out: &mut impl BufMut) {
        out.put_u8(*self as u8);
    }
}
