//! What can be done to a merger. Any bytes are a script, and its few ids make requests meet often.

use arbitrary::{Arbitrary, Result, Unstructured};
use flintwire_protocol::blocks::merge::{MergeConfig, MergeStats, MergeTarget, ShuffleMergeId};

use super::Fault;

/// The second's files start like the first's.
pub(super) const APPS: [&str; 2] = ["app", "app_0"];

/// Settings for a merger, and the calls to make on it.
#[derive(Debug, Clone)]
pub struct MergeScript {
    pub(super) limits: MergeLimits,
    pub(super) ops: Vec<MergeOp>,
}

impl MergeScript {
    /// The script that these bytes stand for.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut input = Unstructured::new(bytes);
        let limits = input.arbitrary().unwrap_or_default();
        let ops = std::iter::from_fn(|| match input.is_empty() {
            true => None,
            false => MergeOp::draw(&mut input).ok(),
        });
        let ops = ops.take(1024).collect();
        Self { limits, ops }
    }

    /// The same with a disk that never fails.
    #[must_use]
    pub fn without_faults(mut self) -> Self {
        for op in &mut self.ops {
            if let MergeOp::RunJob(_, fault) = op {
                *fault = None;
            }
        }
        self
    }
}

/// Limits low enough to be reached; `None` is the default.
#[derive(Debug, Clone, Copy, Default, Arbitrary)]
pub(super) struct MergeLimits {
    min_chunk_size: u8,
    io_errors: u8,
    buffered_bytes: Option<u8>,
    open_partitions: Option<u8>,
    bookkeeping_bytes: Option<u8>,
}

impl MergeLimits {
    pub(super) fn config(self) -> MergeConfig {
        MergeConfig::default()
            .min_chunk_size(self.min_chunk_size.into())
            .io_error_threshold((self.io_errors % 5).into())
            .max_buffered_bytes(self.buffered_bytes())
            .max_open_partitions(self.open_partitions())
            .max_bookkeeping_bytes(self.bookkeeping_bytes.map_or(1 << 20, kibibytes))
    }

    pub(super) fn check(self, stats: MergeStats) {
        assert!(stats.buffered_bytes <= self.buffered_bytes());
        assert!(stats.open_partitions <= self.open_partitions());
    }

    fn buffered_bytes(self) -> usize {
        self.buffered_bytes.map_or(1 << 20, kibibytes)
    }

    fn open_partitions(self) -> usize {
        self.open_partitions.map_or(100, |n| usize::from(n % 32))
    }
}

fn kibibytes(count: u8) -> usize {
    usize::from(count % 32) << 10
}

/// One call. A `u8` picks one of the streams or jobs under way.
#[derive(Debug, Clone, Copy)]
pub(super) enum MergeOp {
    Push(Address, Shape),
    Start(Address, Shape),
    Send(u8, u8),
    End(u8),
    /// Hands the merger a block that lacks bytes.
    EndEarly(u8),
    Cut(u8),
    Finalize(Address),
    /// With `true`, by merge id -1.
    Remove(Address, bool),
    Register(Address),
    RemoveApplication(Address),
    PollJob,
    RunJob(u8, Option<Fault>),
    HandleDone(u8),
    SlowDisk(Address),
    Settle,
    Restart,
}

impl MergeOp {
    /// What destroys state is rare, so that there is state to destroy.
    fn draw(u: &mut Unstructured<'_>) -> Result<Self> {
        Ok(match u.arbitrary::<u8>()? {
            0..64 => Self::Push(u.arbitrary()?, u.arbitrary()?),
            64..88 => Self::Start(u.arbitrary()?, u.arbitrary()?),
            88..104 => Self::Send(u.arbitrary()?, u.arbitrary::<u8>()? % 32),
            104..120 => Self::End(u.arbitrary()?),
            120..124 => Self::EndEarly(u.arbitrary()?),
            124..128 => Self::Cut(u.arbitrary()?),
            128..162 => Self::PollJob,
            162..196 => Self::RunJob(u.arbitrary()?, u.arbitrary()?),
            196..228 => Self::HandleDone(u.arbitrary()?),
            228..236 => Self::Settle,
            236..244 => Self::Finalize(u.arbitrary()?),
            244..246 => Self::Remove(u.arbitrary()?, u.arbitrary()?),
            246..250 => Self::Register(u.arbitrary()?),
            250 => Self::RemoveApplication(u.arbitrary()?),
            251..254 => Self::SlowDisk(u.arbitrary()?),
            254.. => Self::Restart,
        })
    }
}

/// Picks an application, an attempt, a shuffle and a merge id.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub(super) struct Address(u8, u8);

impl Address {
    pub(super) fn app_id(self) -> &'static str {
        APPS[usize::from(self.0 % 8 == 7)]
    }

    pub(super) fn next_attempt(self) -> i32 {
        (self.1 % 2).into()
    }

    pub(super) fn target(self, current_attempt: i32, first_shuffle: i32) -> MergeTarget<'static> {
        let attempt = current_attempt - i32::from(self.0 >= 248);
        let merge_id = i32::from(self.1 >= 244) + i32::from(self.1 >= 254);
        let merge = ShuffleMergeId::new(first_shuffle + i32::from(self.1 % 2), merge_id);
        MergeTarget::new(self.app_id(), attempt, merge)
    }
}

/// Picks a map, a partition and a length.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub(super) struct Shape(u8, u8);

impl Shape {
    pub(super) fn map_index(self) -> u32 {
        u32::from(self.0 % 8) * 20_000
    }

    pub(super) fn reduce_id(self) -> i32 {
        (self.0 / 128).into()
    }

    pub(super) fn len(self) -> usize {
        (self.1 % 100).into()
    }
}
