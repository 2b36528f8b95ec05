//! The reducer's side of a shuffle: from a driver's replies to the blocks of a partition.
//!
//! 1. Ask the driver the [`DriverRequest`]s. One reply gives the [`AppSettings`], and another the
//!    [`Packed`] statuses, which may have to be fetched as a [`Broadcast`].
//! 2. The statuses make the shuffle's [`MapOutputs`].
//! 3. A [`PartitionReader`] says what to fetch from where, and a [`BlockFormat`] unpacks each block.
//!
//! `ShuffleReader`, in `flintwire-shuffle`, does all of that on an async runtime.

mod codec;
mod driver;
mod error;
mod format;
mod outputs;
mod packed;
mod reader;
mod status;
mod step;

pub use codec::Codec;
pub use driver::{AppSettings, DriverRequest};
pub use error::{PlanError, StatusError, UnpackError};
pub use format::BlockFormat;
pub use outputs::{MapOutputs, Sizes};
pub use packed::{Broadcast, Packed, Statuses};
pub use reader::PartitionReader;
pub use status::{Location, MapStatus, MergeStatus};
pub use step::{Contents, ReadStep, ReadTicket};
