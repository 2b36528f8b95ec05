//! The block client leaves nothing behind: no file that nobody was given, and no unsent request.

use std::fs::read_dir;
use std::sync::{Arc, Mutex};

use flintwire_runtime::protocol::blocks::BlockMessage;
use flintwire_runtime::{Body, Bytes, Client, Config, Failure, Handler};
use flintwire_shuffle::{
    BlockClient, BlockHandler, BlockRequest, BlockStore, ClientConfig, MapOutputId, ShuffleMergeId,
};
use flintwire_tests::{Adapter, on_each_adapter};

use crate::support::{eventually, serve};

on_each_adapter!(
    a_dropped_fetch_deletes_the_files_that_it_has_not_handed_over,
    removing_a_merge_returns_once_the_service_has_read_it,
);

/// Has three blocks, and never answers for a fourth.
struct ThreeBlocks;

impl BlockStore for ThreeBlocks {
    async fn read(&self, request: BlockRequest<'_>) -> Result<Body, Failure> {
        if request.block == MapOutputId::new(0, 0).block(3) {
            std::future::pending::<()>().await;
        }
        Ok("data".into())
    }
}

async fn a_dropped_fetch_deletes_the_files_that_it_has_not_handed_over(adapter: Adapter) {
    let server = serve(adapter, Config::default(), BlockHandler::new(ThreeBlocks)).await;
    let (client, dir) = (client(adapter), tempfile::tempdir().unwrap());
    let files = || {
        Vec::from_iter(
            read_dir(dir.path())
                .unwrap()
                .map(|file| file.unwrap().path()),
        )
    };
    let wanted = (0..4).map(|reduce_id| (MapOutputId::new(0, 0).block(reduce_id), 4));
    let mut fetch = client.fetch_to_dir(server.local_addr(), "7", wanted, dir.path());

    let kept = fetch.next_block().await.unwrap().unwrap();
    eventually(|| dir.path().join("shuffle_0_0_2").exists()).await;
    drop(fetch);
    eventually(|| files() == [kept.path()]).await;
}

async fn removing_a_merge_returns_once_the_service_has_read_it(adapter: Adapter) {
    let recorder = Arc::new(Recorder::default());
    let server = serve(adapter, Config::default(), recorder.clone()).await;
    let client = client(adapter);
    for shuffle_id in 0..20 {
        let merge = ShuffleMergeId::new(shuffle_id, 0);
        client
            .remove_merge(server.local_addr(), merge)
            .await
            .unwrap();
        assert_eq!(recorder.0.lock().unwrap().pop(), Some("RemoveShuffleMerge"));
    }
}

/// Notes the type of each one-way block message, and refuses RPCs.
#[derive(Default)]
struct Recorder(Mutex<Vec<&'static str>>);

impl Handler for Recorder {
    async fn one_way(&self, _: &Client, body: Bytes) {
        let name = BlockMessage::decode(&body).unwrap().name();
        self.0.lock().unwrap().push(name);
    }
}

fn client(adapter: Adapter) -> BlockClient {
    BlockClient::new(
        &adapter.transport(Config::default()),
        "app",
        ClientConfig::default(),
    )
}
