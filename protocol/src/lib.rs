//! Apache Spark's network protocol as a sans-IO state machine.

pub mod blocks;
pub mod connection;
pub mod files;
pub mod rpc;
pub mod security;
mod text;
pub mod wire;

pub use text::Printable;
