//! The real binary, run as a user runs it.

mod bench;
mod blocks;
mod capture;
mod decode;
mod deploy;
mod endpoint;
mod get;
mod kubernetes;
mod manual;
mod serve;
mod settings;
mod shuffle;
mod supervised;
mod support;
