//! A `BlockStore` with the latency of an object store, in this process.

use std::time::{Duration, Instant};

use anyhow::Result;
use flintwire_shuffle::{BlockClient, BlockHandler, BlockRequest, BlockStore, MapOutputId};
use flintwire_tokio::{Body, Failure};

use crate::Bench;
use crate::contender::Contender::Tokio;
use crate::results::Metric::Less;

const LEN: usize = 32 << 10;

struct SlowStore;

impl BlockStore for SlowStore {
    async fn read(&self, _: BlockRequest<'_>) -> Result<Body, Failure> {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(vec![0; LEN].into())
    }
}

pub(super) fn run(bench: &mut Bench, name: &str) -> Result<()> {
    for contender in bench.turns(name, &[Tokio]) {
        let time = tokio::runtime::Runtime::new()?.block_on(fetch())?;
        (bench.results).record(name, Less("seconds"), contender, time.as_secs_f64());
    }
    Ok(())
}

async fn fetch() -> Result<Duration> {
    let transport = flintwire_tokio::transport(Default::default());
    let server = (transport.listen("127.0.0.1:0", BlockHandler::new(SlowStore))).await?;
    let client = BlockClient::new(&transport, "app", Default::default());
    let wanted = (0..100).map(|map| (MapOutputId::new(0, map).block(0), LEN as u64));
    let (start, mut blocks) = (
        Instant::now(),
        client.fetch(server.local_addr(), "1", wanted),
    );
    while blocks.next_block().await?.is_some() {}
    Ok(start.elapsed())
}
