//! The answering side of the block protocol: requests in, "read this block" out.

mod command;
mod list;
mod read_ahead;
mod refusal;
mod server;
mod streams;

pub use command::BlockCommand;
pub use read_ahead::{PlannedRead, ReadAhead};
pub use refusal::Refusal;
pub use server::{BlockRead, BlockServer, BlockStream};
pub use streams::{StreamLimits, StreamOwner, StreamTable};
