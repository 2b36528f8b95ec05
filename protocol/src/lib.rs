//! Apache Spark's network protocol as a sans-IO state machine.
//!
//! Nothing here touches a socket, a file, a thread or a clock: time and randomness are arguments.
//! For ready-made clients and servers, see `flintwire-tokio` or `flintwire-async-std`.
//!
//! | To | Start at |
//! |---|---|
//! | Encode one frame | [`wire::Message`] |
//! | Read one direction of a connection, as a proxy or a capture reader does | [`wire::Decoder`] |
//! | Be either end of a connection, in your own event loop | [`connection::Session`] |
//! | Choose the connection to use, or the one to close | [`connection::PoolTable`], [`connection::Evictor`] |
//! | Authenticate and encrypt a connection | [`security::Security`] |
//! | Configure a connection from Spark's `spark.*` keys | `conf::Settings` |
//! | Read and write the messages of RPC endpoints | [`rpc`] |
//! | Read and write Java's serialization format | [`jvm`] |
//! | Name a file on a file server | [`files::FileUri`] |
//! | Read and write the messages of shuffle services | [`blocks`] |
//!
//! # Features
//!
//! Each layer is a feature, and the default has them all. With `default-features = false`, only
//! `wire` is compiled, and it depends on `bytes` and `thiserror` alone.
//!
//! | Layer | Modules | Builds on |
//! |---|---|---|
//! | `wire` | `wire` | |
//! | `connection` | `connection`, `security` | `wire` |
//! | `rpc` | `rpc`, `jvm`, `files` | `connection` |
//! | `blocks` | `blocks` | `connection` |
//!
//! The other features are off by default. Each turns on the layers that it needs.
//!
//! | Feature | Adds |
//! |---|---|
//! | `auth` | SASL, and AES with a shared secret |
//! | `tls` | TLS, with PEM files, and JKS and PKCS#12 stores |
//! | `conf` | The module `conf`: limits, timeouts and security from Spark's keys and `spark-defaults.conf` |
//! | `serde` | Typed RPC payloads, Java values as your own types, and `Serialize` for block messages and Java values |
//! | `deploy` | The messages of the standalone Master and Worker, as Rust types |
//! | `bitmaps` | The block message `MergeStatuses`, and `blocks::merge`, the rules of push-based shuffle |
//! | `reader` | `blocks::reduce`: map statuses, the reader of whole partitions, Spark's codecs and IO encryption |

#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
#![cfg_attr(
    not(all(feature = "rpc", feature = "blocks")),
    allow(
        dead_code,
        unused_imports,
        reason = "a layer has helpers that only the layers above use"
    )
)]

#[cfg(feature = "blocks")]
pub mod blocks;
#[cfg(feature = "conf")]
pub mod conf;
#[cfg(feature = "connection")]
pub mod connection;
#[cfg(feature = "blocks")]
pub mod disks;
#[cfg(feature = "rpc")]
pub mod files;
#[cfg(feature = "rpc")]
pub mod jvm;
#[cfg(feature = "tls")]
mod keystore;
#[cfg(feature = "rpc")]
pub mod rpc;
#[cfg(feature = "connection")]
pub mod security;
mod text;
pub mod wire;

pub use bytes;
pub use text::Printable;
