//! What the limits count, against what is really allocated.

use allocation_counter::measure;
use bytes::Bytes;
use flintwire_protocol::blocks::merge::*;

use crate::*;

const BLOCK: &[u8] = &[7; 4096];

#[test]
fn the_defaults_are_those_in_the_manual() {
    let documented = MergeConfig::default()
        .min_chunk_size(2 << 20)
        .io_error_threshold(4)
        .max_buffered_bytes(64 << 20)
        .max_open_partitions(200_000)
        .max_bookkeeping_bytes(128 << 20);
    assert_eq!(MergeConfig::default(), documented);
}

#[test]
fn writing_starts_above_an_eighth_of_the_memory_and_waiting_above_a_quarter() {
    let mut probe = Node::new(MergeConfig::default());
    probe.offer(TARGET, (0, 4), BLOCK).unwrap();
    let cost = probe.merger.stats().buffered_bytes;

    for (blocks, expected) in [
        (4, (false, false)),
        (5, (true, false)),
        (8, (true, false)),
        (9, (true, true)),
    ] {
        let mut node = Node::new(MergeConfig::default().max_buffered_bytes(32 * cost));
        node.push(TARGET, 0, BLOCK).unwrap();
        let tickets = (1..=blocks).filter_map(|map| node.offer(TARGET, (map, 4), BLOCK).unwrap());
        let waits = tickets.count() > 0;
        assert_eq!((node.run_job(None), waits), expected, "{blocks} blocks");
    }
}

#[test]
fn a_block_that_trickles_in_is_seldom_copied_and_is_charged_what_it_takes() {
    let node = Node::new(MergeConfig::default());
    let mut block = node.merger.buffer(APP, 100_000);
    block.extend(b"");
    assert_eq!(node.merger.stats().buffered_bytes, 0);

    let allocated = measure(|| (0..1000).for_each(|_| block.extend(&BLOCK[..100])));
    assert!(allocated.count_total <= 12, "{allocated:?}");
    assert_eq!(allocated.bytes_current, 100_000);
    assert!((100_001..100_500).contains(&node.merger.stats().buffered_bytes));
}

#[test]
fn a_whole_block_keeps_its_memory_only_if_that_holds_nothing_else() {
    let node = Node::new(MergeConfig::default());
    let (own, larger) = (Bytes::copy_from_slice(BLOCK), Bytes::from(BLOCK.repeat(9)));
    let address = own.as_ptr();
    let mut block = node.merger.buffer(APP, 4096);
    block.extend_with(own);
    assert_eq!((block.data(), block.data().as_ptr()), (BLOCK, address));
    assert!((4097..4500).contains(&node.merger.stats().buffered_bytes));

    let mut block = node.merger.buffer(APP, 4096);
    block.extend_with(larger.slice(..4096));
    assert!(larger.is_unique() && block.data() == BLOCK);

    let mut block = node.merger.buffer(APP, 4096);
    let last_slice = || Bytes::from(BLOCK.repeat(9)).slice(100..4196);
    let held = measure(|| block.extend_with(last_slice()));
    assert_eq!((held.bytes_current, block.data()), (4096, BLOCK));
}

#[test]
fn a_whole_block_that_finds_no_room_is_refused() {
    let mut node = Node::new(MergeConfig::default().max_buffered_bytes(4 * 4096));
    let [_first, second] = [(); 2].map(|()| {
        let mut block = node.merger.buffer(APP, 4096);
        block.extend_with(BLOCK.into());
        block
    });
    let refusal = MergeError::NoRoom("buffered bytes");
    assert_eq!(node.merger.push(TARGET, 0, 0, second), Err(refusal));
}

/// The bookkeeping that the last of these maps adds.
fn cost_of_last(maps: [i32; 2]) -> usize {
    let mut node = Node::new(MergeConfig::default());
    let [before, after] = maps.map(|map| {
        node.push(TARGET, map, b"a").unwrap();
        node.merger.stats().bookkeeping_bytes
    });
    after - before
}

#[test]
fn a_map_costs_four_bytes_unless_it_is_the_first_of_its_65536() {
    for maps in [[0, 65_535], [65_535, 1], [65_536, 70_000]] {
        assert_eq!(cost_of_last(maps), 4, "{maps:?}");
    }
    for maps in [[65_535, 65_536], [65_536, 65_535]] {
        assert!(cost_of_last(maps) > 100, "{maps:?}");
    }
}

#[test]
fn a_full_chunk_is_charged_for_its_offset_and_its_bitmap() {
    let [one_chunk, two_chunks] = [2, 1].map(|size| {
        let config = MergeConfig::default().min_chunk_size(size);
        let mut node = Node::new(config.max_buffered_bytes(512));
        for map in 0..2 {
            node.push(TARGET, map, b"a").unwrap();
        }
        node.merger.stats().bookkeeping_bytes
    });
    assert!((24..100).contains(&(two_chunks - one_chunk)));
}

#[test]
fn removed_shuffles_stop_costing_memory_and_still_refuse_pushes_whatever_the_limit() {
    let mut node = Node::new(MergeConfig::default());
    for target in (0..20_000).map(of_shuffle) {
        node.push(target, 0, b"a").unwrap();
        node.finalize(target).unwrap();
        node.merger.remove_shuffle(target).unwrap();
    }
    node.settle();
    assert!(node.merger.stats().bookkeeping_bytes < 128);

    node.merger = (node.disk).recover(MergeConfig::default().max_bookkeeping_bytes(0));
    for target in [0, 11_202, 19_999].map(of_shuffle) {
        assert_eq!(node.push(target, 1, b"late"), Err(MergeError::TooLate));
    }
}

#[test]
fn any_merge_id_of_any_shuffle_is_remembered() {
    let mut finalized = FinalizedShuffles::default();
    let ids = [
        (0, 5),
        (7, 0),
        (i32::MAX, i32::MAX),
        (0, 6),
        (9, 1),
        (9, -1),
    ];
    for (shuffle_id, merge_id) in ids {
        finalized.insert(ShuffleMergeId::new(shuffle_id, merge_id));
    }
    let finalized = FinalizedShuffles::decode(&finalized.to_bytes()).unwrap();
    let found = [0, 1, 7, 9, i32::MAX].map(|shuffle_id| finalized.get(shuffle_id));
    assert_eq!(found, [Some(6), None, Some(0), None, Some(i32::MAX)]);
}

#[test]
fn debug_shows_how_much_of_a_block_has_come_and_none_of_its_data() {
    let node = Node::new(MergeConfig::default());
    let mut block = node.merger.buffer(APP, 5);
    block.extend(b"abc");
    assert_eq!(format!("{block:?}"), "BlockBuffer(3 of 5 bytes)");
}
