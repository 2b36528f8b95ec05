//! Reducers that fetch cold blocks in no order, from a disk that seeks.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flintwire_shuffle::{BlockClient, ClientConfig};
use futures::{StreamExt, TryStreamExt, stream};

use super::mounts::Mount;
use crate::Bench;
use crate::contender::{Contender, as_client};
use crate::results::Metric::{Less, More};
use crate::roles::Work;
use crate::shuffle_files::{APP, EXECUTOR, Shuffle};

const REDUCERS_AT_ONCE: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Trial {
    maps: u32,
    reducers: u32,
    /// Otherwise the device only counts its reads.
    seeks: bool,
    /// The page cache is emptied whenever it has taken a tenth of the data.
    is_short_of_cache: bool,
}

const HARD_DISK: Trial = Trial {
    // Spark's service takes over half a minute for this many, and five minutes for 200.
    maps: 20,
    reducers: Shuffle::WIDE.partitions,
    seeks: true,
    is_short_of_cache: false,
};

pub(super) const TRIALS: [(&str, Trial); 4] = [
    (
        "200 maps, 256 reducers",
        Trial {
            maps: 200,
            seeks: false,
            ..HARD_DISK
        },
    ),
    (
        "200 maps, one reducer",
        Trial {
            maps: 200,
            reducers: 1,
            seeks: false,
            ..HARD_DISK
        },
    ),
    ("Hard disk, 20 maps, 256 reducers", HARD_DISK),
    (
        "Hard disk, 20 maps, 64 reducers, little page cache",
        Trial {
            reducers: 64,
            is_short_of_cache: true,
            ..HARD_DISK
        },
    ),
];

pub(super) fn run(
    bench: &mut Bench,
    name: &str,
    turns: Vec<Contender>,
    trial: Trial,
) -> Result<()> {
    let (reducers, shuffle) = (
        trial.reducers,
        Shuffle {
            maps: trial.maps,
            ..Shuffle::WIDE
        },
    );
    let disk = match trial.seeks {
        true => Mount::hard_disk(bench.files.root())?,
        false => Mount::slow_disk(bench.files.root(), Duration::ZERO)?,
    };
    let cache_size = u64::from(shuffle.maps * shuffle.partitions) * shuffle.block_size as u64 / 10;
    bench.files.add(shuffle)?;
    for contender in turns {
        let server = bench.start_server(contender, Work::Blocks)?;
        bench.files.evict(shuffle)?;
        let (before, start) = (disk.traffic(), Instant::now());
        let evicted_at = Cell::new(before.bytes);
        as_client(server.address, Work::Blocks, async |peer| {
            // This polynomial is a permutation, modulo any power of two.
            let order = (1..=reducers).map(|turn| (2 * turn + 75) * turn % shuffle.partitions);
            let reduce = async |partition: u32| {
                let client = BlockClient::new(peer.transport(), APP, ClientConfig::default());
                let (block, len) = (partition as i32, shuffle.block_size);
                let wanted =
                    (0..shuffle.maps).map(|map| (shuffle.output(map).block(block), len as u64));
                let mut blocks = client.fetch(server.address, EXECUTOR, wanted);
                while let Some(block) = blocks.next_block().await? {
                    ensure!(block.len() == len, "{} has the wrong length", block.id());
                    if trial.is_short_of_cache
                        && disk.traffic().bytes - evicted_at.get() > cache_size
                    {
                        evicted_at.set(disk.traffic().bytes);
                        bench.files.evict(shuffle)?;
                    }
                }
                Ok(())
            };
            (stream::iter(order).map(Ok))
                .try_for_each_concurrent(REDUCERS_AT_ONCE, reduce)
                .await
        })?;
        let (seconds, after) = (start.elapsed().as_secs_f64(), disk.traffic());
        let blocks = f64::from(reducers * shuffle.maps);
        let served = blocks * shuffle.block_size as f64;
        if trial.seeks {
            (bench.results).record(name, More("blocks/s"), contender, blocks / seconds);
        }
        for (metric, value) in [
            (
                Less("device reads a block"),
                (after.reads - before.reads) as f64 / blocks,
            ),
            (
                Less("bytes read a byte served"),
                (after.bytes - before.bytes) as f64 / served,
            ),
        ] {
            bench.results.record(name, metric, contender, value);
        }
    }
    Ok(())
}
