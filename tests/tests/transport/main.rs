//! The transport over real sockets.

mod live;
