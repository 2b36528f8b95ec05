//! Open merges go on in another merger.

use super::*;

fn config() -> MergeConfig {
    MergeConfig::default().min_chunk_size(7)
}

fn hand_over(node: &mut Node) {
    node.merger.suspend(true);
    node.settle();
    assert!(node.merger.is_settled());
    let (merges, before) = (node.merger.open_merges(APP), node.merger.stats());
    node.merger = node.disk.recover(config());
    node.merger.reopen(APP, &merges).unwrap();
    assert_eq!(node.merger.stats().open_partitions, before.open_partitions);
}

#[test]
fn a_hand_over_after_any_push_changes_neither_the_answer_nor_the_files() {
    let merged = |hand_overs: u32| {
        let mut node = Node::new(config());
        node.push(TARGET, 0, b"replaced").unwrap();
        for (step, map) in [3, 70_000, 1, 3, 9, 1, 2].into_iter().enumerate() {
            node.offer(at(1), (map, 4), &[step as u8; 3]).unwrap();
            node.offer(at(1), (map, step as i32 % 2), b"other").unwrap();
            if hand_overs >> step & 1 == 1 {
                hand_over(&mut node);
            }
        }
        assert_eq!(node.push(TARGET, 5, b"late"), Err(MergeError::Stale(1)));
        let report = node.finalize(at(1)).unwrap();
        (
            report,
            MergedFile::ALL.map(|file| node.disk.file(at(1), 4, file).to_vec()),
        )
    };
    let expected = merged(0);
    assert_eq!(expected.0[2], (4, vec![1, 2, 3, 9, 70_000]));
    (1..1 << 7).for_each(|hand_overs| assert_eq!(merged(hand_overs), expected));
}

#[test]
fn a_suspended_merger_takes_no_block_until_it_goes_on() {
    let mut node = Node::new(config());
    node.push(TARGET, 1, b"first").unwrap();
    node.offer(TARGET, (2, 4), b"buffered").unwrap();
    node.merger.suspend(true);
    assert_eq!(
        node.push(TARGET, 3, b"late").unwrap_err().return_code(),
        Some(2)
    );
    let job = node.merger.poll_job().unwrap();
    assert!(!node.merger.is_settled());
    node.merger.handle_done(node.disk.run(job, None));
    assert!(node.merger.is_settled());
    node.merger.suspend(false);
    node.push(TARGET, 4, b"again").unwrap();
    assert_eq!(node.finalize(TARGET), Ok(vec![(4, vec![1, 2, 4])]));
}

#[test]
fn a_list_that_is_cut_short_reopens_nothing() {
    let mut node = Node::new(config());
    node.push(TARGET, 1, b"first").unwrap();
    let merges = node.merger.open_merges(APP);
    node.restart();
    for len in 1..merges.len() {
        assert_eq!(
            node.merger.reopen(APP, &merges[..len]),
            Err(MergeError::MalformedHandover)
        );
        assert_eq!(node.merger.stats().open_partitions, 0);
    }
}
