//! The merge directories belong to the application's user, who may put anything into them.

use std::os::unix::fs::symlink;

use flintwire_runtime::{Config, Module, SparkConf};
use flintwire_tests::{Adapter, on_each_adapter};
use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

on_each_adapter!(
    a_merge_directory_must_lie_where_the_application_may_write,
    nothing_is_written_through_what_was_planted_before_a_push,
    a_file_that_is_swapped_while_merging_is_neither_written_nor_reported,
    a_partition_whose_index_or_meta_file_has_gained_content_is_not_reported,
    a_link_in_place_of_a_finalized_file_is_neither_read_nor_deleted_through,
    a_missing_or_linked_subdirectory_fails_the_push,
    an_authenticated_peer_reaches_only_its_own_merges,
);

const PRECIOUS: &str = "somebody else's file, which is longer than a block";

fn precious_file(node: &Node, name: &str) -> PathBuf {
    fs::write(node.path(name), PRECIOUS).unwrap();
    node.path(name)
}

#[track_caller]
fn assert_intact(path: &Path) {
    assert_eq!(fs::read_to_string(path).unwrap(), PRECIOUS);
}

/// Ways to put something at `path` that leads to `target`, or that blocks whoever opens it.
const TRAPS: [fn(target: &Path, path: &Path); 3] = [
    |target, path| symlink(target, path).unwrap(),
    |target, path| fs::hard_link(target, path).unwrap(),
    |_, path| mkfifoat(CWD, path, Mode::RWXU).unwrap(),
];

async fn a_merge_directory_must_lie_where_the_application_may_write(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let register = async |layout: &DirLayout, name| {
        (node.client)
            .register_for_merging(node.address(), EXEC, layout, name)
            .await
    };
    for name in ["", "..", "../outside", "a\\b"] {
        assert_fails(register(&node.layout, name).await, "mergeDir must be");
    }
    symlink(node.dir.path(), node.path("root/a/link")).unwrap();
    assert_fails(register(&node.layout, "link").await, "not under any");
    let root = DirLayout::new([node.path("root").to_str().unwrap()], 64).unwrap();
    assert_fails(register(&root, MERGE_DIR).await, "not under any");

    let confined = AppConfig::default().confine_to(node.layout.dirs());
    Admin::new(node.path("state"))
        .add_application(APP, confined)
        .unwrap();
    assert_fails(
        register(&node.layout, MERGE_DIR).await,
        "not within application",
    );

    let sly = BlockClient::new(&node.transport, "../app", no_retries());
    let registered = sly.register_for_merging(node.address(), EXEC, &node.layout, MERGE_DIR);
    assert_fails(registered.await, "cannot be part of a file name");
}

async fn nothing_is_written_through_what_was_planted_before_a_push(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (pusher, target) = (Pusher::of(&node).await, precious_file(&node, "target"));
    for (reduce_id, plant) in (0..).zip(TRAPS) {
        for file in MergedFile::ALL {
            plant(&target, &pusher.path(MERGE, reduce_id, file));
        }
    }
    pusher.push_map(MERGE, 0, 3, 10).await;
    assert_eq!(pusher.finalize(MERGE).await.len(), 3);
    assert_intact(&target);
}

async fn a_file_that_is_swapped_while_merging_is_neither_written_nor_reported(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (pusher, target) = (Pusher::of(&node).await, precious_file(&node, "target"));
    pusher.push_map(MERGE, 0, 10, 10).await;
    let swaps = TRAPS
        .iter()
        .flat_map(|plant| MergedFile::ALL.map(|file| (plant, file)));
    for (reduce_id, (plant, file)) in (0..).zip(swaps) {
        let path = pusher.path(MERGE, reduce_id, file);
        fs::remove_file(&path).unwrap();
        plant(&target, &path);
    }
    pusher.push_map(MERGE, 1, 10, 10).await;
    assert_eq!(pusher.finalize(MERGE).await, [(9, vec![0, 1])]);
    assert_intact(&target);
}

async fn a_partition_whose_index_or_meta_file_has_gained_content_is_not_reported(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let pusher = Pusher::of(&node).await;
    pusher.push_map(MERGE, 0, 3, 10).await;
    node.until_metric("merge_written_bytes_total", 30).await;
    for (reduce_id, file) in [(0, MergedFile::Index), (1, MergedFile::Meta)] {
        fs::write(pusher.path(MERGE, reduce_id, file), [0; 64]).unwrap();
    }
    assert_eq!(pusher.finalize(MERGE).await, [(2, vec![0])]);
}

