//! Which jobs the disk is given: none that is needless, and none that keeps others waiting long.

use flintwire_protocol::blocks::merge::*;

use crate::*;

/// Runs jobs until there is none, and describes the steps of each.
fn run_jobs(node: &mut Node) -> Vec<Vec<String>> {
    let mut jobs = Vec::new();
    while let Some(job) = node.merger.poll_job() {
        let mut steps = Vec::new();
        node.merger.handle_done(job.run(|owner, step| {
            let (verb, shuffle_id) = match step {
                MergeStep::Append { merge, .. } => ("append", merge.shuffle_id),
                MergeStep::Seal { merge, .. } => ("seal", merge.shuffle_id),
                MergeStep::Record(merge) => ("record", merge.shuffle_id),
                MergeStep::Delete(last) => ("delete", *last.keys().next().unwrap()),
                MergeStep::DeleteAll => panic!("no attempt was replaced"),
            };
            steps.push(format!("{verb} {}/{shuffle_id}", owner.app_id));
            Ok(())
        }));
        jobs.push(steps);
    }
    jobs
}

fn job_sizes(node: &mut Node) -> Vec<usize> {
    run_jobs(node).iter().map(Vec::len).collect()
}

#[test]
fn a_merge_takes_no_needless_step_from_its_first_push_to_its_removal() {
    let mut node = Node::new(MergeConfig::default());
    node.offer(TARGET, (0, 4), b"a").unwrap();
    assert_eq!(run_jobs(&mut node), [["append app-1/1"]]);
    node.merger.finalize(TARGET).unwrap();
    assert_eq!(run_jobs(&mut node), [["seal app-1/1"], ["record app-1/1"]]);
    node.merger.remove_shuffle(TARGET).unwrap();
    assert_eq!(run_jobs(&mut node), [["delete app-1/1"]]);
}

#[test]
fn removing_an_open_merge_refuses_its_pushers_also_after_a_restart() {
    let mut node = Node::new(MergeConfig::default());
    let ticket = node.offer(TARGET, (0, 4), b"a").unwrap().unwrap();
    node.merger.remove_shuffle(TARGET).unwrap();
    assert_eq!(node.wait(ticket), Err(MergeError::TooLate));
    node.restart();
    assert_eq!(node.push(TARGET, 1, b"b"), Err(MergeError::TooLate));
}

#[test]
fn a_job_ends_at_one_and_a_half_mebibytes_or_at_128_steps() {
    let mut node = Node::new(MergeConfig::default());
    for reduce in 0..9 {
        node.offer(TARGET, (0, reduce), &[0; 384 << 10]).unwrap();
    }
    assert_eq!(job_sizes(&mut node), [4, 4, 1]);

    for reduce in 9..200 {
        node.offer(TARGET, (0, reduce), b"a").unwrap();
    }
    assert_eq!(job_sizes(&mut node), [128, 63]);
    node.merger.finalize(TARGET).unwrap();
    assert_eq!(job_sizes(&mut node), [128, 72, 1]);
}

#[test]
fn finalizing_one_shuffle_leaves_the_blocks_of_others_to_be_written_when_memory_is_short() {
    let mut node = Node::new(MergeConfig::default().max_buffered_bytes(1 << 20));
    node.merger.register("app-2", -1, 0);
    let targets = [(APP, 1), (APP, 2), ("app-2", 1)]
        .map(|(app, shuffle)| MergeTarget::new(app, -1, ShuffleMergeId::new(shuffle, 0)));
    for map in 0..3 {
        for target in targets {
            node.push(target, map, b"a").unwrap();
        }
    }
    node.finalize(TARGET).unwrap();

    let mut arriving = node.merger.buffer(APP, 200 << 10);
    arriving.extend(&[0; 200 << 10]);
    assert_eq!(
        run_jobs(&mut node),
        [["append app-1/2"], ["append app-2/1"]]
    );
}

#[test]
fn a_pusher_whose_write_is_under_way_hears_that_its_attempt_has_ended() {
    for is_replaced in [true, false] {
        let mut node = Node::new(MergeConfig::default());
        let ticket = node.offer(TARGET, (0, 4), b"abc").unwrap().unwrap();
        let job = node.merger.poll_job().unwrap();
        let expected = if is_replaced {
            node.merger.register(APP, 3, 1);
            MergeError::OtherAttempt(3)
        } else {
            node.merger.remove_application(APP);
            MergeError::UnknownApplication(APP.into())
        };
        node.merger.handle_done(node.disk.run(job, None));
        assert_eq!(node.wait(ticket), Err(expected));
        let stats = node.merger.stats();
        assert_eq!((stats.bytes_written, stats.bytes_ignored), (0, 3));
    }
}

#[test]
fn a_higher_merge_id_deletes_the_lower_ones_and_not_itself() {
    let mut node = Node::new(MergeConfig::default());
    node.offer(at(3), (0, 4), b"a").unwrap();
    let mut deleted = Vec::<i32>::new();
    let _finished = node.merger.poll_job().unwrap().run(|_, step| {
        if let MergeStep::Delete(last) = step {
            deleted.extend(last.values().copied());
        }
        Ok(())
    });
    assert_eq!(deleted, [2]);
}

#[test]
fn a_thousand_removals_take_two_listings_and_hold_up_no_other_application() {
    let mut node = Node::new(MergeConfig::default());
    for shuffle_id in 0..1000 {
        node.push(of_shuffle(shuffle_id), 0, b"a").unwrap();
        node.finalize(of_shuffle(shuffle_id)).unwrap();
    }
    let mut jobs = Vec::new();
    for shuffle_id in 0..1000 {
        node.merger.remove_shuffle(of_shuffle(shuffle_id)).unwrap();
        jobs.extend(node.merger.poll_job());
    }
    let [first] = <[_; 1]>::try_from(jobs).unwrap();

    node.merger.register(OTHER.app_id, -1, 0);
    node.push(OTHER, 0, b"a").unwrap();
    assert_eq!(node.finalize(OTHER), Ok(vec![(4, vec![0])]));

    node.merger.handle_done(node.disk.run(first, None));
    assert!(node.run_job(None) && !node.run_job(None));
    assert_eq!(node.file_count(), 3);
}
