use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Budget, Lease};

/// Says when a read from one disk should bring a block's neighbours into the page cache.
///
/// Reducers run in no order, so the kernel sees no pattern, and each small block costs a seek. But
/// once several reducers have asked for a shuffle, the others usually follow. From then on, the
/// first read in each 512 KiB window of a data file fetches the whole window.
///
/// **Cost.** A few reducers alone read only their own blocks. A window is fetched once, for as long
/// as it is remembered. If later reads in fetched windows are slow, the page cache has not kept
/// them, and no further window of that shuffle is fetched.
///
/// ```
/// use std::time::Instant;
/// use flintwire_protocol::disks::{MapRead, Neighbours};
///
/// let (mut neighbours, app_id, now) = (Neighbours::default(), "app".into(), Instant::now());
/// let windows = Vec::from_iter((0..9).map(|reduce_id| {
///     let bytes = 1000 * reduce_id as u64..1000 * (reduce_id as u64 + 1);
///     let read = MapRead { app_id: &app_id, shuffle_id: 0, map_id: 0, reduce_id, bytes };
///     neighbours.plan(&read, now)
/// }));
/// assert_eq!(windows[6..], [None, Some(0..512 << 10), None]);
/// ```
#[derive(Debug)]
pub struct Neighbours {
    shuffles: HashMap<(Arc<str>, i32), Shuffle>,
    remembered: Budget,
}

/// The read of one block of a map output.
#[derive(Debug, Clone)]
pub struct MapRead<'a> {
    /// The application.
    pub app_id: &'a Arc<str>,
    /// The shuffle.
    pub shuffle_id: i32,
    /// The map, which has one data file.
    pub map_id: i64,
    /// The block's first partition.
    pub reduce_id: i32,
    /// The block's place in the data file.
    pub bytes: Range<u64>,
}

#[derive(Debug)]
struct Shuffle {
    /// The first few that have asked.
    reducers: Vec<i32>,
    /// By map and position: when the window had arrived, or `None` while it is on its way.
    windows: HashMap<(i64, u64), Option<Instant>>,
    /// Reads in windows that had arrived.
    fast_reads: u64,
    slow_reads: u64,
    last_read: Instant,
    remembered: Lease,
}

impl Neighbours {
    /// The bytes of the file to fetch along with a block, if any. They may end past its end.
    pub fn plan(&mut self, read: &MapRead<'_>, now: Instant) -> Option<Range<u64>> {
        let window = read.window()?;
        let shuffle = match self.shuffles.entry(read.shuffle()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let remembered = self.remembered.share(read.app_id).take(SHUFFLE_WEIGHT)?;
                new.insert(Shuffle::new(remembered, now))
            }
        };
        shuffle.last_read = now;
        if shuffle.reducers.len() < MANY_REDUCERS && !shuffle.reducers.contains(&read.reduce_id) {
            shuffle.reducers.push(read.reduce_id);
        }
        let is_wanted = shuffle.reducers.len() == MANY_REDUCERS && shuffle.is_kept_in_cache();
        if !is_wanted || shuffle.windows.contains_key(&window) {
            return None;
        }
        if !shuffle.remembered.grow(1) {
            // To fetch a window again costs little while the page cache still has it.
            shuffle.windows = HashMap::new();
            shuffle.remembered.resize(SHUFFLE_WEIGHT + 1);
        }
        shuffle.windows.insert(window, None);
        let start = window.1 * WINDOW;
        Some(start..start.saturating_add(WINDOW).max(read.bytes.end))
    }

    /// Learns from how long a read took.
    pub fn handle_done(&mut self, read: &MapRead<'_>, started: Instant, now: Instant) {
        let (Some(window), Some(shuffle)) = (read.window(), self.shuffles.get_mut(&read.shuffle()))
        else {
            return;
        };
        let is_within_window = (read.bytes.end - 1) / WINDOW == window.1;
        match shuffle.windows.get_mut(&window) {
            Some(arrived @ None) => *arrived = Some(now),
            Some(Some(arrived)) if *arrived <= started && is_within_window => {
                match now.saturating_duration_since(started) < FROM_CACHE {
                    true => shuffle.fast_reads += 1,
                    false => shuffle.slow_reads += 1,
                }
            }
            _ => {}
        }
    }

    /// Forgets the shuffles that nobody reads any more. Call it every few seconds, or more often.
    pub fn handle_tick(&mut self, now: Instant) {
        (self.shuffles).retain(|_, shuffle| now < shuffle.last_read + FORGET_AFTER);
    }
}

impl Default for Neighbours {
    fn default() -> Self {
        Self {
            shuffles: HashMap::new(),
            remembered: Budget::new(MAX_WINDOWS),
        }
    }
}

impl MapRead<'_> {
    fn shuffle(&self) -> (Arc<str>, i32) {
        (self.app_id.clone(), self.shuffle_id)
    }

    /// `None` for a block that needs no disk, or has too few neighbours to be worth it.
    fn window(&self) -> Option<(i64, u64)> {
        let len = self.bytes.end.saturating_sub(self.bytes.start);
        let is_small = (1..=WINDOW / 4).contains(&len);
        is_small.then_some((self.map_id, self.bytes.start / WINDOW))
    }
}

impl Shuffle {
    fn new(remembered: Lease, now: Instant) -> Self {
        Self {
            reducers: Vec::new(),
            windows: HashMap::new(),
            fast_reads: 0,
            slow_reads: 0,
            last_read: now,
            remembered,
        }
    }

    /// Some reads are slow for other reasons, such as a busy CPU. And most fast ones are never
    /// reported, since they skip the disk's queue.
    fn is_kept_in_cache(&self) -> bool {
        self.slow_reads < 8 + self.fast_reads / 4 + self.windows.len() as u64 / 32
    }
}

/// A hard disk transfers this in less than half the time of a seek.
const WINDOW: u64 = 512 << 10;

/// Spark's `take` and `limit` run one reducer, and then four.
const MANY_REDUCERS: usize = 8;

/// Longer than a copy from the page cache, and shorter than a read from any disk that seeks.
const FROM_CACHE: Duration = Duration::from_micros(100);

/// Each takes about 64 bytes. One application's half covers 8 GiB of a disk.
const MAX_WINDOWS: usize = 1 << 15;

/// What a shuffle counts for, in windows. It keeps their number near 1,000.
const SHUFFLE_WEIGHT: usize = 32;

/// Longer than the pause between two waves of reducers usually is.
const FORGET_AFTER: Duration = Duration::from_secs(600);
