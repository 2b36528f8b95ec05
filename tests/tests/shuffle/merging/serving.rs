use std::io::Write;
use std::net::TcpStream;

use flintwire_runtime::protocol::blocks::BlockMessage;
use flintwire_runtime::protocol::wire::Message;
use flintwire_runtime::{MergedBlockId, SparkConf};
use flintwire_tests::{Adapter, on_each_adapter};
use futures::future::join_all;

use super::*;

on_each_adapter!(
    sixteen_pushers_merge_every_block_without_a_collision,
    refused_pushes_say_why_and_are_counted,
    a_push_that_is_cut_off_holds_up_no_other_and_leaves_nothing,
    a_local_reader_is_given_the_merge_directories,
    reads_of_what_is_not_there_name_the_cause,
    a_finalized_file_that_is_cut_anywhere_fails_the_request,
    a_long_application_does_not_fill_the_registry,
    removing_or_superseding_a_merge_deletes_its_files,
    a_higher_attempt_replaces_the_lower_for_good,
    an_application_that_ends_takes_its_merges_with_it,
    blocks_past_a_limit_are_refused_and_the_rest_are_merged,
    meta_files_do_not_pile_up_for_a_peer_that_reads_no_answer,
    a_setting_turns_merging_off,
);

async fn node_with(adapter: Adapter, config: MergeConfig) -> Node {
    let mut node = Node::start(adapter).await;
    node.restart(node.config().merging(Some(config))).await;
    node
}

async fn sixteen_pushers_merge_every_block_without_a_collision(adapter: Adapter) {
    let config = MergeConfig::default().min_chunk_size(30_000);
    let node = node_with(adapter, config).await;
    let first = Pusher::of(&node).await;
    let pushers = (0..16).map(async |number| {
        let client = BlockClient::new(&node.transport, APP, no_retries());
        let pusher = Pusher {
            client,
            ..first.clone()
        };
        // Each map runs twice, as with speculation.
        for map in (number % 8..64).step_by(8) {
            pusher
                .push_map(MERGE, map, 10, 8 + 300 * map as usize)
                .await;
        }
    });
    join_all(pushers).await;

    let expected = (0..10).map(|reduce_id| (reduce_id, Vec::from_iter(0..64)));
    assert_eq!(first.finalize(MERGE).await, Vec::from_iter(expected));
    assert!(first.chunks(MERGE, 0).await.unwrap().1.len() > 10);
    let bytes = (0..64).map(|map| 10 * (8 + 300 * map)).sum();
    for (name, value) in [
        ("requests_total{type=\"PushBlockStream\"}", 1280),
        ("merge_written_bytes_total", bytes),
        ("merge_ignored_bytes_total", bytes),
        ("merge_collisions_total", 0),
        ("merge_buffered_bytes", 0),
        ("merge_open_partitions", 0),
        ("merge_finalize_latency_seconds_count", 1),
        ("merge_meta_latency_seconds_count", 11),
    ] {
        assert_eq!(node.metric(name), value, "{name}");
    }
}

async fn refused_pushes_say_why_and_are_counted(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let early = node.client.push(node.address(), MERGE, 0, [(0, "x")]).await;
    assert_fails(early, "application app-1 is not registered");

    let (pusher, second) = (Pusher::of(&node).await, ShuffleMergeId::new(1, 1));
    pusher.push_map(second, 0, 1, 10).await;
    assert_eq!(
        pusher.push(MERGE, 1, 0, 10).await,
        Ok(PushOutcome::StaleMerge)
    );
    let client = node.client.with_attempt(2);
    let other = Pusher {
        client,
        ..pusher.clone()
    };
    assert_eq!(
        other.push(second, 1, 0, 10).await,
        Ok(PushOutcome::OtherAttempt)
    );
    assert_fails(
        pusher.push(second, 1, -1, 10).await,
        "reduceId must not be negative",
    );

    let finalize = |client: &BlockClient, merge| {
        let (client, address) = (client.clone(), node.address());
        async move { client.finalize_merge(address, merge).await }
    };
    assert_fails(
        finalize(&other.client, second).await,
        "attempt id does not match",
    );
    assert_fails(finalize(&node.client, MERGE).await, "stale");
    assert_eq!(pusher.finalize(second).await, [(0, vec![0])]);
    assert_fails(
        finalize(&node.client, second).await,
        "already been finalized",
    );
    assert_eq!(
        pusher.push(second, 1, 0, 10).await,
        Ok(PushOutcome::TooLate)
    );
    assert_eq!(node.metric("merge_stale_pushes_total"), 1);
    assert_eq!(node.metric("merge_late_pushes_total"), 1);
}

