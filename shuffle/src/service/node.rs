//! The store of a shuffle service: the files that executors wrote on this host.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flintwire_protocol::disks::JobKind;
use flintwire_runtime::{Body, Failure, Transport, is_shortage};
use futures::future::{OptionFuture, join, try_join_all};
use tracing::warn;

use crate::disks::io_failure;
use crate::merge::MergeStore;
use crate::paths::{is_block_file, nofollow};
use crate::read::BlockReader;
use crate::registry::Registry;
use crate::{BlockRequest, BlockStore, Corruption, ExecutorId, MapOutputId, Registration};

#[derive(Debug)]
pub(super) struct Node {
    pub(super) transport: Transport,
    pub(super) registry: Arc<Registry>,
    pub(super) reader: BlockReader,
    pub(super) merging: Option<Arc<MergeStore>>,
}

impl BlockStore for Node {
    async fn read(&self, request: BlockRequest<'_>) -> Result<Body, Failure> {
        let served = async {
            let executor = self.registry.executor(request.executor)?;
            let activity = executor.activity.clone();
            activity.check_not_blocked()?;
            let body = self.reader.read(executor, request).await?;
            activity
                .serve(&self.transport, request.block, body.len())
                .await;
            Ok(body)
        };
        (served.await).inspect_err(|it| self.registry.note_failure(request.executor.app_id(), it))
    }

    async fn register(&self, registration: Registration) -> Result<(), Failure> {
        let (app_id, dirs) = (registration.executor.app_id(), registration.layout.dirs());
        let own_dirs = self.registry.admit(&self.transport, app_id, dirs);
        let merging = self.merging.as_ref();
        let attempt = OptionFuture::from(merging.map(|merging| merging.admit(&registration)));
        let (own_dirs, attempt) = join(own_dirs, attempt).await;
        self.registry.register(&registration, own_dirs?)?;
        if let Some((merging, attempt)) = merging.zip(attempt.transpose()?.flatten()) {
            merging.register(&registration, attempt)?;
        }
        // An executor exits if it is refused or kept waiting, so it is accepted whatever comes of
        // the save. While the store is failing each try rewrites all of it, so only the upkeep tries.
        if self.registry.store_fault().is_none() {
            let save = self.registry.save();
            self.transport.timeout(MAX_WAIT_FOR_SAVE, save).await;
        }
        Ok(())
    }

    async fn remove(&self, id: &ExecutorId, names: Vec<String>) -> Result<usize, Failure> {
        let (executor, disks) = (self.registry.executor(id)?, &self.registry.disks);
        let (names, foreign): (Vec<_>, Vec<_>) = names.into_iter().partition(|n| is_block_file(n));
        if let Some(name) = foreign.first() {
            let (path, count) = (executor.dirs.locate(name).1, foreign.len());
            warn!(executor = %id, ?path, count, "not deleting files that Spark does not name as blocks");
        }
        let mut by_dir = Vec::from_iter(executor.dirs.all().iter().map(|dir| (dir, Vec::new())));
        for name in names {
            by_dir[executor.dirs.dir_index(&name)].1.push(name);
        }
        by_dir.retain(|(dir, names)| !names.is_empty() && disks.roots.contain(dir.path()));
        let deletions = by_dir.into_iter().map(async |(dir, names)| {
            let paths = Vec::from_iter(names.iter().map(|name| executor.dirs.locate(name).1));
            let queue = disks.queue(&executor.app_id, dir);
            let deletion = queue.run_in_steps(JobKind::Delete, (paths, Ok(0)), delete_next);
            match deletion.await {
                Ok((_, count)) => count,
                Err(error) => Err(io_failure("delete", dir.path(), &error)),
            }
        });
        let counts = try_join_all(Vec::from_iter(deletions)).await?;
        Ok(counts.into_iter().sum())
    }

    async fn local_dirs(&self, executor: &ExecutorId) -> Result<Vec<String>, Failure> {
        Ok(self.registry.executor(executor)?.dirs.registered())
    }

    async fn diagnose(
        &self,
        executor: &ExecutorId,
        map: MapOutputId,
        reduce_id: i32,
        algorithm: &str,
        received: i64,
    ) -> Result<Corruption, Failure> {
        let executor = self.registry.executor(executor)?;
        let (block, checksum) = ((map, reduce_id), (algorithm, received));
        self.reader.diagnose(&executor, block, checksum).await
    }
}

/// Deletes one of `paths`, and counts it if it was there.
fn delete_next((paths, deleted): &mut (Vec<PathBuf>, Result<usize, Failure>)) -> ControlFlow<()> {
    let (Some(path), Ok(count)) = (paths.pop(), &mut *deleted) else {
        return ControlFlow::Break(());
    };
    match nofollow::delete(&path) {
        Ok(()) => *count += 1,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) if is_shortage(&error) => *deleted = Err(io_failure("delete", &path, &error)),
        Err(error) => warn!(?path, %error, "cannot remove a block"),
    }
    ControlFlow::Continue(())
}

/// A sound disk takes milliseconds. After this the upkeep completes the save.
const MAX_WAIT_FOR_SAVE: Duration = Duration::from_secs(1);
