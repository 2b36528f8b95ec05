//! A [`Merger`] over a simulated disk, driven by any sequence of pushes, faults and restarts.

mod disk;
mod script;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flintwire_protocol::blocks::merge::*;

pub use self::disk::{Fault, MergeDisk};
pub use self::script::MergeScript;
use self::script::{Address, MergeOp};
use crate::pattern;

/// What a script came to.
#[derive(Debug, Default, Clone, Copy)]
pub struct MergeTally {
    /// Blocks that finalizations reported.
    pub reported: usize,
    /// Blocks that were acknowledged, and then left out of their report.
    pub omitted: usize,
    /// Reports that were still intact after a restart.
    pub recovered: usize,
}

impl MergeScript {
    /// Runs it, and panics unless all of this holds:
    ///
    /// - Every map that is reported is in the data file whole and once, in the chunk whose bitmap
    ///   names it, and the file holds nothing else.
    /// - That stays so, and readable, across restarts, until the merge is removed or replaced.
    /// - Unless a write has failed, every block acknowledged since the last restart is reported.
    /// - Every ticket gets one answer, no limit is exceeded, and all memory comes back.
    pub fn run(&self) -> MergeTally {
        let mut world = World::new(self);
        for op in &self.ops {
            world.apply(op);
            world.check();
        }
        world.apply(&MergeOp::Settle);
        assert!(world.waiting.is_empty(), "a ticket has no answer");
        world.check();

        world.streams.clear();
        for app_id in script::APPS {
            world.merger.remove_application(app_id);
        }
        let stats = world.merger.stats();
        let held = stats.buffered_bytes + stats.open_partitions + stats.bookkeeping_bytes;
        assert_eq!(held, 0, "{stats:?}");
        world.tally
    }
}

struct World<'a> {
    script: &'a MergeScript,
    merger: Merger<i32>,
    disk: MergeDisk,
    streams: Vec<Stream>,
    jobs: Vec<MergeJob<i32>>,
    done: Vec<FinishedJob<i32>>,
    /// The finalizations, and the pushes as `None`, that have a ticket.
    waiting: HashMap<MergeTicket, Option<MergeTarget<'static>>>,
    /// Every block, by the serial number that it starts with.
    blocks: Vec<Block>,
    /// The serial numbers of those acknowledged since their application last lost its state.
    acknowledged: Vec<usize>,
    reports: Vec<(MergeTarget<'static>, Vec<MergedPartition>)>,
    /// Requests move on to later shuffles as this grows, or most would come too late.
    finalizations: i32,
    tally: MergeTally,
}

struct Block {
    target: MergeTarget<'static>,
    map_index: u32,
    reduce_id: i32,
    data: Vec<u8>,
}

/// A push under way.
struct Stream {
    serial: usize,
    sent: usize,
    buffer: BlockBuffer,
}

impl<'a> World<'a> {
    fn new(script: &'a MergeScript) -> Self {
        let mut world = Self {
            script,
            merger: Merger::new(script.limits.config()),
            disk: MergeDisk::default(),
            streams: Vec::new(),
            jobs: Vec::new(),
            done: Vec::new(),
            waiting: HashMap::new(),
            blocks: Vec::new(),
            acknowledged: Vec::new(),
            reports: Vec::new(),
            finalizations: 0,
            tally: MergeTally::default(),
        };
        for app_id in script::APPS {
            world.register(app_id, -1);
        }
        world
    }

