use flintwire_protocol::blocks::merge::MergeError::*;
use flintwire_protocol::blocks::merge::*;
use flintwire_protocol::blocks::{Bitmap, BlockMessage, ShuffleIndex};

use crate::*;

fn vector(name: &str) -> Vec<u8> {
    let mut lines = include_str!("../vectors/merge.txt").lines();
    let line = lines.find(|line| line.split('\t').next() == Some(name));
    hex::decode(line.unwrap().rsplit('\t').next().unwrap()).unwrap()
}

fn node() -> Node {
    Node::new(MergeConfig::default())
}

#[test]
fn the_files_and_the_statuses_are_sparks() {
    let mut node = Node::new(MergeConfig::default().min_chunk_size(4));
    for (map, data) in [(2, "aa"), (0, "bbb"), (5, "cccc"), (1, "d"), (0, "zz")] {
        node.push(TARGET, map, data.as_bytes()).unwrap();
    }
    let ticket = node.merger.finalize(TARGET).unwrap();
    let [partition] = &node.wait(ticket).unwrap()[..] else {
        panic!("there is one partition");
    };
    let statuses = BlockMessage::MergeStatuses {
        shuffle_id: 1,
        shuffle_merge_id: 0,
        bitmaps: vec![partition.maps.clone()],
        reduce_ids: vec![partition.reduce_id],
        sizes: vec![partition.len as i64],
    };
    assert_eq!(statuses.to_bytes(), vector("MergeStatuses.of_files"));
    for (file, name) in MergedFile::ALL.into_iter().zip(["data", "index", "meta"]) {
        let expected = vector(&format!("file.merged_{name}"));
        assert_eq!(node.disk.file(TARGET, 4, file), expected);
        assert_eq!(
            TARGET.merge.file_name(APP, 4, file),
            format!("shuffleMerged_app-1_1_0_4.{name}")
        );
    }
    let stats = node.merger.stats();
    assert_eq!((stats.bytes_written, stats.bytes_ignored), (10, 2));
    assert!(Bitmap::decode_all(&vector("file.merged_meta")[..30]).is_err());
}

#[test]
fn every_chunk_but_the_last_reaches_the_minimum_size() {
    let mut node = Node::new(MergeConfig::default().min_chunk_size(3));
    for map in 0..7 {
        node.push(TARGET, map, b"a").unwrap();
    }
    node.finalize(TARGET).unwrap();
    let index = ShuffleIndex::decode(node.disk.file(TARGET, 4, MergedFile::Index));
    assert_eq!(index, Ok(ShuffleIndex::from_lengths([3, 3, 1])));
}

#[test]
fn refusals_have_sparks_codes() {
    for (error, name) in [
        (NoRoom("x"), "collision"),
        (Stale(2), "stale"),
        (OtherAttempt(2), "other_attempt"),
    ] {
        let bytes = vector(&format!("BlockPushReturnCode.{name}"));
        assert_eq!(error.return_code(), Some(bytes[1]));
    }
    assert_eq!(TooLate.return_code(), Some(1));
    assert_eq!(TooManyErrors.return_code(), None);
}

#[test]
fn a_push_is_checked_in_sparks_order() {
    let mut node = node();
    node.push(at(2), 0, b"a").unwrap();
    let stranger = MergeTarget::new("other", 7, at(1).merge);
    assert_eq!(
        node.push(stranger, 1, b"b"),
        Err(UnknownApplication("other".into()))
    );
    for attempt in [-2, 0] {
        let target = MergeTarget { attempt, ..at(1) };
        assert_eq!(node.push(target, 1, b"b"), Err(OtherAttempt(-1)));
    }
    assert_eq!(node.push(at(1), 1, b"b"), Err(Stale(2)));
    assert_eq!(node.push(at(2), -1, b"b"), Err(Negative("mapIndex")));
    assert_eq!(node.push(at(-1), 1, b"b"), Err(Negative("shuffleMergeId")));
    assert_eq!(node.push(at(2), 1, b""), Ok(()));
    assert_eq!(node.finalize(at(2)), Ok(vec![(4, vec![0])]));
    assert_eq!(node.push(at(2), 0, b"a"), Err(TooLate));
    let stats = node.merger.stats();
    assert_eq!((stats.late_pushes, stats.stale_pushes), (1, 1));
}

#[test]
fn finalizing_fails_when_stale_or_repeated_and_is_empty_when_nothing_came() {
    let mut node = node();
    assert_eq!(node.finalize(at(1)), Ok(vec![]));
    assert_eq!(node.finalize(at(1)), Err(TooLate));
    assert_eq!(node.finalize(at(0)), Err(Stale(1)));
    assert_eq!(node.finalize(at(2)), Err(TooLate));
    node.push(at(2), 0, b"a").unwrap();
    assert_eq!(node.finalize(at(3)), Ok(vec![]));
    assert_eq!(node.file_count(), 0);
}

#[test]
fn only_a_finalized_current_merge_is_readable() {
    let mut node = node();
    let read = |node: &Node, merge_id| node.merger.readable(APP, at(merge_id).merge).map(drop);
    assert_eq!(read(&node, 1), Err(NotFinalized));
    node.push(at(1), 0, b"a").unwrap();
    let ticket = node.merger.finalize(at(1)).unwrap();
    assert_eq!(read(&node, 1), Err(NotFinalized));
    node.wait(ticket).unwrap();
    assert_eq!(
        [0, 1, 2].map(|merge_id| read(&node, merge_id)),
        [Err(Stale(1)), Ok(()), Err(NotFinalized)]
    );
}

