//! The block layer, which executors and the external shuffle service speak: its
//! [`BlockMessage`]s, the names of blocks, and where an executor keeps their files.

#[cfg(feature = "bitmaps")]
mod bitmap;
mod error;
mod field;
mod id;
mod index;
mod layout;
mod message;

#[cfg(feature = "bitmaps")]
pub use bitmap::Bitmap;
pub use error::{BlockDecodeError, BlockIdError, IndexError, LayoutError};
pub use id::{BlockId, MapOutputId};
pub use index::ShuffleIndex;
pub use layout::DirLayout;
pub use message::{BlockMessage, Corruption};
