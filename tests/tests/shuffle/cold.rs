//! Blocks that are not in the page cache, and those that are read ahead.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Command;

use flintwire_runtime::{Body, ChunkId, Config};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, Process, flintwire, on_each_adapter};

use crate::support::*;

on_each_adapter!(
    cold_blocks_of_every_size_arrive_intact_from_two_disks,
    a_block_that_was_read_ahead_is_not_served_stale,
    an_empty_block_that_was_read_ahead_is_not_served_stale,
    a_block_that_was_read_ahead_follows_a_new_registration,
    a_rewrite_in_place_just_after_a_block_was_read_ahead_is_seen,
    blocks_that_are_never_asked_for_are_let_go,
);

/// Either side of the sizes at which the way of reading changes.
pub(crate) const LENGTHS: [u64; 7] = [0, 1, 4096, 65_536, 65_537, (1 << 20) + 1, 6 << 20];

/// Writes `maps` outputs, with a block of each of these lengths in turn. Gives those blocks.
pub(crate) fn write_shuffle(layout: &DirLayout, maps: i64, lengths: &[u64]) -> Shuffle {
    let mut shuffle = Shuffle::default();
    for (map_id, &len) in (0..maps).zip(lengths.iter().cycle()) {
        let map = MapOutputId::new(1, map_id);
        shuffle.wanted.push((map.block(1), len));
        (shuffle.contents).push(write_map(layout, map, &[5000, len, 7]).remove(1));
    }
    shuffle
}

#[derive(Default)]
pub(crate) struct Shuffle {
    pub(crate) wanted: Vec<(BlockId, u64)>,
    pub(crate) contents: Vec<Vec<u8>>,
}

/// Replaces the service with one to which its two directories are two disks.
async fn with_two_disks(node: &mut Node) {
    let roots = ["root/a", "root/b"].map(|root| node.path(root));
    (node.restart(ServiceConfig::new(node.path("new-state"), roots))).await;
}

