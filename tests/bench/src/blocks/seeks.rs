//! Reducers that fetch cold blocks in no order, from a disk that seeks.

use std::time::Instant;

use anyhow::{Result, ensure};
use flintwire_shuffle::{BlockClient, ClientConfig};
use futures::{StreamExt, TryStreamExt, stream};

use super::mounts::Mount;
use crate::Bench;
use crate::contender::{Contender, as_client};
use crate::results::Metric::{Less, More};
use crate::roles::Work;
use crate::shuffle_files::{APP, EXECUTOR, Shuffle};

const SHUFFLE: Shuffle = Shuffle::WIDE;
const REDUCERS_AT_ONCE: usize = 8;

pub(super) fn run(
    bench: &mut Bench,
    name: &str,
    turns: Vec<Contender>,
    reducers: u32,
) -> Result<()> {
    let disk = Mount::hard_disk(bench.files.root())?;
    bench.files.add(SHUFFLE)?;
    for contender in turns {
        let server = bench.start_server(contender, Work::Blocks)?;
        bench.files.evict(SHUFFLE)?;
        let (before, start) = (disk.traffic(), Instant::now());
        as_client(server.address, Work::Blocks, async |peer| {
            // This polynomial is a permutation, modulo any power of two.
            let order = (1..=reducers).map(|turn| (2 * turn + 75) * turn % SHUFFLE.partitions);
            let reduce = async |partition: u32| {
                let client = BlockClient::new(peer.transport(), APP, ClientConfig::default());
                let (block, len) = (partition as i32, SHUFFLE.block_size);
                let wanted =
                    (0..SHUFFLE.maps).map(|map| (SHUFFLE.output(map).block(block), len as u64));
                let mut blocks = client.fetch(server.address, EXECUTOR, wanted);
                while let Some(block) = blocks.next_block().await? {
                    ensure!(block.len() == len, "{} has the wrong length", block.id());
                }
                Ok(())
            };
            (stream::iter(order).map(Ok))
                .try_for_each_concurrent(REDUCERS_AT_ONCE, reduce)
                .await
        })?;
        let (seconds, after) = (start.elapsed().as_secs_f64(), disk.traffic());
        let blocks = f64::from(reducers * SHUFFLE.maps);
        let served = blocks * SHUFFLE.block_size as f64;
        for (metric, value) in [
            (More("blocks/s"), blocks / seconds),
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
