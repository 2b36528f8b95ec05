//! Apache Spark's network stack, written once for any async runtime.
//!
//! Depend on `flintwire-tokio` or `flintwire-async-std`: each makes a [`Transport`] for its runtime
//! and re-exports all of this crate. From a transport come a [`Client`], a [`Server`] that runs a
//! [`Handler`], and a [`Pool`].
//!
//! The only types of other crates in its API are [`Bytes`], of `bytes` 1, and the `Stream` and IO
//! traits of `futures` 0.3; the features `serde` and `tower` add the traits of those crates.

mod body;
mod chunk_streams;
mod client;
mod conf;
mod config;
mod dial;
mod disk;
mod driver;
mod error;
mod files;
mod handler;
mod incoming;
mod payload;
mod pool;
pub mod rpc;
pub mod runtime;
mod server;
mod sync;
mod tcp;
#[cfg(feature = "tower")]
mod tower;
mod transport;

pub use body::Body;
pub use bytes::Bytes;
pub use chunk_streams::ChunkStreams;
pub use client::{Client, ConnectionId, ResponseFuture};
pub use conf::{ProcessEnvironment, SparkConf};
pub use config::Config;
pub use disk::{DiskJob, JobOutcome, ReadQueue, is_shortage};
pub use error::{ConnectError, Error, Failure};
pub use files::FileServer;
pub use flintwire_protocol as protocol;
pub use flintwire_protocol::conf::{ConfError, Module};
pub use flintwire_protocol::connection::{
    ConnectionConfig, ConnectionError, MergedBlockMeta, Stats,
};
pub use flintwire_protocol::files::FileUri;
pub use flintwire_protocol::security::{self, Security};
pub use flintwire_protocol::wire::{ChunkId, FrameLimits, MergedBlockId};
pub use handler::Handler;
pub use incoming::Incoming;
pub use pool::Pool;
pub use server::Server;
#[cfg(feature = "tower")]
pub use tower::ServiceHandler;
pub use transport::Transport;
