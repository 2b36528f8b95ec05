//! What the tests and the fuzzers of `flintwire-protocol` share.
//!
//! A [`Pair`] is two sessions, a link and a virtual clock. A [`Script`] drives one through any
//! sequence of calls and checks every event against what the other end really sent. A [`Duel`]
//! sets two sessions asking and answering at once, and checks that they make progress.

mod calls;
mod disks;
mod duel;
mod fetching;
mod ledger;
mod linking;
mod merging;
mod pair;
mod reducing;
mod run;
mod script;
mod transcript;

pub use calls::{Calls, Event, one_ways};
pub use disks::{DiskScript, ModelDisk, ModelJob};
pub use duel::{Duel, Ending};
pub use fetching::{FetchOp, FetchScript, FetchTally};
pub use linking::{LinkScript, LinkTally};
pub use merging::{Fault, MergeDisk, MergeScript, MergeTally};
pub use pair::{End, Pair, SessionPair, Side, Token};
pub use reducing::{ReduceScript, ReduceTally};
pub use run::Tally;
pub use script::{Answer, Ask, Forgery, Limits, Mishap, Op, Script, Size};
pub use transcript::{Transcript, cut, encode};

use bytes::Bytes;

/// `len` bytes in which a piece that is misplaced, or comes from another `seed`, shows.
pub fn pattern(seed: usize, len: usize) -> Bytes {
    let period = (0..251_usize).map(|i| (i * (2 * seed + 1) + seed + (seed >> 8)) as u8);
    let mut bytes = Vec::from_iter(period.take(len)).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes.into()
}
