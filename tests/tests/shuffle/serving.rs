use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::mpsc;

use flintwire_runtime::protocol::blocks::BlockMessage;
use flintwire_runtime::{ChunkId, Config, Error, MergedBlockId, SparkConf};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, on_each_adapter};

use crate::support::*;

on_each_adapter!(
    every_kind_of_block_is_served,
    a_bad_file_fails_its_chunk_alone,
    a_rewritten_or_removed_output_is_never_served_stale,
    blocks_and_indexes_may_be_huge,
    a_block_over_2_gib_is_fetched_to_disk,
    the_index_cache_keeps_to_its_size,
    bad_requests_are_refused_and_the_connection_lives,
    local_dirs_are_given_as_registered,
    corruption_is_diagnosed,
    too_many_streams_close_the_connection_and_delete_nothing,
    opened_blocks_share_one_budget,
);

async fn every_kind_of_block_is_served(adapter: Adapter) {
    let node = Node::start(adapter).await;
    exercise(&node.client, node.address(), &node.layout).await;
    assert_eq!(node.metric("chunks_total"), 2 * 18);
    assert_eq!(node.metric("blocks_total"), 2 * 24);
    assert_eq!(node.metric("failures_total"), 1);
    assert_eq!(node.metric("open_streams"), 0);
    read_output_without_data(&node.client, node.address(), &node.layout).await;
}

async fn a_bad_file_fails_its_chunk_alone(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (layout, map) = (&node.layout, |id| MapOutputId::new(1, id));
    let good = write_map(layout, map(0), &[5]).concat();
    for id in 2..6 {
        write_map(layout, map(id), &[200_000]);
    }
    fs::remove_file(layout.path(&map(2).data_file())).unwrap();
    write(layout, &map(3).data_file(), b"short");
    write(layout, &map(4).index_file(), b"not offsets");
    fs::remove_file(layout.path(&map(5).data_file())).unwrap();
    fs::create_dir(layout.path(&map(5).data_file())).unwrap();

    let peer = node.connect().await;
    for (name, cause) in [
        ("shuffle_1_1_0", "shuffle_1_1_0.index: No such file"),
        ("shuffle_1_2_0", "shuffle_1_2_0.data: No such file"),
        ("shuffle_1_3_0", "too short: 5 bytes"),
        ("shuffle_1_4_0", "corrupt index"),
        ("shuffle_1_5_0", "not a regular file"),
        ("shuffle_1_0_1", "out of bounds"),
        ("shuffle_1_0_-1", "out of bounds"),
        ("shuffle_1_0_2147483647", "out of bounds"),
    ] {
        let stream = open(&peer, &[name, name, "shuffle_1_0_0"]).await.unwrap();
        assert_fails(peer.fetch_chunk(ChunkId::new(stream, 0)).await, cause);
        assert_fails(peer.download(format!("{stream}_1")).await, cause);
        assert_eq!(
            peer.fetch_chunk(ChunkId::new(stream, 2)).await.unwrap(),
            good
        );
    }
}

async fn a_rewritten_or_removed_output_is_never_served_stale(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let [index, data] = [MAP.index_file(), MAP.data_file()].map(|name| node.layout.path(&name));
    let read_until_cached = async |expected: &[u8]| loop {
        assert_eq!(node.read(MAP.block(1)).await.unwrap(), expected);
        if node.metric("open_map_outputs") == 1 {
            break;
        }
    };
    let whole = write_map(&node.layout, MAP, &[10, 20]).concat();
    read_until_cached(&whole[10..]).await;

    // In place, to the same length.
    fs::write(&index, ShuffleIndex::from_lengths([25, 5]).to_bytes()).unwrap();
    read_until_cached(&whole[25..]).await;

    fs::write(node.path("new"), [7; 30]).unwrap();
    fs::rename(node.path("new"), &data).unwrap();
    read_until_cached(&[7; 5]).await;

    fs::remove_file(&index).unwrap();
    assert_fails(node.read(MAP.block(1)).await, "Failed to open file");

    // Between two chunks of one stream.
    read_until_cached(&write_map(&node.layout, MAP, &[3, 4])[1]).await;
    let (peer, name) = (node.connect().await, MAP.block(1).to_string());
    let stream = open(&peer, &[&name, &name]).await.unwrap();
    peer.fetch_chunk(ChunkId::new(stream, 0)).await.unwrap();
    fs::remove_file(&data).unwrap();
    assert_fails(
        peer.fetch_chunk(ChunkId::new(stream, 1)).await,
        "Failed to open file",
    );

    // Nor does an idle service keep a file open.
    read_until_cached(&write_map(&node.layout, MAP, &[1, 2])[1]).await;
    node.until_metric("open_map_outputs", 0).await;
}