    fn apply(&mut self, op: &MergeOp) {
        match *op {
            MergeOp::Push(address, shape) => {
                let stream = self.start(address, shape);
                self.end(stream, usize::MAX);
            }
            MergeOp::Start(address, shape) => {
                let stream = self.start(address, shape);
                self.streams.push(stream);
            }
            MergeOp::Send(which, len) => {
                if let Some(mut stream) = pick(&mut self.streams, which) {
                    self.send(&mut stream, len.into());
                    self.streams.push(stream);
                }
            }
            MergeOp::End(which) | MergeOp::EndEarly(which) => {
                let rest = usize::MAX * usize::from(matches!(op, MergeOp::End(_)));
                if let Some(stream) = pick(&mut self.streams, which) {
                    self.end(stream, rest);
                }
            }
            MergeOp::Cut(which) => drop(pick(&mut self.streams, which)),
            MergeOp::Finalize(address) => {
                let target = self.target(address);
                if let Ok(ticket) = self.merger.finalize(target) {
                    self.note_current(target);
                    self.waiting.insert(ticket, Some(target));
                    self.finalizations += 1;
                }
            }
            MergeOp::Remove(address, current) => {
                let mut target = self.target(address);
                target.merge.merge_id = if current { -1 } else { target.merge.merge_id };
                if self.merger.remove_shuffle(target).is_ok() {
                    self.reports.retain(|(old, _)| !same_shuffle(*old, target));
                }
            }
            MergeOp::Register(address) => {
                let target = self.target(address);
                self.register(target.app_id, target.attempt + address.next_attempt());
            }
            MergeOp::RemoveApplication(address) => {
                let app_id = self.target(address).app_id;
                self.merger.remove_application(app_id);
                self.disk.forget(app_id);
                self.lose_state_of(app_id);
            }
            MergeOp::PollJob => self.jobs.extend(self.merger.poll_job()),
            MergeOp::RunJob(which, fault) => {
                if let Some(job) = pick(&mut self.jobs, which) {
                    self.done.push(self.disk.run(job, fault));
                }
            }
            MergeOp::HandleDone(which) => {
                if let Some(done) = pick(&mut self.done, which) {
                    self.merger.handle_done(done);
                }
            }
            MergeOp::SlowDisk(address) => self.merger.handle_slow_disk(self.target(address)),
            MergeOp::Settle => self.settle(),
            MergeOp::Restart => self.restart(),
        }
        while let Some((ticket, answer)) = self.merger.poll_answer() {
            let waiter = self.waiting.remove(&ticket).expect("a second answer");
            if let (Some(target), Ok(partitions)) = (waiter, answer) {
                self.take_report(target, partitions);
            }
        }
    }

