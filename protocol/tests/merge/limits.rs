use flintwire_protocol::blocks::merge::MergeError::NoRoom;
use flintwire_protocol::blocks::merge::*;

use crate::*;

const BLOCK: &[u8] = &[7; 4096];

fn with_a_mebibyte() -> Node {
    let mut node = Node::new(MergeConfig::default().max_buffered_bytes(1 << 20));
    node.push(TARGET, 0, BLOCK).unwrap();
    node
}

#[test]
fn many_blocks_share_a_write() {
    let mut node = Node::new(MergeConfig::default());
    let (mut blocks, mut writes) = (0, 0);
    for ids in (0..100).flat_map(|map| (0..200).map(move |reduce| (map, reduce))) {
        node.offer(TARGET, ids, BLOCK).unwrap();
        while let Some(job) = node.merger.poll_job() {
            node.merger.handle_done(job.run(|_, step| {
                if let MergeStep::Append { blocks: all, .. } = step {
                    (blocks, writes) = (blocks + all.len(), writes + 1);
                }
                Ok(())
            }));
        }
    }
    assert!(
        blocks > 15_000 && blocks / writes >= 10,
        "{blocks} in {writes}"
    );
}

#[test]
fn as_the_disk_falls_behind_pushes_first_wait_and_are_then_refused() {
    let mut node = with_a_mebibyte();
    let outcomes = (1..300).map(|map| node.offer(TARGET, (map, 4), BLOCK));
    let mut phases: Vec<_> = outcomes.map(|o| o.map(|wait| wait.is_some())).collect();
    let accepted = phases.iter().filter(|phase| phase.is_ok()).count();
    phases.dedup();
    assert_eq!(phases, [Ok(false), Ok(true), Err(NoRoom("buffered bytes"))]);
    assert_eq!(node.merger.stats().collisions as usize, 299 - accepted);

    node.settle();
    assert_eq!(node.offer(TARGET, (299, 4), BLOCK), Ok(None));
    assert_eq!(node.finalize(TARGET).unwrap()[0].1.len(), accepted + 2);
}

#[test]
fn nobody_waits_for_a_stalled_disk_until_it_moves_again() {
    let (mut node, job) = node_with_a_job_under_way();
    node.merger.handle_slow_disk(TARGET);
    assert_eq!(node.offer(TARGET, (0, 5), BLOCK), Ok(None));
    let done = node.disk.run(job, None);
    node.merger.handle_done(done);
    assert!(node.offer(TARGET, (0, 6), BLOCK).unwrap().is_some());
}

#[test]
fn other_shuffles_go_on_beside_a_job_but_a_new_attempt_waits_for_it() {
    let (mut node, job) = node_with_a_job_under_way();
    let neighbour = MergeTarget::new(APP, -1, ShuffleMergeId::new(2, 0));
    node.push(neighbour, 0, BLOCK).unwrap();

    node.merger.register(APP, 0, 0);
    let target = MergeTarget::new(APP, 0, TARGET.merge);
    let ticket = node.offer(target, (1, 4), b"new").unwrap().unwrap();
    assert!(!node.run_job(None));
    node.merger.handle_done(node.disk.run(job, None));
    node.wait(ticket).unwrap();
    assert_eq!((node.file_count(), node.data(target)), (3, &b"new"[..]));
}

fn node_with_a_job_under_way() -> (Node, MergeJob<i32>) {
    let mut node = Node::new(MergeConfig::default());
    node.offer(TARGET, (0, 4), BLOCK).unwrap();
    let job = node.merger.poll_job().unwrap();
    (node, job)
}

#[test]
fn memory_follows_the_bytes_received_and_a_huge_block_takes_none() {
    let mut node = with_a_mebibyte();
    for (len, most) in [(256 << 10, 3 * BLOCK.len()), (u64::MAX, 0)] {
        let mut block = node.merger.buffer(APP, len);
        block.extend(BLOCK);
        assert!(node.merger.stats().buffered_bytes <= most);
    }
    let too_large = [0; (256 << 10) + 1];
    assert_eq!(
        node.push(TARGET, 1, &too_large),
        Err(NoRoom("buffered bytes"))
    );
    assert_eq!(node.push(TARGET, 1, &too_large[1..]), Ok(()));
}

