use crate::blocks::BlockId;

/// One attempt at merging one shuffle. Spark raises the merge id when it reruns a stage whose
/// output may differ.
///
/// ```
/// use flintwire_protocol::blocks::merge::{MergedFile, ShuffleMergeId};
///
/// let merge = ShuffleMergeId::new(1, 0);
/// assert_eq!(merge.chunk(4, 2).to_string(), "shuffleChunk_1_0_4_2");
/// assert_eq!(merge.file_name("app-1", 4, MergedFile::Data), "shuffleMerged_app-1_1_0_4.data");
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShuffleMergeId {
    /// The shuffle.
    pub shuffle_id: i32,
    /// Which attempt at merging it.
    pub merge_id: i32,
}

impl ShuffleMergeId {
    /// Merge `merge_id` of shuffle `shuffle_id`.
    pub const fn new(shuffle_id: i32, merge_id: i32) -> Self {
        Self {
            shuffle_id,
            merge_id,
        }
    }

    /// One chunk of one of its partitions.
    pub const fn chunk(self, reduce_id: i32, chunk_id: i32) -> BlockId {
        BlockId::ShuffleChunk {
            shuffle_id: self.shuffle_id,
            shuffle_merge_id: self.merge_id,
            reduce_id,
            chunk_id,
        }
    }

    /// The name of one of a partition's files.
    pub fn file_name(self, app_id: &str, reduce_id: i32, file: MergedFile) -> String {
        let (shuffle_id, merge_id, extension) = (self.shuffle_id, self.merge_id, file.extension());
        format!("shuffleMerged_{app_id}_{shuffle_id}_{merge_id}_{reduce_id}.{extension}")
    }

    /// The merge that a file belongs to, if it is one of this application's merged files.
    pub fn from_file_name(app_id: &str, file_name: &str) -> Option<Self> {
        let rest = file_name.strip_prefix("shuffleMerged_")?;
        let (ids, extension) = rest.strip_prefix(app_id)?.split_once('.')?;
        let ["", shuffle_id, merge_id, reduce_id] = *Vec::from_iter(ids.splitn(4, '_')) else {
            return None;
        };
        reduce_id.parse::<i32>().ok()?;
        let mut files = MergedFile::ALL.iter();
        files.find(|file| file.extension() == extension)?;
        Some(Self::new(shuffle_id.parse().ok()?, merge_id.parse().ok()?))
    }
}

/// The three files of a merged partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MergedFile {
    /// Whole blocks, end to end.
    Data,
    /// The offsets of the chunks, as a [`ShuffleIndex`](crate::blocks::ShuffleIndex).
    Index,
    /// For each chunk, a [`Bitmap`](crate::blocks::Bitmap) of its maps.
    Meta,
}

impl MergedFile {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Data, Self::Index, Self::Meta];

    fn extension(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Index => "index",
            Self::Meta => "meta",
        }
    }
}

/// The merge that a request is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MergeTarget<'a> {
    /// The application.
    pub app_id: &'a str,
    /// The application's attempt, or -1 if it has none.
    pub attempt: i32,
    /// The shuffle and its merge id.
    pub merge: ShuffleMergeId,
}

impl<'a> MergeTarget<'a> {
    /// `merge`, in one attempt of an application.
    pub const fn new(app_id: &'a str, attempt: i32, merge: ShuffleMergeId) -> Self {
        Self {
            app_id,
            attempt,
            merge,
        }
    }
}
