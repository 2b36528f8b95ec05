//! What the socket-level and live tests share. Everything here panics on failure, as a test does.

mod adapter;
mod files;
mod java_peer;
mod peer;
mod process;
mod spark;

use std::time::Duration;

pub use adapter::Adapter;
pub use files::{Files, noise};
pub use java_peer::JavaPeer;
pub use peer::{Peer, assert_refused, exercise};
pub use process::{Process, example, flintwire};
pub use spark::Spark;

/// How long a test waits for something that should happen, before it calls it a hang.
pub const PATIENCE: Duration = Duration::from_secs(300);

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct ReadmeExamples;

#[cfg(doctest)]
#[doc = include_str!("../../docs/jvm-values.md")]
struct JvmValuesExamples;
