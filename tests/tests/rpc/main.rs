//! RPC endpoints over real sockets, on both runtimes and against real Spark.

mod endpoints;
mod limits;
mod live;
mod references;
mod support;