async fn a_push_that_is_cut_off_holds_up_no_other_and_leaves_nothing(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let pusher = Pusher::of(&node).await;
    let start_pushing = |map_index| {
        let header = BlockMessage::PushBlockStream {
            app_id: APP.into(),
            app_attempt_id: -1,
            shuffle_id: MERGE.shuffle_id,
            shuffle_merge_id: MERGE.merge_id,
            map_index,
            reduce_id: 0,
            index: 0,
        };
        let upload = Message::UploadStream {
            request_id: 1,
            meta: header.to_bytes(),
            byte_count: 1000,
        };
        let mut bytes = Vec::new();
        upload.encode(&mut bytes).unwrap();
        bytes.extend(&block(map_index as u32, 0, 1000)[..999]);
        let mut socket = TcpStream::connect(node.address()).unwrap();
        socket.write_all(&bytes).unwrap();
        socket
    };
    let unfinished = [0, 1].map(start_pushing);
    while node.metric("merge_buffered_bytes") < 2 * 999 {
        node.transport.sleep(POLL).await;
    }
    pusher.push_map(MERGE, 0, 1, 1000).await;
    drop(unfinished);
    node.until_metric("merge_buffered_bytes", 0).await;
    pusher.push_map(MERGE, 2, 1, 1000).await;
    assert_eq!(pusher.finalize(MERGE).await, [(0, vec![0, 2])]);
}

async fn a_local_reader_is_given_the_merge_directories(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let pusher = Pusher::of(&node).await;
    // Only the first registration counts.
    let later = layout_in(&node.path("root/later"), "8");
    let registered = (node.client).register_for_merging(node.address(), "8", &later, MERGE_DIR);
    registered.await.unwrap();

    let exec_ids = vec![EXEC.to_owned(), BlockClient::MERGER.to_owned()];
    let request = BlockMessage::GetLocalDirsForExecutors {
        app_id: APP.into(),
        exec_ids: exec_ids.clone(),
    };
    let expected = BlockMessage::LocalDirsForExecutors {
        exec_ids,
        num_local_dirs_by_exec: vec![2, 2],
        all_local_dirs: [node.layout.dirs(), pusher.merge_dirs.dirs()].concat(),
    };
    assert_eq!(ask(&node.connect().await, request).await, Ok(expected));
}

async fn reads_of_what_is_not_there_name_the_cause(adapter: Adapter) {
    let node = node_with(adapter, MergeConfig::default().min_chunk_size(1)).await;
    let pusher = Pusher::of(&node).await;
    for map in 0..2 {
        pusher.push_map(MERGE, map, 2, 10).await;
    }
    assert_fails(pusher.chunks(MERGE, 0).await, "has not been finalized");
    pusher.finalize(MERGE).await;
    assert_fails(pusher.chunks(MERGE, 2).await, "No such file");
    for chunk_id in [-1, 2, i32::MAX] {
        assert_fails(node.read(MERGE.chunk(0, chunk_id)).await, "no such chunk");
    }
}

/// As a power cut can leave it. Spark would fetch one chunk for each bitmap that it is given.
async fn a_finalized_file_that_is_cut_anywhere_fails_the_request(adapter: Adapter) {
    let node = node_with(adapter, MergeConfig::default().min_chunk_size(1)).await;
    let pusher = Pusher::of(&node).await;
    for map in 0..8 {
        pusher.push_map(MERGE, map, 1, 10).await;
    }
    pusher.finalize(MERGE).await;
    let meta = || node.client.merged_chunks(node.address(), MERGE, 0);
    for path in MergedFile::ALL.map(|file| pusher.path(MERGE, 0, file)) {
        let whole = fs::read(&path).unwrap();
        for len in 0..whole.len() {
            fs::write(&path, &whole[..len]).unwrap();
            assert_fails(meta().await, "Failed to read file");
        }
        fs::write(&path, whole).unwrap();
        assert_eq!(meta().await.unwrap().len(), 8);
    }
}