async fn blocks_and_indexes_may_be_huge(adapter: Adapter) {
    const HUGE: u64 = 5 << 30;
    let node = Node::start(adapter).await;
    let lengths = [HUGE]
        .into_iter()
        .chain(std::iter::repeat_n(0, 40_000))
        .chain([4]);
    write(
        &node.layout,
        &MAP.index_file(),
        &ShuffleIndex::from_lengths(lengths).to_bytes(),
    );
    let data = File::create(write(&node.layout, &MAP.data_file(), b"")).unwrap();
    data.write_all_at(b"head", 0).unwrap();
    data.write_all_at(b"tail", HUGE).unwrap();

    assert_eq!(node.read(MAP.block(40_001)).await.unwrap(), b"tail");
    assert_fails(node.read(MAP.block(40_002)).await, "out of bounds");
    assert_fails(node.read(MAP.block(0)).await, "exceeds the limit");
    assert_eq!(node.metric("index_cache_bytes"), 0);

    let peer = node.connect().await;
    let stream = open(&peer, &["shuffle_1_2_0"]).await.unwrap();
    let mut data = peer.download(format!("{stream}_0")).await.unwrap();
    assert_eq!(data.len(), HUGE);
    assert_eq!(data.next_piece().await.unwrap().unwrap()[0], b'h');
    peer.close();
}

async fn a_block_over_2_gib_is_fetched_to_disk(adapter: Adapter) {
    const HOLE: u64 = 2 << 30;
    let node = Node::start(adapter).await;
    let (block, len) = (MAP.block(1), 4 + HOLE + 4);
    let index = ShuffleIndex::from_lengths([1, len]).to_bytes();
    write(&node.layout, &MAP.index_file(), &index);
    let data = File::create(write(&node.layout, &MAP.data_file(), b"")).unwrap();
    data.write_all_at(b"<head", 0).unwrap();
    data.write_all_at(b"tail>", 5 + HOLE).unwrap();

    // The file is a pipe, so that the test needs no room on the disk.
    let pipe = node.path(&block.to_string());
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let ends = node.transport.blocking(move || {
        let (mut pipe, mut ends) = (File::open(pipe)?, String::new());
        pipe.by_ref().take(4).read_to_string(&mut ends)?;
        io::copy(
            &mut pipe.by_ref().take(HOLE),
            &mut File::create("/dev/null")?,
        )?;
        pipe.read_to_string(&mut ends).map(|_| ends)
    });
    let wanted = [(block, len)];
    let mut fetch = (node.client).fetch_to_dir(node.address(), EXEC, wanted, node.dir.path());
    assert_eq!(fetch.next_block().await.unwrap().unwrap().len(), len);
    assert_eq!(ends.await.unwrap(), "headtail");
}

async fn the_index_cache_keeps_to_its_size(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    node.restart(node.config().index_cache_size(8192)).await;
    let maps: Vec<_> = (0..100).map(|id| MapOutputId::new(0, id)).collect();
    let first_partition = |&map| write_map(&node.layout, map, &[3, 4]).remove(0);
    let expected: Vec<_> = maps.iter().map(first_partition).collect();
    while node.metric("index_cache_bytes") < 4096 {
        let wanted = maps.iter().map(|map| (map.block(0), 3));
        assert_eq!(
            contents(node.client.fetch(node.address(), EXEC, wanted))
                .await
                .unwrap(),
            expected
        );
        assert!(node.metric("index_cache_bytes") <= 8192);
    }
}