#[test]
fn of_two_streams_of_one_map_the_second_is_merged_whole_wherever_the_first_is_cut() {
    for cut in 0..5 {
        let mut node = node();
        let [mut first, mut second] = [(); 2].map(|()| node.merger.buffer(APP, 5));
        first.extend(&b"FIRST"[..cut]);
        second.extend(b"ot");
        assert_eq!(node.merger.push(TARGET, 0, 4, first), Err(Incomplete));
        second.extend(b"her");
        node.merger.push(TARGET, 0, 4, second).unwrap();
        assert_eq!(node.finalize(TARGET), Ok(vec![(4, vec![0])]));
        assert_eq!(node.data(TARGET), b"other");
    }
}

#[test]
fn a_restart_keeps_what_is_finalized_and_starts_the_rest_from_nothing() {
    let mut node = node();
    node.push(TARGET, 0, b"before").unwrap();
    node.restart();
    node.push(TARGET, 1, b"new").unwrap();
    assert_eq!(node.finalize(TARGET), Ok(vec![(4, vec![1])]));
    node.restart();
    assert_eq!(node.push(TARGET, 2, b"late"), Err(TooLate));
    assert!(node.merger.readable(APP, TARGET.merge).is_ok());
    assert_eq!(node.data(TARGET), b"new");
}

#[test]
fn removal_deletes_files_also_after_a_restart() {
    for (is_finalized, merge_id) in [(true, -1), (true, 1), (true, 2), (false, -1), (false, 1)] {
        let mut node = node();
        let neighbour = MergeTarget::new(APP, -1, ShuffleMergeId::new(10, 0));
        node.push(neighbour, 0, b"kept").unwrap();
        node.push(at(1), 0, b"a").unwrap();
        if is_finalized {
            node.finalize(at(1)).unwrap();
            assert_eq!(node.merger.remove_shuffle(at(0)), Err(Stale(1)));
        }
        node.restart();
        node.merger.remove_shuffle(at(merge_id)).unwrap();
        assert_eq!(node.file_count(), 3);
        node.restart();
        let expected = match (is_finalized, merge_id) {
            (false, -1) => Ok(()),
            _ => Err(TooLate),
        };
        assert_eq!(node.push(at(merge_id.max(1)), 1, b"b"), expected);
    }
}

#[test]
fn a_higher_merge_id_deletes_a_finalized_lower_one() {
    let mut node = node();
    node.push(at(0), 0, b"old").unwrap();
    node.finalize(at(0)).unwrap();
    node.push(at(1), 0, b"new").unwrap();
    assert_eq!(node.file_count(), 3);
    assert_eq!(node.data(at(1)), b"new");
}

#[test]
fn a_higher_attempt_starts_afresh_and_a_lower_one_changes_nothing() {
    let mut node = node();
    node.push(TARGET, 0, b"old").unwrap();
    let ticket = node.merger.finalize(TARGET).unwrap();
    node.merger.register(APP, 2, 1);
    node.merger.register(APP, 2, 7);
    node.merger.register(APP, 1, 7);
    assert_eq!(node.wait(ticket), Err(OtherAttempt(2)));
    assert_eq!(node.file_count(), 0);
    assert_eq!(node.merger.owner(APP).unwrap().dirs, 1);
}

#[test]
fn a_failed_write_loses_only_its_blocks_and_the_fifth_closes_the_partition() {
    let mut node = Node::new(MergeConfig::default().max_buffered_bytes(512));
    let fail = |node: &mut Node| {
        let ticket = node.offer(TARGET, (1, 4), b"lost").unwrap().unwrap();
        node.run_job(FULL);
        node.wait(ticket).unwrap_err()
    };
    assert_eq!(fail(&mut node), CannotCreate("the disk is full".into()));
    node.push(TARGET, 0, b"kept").unwrap();
    for _ in 0..4 {
        assert_eq!(fail(&mut node), CannotWrite("the disk is full".into()));
    }
    assert_eq!(node.push(TARGET, 2, b"more"), Err(TooManyErrors));
    assert_eq!(node.finalize(TARGET), Ok(vec![(4, vec![0])]));
    assert_eq!(node.data(TARGET), b"kept");
    let stats = node.merger.stats();
    assert_eq!((stats.io_errors, stats.deferred_pushes), (5, 6));
    assert_eq!((stats.bytes_written, stats.bytes_ignored), (4, 24));
}

#[test]
fn a_partition_whose_index_cannot_be_written_is_omitted() {
    let mut node = node();
    for reduce in [3, 4] {
        node.offer(TARGET, (0, reduce), b"a").unwrap();
    }
    let ticket = node.merger.finalize(TARGET).unwrap();
    node.run_job(None);
    node.run_job(FULL.map(|full| Fault {
        steps: 0x80,
        ..full
    }));
    let partitions = node.wait(ticket).unwrap();
    assert!(partitions.iter().map(|p| p.reduce_id).eq([4]));
}

#[test]
fn a_finalization_that_cannot_be_recorded_reports_nothing() {
    let mut node = node();
    node.push(TARGET, 0, b"a").unwrap();
    let ticket = node.merger.finalize(TARGET).unwrap();
    node.run_job(None);
    node.run_job(FULL);
    assert_eq!(
        node.wait(ticket),
        Err(CannotWrite("the disk is full".into()))
    );
}

#[test]
fn a_file_belongs_to_one_application() {
    let name = "shuffleMerged_app_1_2_3_4.data";
    assert_eq!(
        ShuffleMergeId::from_file_name("app_1", name),
        Some(ShuffleMergeId::new(2, 3))
    );
    for (app_id, name) in [
        ("app", name),
        ("app_", name),
        ("app_1", "shuffleMerged_app_1_2_3_4.txt"),
        ("app_1", "shuffle_2_3_0.data"),
    ] {
        assert_eq!(ShuffleMergeId::from_file_name(app_id, name), None);
    }
}
