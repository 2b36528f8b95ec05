//! Push-based shuffle on the service's disks. The rules are [`flintwire_protocol::blocks::merge`]'s;
//! this carries them out.

mod driver;
mod handover;
mod metrics;
mod read;
mod registration;
mod settings;
mod steps;
mod store;
mod write;

use crate::paths::RegisteredDirs;

pub(crate) use self::handover::OpenMerges;
pub(crate) use self::settings::from_spark;
pub(crate) use self::store::MergeStore;

/// An application's merge directories.
#[derive(Debug)]
struct MergeDirs {
    dirs: RegisteredDirs,
    /// Whether the host has restarted since they were registered. Merged files are not synced.
    may_have_lost_writes: bool,
}

type AppAttempt = flintwire_protocol::blocks::merge::AppAttempt<MergeDirs>;