async fn bad_requests_are_refused_and_the_connection_lives(adapter: Adapter) {
    const NO_MERGING: &str = "Cannot handle shuffle block merge";
    let mut node = Node::start(adapter).await;
    node.restart(node.config().merging(None)).await;
    let peer = node.connect().await;
    let fetch = |reduce_ids, batch_fetch_enabled| BlockMessage::FetchShuffleBlocks {
        app_id: APP.into(),
        exec_id: EXEC.into(),
        shuffle_id: 1,
        map_ids: vec![2],
        reduce_ids,
        batch_fetch_enabled,
    };
    let finalize = BlockMessage::FinalizeShuffleMerge {
        app_id: APP.into(),
        app_attempt_id: -1,
        shuffle_id: 0,
        shuffle_merge_id: 0,
    };
    let push = BlockMessage::PushBlockStream {
        app_id: APP.into(),
        app_attempt_id: -1,
        shuffle_id: 0,
        shuffle_merge_id: 0,
        map_index: 0,
        reduce_id: 0,
        index: 0,
    };
    let merged = MergedBlockId {
        app_id: APP.into(),
        shuffle_id: 0,
        shuffle_merge_id: 0,
        reduce_id: 0,
    };
    assert_fails(peer.rpc("c").await, "Unknown message type: 99");
    assert_fails(
        peer.rpc(&b"\x08\0\0\0\0"[..]).await,
        "Unexpected message: BlocksRemoved",
    );
    assert_fails(
        ask(&peer, fetch(vec![], false)).await,
        "1 mapIds but 0 lists",
    );
    assert_fails(
        ask(&peer, fetch(vec![vec![1]], true)).await,
        "two reduceIds",
    );
    for names in [
        &[][..],
        &["broadcast_0"],
        &["shuffle_1_2_0_1"],
        &["rdd_1_1", "shuffle_1_2_0"],
    ] {
        assert_fails(open(&peer, names).await, "Unexpected block id format");
    }
    assert_fails(open(&peer, &["shuffleChunk_0_0_0_0"]).await, NO_MERGING);
    let merge_dirs = BlockMessage::GetLocalDirsForExecutors {
        app_id: APP.into(),
        exec_ids: vec!["shuffle-push-merger".into()],
    };
    assert_fails(ask(&peer, merge_dirs).await, NO_MERGING);
    assert_fails(ask(&peer, finalize).await, NO_MERGING);
    assert_fails(peer.upload(push.to_bytes(), "block").await, NO_MERGING);
    assert_fails(peer.fetch_merged_block_meta(merged).await, NO_MERGING);
    assert_fails(
        node.client
            .register(node.address(), &"x".repeat(513), &node.layout)
            .await,
        "at most 512",
    );
    assert!(open(&peer, &["rdd_1_1"]).await.is_ok());
}

async fn local_dirs_are_given_as_registered(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let peer = node.connect().await;
    let dirs = vec![format!("{}/a/../not-yet/", node.path("root").display())];
    let register = BlockMessage::RegisterExecutor {
        app_id: APP.into(),
        exec_id: "8".into(),
        local_dirs: dirs.clone(),
        sub_dirs_per_local_dir: 1,
        shuffle_manager: r#"Any:{"mergeDir":"merge_manager"}}}"#.into(),
    };
    assert_eq!(peer.rpc(register.to_bytes()).await.unwrap(), "");

    let request = |ids: [&str; 3]| BlockMessage::GetLocalDirsForExecutors {
        app_id: APP.into(),
        exec_ids: ids.map(Into::into).into(),
    };
    let answer = BlockMessage::LocalDirsForExecutors {
        exec_ids: vec![EXEC.into(), "8".into()],
        num_local_dirs_by_exec: vec![2, 1],
        all_local_dirs: [node.layout.dirs(), &dirs].concat(),
    };
    assert_eq!(ask(&peer, request(["8", EXEC, "8"])).await, Ok(answer));
    let unknown = ask(&peer, request(["8", EXEC, "9"])).await;
    assert_fails(
        unknown,
        "Executor is not registered (appId=app-1, execId=9)",
    );
}

