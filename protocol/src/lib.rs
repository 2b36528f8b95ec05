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
//! | Name a file on a file server | [`files::FileUri`] |
//! | Read and write the messages of shuffle services | [`blocks`] |
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `auth` | SASL, and AES with a shared secret |
//! | `tls` | TLS, with PEM files and PKCS#12 stores |
//! | `conf` | The module `conf`: limits, timeouts and security from Spark's keys and `spark-defaults.conf` |
//! | `serde` | Typed RPC payloads, Java values as your own types, and `Serialize` for block messages and Java values |
//! | `deploy` | The messages of the standalone Master and Worker, as Rust types |
//! | `bitmaps` | The block message `MergeStatuses`, and `blocks::merge`, the rules of push-based shuffle |

#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

pub mod blocks;
#[cfg(feature = "conf")]
pub mod conf;
pub mod connection;
pub mod files;
pub mod rpc;
pub mod security;
mod text;
pub mod wire;

pub use bytes;
pub use text::Printable;
