//! The transport over real sockets, on both runtimes.

mod backpressure;
mod block_client;
mod bodies;
mod chunk_streams;
mod crowding;
mod deadlines;
mod deleted_files;
mod embedding;
mod handler_futures;
mod lifecycle;
mod live;
mod pool;
mod requests;
mod slow_store;
mod sockets;
mod support;