async fn a_long_application_does_not_fill_the_registry(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    node.restart(node.config().max_registry_size(32 << 10))
        .await;
    let (mut pusher, address) = (Pusher::of(&node).await, node.address());
    let merges = Vec::from_iter((0..2000).map(|id| ShuffleMergeId::new(id, 0)));
    for batch in merges.chunks(100) {
        let rounds = batch.iter().map(async |&merge| {
            node.client.finalize_merge(address, merge).await.unwrap();
            node.client.remove_merge(address, merge).await.unwrap();
        });
        join_all(rounds).await;
    }
    (node.client.register(address, "8", &node.layout).await).unwrap();
    node.restart(node.config()).await;
    pusher.address = node.address();
    assert!(
        node.metric("registry_bytes") < 8 << 10 && node.metric("merge_bookkeeping_bytes") < 128
    );
    assert_eq!(
        pusher.push(merges[7], 0, 0, 10).await,
        Ok(PushOutcome::TooLate)
    );
}

async fn removing_or_superseding_a_merge_deletes_its_files(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let pusher = Pusher::of(&node).await;
    let (second, other) = (ShuffleMergeId::new(1, 1), ShuffleMergeId::new(11, 0));
    for merge in [MERGE, other] {
        pusher.push_map(merge, 0, 4, 10).await;
        pusher.finalize(merge).await;
    }
    pusher.push_map(second, 0, 1, 10).await;
    pusher.until_file_count(3 * 5);
    assert_fails(pusher.chunks(MERGE, 0).await, "stale");

    let current = ShuffleMergeId::new(1, -1);
    node.client
        .remove_merge(node.address(), current)
        .await
        .unwrap();
    pusher.until_file_count(3 * 4);
    assert_eq!(
        pusher.push(second, 1, 0, 10).await,
        Ok(PushOutcome::TooLate)
    );
    assert_eq!(pusher.read(other, 3).await, [0]);
}

async fn a_higher_attempt_replaces_the_lower_for_good(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let attempt = async |node: &Node, number| {
        let (client, dir) = (
            node.client.with_attempt(number),
            format!("{MERGE_DIR}_{number}"),
        );
        Pusher::register(client, node.address(), &node.layout, &dir).await
    };
    let first = attempt(&node, 1).await;
    first.push_map(MERGE, 0, 2, 10).await;
    first.finalize(MERGE).await;

    attempt(&node, 2).await;
    while (first.merge_dirs.dirs().iter()).any(|dir| Path::new(dir).exists()) {
        node.transport.sleep(POLL).await;
    }
    node.restart(node.config()).await;
    let first = attempt(&node, 1).await;
    assert_eq!(
        first.push(MERGE, 1, 0, 10).await,
        Ok(PushOutcome::OtherAttempt)
    );
    let second = attempt(&node, 2).await;
    second.push_map(MERGE, 5, 1, 10).await;
    assert_eq!(second.finalize(MERGE).await, [(0, vec![5])]);
}

async fn an_application_that_ends_takes_its_merges_with_it(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let mut pusher = Pusher::of(&node).await;
    pusher.push_map(MERGE, 0, 1, 10).await;
    pusher.finalize(MERGE).await;
    for map in 0..2 {
        pusher.push_map(ShuffleMergeId::new(2, 0), map, 3, 10).await;
    }
    node.remove_application(APP);
    for gauge in ["buffered_bytes", "open_partitions", "bookkeeping_bytes"] {
        node.until_metric(&format!("merge_{gauge}"), 0).await;
    }
    for _before_and_after_a_restart in 0..2 {
        assert_fails(pusher.chunks(MERGE, 0).await, "not registered");
        assert_fails(pusher.push(MERGE, 1, 0, 10).await, "not registered");
        node.restart(node.config()).await;
        pusher.address = node.address();
    }
}

