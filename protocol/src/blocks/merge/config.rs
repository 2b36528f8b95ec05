/// The settings of a [`Merger`](super::Merger). Its limits hold across all applications, and each is
/// a [`Budget`](crate::disks::Budget): one application gets half at most.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MergeConfig {
    pub(super) min_chunk_size: u64,
    pub(super) io_error_threshold: u32,
    pub(super) max_buffered_bytes: usize,
    pub(super) max_open_partitions: usize,
    pub(super) max_bookkeeping_bytes: usize,
}

impl MergeConfig {
    /// A chunk ends with the block that takes it to this size. The default is Spark's 2 MiB.
    #[must_use]
    pub fn min_chunk_size(mut self, bytes: u64) -> Self {
        self.min_chunk_size = bytes;
        self
    }

    /// A partition takes no more blocks after more failed writes than this. The default is Spark's 4.
    #[must_use]
    pub fn io_error_threshold(mut self, count: u32) -> Self {
        self.io_error_threshold = count;
        self
    }

    /// The memory for blocks that are arriving or not yet written. The default is 64 MiB.
    ///
    /// Writing starts at an eighth of it. Once an application has used half of its share, its
    /// answers wait for the disk, which slows its pushers down. A block that does not fit, or is larger than a quarter, is refused.
    #[must_use]
    pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
        self.max_buffered_bytes = bytes;
        self
    }

    /// How many partitions may have blocks and not be finalized. Each takes about 600 bytes and no
    /// descriptor. The default is 200,000.
    #[must_use]
    pub fn max_open_partitions(mut self, count: usize) -> Self {
        self.max_open_partitions = count;
        self
    }

    /// The memory for remembering which maps each open partition has, at about 4 bytes a block, and
    /// the shuffles that are open, at 128 bytes each. The default is 128 MiB.
    #[must_use]
    pub fn max_bookkeeping_bytes(mut self, bytes: usize) -> Self {
        self.max_bookkeeping_bytes = bytes;
        self
    }
}

impl Default for MergeConfig {
    fn default() -> Self {
        Self {
            min_chunk_size: 2 << 20,
            io_error_threshold: 4,
            max_buffered_bytes: 64 << 20,
            max_open_partitions: 200_000,
            max_bookkeeping_bytes: 128 << 20,
        }
    }
}
