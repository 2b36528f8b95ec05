//! What the tests and the fuzzers of `flintwire-protocol` share.

mod transcript;

pub use transcript::{Transcript, cut, encode};
