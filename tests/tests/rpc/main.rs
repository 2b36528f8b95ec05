//! RPC endpoints over real sockets, on both runtimes and against real Spark.

mod abandoned;
mod conveniences;
mod endpoints;
mod limits;
mod live;
mod master;
mod order;
mod references;
mod support;
mod unawaited;
