//! One reducer reads the same 2 MB from the disk: a block from each of 500 maps, or merged.

use std::fs::File;
use std::time::Instant;

use anyhow::Result;
use flintwire_shuffle::{BlockClient, MergedFile, ShuffleMergeId};
use rustix::fs::{Advice, fadvise};

use super::merger::{
    BLOCK_SIZE, MAPS, Merger, PARTITIONS, Pushed, block_on, fetch, fetch_unmerged,
};
use super::warm_up;
use crate::Bench;
use crate::contender::Contender::{Spark, Tokio};
use crate::results::Metric::Less;
use crate::shuffle_files::APP;

/// Reducers in each round, spread over the partitions.
const REDUCERS: i32 = 10;

pub(super) fn run(bench: &mut Bench, name: &str) -> Result<()> {
    for contender in bench.turns(name, &[Spark, Tokio]) {
        let (merger, warm_up) = (Merger::start(bench, contender)?, warm_up(bench, contender));
        let [unmerged, merged] =
            block_on(async |client| measure(&merger, client(), warm_up).await)?;
        for (unit, millis) in [("ms unmerged", unmerged), ("ms merged", merged)] {
            bench.results.record(name, Less(unit), contender, millis);
        }
    }
    Ok(())
}

async fn measure(merger: &Merger, client: BlockClient, warm_up: f64) -> Result<[f64; 2]> {
    let merge =
        (merger.push_shuffle(std::slice::from_ref(&client), &mut Pushed::default())).await?;
    let mut files = Vec::new();
    for map in 0..MAPS {
        files.extend(merger.write_map(map)?);
    }
    for reduce_id in 0..PARTITIONS {
        let names = MergedFile::ALL.map(|file| merge.file_name(APP, reduce_id, file));
        files.extend(names.map(|name| merger.merge_dirs.path(&name)));
    }
    // Only pages that have been written back can be dropped.
    rustix::fs::sync();

    let start = Instant::now();
    while start.elapsed().as_secs_f64() < warm_up {
        reduce(merger, &client, None, 0).await?;
        reduce(merger, &client, Some(merge), 0).await?;
    }
    let mut millis = [0.0; 2];
    for reduce_id in (0..REDUCERS).map(|reducer| reducer * PARTITIONS / REDUCERS) {
        for (mean, merge) in millis.iter_mut().zip([None, Some(merge)]) {
            for path in &files {
                fadvise(File::open(path)?, 0, None, Advice::DontNeed)?;
            }
            let start = Instant::now();
            reduce(merger, &client, merge, reduce_id).await?;
            *mean += start.elapsed().as_secs_f64() * 1e3 / f64::from(REDUCERS);
        }
    }
    Ok(millis)
}

async fn reduce(
    merger: &Merger,
    client: &BlockClient,
    merge: Option<ShuffleMergeId>,
    reduce_id: i32,
) -> Result<()> {
    let Some(merge) = merge else {
        return fetch_unmerged(client, merger.address, 0..MAPS, reduce_id).await;
    };
    let bitmaps = client
        .merged_chunks(merger.address, merge, reduce_id)
        .await?;
    let chunks = (0..bitmaps.len()).map(|id| merge.chunk(reduce_id, id as i32));
    fetch(
        client,
        merger.address,
        chunks.collect(),
        MAPS as usize * BLOCK_SIZE,
    )
    .await
}
