//! The store of a shuffle service: the files that executors wrote on this host.

mod checksum;
mod database;
mod file;
mod index;
mod nofollow;
mod output;
mod registry;
mod roots;
mod store;
mod turns;

pub(crate) use self::registry::Registry;
pub(crate) use self::store::DiskStore;