async fn blocks_past_a_limit_are_refused_and_the_rest_are_merged(adapter: Adapter) {
    let config = MergeConfig::default()
        .max_buffered_bytes(1 << 20)
        .max_open_partitions(4);
    let node = node_with(adapter, config).await;
    let pusher = Pusher::of(&node).await;
    pusher.push_map(MERGE, 0, 2, 10).await;
    assert_eq!(
        pusher.push(MERGE, 0, 2, 10).await,
        Ok(PushOutcome::Collision)
    );
    assert_eq!(
        pusher.push(MERGE, 1, 0, 300_000).await,
        Ok(PushOutcome::Collision)
    );
    pusher.push_map(MERGE, 2, 1, 200_000).await;
    assert_eq!(
        pusher.finalize(MERGE).await,
        [(0, vec![0, 2]), (1, vec![0])]
    );
    assert_eq!(node.metric("merge_collisions_total"), 2);
}

async fn meta_files_do_not_pile_up_for_a_peer_that_reads_no_answer(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let pusher = Pusher::of(&node).await;
    pusher.push_map(MERGE, 0, 2, 10).await;
    pusher.finalize(MERGE).await;
    fs::write(pusher.path(MERGE, 0, MergedFile::Meta), bitmap_of_4_mb()).unwrap();
    let large = MergedBlockId {
        app_id: APP.into(),
        shuffle_id: MERGE.shuffle_id,
        shuffle_merge_id: MERGE.merge_id,
        reduce_id: 0,
    };
    // A burst is taken on whole, before any answer can fill the connection's send buffer.
    let mut burst = Vec::new();
    for request_id in 0..32 {
        let block = large.clone();
        let request = Message::MergedBlockMetaRequest { request_id, block };
        request.encode(&mut burst).unwrap();
    }
    let (peer, mut stalled, mut refused) = (node.connect().await, Vec::new(), Ok(()));
    while refused.is_ok() && stalled.len() < 16 {
        let mut socket = TcpStream::connect(node.address()).unwrap();
        socket.write_all(&burst).unwrap();
        stalled.push(socket);
        refused = peer.fetch_merged_block_meta(large.clone()).await.map(drop);
    }
    assert_fails(refused, "waiting to be sent");
    assert_eq!(pusher.read(MERGE, 1).await, [0]);
    drop(stalled);
    while peer.fetch_merged_block_meta(large.clone()).await.is_err() {
        node.transport.sleep(POLL).await;
    }
}

/// Every other one of 500 times 65,536 maps, in RoaringBitmap's format.
fn bitmap_of_4_mb() -> Vec<u8> {
    let keys = (0..500).map(|key| key | 32_767 << 16);
    let offsets = (0..500).map(|key| 4008 + 8192 * key);
    let header = [12_346, 500].into_iter().chain(keys).chain(offsets);
    [
        header.flat_map(u32::to_le_bytes).collect(),
        vec![0x55; 500 * 8192],
    ]
    .concat()
}

/// Maps that lie far apart take the most room: 10 bytes each in the answer, where 8 MiB is the limit
/// on requests.
#[test]
#[ignore = "pushes 900,000 blocks"]
fn a_finalization_is_answered_however_large_the_answer() {
    Adapter::Tokio.block_on(async {
        let config = MergeConfig::default().max_bookkeeping_bytes(1 << 30);
        let node = node_with(Adapter::Tokio, config).await;
        let (pusher, maps) = (Pusher::of(&node).await, (0..900).map(|map| map << 16));
        for map in maps.clone() {
            pusher.push_map(MERGE, map, 1000, 8).await;
        }
        let merged = node
            .client
            .finalize_merge(node.address(), MERGE)
            .await
            .unwrap();
        assert_eq!(merged.len(), 1000);
        assert!(
            merged
                .iter()
                .all(|partition| partition.maps.iter().eq(maps.clone()))
        );
    });
}

async fn a_setting_turns_merging_off(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let conf = SparkConf::from_iter([("spark.flintwire.shuffle.merge.enabled", "false")]);
    node.restart(node.config().with_spark(&conf).unwrap()).await;
    let pusher = Pusher::of(&node).await;
    assert_fails(
        pusher.push(MERGE, 0, 0, 10).await,
        "Cannot handle shuffle block merge",
    );
    let blocks = write_map(&node.layout, MAP, &[5]);
    assert_eq!(node.read(MAP.block(0)).await, Ok(blocks.concat()));
}