async fn corruption_is_diagnosed(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let peer = node.connect().await;
    let assert_finds = async |algorithm: &str, checksum, cause| {
        let request = BlockMessage::DiagnoseCorruption {
            app_id: APP.into(),
            exec_id: EXEC.into(),
            shuffle_id: MAP.shuffle_id,
            map_id: MAP.map_id,
            reduce_id: 1,
            checksum,
            algorithm: algorithm.into(),
        };
        assert_eq!(
            ask(&peer, request).await,
            Ok(BlockMessage::CorruptionCause { cause })
        );
    };
    write_map(&node.layout, MAP, &[2, 9]);
    for (algorithm, sum) in [
        ("ADLER32", 0x091e01de),
        ("CRC32", 0xcbf43926),
        ("CRC32C", 0xe3069283),
    ] {
        write(&node.layout, &MAP.data_file(), b"..123456789");
        assert_finds(algorithm, sum, Corruption::UnknownIssue).await;
        write(
            &node.layout,
            &MAP.checksum_file(algorithm),
            &[0, sum].map(i64::to_be_bytes).concat(),
        );
        assert_finds(algorithm, sum, Corruption::ChecksumVerifyPass).await;
        assert_finds(algorithm, sum + 1, Corruption::NetworkIssue).await;
        write(&node.layout, &MAP.data_file(), b"..123456780");
        assert_finds(algorithm, sum, Corruption::DiskIssue).await;
    }
    assert_finds("../MD5", 0, Corruption::UnsupportedChecksumAlgorithm).await;
}

async fn too_many_streams_close_the_connection_and_delete_nothing(adapter: Adapter) {
    let node = Node::start(adapter).await;
    write(&node.layout, "rdd_1_1", b"kept");
    let peer = node.connect().await;
    let opened = futures::future::try_join_all((0..16_384).map(|_| open(&peer, &["rdd_1_1"])));
    opened.await.unwrap();
    assert_eq!(node.metric("queued_chunks"), 16_384);
    assert!(matches!(
        open(&peer, &["rdd_1_1"]).await,
        Err(Error::Closed(_))
    ));

    node.until_metric("queued_chunks", 0).await;
    assert_eq!(
        (
            node.metric("overloads_total"),
            node.metric("failures_total")
        ),
        (1, 0)
    );
    assert_eq!(
        node.read("rdd_1_1".parse().unwrap()).await.unwrap(),
        b"kept"
    );
}

async fn opened_blocks_share_one_budget(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let conf = SparkConf::from_iter([("spark.flintwire.shuffle.maxStreamMemory", "100k")]);
    node.restart(node.config().with_spark(&conf).unwrap()).await;
    write(&node.layout, "rdd_1_1", b"served");
    let mut holders = Vec::new();
    for _ in 0..30 {
        let peer = node.connect().await;
        match open(&peer, &["rdd_1_1"; 1000]).await {
            Ok(_) => holders.push(peer),
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
        assert!(node.metric("stream_memory_bytes") <= 100 << 10);
    }
    assert!((2..10).contains(&holders.len()));
    assert_eq!(
        node.read("rdd_1_1".parse().unwrap()).await.unwrap(),
        b"served"
    );
}

#[test]
fn nothing_waits_for_the_runtimes_blocking_threads() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let transport = flintwire_tokio::transport(Config::default());
        let (_stall, stalled) = mpsc::channel::<()>();
        let _stuck = transport.blocking(move || stalled.iter().count());

        let node = Node::start_on(transport).await;
        let block = write_map(&node.layout, MAP, &[3 << 20]).concat();
        assert!(node.read(MAP.block(0)).await.unwrap() == block);
        let removed = node.client.remove(node.address(), EXEC, [MAP.data_file()]);
        assert_eq!(removed.await, Ok(1));
    });
}
