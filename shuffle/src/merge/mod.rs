//! Push-based shuffle on the service's disks. The rules are [`flintwire_protocol::blocks::merge`]'s;
//! this carries them out.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | Takes the handler's calls |
//! | `engine` | Shares the merger between connections, and runs its jobs on blocking threads |
//! | `write`, `read` | The merged files |
//! | `unsent` | The limit on meta files that wait to be sent |
//! | `registration` | Which applications merge, and where |
//! | `records` | Attempts and finalized shuffles, in the registry |
//! | `settings`, `metrics` | What an operator sets and sees |

mod engine;
mod metrics;
mod read;
mod records;
mod registration;
mod settings;
mod store;
mod unsent;
mod write;

pub(crate) use self::settings::from_spark;
pub(crate) use self::store::MergeStore;