/// Drops a map's data from the page cache.
fn evict(layout: &DirLayout, map: MapOutputId) {
    let data = File::open(layout.path(&map.data_file())).unwrap();
    data.sync_all().unwrap();
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(&data, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

/// The service keeps nothing of files that are as new as a tick of the file system's clock. This
/// waits until it keeps those of `map`, and so can keep all that were written before them.
async fn until_kept_open(node: &Node, map: MapOutputId) {
    while node.metric("open_map_outputs") == 0 {
        node.read(map.block(0)).await.unwrap();
        node.transport.sleep(POLL).await;
    }
}

async fn cold_blocks_of_every_size_arrive_intact_from_two_disks(adapter: Adapter) {
    for sendfile in [true, false] {
        let config = Config::default().sendfile(sendfile);
        let mut node = Node::start_on(adapter.transport(config)).await;
        with_two_disks(&mut node).await;
        let layout = layout_in(&node.path("root"), "8");
        (node.client.register(node.address(), "8", &layout).await).unwrap();
        let shuffle = write_shuffle(&layout, 14, &LENGTHS);
        for map in (0..14).map(|map_id| MapOutputId::new(1, map_id)) {
            evict(&layout, map);
        }
        let fetch = node.client.fetch(node.address(), "8", shuffle.wanted);
        assert!(contents(fetch).await.unwrap() == shuffle.contents);
        assert_eq!(node.metric("read_ahead_blocks"), 0);
    }
}

/// Opens a stream over four maps, and asks for the first block, so that the others are read ahead.
async fn start_reading(node: &Node) -> (flintwire_runtime::Client, i64) {
    let shuffle = write_shuffle(&node.layout, 4, &[100]);
    let last = MapOutputId::new(2, 0);
    write_map(&node.layout, last, &[1]);
    until_kept_open(node, last).await;
    let names = Vec::from_iter(shuffle.wanted.iter().map(|(block, _)| block.to_string()));
    let peer = node.connect().await;
    let stream = open(&peer, &Vec::from_iter(names.iter().map(String::as_str))).await;
    let stream = stream.unwrap();
    peer.fetch_chunk(ChunkId::new(stream, 0)).await.unwrap();
    assert_eq!(node.metric("read_ahead_blocks"), 3);
    node.until_metric("queued_opens", 0).await;
    (peer, stream)
}

async fn a_block_that_was_read_ahead_is_not_served_stale(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (peer, stream) = start_reading(&node).await;
    let map = |map_id| MapOutputId::new(1, map_id);
    let rewritten = write_map(&node.layout, map(1), &[1, 2]);
    fs::remove_file(node.layout.path(&map(2).data_file())).unwrap();

    let chunk = |index| peer.fetch_chunk(ChunkId::new(stream, index));
    assert_eq!(chunk(1).await.unwrap(), rewritten[1]);
    assert_fails(chunk(2).await, "shuffle_1_2_0.data: No such file");
    assert_eq!(chunk(3).await.unwrap().len(), 100);
}

/// Has the only block of the second map read ahead, and asks for it after `change`.
async fn read_second_map_after(node: &Node, change: impl FnOnce()) -> Vec<u8> {
    let peer = node.connect().await;
    let stream = open(&peer, &["shuffle_1_0_0", "shuffle_1_1_0"]).await;
    let stream = stream.unwrap();
    peer.fetch_chunk(ChunkId::new(stream, 0)).await.unwrap();
    node.until_metric("queued_opens", 0).await;
    change();
    peer.fetch_chunk(ChunkId::new(stream, 1))
        .await
        .unwrap()
        .into()
}

async fn an_empty_block_that_was_read_ahead_is_not_served_stale(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let [first, second] = [0, 1].map(|map_id| MapOutputId::new(1, map_id));
    write_map(&node.layout, first, &[10]);
    write_map(&node.layout, second, &[0]);
    fs::remove_file(node.layout.path(&second.data_file())).unwrap();
    let rewrite = || drop(write_map(&node.layout, second, &[100]));
    assert_eq!(read_second_map_after(&node, rewrite).await.len(), 100);
}

/// Where change times are coarse, the file's length and times can all stay as they were.
async fn a_rewrite_in_place_just_after_a_block_was_read_ahead_is_seen(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let [first, second] = [0, 1].map(|map_id| MapOutputId::new(1, map_id));
    write_map(&node.layout, first, &[10]);
    write_map(&node.layout, second, &[3]);
    let rewrite = || drop(write(&node.layout, &second.data_file(), b"new"));
    assert_eq!(read_second_map_after(&node, rewrite).await, b"new");
}

async fn a_block_that_was_read_ahead_follows_a_new_registration(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (peer, stream) = start_reading(&node).await;
    let layout = layout_in(&node.path("root"), "second-attempt");
    let moved = write_map(&layout, MapOutputId::new(1, 1), &[1, 2]);
    (node.client.register(node.address(), EXEC, &layout).await).unwrap();
    let block = peer.fetch_chunk(ChunkId::new(stream, 1)).await;
    assert_eq!(block.unwrap(), moved[1]);
}

#[test]
fn preloading_a_large_range_reports_a_read_error_and_leaves_a_short_file_for_later() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, vec![7; 100_000]).unwrap();
    let preload = |file: File, range| Body::file_range(file, range).preload();
    let unreadable = File::options().write(true).open(&file).unwrap();
    assert_fails(preload(unreadable, 0..100_000), "Bad file descriptor");
    for range in [0..100_000, 0..200_000, 1 << 63..u64::MAX] {
        preload(File::open(&file).unwrap(), range).unwrap();
    }
}

async fn blocks_that_are_never_asked_for_are_let_go(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (peer, stream) = start_reading(&node).await;
    node.until_metric("read_ahead_blocks", 0).await;
    let late = peer.fetch_chunk(ChunkId::new(stream, 1)).await;
    assert_eq!(late.unwrap().len(), 100);
}

#[test]
#[ignore = "needs user namespaces, in which to mount overlayfs"]
fn blocks_of_every_size_arrive_intact_from_overlayfs() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("root");
    let layout = layout_in(&root, EXEC);
    let shuffle = write_shuffle(&layout, 14, &LENGTHS);
    let script = r#"mkdir lower work &&
        mount -t overlay -o lowerdir=lower,upperdir=root,workdir=work overlay root &&
        exec "$0" shuffle-service --listen=127.0.0.1:0 --root=root --state-dir=state"#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]);
    let mut service = Process::spawn(command.arg(flintwire().get_program()).current_dir(&dir));
    let address: SocketAddr = service.line_after("listening on").parse().unwrap();
    Adapter::Tokio.block_on(async {
        let transport = Adapter::Tokio.transport(Config::default());
        let client = BlockClient::new(&transport, APP, no_retries());
        client.register(address, EXEC, &layout).await.unwrap();
        let fetch = client.fetch(address, EXEC, shuffle.wanted);
        assert!(contents(fetch).await.unwrap() == shuffle.contents);
    });
}
