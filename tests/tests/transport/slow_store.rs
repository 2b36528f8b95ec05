//! A block store whose reads take long, as an object store's do.

use flintwire_runtime::{Body, Config, Failure, Server};
use flintwire_shuffle::{
    Block, BlockClient, BlockHandler, BlockRequest, BlockStore, ClientConfig, Fetch, MapOutputId,
};
use flintwire_tests::{Adapter, on_each_adapter};
use futures::channel::{mpsc, oneshot};
use futures::future::join;
use futures::{StreamExt, TryStreamExt};

use crate::support::serve;

on_each_adapter!(
    reads_overlap_and_may_end_in_any_order,
    reads_are_dropped_when_the_peer_goes,
);

/// Too large for the client to keep unread, so blocks that came out of order would hang it.
const LEN: usize = 1 << 19;

type Read = oneshot::Sender<Body>;

/// Hands each read to the test.
struct Manual(mpsc::UnboundedSender<Read>);

impl BlockStore for Manual {
    async fn read(&self, _: BlockRequest<'_>) -> Result<Body, Failure> {
        let (sender, body) = oneshot::channel();
        self.0.unbounded_send(sender).unwrap();
        Ok(body.await?)
    }
}

/// A fetch of `count` blocks, of which the store has answered the first.
async fn fetch(
    adapter: Adapter,
    count: i32,
) -> (Server, Fetch<Block>, mpsc::UnboundedReceiver<Read>) {
    let (sender, mut reads) = mpsc::unbounded();
    let server = serve(
        adapter,
        Config::default(),
        BlockHandler::new(Manual(sender)),
    )
    .await;
    let transport = adapter.transport(Config::default());
    let client = BlockClient::new(&transport, "app", ClientConfig::default().max_retries(0));
    let wanted = (0..count).map(|reduce_id| (MapOutputId::new(0, 0).block(reduce_id), LEN as u64));
    let fetch = client.fetch(server.local_addr(), "7", wanted);
    reads
        .next()
        .await
        .unwrap()
        .send(vec![0; LEN].into())
        .unwrap();
    (server, fetch, reads)
}

async fn reads_overlap_and_may_end_in_any_order(adapter: Adapter) {
    let (_server, fetch, reads) = fetch(adapter, 21).await;
    let answer_last_first = async {
        let reads: Vec<_> = reads.take(20).collect().await;
        for (index, read) in reads.into_iter().enumerate().rev() {
            read.send(vec![index as u8 + 1; LEN].into()).unwrap();
        }
    };
    let first_bytes = fetch
        .map_ok(|block| block.pieces()[0][0])
        .try_collect::<Vec<_>>();
    assert_eq!(
        join(first_bytes, answer_last_first).await.0.unwrap(),
        Vec::from_iter(0..21)
    );
}

async fn reads_are_dropped_when_the_peer_goes(adapter: Adapter) {
    let (_server, fetch, reads) = fetch(adapter, 4).await;
    let reads: Vec<_> = reads.take(3).collect().await;
    drop(fetch);
    for mut read in reads {
        read.cancellation().await;
    }
}
