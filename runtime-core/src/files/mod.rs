//! Spark's file server, and the download that goes with it.

mod download;
mod server;

pub use server::FileServer;
