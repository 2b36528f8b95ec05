//! flintwire's shuffle service and block client, on whichever runtime.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use flintwire_shuffle::{BlockClient, ClientConfig, ServiceConfig, ShuffleService};
use flintwire_tokio::Transport;
use tempfile::TempDir;

use super::{Load, Work};
use crate::meter::Meter;
use crate::shuffle_files::{APP, EXECUTOR};

/// The blocks of one fetch, which goes round the shuffle. Its end drains the pipeline.
const FETCH_LEN: usize = 8192;

pub(super) async fn serve(transport: Transport, local_dir: PathBuf) -> Result<()> {
    // Inside the directory that the benchmark removes, since this process is killed.
    let state = TempDir::new_in(&local_dir)?;
    let config = ServiceConfig::new(state.path(), [local_dir]);
    let service = ShuffleService::start(&transport, super::LOOPBACK, config).await?;
    super::announce(service.local_addr());
    std::future::pending().await
}

/// The client does not tell when it asked for a block, so only the rate means anything.
pub(super) async fn fetch(transport: Transport, work: Work, load: Load) -> Result<()> {
    let config = ClientConfig::default()
        .max_blocks_in_flight(load.in_flight)
        .max_retries(0);
    let client = BlockClient::new(&transport, APP, config);
    let shuffle = work.shuffle(load.size)?;
    let wanted: Vec<_> = (shuffle.blocks().cycle().take(FETCH_LEN))
        .map(|(map, partition)| {
            (
                shuffle.output(map).block(partition as i32),
                load.size as u64,
            )
        })
        .collect();
    let (mut meter, start) = (Meter::new(load.seconds), Instant::now());
    loop {
        let mut blocks = client.fetch(load.server, EXECUTOR, wanted.clone());
        while let Some(block) = blocks.next_block().await? {
            ensure!(
                block.len() == load.size,
                "{} has the wrong length",
                block.id()
            );
            if meter.finished(start, 1).is_none() {
                return meter.report();
            }
        }
    }
}