async fn a_link_in_place_of_a_finalized_file_is_neither_read_nor_deleted_through(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let pusher = Pusher::of(&node).await;
    pusher.push_map(MERGE, 0, 3, 10).await;
    pusher.finalize(MERGE).await;
    let moved = |reduce_id| node.path(&format!("moved-{reduce_id}"));
    for (reduce_id, file) in (0..).zip(MergedFile::ALL) {
        let path = pusher.path(MERGE, reduce_id, file);
        fs::rename(&path, moved(reduce_id)).unwrap();
        symlink(moved(reduce_id), path).unwrap();
        assert_fails(pusher.chunks(MERGE, reduce_id).await, "it is a link");
    }
    fs::create_dir(node.path("outside")).unwrap();
    let name = MERGE.file_name(APP, 7, MergedFile::Data);
    let outside = precious_file(&node, &format!("outside/{name}"));
    symlink(
        node.path("outside"),
        format!("{}/ff", pusher.merge_dirs.dirs()[0]),
    )
    .unwrap();

    node.client
        .remove_merge(node.address(), MERGE)
        .await
        .unwrap();
    pusher.until_file_count(1);
    node.until_metric("queued_chores", 0).await;
    assert_intact(&outside);
    assert!((0..3).all(|reduce_id| moved(reduce_id).exists()));
}

async fn a_missing_or_linked_subdirectory_fails_the_push(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let pusher = Pusher::of(&node).await;
    let data = pusher.path(MERGE, 0, MergedFile::Data);
    let (sub_dir, outside) = (data.parent().unwrap(), node.path("outside"));
    fs::rename(sub_dir, &outside).unwrap();
    for map in 0..2 {
        // On a slow machine the answer does not wait for the disk.
        if let Err(error) = pusher.push(MERGE, map, 0, 10).await {
            assert!(
                error
                    .to_string()
                    .contains("Cannot initialize merged shuffle partition")
            );
        }
        node.until_metric("merge_io_errors_total", u64::from(map) + 1)
            .await;
        if map == 0 {
            symlink(&outside, sub_dir).unwrap();
        }
    }
    assert_eq!(pusher.finalize(MERGE).await, []);
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

async fn an_authenticated_peer_reaches_only_its_own_merges(adapter: Adapter) {
    use flintwire_runtime::MergedBlockId;
    use flintwire_runtime::protocol::blocks::BlockMessage::*;

    let conf = [
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", "s"),
    ];
    let config = Config::from_spark(&SparkConf::from_iter(conf), Module::Shuffle).unwrap();
    let node = Node::start_on(adapter.transport(config)).await;
    let pusher = Pusher::of(&node).await;
    pusher.push_map(MERGE, 0, 1, 10).await;

    let other = BlockClient::new(&node.transport, "app-2", no_retries());
    let beside = layout_in(&node.path("root"), "other");
    let registered = other.register_for_merging(node.address(), EXEC, &beside, MERGE_DIR);
    assert_fails(registered.await, "belongs to another application");

    let peer = node.transport.with_app_id("app-2");
    let peer = peer.connect(node.address()).await.unwrap();
    let (app_id, app_attempt_id, shuffle_id, shuffle_merge_id, reduce_id) =
        (|| APP.to_owned(), -1, 1, 0, 0);
    let remove = RemoveShuffleMerge {
        app_id: app_id(),
        app_attempt_id,
        shuffle_id,
        shuffle_merge_id,
    };
    peer.send(remove.to_bytes()).await.unwrap();
    let finalize = FinalizeShuffleMerge {
        app_id: app_id(),
        app_attempt_id,
        shuffle_id,
        shuffle_merge_id,
    };
    assert_fails(ask(&peer, finalize).await, "not authorized");
    let push = PushBlockStream {
        app_id: app_id(),
        app_attempt_id,
        shuffle_id,
        shuffle_merge_id,
        map_index: 1,
        reduce_id,
        index: 0,
    };
    assert_fails(peer.upload(push.to_bytes(), "x").await, "not authorized");

    assert_eq!(pusher.finalize(MERGE).await, [(0, vec![0])]);
    let block = MergedBlockId {
        app_id: app_id(),
        shuffle_id,
        shuffle_merge_id,
        reduce_id,
    };
    assert_fails(peer.fetch_merged_block_meta(block).await, "not authorized");
    assert_fails(
        open(&peer, &["shuffleChunk_1_0_0_0"]).await,
        "not authorized",
    );
}
