//! The rules of merging, over a simulated disk.

mod handover;
mod jobs;
mod limits;
mod memory;
mod properties;
mod rules;

use flintwire_protocol::blocks::merge::*;
use flintwire_sim::{Fault, MergeDisk};

const APP: &str = "app-1";
const TARGET: MergeTarget<'static> = at(0);
const OTHER: MergeTarget<'static> = MergeTarget::new("app-2", -1, TARGET.merge);
const FULL: Option<Fault> = Some(Fault {
    steps: 0xff,
    after: 2,
});

/// Shuffle 1 at this merge id.
const fn at(merge_id: i32) -> MergeTarget<'static> {
    MergeTarget::new(APP, -1, ShuffleMergeId::new(1, merge_id))
}

const fn of_shuffle(shuffle_id: i32) -> MergeTarget<'static> {
    MergeTarget::new(APP, -1, ShuffleMergeId::new(shuffle_id, 0))
}

/// A merger with one application, and its disk.
struct Node {
    merger: Merger<i32>,
    disk: MergeDisk,
}

impl Node {
    fn new(config: MergeConfig) -> Self {
        let mut disk = MergeDisk::default();
        disk.register(APP, -1);
        let merger = disk.recover(config);
        Self { merger, disk }
    }

    fn restart(&mut self) {
        self.merger = self.disk.recover(MergeConfig::default());
    }

    /// Pushes, and runs no job.
    fn offer(
        &mut self,
        target: MergeTarget<'_>,
        (map, reduce): (i32, i32),
        data: &[u8],
    ) -> Result<Option<MergeTicket>, MergeError> {
        let mut block = self.merger.buffer(target.app_id, data.len() as u64);
        block.extend(data);
        self.merger.push(target, map, reduce, block)
    }

    /// Pushes to partition 4, and waits for the answer.
    fn push(&mut self, target: MergeTarget<'_>, map: i32, data: &[u8]) -> Result<(), MergeError> {
        match self.offer(target, (map, 4), data)? {
            Some(ticket) => self.wait(ticket).map(drop),
            None => Ok(()),
        }
    }

    /// Gives each partition with its maps.
    fn finalize(&mut self, target: MergeTarget<'_>) -> Result<Vec<(i32, Vec<u32>)>, MergeError> {
        let ticket = self.merger.finalize(target)?;
        let partitions = self.wait(ticket)?.into_iter();
        Ok(Vec::from_iter(
            partitions.map(|p| (p.reduce_id, p.maps.iter().collect())),
        ))
    }

    fn run_job(&mut self, fault: Option<Fault>) -> bool {
        let done = self.merger.poll_job().map(|job| self.disk.run(job, fault));
        done.map(|done| self.merger.handle_done(done)).is_some()
    }

    fn settle(&mut self) {
        while self.run_job(None) {}
    }

    fn wait(&mut self, ticket: MergeTicket) -> MergeAnswer {
        self.settle();
        let mut answers = std::iter::from_fn(|| self.merger.poll_answer());
        answers.find(|answer| answer.0 == ticket).unwrap().1
    }

    fn data(&self, target: MergeTarget<'_>) -> &[u8] {
        self.disk.file(target, 4, MergedFile::Data)
    }

    fn file_count(&mut self) -> usize {
        self.settle();
        self.disk.file_names().count()
    }
}