    fn target(&self, address: Address) -> MergeTarget<'static> {
        let owner = self.merger.owner(address.app_id());
        address.target(
            owner.map_or(-1, |owner| owner.attempt),
            self.finalizations / 2,
        )
    }

    fn register(&mut self, app_id: &'static str, attempt: i32) {
        if self.merger.is_new_attempt(app_id, attempt) {
            self.disk.register(app_id, attempt);
            self.lose_state_of(app_id);
        }
        self.merger
            .register(app_id, attempt, MergeDisk::dirs_of(attempt));
    }

    fn lose_state_of(&mut self, app_id: &str) {
        self.reports.retain(|(target, _)| target.app_id != app_id);
        self.acknowledged
            .retain(|&serial| self.blocks[serial].target.app_id != app_id);
    }

    /// A higher merge id may delete what was reported for a lower one.
    fn note_current(&mut self, target: MergeTarget<'_>) {
        self.reports
            .retain(|(old, _)| !same_shuffle(*old, target) || old.merge >= target.merge);
    }

    fn start(&mut self, address: Address, shape: script::Shape) -> Stream {
        let serial = self.blocks.len();
        let data = match shape.len() {
            0 => Vec::new(),
            len => [&(serial as u32).to_be_bytes()[..], &pattern(serial, len)].concat(),
        };
        let buffer = (self.merger).buffer(address.app_id(), data.len() as u64);
        self.blocks.push(Block {
            target: self.target(address),
            map_index: shape.map_index(),
            reduce_id: shape.reduce_id(),
            data,
        });
        Stream {
            serial,
            sent: 0,
            buffer,
        }
    }

    fn send(&self, stream: &mut Stream, len: usize) {
        let rest = &self.blocks[stream.serial].data[stream.sent..];
        let piece = &rest[..len.min(rest.len())];
        stream.buffer.extend(piece);
        stream.sent += piece.len();
    }

    fn end(&mut self, mut stream: Stream, more: usize) {
        self.send(&mut stream, more);
        let block = &self.blocks[stream.serial];
        let (target, map_index) = (block.target, block.map_index as i32);
        let outcome = (self.merger).push(target, map_index, block.reduce_id, stream.buffer);
        if let Ok(ticket) = outcome {
            self.waiting.extend(ticket.map(|ticket| (ticket, None)));
            if !block.data.is_empty() {
                self.acknowledged.push(stream.serial);
            }
        }
        if let Ok(_) | Err(MergeError::NoRoom(_) | MergeError::Incomplete) = outcome {
            self.note_current(target);
        }
    }

    fn settle(&mut self) {
        for done in self.done.drain(..) {
            self.merger.handle_done(done);
        }
        while let Some(job) = self.jobs.pop().or_else(|| self.merger.poll_job()) {
            self.merger.handle_done(self.disk.run(job, None));
        }
    }

    fn restart(&mut self) {
        self.merger = self.disk.recover(self.script.limits.config());
        self.streams.clear();
        self.jobs.clear();
        self.done.clear();
        self.waiting.clear();
        self.acknowledged.clear();
        self.tally.recovered += self.reports.iter().filter(|r| !r.1.is_empty()).count();
    }

    fn take_report(&mut self, target: MergeTarget<'static>, partitions: Vec<MergedPartition>) {
        let reported: BTreeSet<_> = (partitions.iter())
            .flat_map(|partition| partition.maps.iter().map(|map| (partition.reduce_id, map)))
            .collect();
        let blocks = self.acknowledged.iter().map(|&serial| &self.blocks[serial]);
        let acknowledged: BTreeSet<_> = (blocks.filter(|block| block.target == target))
            .map(|block| (block.reduce_id, block.map_index))
            .collect();
        assert!(reported.is_subset(&acknowledged));
        assert!(self.disk.has_failed() || reported == acknowledged);
        self.tally.reported += reported.len();
        self.tally.omitted += acknowledged.len() - reported.len();
        self.reports.push((target, partitions));
    }

    fn check(&self) {
        self.script.limits.check(self.merger.stats());
        for (target, partitions) in &self.reports {
            let owner = self.merger.readable(target.app_id, target.merge);
            assert_eq!(owner.map(|owner| owner.attempt), Ok(target.attempt));
            for partition in partitions {
                self.check_files(*target, partition);
            }
        }
    }

    fn check_files(&self, target: MergeTarget<'_>, partition: &MergedPartition) {
        let (mut all_maps, mut len) = (BTreeMap::new(), 0);
        for (maps, mut chunk) in self.disk.chunks(target, partition.reduce_id) {
            len += chunk.len() as u64;
            let mut found = Vec::new();
            while let Some(serial) = chunk.first_chunk().copied().map(u32::from_be_bytes) {
                let block = &self.blocks[serial as usize];
                assert_eq!(
                    (block.target, block.reduce_id),
                    (target, partition.reduce_id)
                );
                chunk = (chunk.strip_prefix(&block.data[..])).expect("a block is not whole");
                found.push(block.map_index);
                assert_eq!(all_maps.insert(block.map_index, serial), None);
            }
            found.sort_unstable();
            assert!(chunk.is_empty() && !found.is_empty() && maps.iter().eq(found));
        }
        assert!(partition.maps.iter().eq(all_maps.into_keys()));
        assert_eq!(partition.len, len);
    }
}

fn same_shuffle(one: MergeTarget<'_>, other: MergeTarget<'_>) -> bool {
    (one.app_id, one.merge.shuffle_id) == (other.app_id, other.merge.shuffle_id)
}

fn pick<T>(items: &mut Vec<T>, which: u8) -> Option<T> {
    let position = usize::from(which).checked_rem(items.len())?;
    Some(items.remove(position))
}
