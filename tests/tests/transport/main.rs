//! The transport over real sockets, on both runtimes.

mod backpressure;
mod bodies;
mod chunk_streams;
mod deadlines;
mod lifecycle;
mod live;
mod pool;
mod requests;
mod sockets;
mod support;
