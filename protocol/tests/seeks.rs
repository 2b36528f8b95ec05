//! What reading a block's neighbours and sorting reads save and cost, on a model of a hard disk and a page cache.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_protocol::disks::{JobKind, MapRead, Neighbours, Scheduler, SchedulerConfig};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const MAPS: i64 = 200;
const PARTITIONS: i32 = 256;
const BLOCK: u64 = 8000;
const FILE: u64 = PARTITIONS as u64 * BLOCK;
const DATA: u64 = MAPS as u64 * FILE;
const PAGE: u64 = 4096;

/// One read at a time, 8 ms a seek and 150 MB/s, behind a cache that drops its oldest page.
struct HardDisk {
    neighbours: Option<Neighbours>,
    cache_size: u64,
    cached: HashSet<(i64, u64)>,
    oldest_first: VecDeque<(i64, u64)>,
    start: Instant,
    cost: Cost,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
struct Cost {
    time: Duration,
    reads: u64,
    bytes: u64,
}

impl HardDisk {
    fn new(neighbours: Option<Neighbours>, cache_size: u64) -> Self {
        Self {
            neighbours,
            cache_size,
            cached: HashSet::new(),
            oldest_first: VecDeque::new(),
            start: Instant::now(),
            cost: Cost::default(),
        }
    }

    /// Runs reducers in no order, each of which reads its block of every map.
    fn reduce(mut self, reducers: i32) -> Cost {
        let app_id: Arc<str> = "app".into();
        for reduce_id in (0..reducers).map(|turn| (turn * turn * 2 + turn * 75) % PARTITIONS) {
            let start = reduce_id as u64 * BLOCK;
            for map_id in 0..MAPS {
                self.serve(&block(&app_id, map_id, reduce_id, start..start + BLOCK));
            }
        }
        self.cost
    }

    fn serve(&mut self, read: &MapRead<'_>) {
        let started = self.start + self.cost.time;
        let plan = |neighbours: &mut Neighbours| neighbours.plan(read, started);
        let bytes = (self.neighbours.as_mut().and_then(plan)).unwrap_or(read.bytes.clone());
        let pages = bytes.start / PAGE..bytes.end.min(FILE).div_ceil(PAGE);
        let mut pages = Vec::from_iter(pages.map(|page| (read.map_id, page)));
        pages.retain(|&page| self.cached.insert(page));
        if !pages.is_empty() {
            let bytes = pages.len() as u64 * PAGE;
            self.cost.time += Duration::from_micros(8000 + bytes / 150);
            self.cost.reads += 1;
            self.cost.bytes += bytes;
        }
        self.oldest_first.extend(pages);
        while self.oldest_first.len() as u64 * PAGE > self.cache_size {
            self.cached.remove(&self.oldest_first.pop_front().unwrap());
        }
        if let Some(neighbours) = &mut self.neighbours {
            neighbours.handle_done(read, started, self.start + self.cost.time);
        }
    }
}

fn block(app_id: &Arc<str>, map_id: i64, reduce_id: i32, bytes: Range<u64>) -> MapRead<'_> {
    MapRead {
        app_id,
        shuffle_id: 0,
        map_id,
        reduce_id,
        bytes,
    }
}

/// The costs without neighbours and with them.
fn costs(reducers: i32, cache_size: u64) -> [Cost; 2] {
    [None, Some(Neighbours::default())]
        .map(|neighbours| HardDisk::new(neighbours, cache_size).reduce(reducers))
}

/// Has eight reducers ask for a map that the test does not use.
fn popular(app_id: &Arc<str>, neighbours: &mut Neighbours, now: Instant) {
    for reduce_id in 0..8 {
        neighbours.plan(&block(app_id, -1, reduce_id, 0..1), now);
    }
}

#[test]
fn many_reducers_need_a_twentieth_of_the_seeks_and_no_more_bytes() {
    let [plain, ours] = costs(PARTITIONS, 2 * DATA);
    assert!(ours.reads * 20 < plain.reads, "{ours:?} {plain:?}");
    assert!(ours.time * 15 < plain.time, "{ours:?} {plain:?}");
    assert_eq!(ours.bytes, plain.bytes);
}

#[test]
fn a_few_reducers_read_only_their_own_blocks() {
    for reducers in [1, 5, 7] {
        let [plain, ours] = costs(reducers, DATA);
        assert_eq!(ours, plain);
    }
}

