//! Push-based shuffle: the rules by which a service merges the blocks that map tasks push to it.
//!
//! A [`Merger`] takes requests and hands out [`MergeJob`]s, which say what to append, seal, record and
//! delete. It touches no file itself.
//!
//! **States.** A shuffle has one current merge id, and is *open*, *finalizing* or *finalized*. It
//! moves only forwards, until a higher merge id opens it anew. A block is *arriving* (in a
//! [`BlockBuffer`]), *accepted* (whole, and queued in its partition), *in a job*, and then
//! *committed* or *lost*.
//!
//! **Invariant.** Every map that finalization reports is in the data file whole and once, in the
//! chunk whose bitmap names it. A wrong report would corrupt a job's result, whereas a map that is
//! left out is fetched as usual. So accepting a block promises nothing, and:
//!
//! - only a whole block is accepted, and only if its partition does not have that map;
//! - a block is committed only after its write has succeeded, and each write starts at the
//!   committed length, over whatever a failed one left;
//! - a partition is reported only after it has been cut to that length, and its index and bitmaps
//!   have been written;
//! - a shuffle has one job at a time, and the jobs of an application's new attempt wait for those
//!   of the old one, so that no two writes to a file can cross.
//!
//! **Progress.** Accepted blocks wait in memory, so that many share one write. A shuffle is *due*
//! while somebody awaits an answer from it or it has something to record or delete. Due shuffles
//! get jobs of bounded size, and the others do whenever memory is short. A finalizing shuffle accepts
//! nothing more, so each job brings its answer nearer. No job waits for another application's.
//!
//! ```
//! use flintwire_protocol::blocks::merge::*;
//!
//! let mut merger = Merger::new(MergeConfig::default());
//! merger.register("app-1", -1, "/the/merge/directories");
//! let target = MergeTarget::new("app-1", -1, ShuffleMergeId::new(0, 0));
//!
//! let mut block = merger.buffer("app-1", 5);
//! block.extend(b"hello");
//! merger.push(target, 7, 3, block)?;
//! let ticket = merger.finalize(target)?;
//!
//! while let Some(job) = merger.poll_job() {
//!     merger.handle_done(job.run(|_job, step| Ok(println!("{step:?}"))));
//! }
//! let (_, merged) = std::iter::from_fn(|| merger.poll_answer()).find(|a| a.0 == ticket).unwrap();
//! assert!(merged?.iter().map(|partition| (partition.reduce_id, partition.len)).eq([(3, 5)]));
//! # Ok::<(), MergeError>(())
//! ```

mod answer;
mod application;
mod buffer;
mod config;
mod finalized;
mod handover;
mod id;
mod job;
mod merger;
mod partition;
mod schedule;
mod shuffle;

pub use answer::{MergeAnswer, MergeError, MergeStats, MergeTicket, MergedPartition};
pub use buffer::BlockBuffer;
pub use config::MergeConfig;
pub use finalized::FinalizedShuffles;
pub use id::{MergeTarget, MergedFile, ShuffleMergeId};
pub use job::{AppAttempt, FinishedJob, MergeJob, MergeStep};
pub use merger::Merger;
