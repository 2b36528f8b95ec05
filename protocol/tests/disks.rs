//! The disk scheduler on a virtual clock, and the shares of a budget.

use std::cell::Cell;
use std::time::Duration;

use flintwire_protocol::disks::JobKind::*;
use flintwire_protocol::disks::*;
use flintwire_sim::{DiskScript, ModelDisk};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const SEEK: Option<Duration> = Some(Duration::from_millis(8));
const SECOND: Duration = Duration::from_secs(1);

fn disk() -> ModelDisk {
    ModelDisk::new(SchedulerConfig::default(), 16)
}

/// The part of the disk's time that application 1 gets. Each keeps `depth` reads of `cost` waiting.
fn part_of_second_application(is_serial: bool, loads: [(usize, u64); 2]) -> f64 {
    let mut disk = disk();
    disk.is_serial = is_serial;
    let cost = |app: u8| Duration::from_millis(loads[usize::from(app)].1);
    for app in [0, 1] {
        for _ in 0..loads[usize::from(app)].0 {
            disk.submit(app, Read, Some(cost(app)));
        }
    }
    let (mut time, end) = ([Duration::ZERO; 2], disk.now + 10 * SECOND);
    while disk.now < end {
        if let Some(job) = disk.step() {
            let app = disk.jobs[job].app;
            time[usize::from(app)] += cost(app);
            disk.submit(app, Read, Some(cost(app)));
        }
    }
    time[1].div_duration_f64(time[0] + time[1])
}

#[test]
fn one_connection_gets_half_of_a_slow_disk_beside_sixty_four() {
    // A connection that reads ahead has 32 reads waiting, or more.
    for (is_serial, first_cost) in [(true, 8), (false, 8), (false, 40)] {
        let part = part_of_second_application(is_serial, [(128, first_cost), (32, 8)]);
        assert!((0.45..0.55).contains(&part), "{part}");
    }
}

#[test]
fn a_long_queue_on_a_slow_disk_fails_nothing() {
    let mut disk = disk();
    disk.is_serial = true;
    (0..5000).for_each(|_| _ = disk.submit(0, Read, SEEK));
    disk.run_for(41 * SECOND);
    assert!((disk.jobs.iter()).all(|job| job.ended.is_some() && job.failed.is_none()));
}

#[test]
fn a_read_and_a_registration_pass_the_deletions_of_their_own_application() {
    let mut disk = disk();
    (0..1000).for_each(|_| _ = disk.submit(0, Delete, SEEK));
    let jobs = [Read, Register].map(|kind| disk.submit(0, kind, SEEK));
    disk.run_for(Duration::from_millis(20));
    assert!(jobs.iter().all(|&job| disk.jobs[job].ended.is_some()));
}

#[test]
fn a_disk_that_hangs_is_named_after_five_seconds_and_fails_its_jobs_after_twenty() {
    let (mut disk, mut seen) = (disk(), Vec::new());
    let start = disk.now;
    (0..100).for_each(|_| _ = disk.submit(0, Read, None));
    let [check, close] = [Check, Close].map(|kind| disk.submit(1, kind, None));
    while disk.now < start + 30 * SECOND {
        disk.step();
        seen.push((
            disk.scheduler.status(disk.now),
            (disk.now - start).as_millis(),
        ));
    }
    seen.dedup_by_key(|(status, _)| *status);
    use DiskStatus::*;
    assert_eq!(seen, [(Stalled, 100), (Hung, 5000), (Failing, 20_000)]);
    let failed_after = |job: usize| disk.jobs[job].failed.map(|(at, _)| (at - start).as_secs());
    assert!((0..100).all(|read| failed_after(read) == Some(20)));
    assert_eq!([failed_after(check), failed_after(close)], [Some(5), None]);

    let refused = disk.submit(0, Read, SEEK);
    assert_eq!(disk.jobs[refused].failed, Some((disk.now, DiskError::Hung)));
    disk.recover();
    disk.run_for(SECOND);
    let served = disk.submit(0, Read, SEEK);
    disk.run_for(SECOND);
    assert!(
        [close, served]
            .iter()
            .all(|&job| disk.jobs[job].ended.is_some())
    );
}

#[test]
fn one_job_that_hangs_fails_alone_and_the_next_one_fails_sooner() {
    let mut disk = disk();
    disk.submit(0, Read, None);
    disk.run_for(30 * SECOND);
    let [sound, hung] = [SEEK, None].map(|cost| disk.submit(0, Read, cost));
    disk.run_for(2 * SECOND);
    assert!(disk.jobs[sound].failed.is_none() && disk.jobs[sound].ended.is_some());
    assert!(disk.jobs[hung].failed.is_some());
}

#[test]
fn a_pause_of_the_process_is_not_blamed_on_the_disk() {
    let mut disk = disk();
    disk.submit(0, Read, None);
    disk.scheduler.handle_tick(disk.now + 3600 * SECOND);
    assert!(disk.scheduler.poll_failed().is_none());
}

#[test]
fn cached_reads_take_one_thread_and_slow_ones_take_all() {
    let mut disk = disk();
    for (micros, threads) in [(3, 1), (110, 5), (5000, 16)] {
        (0..1000).for_each(|_| _ = disk.submit(0, Read, Some(Duration::from_micros(micros))));
        (0..900).for_each(|_| while disk.step().is_none() {});
        assert_eq!(disk.threads(), threads, "{micros}");
        disk.run_for(SECOND);
    }
}

#[test]
fn an_application_that_fills_the_queue_leaves_places_for_others() {
    let mut disk = ModelDisk::new(SchedulerConfig::default().max_queued(100), 1);
    (0..100).for_each(|_| _ = disk.submit(0, Read, None));
    (0..25).for_each(|_| _ = disk.submit(1, Read, None));
    let refused = Vec::from_iter(disk.jobs.iter().filter(|job| job.failed.is_some()));
    assert!(refused.len() == 49 && refused.iter().all(|job| job.app == 0));
}

#[test]
fn a_budget_forgets_the_applications_that_hold_nothing_and_no_other() {
    let mut budget = Budget::new(100);
    let _held = budget.share("kept").take(10);
    let allocated = allocation_counter::measure(|| {
        (0..10_000).for_each(|app| drop(budget.share(&app.to_string()).take(1)));
    });
    assert!(allocated.bytes_current < 4096, "{allocated:?}");
    assert_eq!((budget.share("kept").used(), budget.used()), (10, 10));
}

#[test]
fn any_script_keeps_the_promises() {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    });
    let failures = Cell::new(0);
    let outcome = runner.run(&prop::collection::vec(any::<u8>(), 0..600), |bytes| {
        failures.set(failures.get() + DiskScript::from_bytes(&bytes).run());
        Ok(())
    });
    outcome.unwrap();
    assert!(failures.get() > 500, "{failures:?}");
}
