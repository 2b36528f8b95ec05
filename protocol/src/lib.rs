//! Apache Spark's network protocol as a sans-IO state machine.

#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

pub mod blocks;
pub mod connection;
pub mod files;
pub mod rpc;
pub mod security;
mod text;
pub mod wire;

pub use text::Printable;
