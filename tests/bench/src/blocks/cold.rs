//! Blocks that are not in the page cache: one from each map, as one reducer asks for them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flintwire_shuffle::{BlockClient, ClientConfig, ShuffleIndex};

use crate::Bench;
use crate::contender::Contender::{self, Bare};
use crate::contender::as_client;
use crate::results::Metric::More;
use crate::roles::Work;
use crate::shuffle_files::{APP, EXECUTOR, Shuffle};

const SHUFFLE: Shuffle = Shuffle::COLD;

/// Not the first, since the kernel reads on from the start of a file.
const PARTITION: i32 = 2;

const BARE_THREADS: u32 = 16;

pub(super) fn run(bench: &mut Bench, name: &str, turns: Vec<Contender>) -> Result<()> {
    bench.files.add(SHUFFLE)?;
    let local_dir = bench.files.local_dir();
    for contender in turns {
        let time = match contender {
            Bare => bench
                .files
                .evict(SHUFFLE)
                .and_then(|()| read_bare(&local_dir))?,
            _ => fetch(bench, contender)?,
        };
        let rate = f64::from(SHUFFLE.maps) / time.as_secs_f64() / 1e3;
        (bench.results).record(name, More("thousand/s"), contender, rate);
    }
    Ok(())
}

/// From a service that is warmed up, and has never seen these files. All get the same client.
fn fetch(bench: &Bench, contender: Contender) -> Result<Duration> {
    let work = Work::ScatteredBlocks;
    let server = bench.start_server(contender, work)?;
    let load = (64, Shuffle::SCATTERED.block_size);
    bench.measure(contender, work, &server, load)?;
    bench.files.evict(SHUFFLE)?;
    as_client(server.address, work, async |peer| {
        let client = BlockClient::new(peer.transport(), APP, ClientConfig::default());
        let len = SHUFFLE.block_size;
        let wanted =
            (0..SHUFFLE.maps).map(|map| (SHUFFLE.output(map).block(PARTITION), len as u64));
        let start = Instant::now();
        let mut blocks = client.fetch(server.address, EXECUTOR, wanted);
        while let Some(block) = blocks.next_block().await? {
            ensure!(block.len() == len, "{} has the wrong length", block.id());
        }
        Ok(start.elapsed())
    })
}

/// The same opens and reads, with no socket.
fn read_bare(local_dir: &Path) -> Result<Duration> {
    let read_share = |first: u32| -> Result<()> {
        let mut block = vec![0; SHUFFLE.block_size];
        for map in (first..SHUFFLE.maps).step_by(BARE_THREADS as usize) {
            let index = ShuffleIndex::decode(&fs::read(SHUFFLE.index_file(local_dir, map))?)?;
            let bytes = index.bytes_of(PARTITION.into()..i64::from(PARTITION) + 1)?;
            File::open(SHUFFLE.data_file(local_dir, map))?
                .read_exact_at(&mut block, bytes.start)?;
        }
        Ok(())
    };
    let start = Instant::now();
    thread::scope(|scope| {
        let readers = (0..BARE_THREADS).map(|first| scope.spawn(move || read_share(first)));
        (Vec::from_iter(readers).into_iter()).try_for_each(|reader| reader.join().unwrap())
    })?;
    Ok(start.elapsed())
}
