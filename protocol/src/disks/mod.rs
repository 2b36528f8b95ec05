//! How the applications of a node share its disks and its memory.
//!
//! A [`Scheduler`] says which job a disk runs next, and notices when the disk hangs. A [`Budget`]
//! gives each application a share of a limit, and [`Neighbours`] saves seeks. Each disk has its own scheduler, so a disk that hangs
//! holds its own threads and its own queue, and nothing else. A [`DiskMeter`] says who waits for a disk, and a
//! [`Throttle`] slows an application down. On Kubernetes, a [`PodLedger`] says whose blocks can go.

mod budget;
mod meter;
mod neighbours;
mod pods;
mod queue;
mod scheduler;
mod throttle;

pub use budget::{Budget, Lease, Share};
pub use meter::DiskMeter;
pub use neighbours::{MapRead, Neighbours};
pub use pods::{Fate, Pod, PodLedger};
pub use queue::{JobKind, ReadPosition};
pub use scheduler::{DiskError, DiskStatus, JobId, Scheduler, SchedulerConfig};
pub use throttle::Throttle;
