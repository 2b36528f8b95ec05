//! What the manual promises to somebody who pushes and reads from Rust.

use flintwire_tests::{Adapter, on_each_adapter};

use super::*;

on_each_adapter!(
    blocks_are_read_back_in_the_chunks_that_name_them_after_a_restart,
    a_rerun_deletes_the_files_of_a_merge_that_was_open_at_a_restart,
);

async fn blocks_are_read_back_in_the_chunks_that_name_them_after_a_restart(adapter: Adapter) {
    // More blocks than one system call can write.
    const MAPS: u32 = 1500;
    let text = |map: u32| format!("{map:04} ");
    let mut node = Node::start(adapter).await;
    let merging = MergeConfig::default().min_chunk_size(5 * 600);
    node.restart(node.config().merging(Some(merging))).await;
    let (client, service) = (node.client.clone(), node.address());
    make_merge_dirs(&node.layout, MERGE_DIR);
    let registered = client.register_for_merging(service, EXEC, &node.layout, MERGE_DIR);
    registered.await.unwrap();

    for map in 0..MAPS {
        let blocks = [(3, text(map)), (3, "repeat".into()), (4, String::new())];
        let outcomes = client.push(service, MERGE, map as i32, blocks).await;
        assert_eq!(outcomes, Ok(vec![PushOutcome::Accepted; 3]));
    }
    let partitions = client.finalize_merge(service, MERGE).await.unwrap();
    let [partition] = &partitions[..] else {
        panic!("{partitions:?}");
    };
    assert_eq!((partition.reduce_id, partition.len), (3, 5 * MAPS as u64));
    assert!(partition.maps.iter().eq(0..MAPS));

    node.restart(node.config()).await;
    let service = node.address();
    let late = client.push(service, MERGE, MAPS as i32, [(3, "late")]);
    assert_eq!(late.await, Ok(vec![PushOutcome::TooLate]));
    let bitmaps = client.merged_chunks(service, MERGE, 3).await.unwrap();
    let counts = bitmaps.iter().map(|maps| maps.iter().count());
    assert_eq!(Vec::from_iter(counts), [600, 600, 300]);
    let wanted = (0..3).map(|id| (MERGE.chunk(3, id), partition.len / 3));
    let chunks = contents(client.fetch(service, BlockClient::MERGER, wanted)).await;
    let named = |maps: &Bitmap| String::from_iter(maps.iter().map(text)).into_bytes();
    assert!(chunks.unwrap() == Vec::from_iter(bitmaps.iter().map(named)));
}

async fn a_rerun_deletes_the_files_of_a_merge_that_was_open_at_a_restart(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let mut pusher = Pusher::of(&node).await;
    pusher.push_map(MERGE, 0, 4, 10).await;
    pusher.until_file_count(3 * 4);
    node.restart(node.config()).await;
    pusher.address = node.address();

    let rerun = ShuffleMergeId::new(MERGE.shuffle_id, 1);
    pusher.push_map(rerun, 1, 1, 10).await;
    assert_eq!(pusher.finalize(rerun).await, [(0, vec![1])]);
    assert_eq!(pusher.file_count(), 3);
}
