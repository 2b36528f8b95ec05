//! Frames: the 13 [`Message`]s, their encoder, and a [`Decoder`] for one direction of a
//! connection. Enough for a proxy or a capture reader.

mod assembly;
mod decoder;
mod error;
mod field;
mod foreign;
mod id;
mod limits;
mod message;
mod message_type;
mod rpc_head;

pub(crate) use assembly::Assembly;
pub use decoder::{Decoded, Decoder};
pub use error::{DecodeError, EncodeError, Fault, FieldError};
pub(crate) use field::{Reader, WriteField};
pub use foreign::ForeignProtocol;
pub use id::{ChunkId, MergedBlockId};
pub use limits::FrameLimits;
pub use message::Message;
pub(crate) use message::ShortHead;
pub use message_type::MessageType;
pub(crate) use rpc_head::RpcHead;