#[test]
fn a_node_that_is_short_of_page_cache_pays_little() {
    for part in [2, 10, 100] {
        let [plain, ours] = costs(PARTITIONS, DATA / part);
        assert!(ours.time < plain.time.mul_f64(1.005), "{ours:?} {plain:?}");
        assert!(ours.bytes < plain.bytes + DATA, "{ours:?} {plain:?}");
    }
}

#[test]
fn a_read_that_waited_for_its_window_to_arrive_is_no_sign_of_a_short_cache() {
    let (mut neighbours, app_id, now) = (Neighbours::default(), "app".into(), Instant::now());
    popular(&app_id, &mut neighbours, now);
    for map_id in 0..100 {
        let reads = [0, 1].map(|at| block(&app_id, map_id, 0, at..at + 1));
        let plans = reads.each_ref().map(|read| neighbours.plan(read, now));
        assert_eq!(plans, [Some(0..512 << 10), None]);
        for read in &reads {
            neighbours.handle_done(read, now, now + Duration::from_millis(10));
        }
    }
}

#[test]
fn an_application_with_many_shuffles_leaves_room_and_idle_ones_are_forgotten() {
    let (mut neighbours, now) = (Neighbours::default(), Instant::now());
    let [greedy, other] = ["greedy", "other"].map(Arc::from);
    for shuffle_id in 1..100_000 {
        let read = block(&greedy, 0, 0, 0..1);
        neighbours.plan(&MapRead { shuffle_id, ..read }, now);
    }
    let fetches_a_window = |neighbours: &mut Neighbours, app_id| {
        popular(app_id, neighbours, now);
        neighbours.plan(&block(app_id, 0, 0, 0..1), now).is_some()
    };
    assert!(!fetches_a_window(&mut neighbours, &greedy));
    assert!(fetches_a_window(&mut neighbours, &other));
    neighbours.handle_tick(now + Duration::from_secs(600));
    assert!(fetches_a_window(&mut neighbours, &greedy));
}

#[test]
fn a_plan_covers_its_block_is_bounded_and_is_never_repeated() {
    let start = prop_oneof![0..4u64 << 20, u64::MAX - (1 << 20)..u64::MAX];
    let reads = prop::collection::vec((0..3i64, 0..20i32, start, 0..200_000u64), 0..200);
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&reads, |reads| {
        let (mut neighbours, app_id, now) = (Neighbours::default(), "app".into(), Instant::now());
        let mut fetched = HashSet::new();
        for (map_id, reduce_id, start, len) in reads {
            let read = block(&app_id, map_id, reduce_id, start..start.saturating_add(len));
            if let Some(plan) = neighbours.plan(&read, now) {
                prop_assert!(plan.start <= read.bytes.start && read.bytes.end <= plan.end);
                prop_assert!(plan.end - plan.start <= 640 << 10);
                prop_assert!(fetched.insert((map_id, plan.start)));
            }
            neighbours.handle_done(&read, now, now);
        }
        Ok(())
    });
    outcome.unwrap();
}

/// Each of 64 reducers asks for its next block when it has the last. Gives how many maps the head
/// crosses, and the most reads that one waits for.
fn travel(has_positions: bool) -> (u64, usize) {
    let (app_id, now) = ("app".into(), Instant::now());
    let mut disk = Scheduler::new(SchedulerConfig::default().max_threads(1), now);
    let ask = |disk: &mut Scheduler<_>, turn: usize| {
        let map_id = (turn * turn * 7919 % 10_007) as i64 % MAPS;
        let position = has_positions.then_some((0, map_id, 0));
        disk.submit_at(&app_id, JobKind::Read, position, (map_id, turn));
    };
    (0..64).for_each(|turn| ask(&mut disk, turn));
    let (mut head, mut distance, mut longest_wait) = (0, 0, 0);
    for turn in 64..10_000 {
        let (id, (map_id, asked)) = disk.poll_job(now).unwrap();
        distance += map_id.abs_diff(std::mem::replace(&mut head, map_id));
        longest_wait = longest_wait.max(turn - asked);
        disk.handle_done(id, now);
        ask(&mut disk, turn);
    }
    (distance, longest_wait)
}

#[test]
fn sweeps_cut_the_heads_travel_to_a_tenth_and_at_most_double_a_wait() {
    let [(plain, plain_wait), (sorted, sorted_wait)] = [false, true].map(travel);
    assert!(sorted * 10 < plain, "{sorted} {plain}");
    assert!(sorted_wait <= 2 * plain_wait, "{sorted_wait} {plain_wait}");
}
