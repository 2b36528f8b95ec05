//! The block layer, which executors and the external shuffle service speak: its
//! [`BlockMessage`]s, the names of blocks, and where an executor keeps their files.
//!
//! A [`Fetcher`] asks for blocks. [`BlockCommand`] and a [`BlockServer`] answer for them, and
//! [`ReadAhead`] says which to read early.

#[cfg(feature = "bitmaps")]
mod bitmap;
mod error;
mod executor;
mod fetch;
mod field;
mod id;
mod index;
mod layout;
#[cfg(feature = "bitmaps")]
pub mod merge;
mod message;
#[cfg(feature = "reader")]
pub mod reduce;
mod serve;

#[cfg(feature = "bitmaps")]
pub use bitmap::Bitmap;
pub use error::{BlockDecodeError, BlockIdError, IndexError, LayoutError};
pub use executor::ExecutorId;
pub use fetch::{FetchConfig, FetchFailure, FetchRequest, FetchStep, FetchTicket, Fetcher};
pub use id::{BlockId, MapOutputId};
pub use index::ShuffleIndex;
pub use layout::DirLayout;
pub use message::{BlockMessage, Corruption};
pub use serve::{
    BlockCommand, BlockRead, BlockServer, BlockStream, PlannedRead, ReadAhead, Refusal,
    StreamLimits, StreamOwner, StreamTable,
};