#[test]
fn finalizing_makes_room_for_more_partitions() {
    let mut node = Node::new(MergeConfig::default().max_open_partitions(4));
    let outcomes = [0, 1, 2].map(|reduce| node.offer(TARGET, (0, reduce), b"a").map(drop));
    assert_eq!(outcomes, [Ok(()), Ok(()), Err(NoRoom("open partitions"))]);
    assert!(node.offer(TARGET, (1, 1), b"a").is_ok());
    assert_eq!(node.merger.stats().open_partitions, 2);
    node.finalize(TARGET).unwrap();
    assert_eq!(node.merger.stats().open_partitions, 0);
    assert_eq!(node.push(at(1), 0, b"a"), Ok(()));
}

#[test]
fn maps_and_shuffles_cannot_be_added_for_ever() {
    let config = MergeConfig::default().max_bookkeeping_bytes(10_000);
    let mut node = Node::new(config.clone());
    let refusal = (0..100).find_map(|map| node.push(TARGET, map << 16, b"a").err());
    assert_eq!(refusal, Some(NoRoom("bookkeeping")));
    assert!(node.finalize(TARGET).is_ok());

    let mut node = Node::new(config);
    let refusal = (0..100).find_map(|id| node.finalize(of_shuffle(id << 16)).err());
    assert_eq!(refusal, Some(NoRoom("bookkeeping")));
    assert_eq!(node.merger.remove_shuffle(of_shuffle(0)), Ok(()));
}

#[test]
fn with_a_threshold_of_zero_one_failed_write_closes_the_partition() {
    let mut node = Node::new(MergeConfig::default().io_error_threshold(0));
    node.offer(TARGET, (0, 4), b"a").unwrap();
    node.run_job(FULL);
    assert_eq!(node.push(TARGET, 1, b"b"), Err(MergeError::TooManyErrors));
}

/// Another application pushes a hundred blocks, and all must be merged.
#[track_caller]
fn assert_another_application_merges(node: &mut Node) {
    node.merger.register(OTHER.app_id, -1, 0);
    for reduce in 0..100 {
        node.offer(OTHER, (0, reduce), BLOCK).unwrap();
        node.settle();
    }
    assert_eq!(node.finalize(OTHER).unwrap().len(), 100);
}

#[test]
fn an_application_whose_write_hangs_leaves_room_for_others_and_for_its_other_shuffles() {
    let (mut node, _hung) = node_with_a_job_under_way();
    node.merger.handle_slow_disk(TARGET);
    let refusal = (1..100_000).find_map(|map| node.offer(TARGET, (map, 4), BLOCK).err());
    assert_eq!(refusal, Some(NoRoom("buffered bytes")));
    assert_another_application_merges(&mut node);
    assert_eq!(node.push(of_shuffle(2), 0, BLOCK), Ok(()));
}

#[test]
fn abandoned_shuffles_leave_open_partitions_for_others() {
    let mut node = Node::new(MergeConfig::default().max_open_partitions(1000));
    let refusal = (0..1000).find_map(|id| node.push(of_shuffle(id), 0, b"a").err());
    assert_eq!(refusal, Some(NoRoom("open partitions")));
    assert_another_application_merges(&mut node);
}

#[test]
fn pushers_that_stop_in_the_middle_of_large_blocks_leave_memory_for_others() {
    let mut node = Node::new(MergeConfig::default());
    let _unfinished = [(); 4].map(|()| {
        let mut block = node.merger.buffer(APP, (16 << 20) - 1024);
        block.extend(&vec![0; 9 << 20]);
        block
    });
    assert!(node.merger.stats().buffered_bytes > 30 << 20);
    assert_another_application_merges(&mut node);
}
