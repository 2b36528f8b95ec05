//! Turns the steps of a merge job into jobs on the disks. A partition's three files may lie on three
//! disks, so each step is split by file.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use flintwire_protocol::Printable;
use flintwire_protocol::blocks::merge::{MergeStep, MergedFile, ShuffleMergeId};
use flintwire_protocol::disks::JobKind;
use futures::future::{join, join_all};
use tracing::warn;

use super::AppAttempt;
use super::write::FileChange;
use crate::disks::{Action, AppQueue, Walk, io_failure};
use crate::registry::{App, Registry};

type Outcome = Result<(), String>;

/// Gives the outcome of each step, once none can touch a file any more.
pub(super) async fn perform(
    registry: &Arc<Registry>,
    owner: &Arc<AppAttempt>,
    steps: Vec<MergeStep>,
) -> Vec<Outcome> {
    let mut outcomes = vec![Ok(()); steps.len()];
    let (mut changes, mut records, mut deletions) = (Vec::new(), BTreeMap::new(), Vec::new());
    let mut seals = Vec::new();
    for (position, step) in steps.into_iter().enumerate() {
        use MergedFile::{Data, Index, Meta};
        let mut change =
            |partition, file, change| changes.push((position, partition, file, change));
        match step {
            MergeStep::Append {
                merge,
                reduce_id,
                create,
                offset,
                blocks,
            } => {
                for file in MergedFile::ALL.into_iter().filter(|_| create) {
                    change((merge, reduce_id), file, FileChange::Create);
                }
                change((merge, reduce_id), Data, FileChange::Append(offset, blocks));
            }
            MergeStep::Seal {
                merge,
                reduce_id,
                len,
                meta,
                index,
            } => {
                change((merge, reduce_id), Data, FileChange::Cut(len));
                change((merge, reduce_id), Meta, FileChange::Fill(meta));
                change((merge, reduce_id), Index, FileChange::Fill(index));
                seals.push((position, (merge, reduce_id)));
            }
            MergeStep::Record(merge) => drop(records.insert(position, merge)),
            MergeStep::Delete(up_to) => deletions.push((position, Some(up_to))),
            MergeStep::DeleteAll => deletions.push((position, None)),
        }
    }

    let mut failures = change_files(registry, owner, changes).await;
    // A partition that fails is not reported, so it is deleted, which leaves room for the others.
    seals.retain(|(position, _)| failures.iter().any(|failure| failure.0 == *position));
    let unsealed = seals.into_iter().flat_map(|(position, partition)| {
        MergedFile::ALL.map(|file| (position, partition, file, FileChange::Delete))
    });
    change_files(registry, owner, unsealed.collect()).await;

    let recording = record(registry, owner, Vec::from_iter(records.values().copied()));
    let deleting = deletions.into_iter().map(async |(position, up_to)| {
        (delete(registry, owner, up_to).await.err()).map(|cause| (position, cause))
    });
    let (recorded, deleted) = join(recording, join_all(Vec::from_iter(deleting))).await;
    failures.extend(deleted.into_iter().flatten());
    if let Err(cause) = recorded {
        failures.extend(records.into_keys().map(|step| (step, cause.clone())));
    }

    // A full disk fails every step alike, and would flood the log.
    if let Some((_, failure)) = failures.first() {
        warn!(app_id = ?owner.app_id, failure = %Printable(failure), "merging has failed on the disk");
    }
    for (position, cause) in failures.into_iter().rev() {
        outcomes[position] = Err(cause);
    }
    outcomes
}

/// The position of a step, and why it failed.
type StepFailure = (usize, String);

/// A shuffle has one job at a time, and one thread copies into the page cache more slowly than
/// pushers send. Steps concern different files, so they can be dealt out.
const BATCHES_PER_DISK: usize = 2;

/// The changes that one thread of a disk makes, in order.
#[derive(Default)]
struct Batch {
    changes: VecDeque<(usize, PathBuf, FileChange)>,
    failures: Vec<StepFailure>,
    written_bytes: u64,
}

