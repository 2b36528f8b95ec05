//! The asking side of the block protocol: which request comes next, and when to try again.

mod batch;
mod config;
mod fetcher;
mod step;

pub use config::FetchConfig;
pub use fetcher::Fetcher;
pub use step::{FetchFailure, FetchRequest, FetchStep, FetchTicket};
