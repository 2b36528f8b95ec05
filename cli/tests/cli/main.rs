//! The real binary, run as a user runs it.

mod decode;
mod support;