async fn change_files(
    registry: &Registry,
    owner: &AppAttempt,
    changes: Vec<(usize, (ShuffleMergeId, i32), MergedFile, FileChange)>,
) -> Vec<StepFailure> {
    let (app_id, disks) = (&owner.app_id, &registry.disks);
    let mut batches = HashMap::<(PathBuf, usize), (AppQueue, Batch)>::new();
    let mut failures = Vec::new();
    for (position, (merge, reduce_id), file, change) in changes {
        let name = merge.file_name(app_id, reduce_id, file);
        match disks.locate(app_id, &owner.dirs.dirs, &name) {
            Ok((queue, path)) => {
                let entry = batches.entry((queue.disk.name().into(), position % BATCHES_PER_DISK));
                let (_, batch) = entry.or_insert_with(|| (queue, Batch::default()));
                batch.changes.push_back((position, path, change));
            }
            Err(failure) => failures.push((position, failure.text().into())),
        }
    }
    let running = batches.into_values().map(async |(queue, batch)| {
        let positions = Vec::from_iter(batch.changes.iter().map(|change| change.0));
        let applied = queue.run_in_steps(JobKind::Write, batch, Batch::apply_next);
        match applied.await {
            Ok(batch) => {
                queue.disk.usage.count_written(batch.written_bytes);
                batch.failures
            }
            Err(error) => Vec::from_iter(positions.into_iter().map(|at| (at, error.to_string()))),
        }
    });
    failures.extend(join_all(Vec::from_iter(running)).await.concat());
    failures
}

impl Batch {
    fn apply_next(&mut self) -> ControlFlow<()> {
        let Some((position, path, change)) = self.changes.pop_front() else {
            return ControlFlow::Break(());
        };
        // A file that could not be created must not be written: it may be an old one.
        let has_failed = self.failures.last().is_some_and(|last| last.0 == position);
        if !has_failed || matches!(change, FileChange::Delete) {
            match change.apply(&path) {
                Ok(()) => self.written_bytes += change.len(),
                Err(error) => {
                    let failure = io_failure(change.verb(), &path, &error);
                    self.failures.push((position, failure.text().into()));
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// Resolves once it is durable that `merges` are finalized.
async fn record(
    registry: &Arc<Registry>,
    owner: &AppAttempt,
    merges: Vec<ShuffleMergeId>,
) -> Outcome {
    if merges.is_empty() {
        return Ok(());
    }
    registry.record_finalized(&owner.app_id, owner.attempt, &merges);
    registry.save().await.map_err(|error| error.to_string())
}

/// Deletes the merged files of some shuffles, each `up_to` a merge id, or else all of an attempt's,
/// with its empty folders. Listing the directories also finds the merges that were open at a restart.
async fn delete(
    registry: &Arc<Registry>,
    owner: &Arc<AppAttempt>,
    up_to: Option<BTreeMap<i32, i32>>,
) -> Outcome {
    let (app_id, up_to, disks) = (&owner.app_id, up_to.map(Arc::new), &registry.disks);
    let dirs = owner.dirs.dirs.all().iter();
    let walks = dirs
        .filter(|dir| disks.roots.contain(dir.path()))
        .map(async |dir| {
            let is_in_use = |app: &App| app.dirs_in_use().contains(dir.path());
            let is_unused =
                up_to.is_none() && !registry.tables.read().app(app_id).is_some_and(is_in_use);
            let (owner, up_to) = (app_id.clone(), up_to.clone());
            let should_delete = move |name: &str| {
                ShuffleMergeId::from_file_name(&owner, name).is_some_and(|merge| {
                    (up_to.as_ref())
                        .is_none_or(|ids| ids.get(&merge.shuffle_id) >= Some(&merge.merge_id))
                })
            };
            let mut walk = Walk::new(dir.path(), Action::Delete).only(should_delete);
            if is_unused {
                walk = walk.with_folders(registry.deletable_folders(app_id, dir));
            }
            let fault = walk.run(&disks.queue(app_id, dir)).await.fault;
            fault.map_or(Ok(()), |error| {
                Err(io_failure("delete", dir.path(), &error).text().into())
            })
        });
    join_all(Vec::from_iter(walks)).await.into_iter().collect()
}
