//! `flintwire shuffle-service`, and the operator's `flintwire shuffle-apps`.

pub(crate) mod apps;
mod http;
pub(crate) mod service;
mod supervised;
