use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use flintwire_protocol::blocks::merge::*;
use flintwire_protocol::blocks::{Bitmap, ShuffleIndex};

/// Merged files and records in memory. An application's directories are a number.
#[derive(Debug, Default)]
pub struct MergeDisk {
    files: BTreeMap<(i32, String), Vec<u8>>,
    /// By application: its attempt, and what that has finalized.
    records: BTreeMap<String, (i32, FinalizedShuffles)>,
    has_failed: bool,
}

/// Which steps of a job fail, and how far they get.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub struct Fault {
    /// A bit for each step, repeating after eight.
    pub steps: u8,
    /// How many bytes a step writes before it fails.
    pub after: u8,
}

impl MergeDisk {
    /// Some attempts share their directories, and so their file names.
    pub fn dirs_of(attempt: i32) -> i32 {
        attempt / 2
    }

    /// Stores an application's attempt.
    pub fn register(&mut self, app_id: &str, attempt: i32) {
        (self.records).insert(app_id.into(), (attempt, FinalizedShuffles::default()));
    }

    /// Forgets an application's records, and leaves its files.
    pub fn forget(&mut self, app_id: &str) {
        self.records.remove(app_id);
    }

    /// A merger as it is after a restart.
    pub fn recover(&self, config: MergeConfig) -> Merger<i32> {
        let mut merger = Merger::new(config);
        for (app_id, (attempt, finalized)) in &self.records {
            let finalized = FinalizedShuffles::decode(&finalized.to_bytes()).unwrap();
            merger.restore(app_id, *attempt, Self::dirs_of(*attempt), finalized);
        }
        merger
    }

    /// Whether any step has failed.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// The names of all files.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(|(_, name)| name.as_str())
    }

    /// The content of one of a partition's files.
    pub fn file(&self, target: MergeTarget<'_>, reduce_id: i32, file: MergedFile) -> &[u8] {
        let name = target.merge.file_name(target.app_id, reduce_id, file);
        &self.files[&(Self::dirs_of(target.attempt), name)]
    }

    /// A partition as a reader finds it: each chunk's maps and bytes. The files must agree.
    pub fn chunks(&self, target: MergeTarget<'_>, reduce_id: i32) -> Vec<(Bitmap, &[u8])> {
        let [data, index, meta] = MergedFile::ALL.map(|file| self.file(target, reduce_id, file));
        let index = ShuffleIndex::decode(index).unwrap();
        let bitmaps = Bitmap::decode_all(meta).unwrap();
        assert_eq!(index.partitions(), bitmaps.len());
        assert_eq!(
            index.bytes_of(0..bitmaps.len() as i64),
            Ok(0..data.len() as u64)
        );
        let chunks = (0..).zip(bitmaps).map(|(chunk, maps)| {
            let bytes = index.bytes_of(chunk..chunk + 1).unwrap();
            (maps, &data[bytes.start as usize..bytes.end as usize])
        });
        chunks.collect()
    }

    /// Runs a job.
    pub fn run(&mut self, job: MergeJob<i32>, mut fault: Option<Fault>) -> FinishedJob<i32> {
        job.run(|owner, step| {
            let room = fault.as_mut().and_then(|fault| {
                fault.steps = fault.steps.rotate_left(1);
                (fault.steps & 1 == 1).then_some(fault.after.into())
            });
            self.perform(owner, step, room.unwrap_or(usize::MAX));
            self.has_failed |= room.is_some();
            room.map_or(Ok(()), |_| Err("the disk is full".into()))
        })
    }

    /// Stops after `room` bytes. A step without bytes happens if `room` is odd.
    fn perform(&mut self, owner: &AppAttempt<i32>, step: &MergeStep, room: usize) {
        let (app_id, happens) = (&*owner.app_id, room % 2 == 1);
        let key = |merge: &ShuffleMergeId, reduce_id: &i32, file| {
            (owner.dirs, merge.file_name(app_id, *reduce_id, file))
        };
        let mut delete = |is_doomed: &dyn Fn(ShuffleMergeId) -> bool| {
            self.files.retain(|(dirs, name), _| {
                let merge = ShuffleMergeId::from_file_name(app_id, name);
                !(happens && *dirs == owner.dirs && merge.is_some_and(is_doomed))
            });
        };
        match step {
            MergeStep::Append {
                merge,
                reduce_id,
                create,
                offset,
                blocks,
            } => {
                if *create {
                    let keys = MergedFile::ALL.map(|file| key(merge, reduce_id, file));
                    self.files.extend(keys.map(|key| (key, Vec::new())));
                }
                let data = self.files.get_mut(&key(merge, reduce_id, MergedFile::Data));
                let data = data.expect("a data file was deleted under its writer");
                let bytes = blocks.iter().flat_map(BlockBuffer::data).take(room);
                let (start, bytes) = (*offset as usize, Vec::from_iter(bytes.copied()));
                data.splice(start..data.len().min(start + bytes.len()), bytes);
            }
            MergeStep::Seal {
                merge,
                reduce_id,
                len,
                meta,
                index,
            } => {
                let data = self.files.get_mut(&key(merge, reduce_id, MergedFile::Data));
                data.unwrap().truncate(*len as usize);
                for (file, content) in [(MergedFile::Meta, meta), (MergedFile::Index, index)] {
                    let written = content.iter().copied().take(room).collect();
                    self.files.insert(key(merge, reduce_id, file), written);
                }
            }
            MergeStep::Record(merge) => match self.records.get_mut(app_id) {
                Some((attempt, finalized)) if happens && *attempt == owner.attempt => {
                    finalized.insert(*merge);
                }
                _ => {}
            },
            MergeStep::Delete(last) => delete(&|id| last.get(&id.shuffle_id) >= Some(&id.merge_id)),
            MergeStep::DeleteAll => delete(&|_| true),
        }
    }
}
