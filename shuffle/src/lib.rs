//! Apache Spark's external shuffle service and a block client, for any async runtime.
//!
//! Each takes the `Transport` that `flintwire-tokio` or `flintwire-async-std` makes.
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | Fetch, register, push, remove and upload blocks | [`BlockClient`] | |
//! | Read whole partitions of a running application, given its driver | `ShuffleReader` | `reader` |
//! | Serve blocks from a store of your own | `BlockHandler` and `BlockStore` | `handler` |
//! | Serve the files that Spark's executors write | `ShuffleService` and `Admin` | `service` (default) |

#[cfg(feature = "service")]
mod activity;
#[cfg(feature = "service")]
mod application;
#[cfg(feature = "service")]
mod cleanup;
mod client;
#[cfg(feature = "service")]
mod disks;
#[cfg(feature = "service")]
mod error;
#[cfg(feature = "handler")]
mod handler;
#[cfg(feature = "service")]
mod merge;
#[cfg(feature = "handler")]
mod metrics;
#[cfg(feature = "service")]
mod paths;
#[cfg(feature = "service")]
mod read;
#[cfg(feature = "service")]
mod registry;
#[cfg(feature = "service")]
mod report;
#[cfg(feature = "service")]
mod service;

#[cfg(feature = "service")]
pub use application::{AppInfo, DiskUse, Removal, Restriction};
#[cfg(feature = "reader")]
pub use client::reader::{PartitionBlock, PartitionBlocks, ReadError, ReaderConfig, ShuffleReader};
pub use client::{
    Block, BlockClient, BlockError, ClientConfig, Fetch, FetchError, PushOutcome, SavedBlock,
};
#[cfg(feature = "service")]
pub use error::ServiceError;
#[cfg(feature = "service")]
pub use flintwire_protocol::blocks::merge::MergeConfig;
pub use flintwire_protocol::blocks::merge::{MergedFile, MergedPartition, ShuffleMergeId};
#[cfg(feature = "reader")]
pub use flintwire_protocol::blocks::reduce::{
    Codec, Location, MapOutputs, MapStatus, MergeStatus, PlanError, Sizes, StatusError, UnpackError,
};
pub use flintwire_protocol::blocks::{
    Bitmap, BlockDecodeError, BlockId, BlockIdError, Corruption, DirLayout, ExecutorId, IndexError,
    LayoutError, MapOutputId, ShuffleIndex,
};
#[cfg(feature = "handler")]
pub use handler::{BlockHandler, BlockRequest, BlockStore, Registration};
#[cfg(feature = "service")]
pub use registry::Takeover;
#[cfg(feature = "service")]
pub use report::{
    AppReport, DiskCondition, DiskReport, FailureReport, LimitReport, RootReport, ServiceReport,
};
#[cfg(feature = "service")]
pub use service::{Admin, AppConfig, Finding, ServiceConfig, ShuffleService};

/// The shuffle manager that an executor names when it registers.
const SORT_SHUFFLE: &str = "org.apache.spark.shuffle.sort.SortShuffleManager";
