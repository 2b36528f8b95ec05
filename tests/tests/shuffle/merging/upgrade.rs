use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flintwire_runtime::Body;
use flintwire_runtime::protocol::blocks::BlockMessage;
use flintwire_tests::{Adapter, on_each_adapter};
use futures::channel::mpsc;
use futures::{TryStreamExt, join};

use super::*;

on_each_adapter!(
    every_block_that_is_pushed_during_upgrades_is_merged,
    a_push_that_stalls_neither_holds_up_an_upgrade_nor_spoils_the_merge,
);

async fn every_block_that_is_pushed_during_upgrades_is_merged(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let config = node
        .config()
        .merging(Some(MergeConfig::default().min_chunk_size(1000)));
    node.restart(config.clone()).await;
    let (pusher, is_done) = (Pusher::of(&node).await, AtomicBool::new(false));
    let pushing = async {
        let mut maps = 0;
        while !is_done.load(Relaxed) {
            pusher.push_map(MERGE, maps, 3, 300).await;
            maps += 1;
        }
        maps
    };
    let upgrading = async {
        let mut replaced = Vec::new();
        for _ in 0..5 {
            while node.metric(r#"requests_total{type="PushBlockStream"}"#) < 10 {
                node.transport.sleep(POLL).await;
            }
            replaced.push(node.upgrade(config.clone()).await.unwrap());
        }
        is_done.store(true, Relaxed);
        replaced
    };
    let (maps, _replaced) = join!(pushing, upgrading);

    // The driver's connection may be a new one, and the pusher's is now relayed five times.
    let client = BlockClient::new(&node.transport, APP, no_retries());
    let driver = Pusher {
        client,
        ..pusher.clone()
    };
    let all = Vec::from_iter(0..maps);
    assert_eq!(
        driver.finalize(MERGE).await,
        [0, 1, 2].map(|id| (id, all.clone()))
    );
    assert_eq!(pusher.read(MERGE, 1).await, all);
    assert_eq!(
        pusher.push(MERGE, maps, 0, 300).await,
        Ok(PushOutcome::TooLate)
    );
    pusher
        .client
        .remove_merge(pusher.address, MERGE)
        .await
        .unwrap();
    pusher.until_file_count(0);
}

async fn a_push_that_stalls_neither_holds_up_an_upgrade_nor_spoils_the_merge(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let (pusher, slow) = (Pusher::of(&node).await, node.connect().await);
    pusher.push_map(MERGE, 0, 1, 300).await;
    let header = BlockMessage::PushBlockStream {
        app_id: APP.into(),
        app_attempt_id: -1,
        shuffle_id: MERGE.shuffle_id,
        shuffle_merge_id: MERGE.merge_id,
        map_index: 1,
        reduce_id: 0,
        index: 0,
    };
    let (data, (sender, pieces)) = (block(1, 0, 300), mpsc::unbounded());
    sender.unbounded_send(Ok(data[..100].to_vec())).unwrap();
    let answer = slow.upload(
        header.to_bytes(),
        Body::reader(pieces.into_async_read(), 300),
    );
    node.until_metric(r#"requests_total{type="PushBlockStream"}"#, 2)
        .await;

    let _old = node.upgrade(node.config()).await.unwrap();
    pusher.push_map(MERGE, 2, 1, 300).await;
    sender.unbounded_send(Ok(data[100..].to_vec())).unwrap();
    let answer = BlockMessage::decode(&answer.await.unwrap()).unwrap();
    assert!(matches!(
        answer,
        BlockMessage::BlockPushReturnCode { return_code: 2, .. }
    ));
    assert_eq!(pusher.finalize(MERGE).await, [(0, vec![0, 2])]);
}
