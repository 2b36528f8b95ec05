//! The store of a shuffle service: the files that executors wrote on this host.
//!
//! | Modules | Job |
//! |---|---|
//! | `store`, `checksum` | Answering requests |
//! | `reader`, `lookup`, `queue` | Reading blocks, ahead of their requests if a disk is slow |
//! | `output`, `index`, `file` | Open files and cached offsets |
//! | `registry`, `tables` | Who is registered, in memory |
//! | `state_dir`, `database` | The same, on disk |
//! | `roots`, `place`, `nofollow` | Which paths may be touched |
//! | `cleanup`, `tree` | Measuring and deleting an application's directories |

mod checksum;
mod cleanup;
mod database;
mod file;
mod index;
mod lookup;
pub(crate) mod nofollow;
mod output;
mod place;
mod queue;
mod reader;
mod registry;
mod roots;
mod state_dir;
mod store;
mod tables;
mod tree;
mod turns;

pub(crate) use self::cleanup::Retention;
pub(crate) use self::database::{Enrolment, SecretText};
pub(crate) use self::file::{OpenFile, io_failure};
pub(crate) use self::lookup::Storage;
pub(crate) use self::place::Place;
pub(crate) use self::registry::{Registry, Rules};
pub(crate) use self::roots::Roots;
pub(crate) use self::state_dir::{StateDir, is_disk_fault};
pub(crate) use self::store::DiskStore;
