//! Invariant: each block that is not empty is in exactly one place. It is in a partition that is
//! not yet planned, or in a merged partition whose chunks are being listed, or in one [`Wanted`],
//! queued or being fetched, or it has been delivered. Falling back replaces a `Wanted` or a listing
//! with the blocks that it stood for.
//!
//! Progress: with no fetch under way a block of any size is admitted, and a block falls back at most
//! once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use roaring::RoaringBitmap;

use super::status::MAX_PARTITIONS;
use super::{Contents, Location, MapOutputs, MergeStatus, PlanError, ReadStep, ReadTicket};
use crate::blocks::merge::ShuffleMergeId;
use crate::blocks::{Bitmap, BlockId, FetchConfig, MapOutputId};

/// Reads a range of partitions from many hosts under one budget of bytes. Each map's block is
/// delivered exactly once: in a merged chunk where it can be, and otherwise by itself.
///
/// It hands out fetches, each a job for a [`Fetcher`](crate::blocks::Fetcher), and never sees the
/// data. Report a block when its consumer takes it, since that frees its share of the budget. Take
/// every step from [`poll_step`](Self::poll_step) after each report.
///
/// ```
/// use flintwire_protocol::blocks::{FetchConfig, reduce::*};
///
/// let location = Location { exec_id: "7".into(), address: "node1:7337".parse()? };
/// let outputs = MapOutputs::new(0, vec![Some(MapStatus::new(location, 12, [0, 500]))], vec![]);
/// let mut reader = PartitionReader::new(outputs, 0..2, &FetchConfig::default())?;
///
/// let Some(ReadStep::Fetch { ticket, blocks, .. }) = reader.poll_step() else { panic!() };
/// assert_eq!(blocks[0].0.to_string(), "shuffle_0_12_1");
/// assert_eq!(reader.handle_block(ticket).unwrap().partition, 1);
/// assert!(reader.is_finished());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct PartitionReader {
    outputs: MapOutputs,
    max_bytes: u64,
    max_blocks_per_source: usize,
    unplanned: Range<i32>,
    sources: Vec<Source>,
    source_ids: BTreeMap<Location, SourceId>,
    /// The sources that have something queued, in the order of their turns.
    turns: VecDeque<SourceId>,
    queued: usize,
    /// The partition of each [`ReadStep::ListChunks`] that awaits its outcome.
    listings: BTreeMap<ReadTicket, i32>,
    /// What each [`ReadStep::Fetch`] has yet to deliver, which is never nothing.
    fetches: BTreeMap<ReadTicket, (SourceId, VecDeque<Wanted>)>,
    bytes_in_flight: u128,
    tickets: u64,
}

type SourceId = usize;

#[derive(Debug)]
struct Source {
    location: Location,
    queue: VecDeque<Wanted>,
    blocks_in_flight: usize,
    /// Whether its connection has failed, so that its other chunks are not worth a wait.
    is_down: bool,
}

#[derive(Debug)]
struct Wanted {
    block: BlockId,
    len: u64,
    contents: Contents,
}

impl PartitionReader {
    /// A read of `partitions`. Of the `config` it uses the limits on bytes in flight, for all hosts
    /// together, and on blocks in flight, for each executor.
    pub fn new(
        outputs: MapOutputs,
        partitions: Range<i32>,
        config: &FetchConfig,
    ) -> Result<Self, PlanError> {
        let count = outputs.partitions().unwrap_or(MAX_PARTITIONS);
        if let Some(index) = outputs.maps().iter().position(Option::is_none) {
            return Err(PlanError::MissingOutput(index));
        } else if !(0..=partitions.end).contains(&partitions.start)
            || partitions.end as usize > count
        {
            let wanted = partitions;
            return Err(PlanError::OutOfBounds { wanted, count });
        }
        let (max_bytes, max_blocks) = config.window();
        Ok(Self {
            outputs,
            max_bytes,
            max_blocks_per_source: max_blocks.max(1),
            unplanned: partitions,
            sources: Vec::new(),
            source_ids: BTreeMap::new(),
            turns: VecDeque::new(),
            queued: 0,
            listings: BTreeMap::new(),
            fetches: BTreeMap::new(),
            bytes_in_flight: 0,
            tickets: 0,
        })
    }

    /// What to do next, or `None` until there is news.
    pub fn poll_step(&mut self) -> Option<ReadStep> {
        while self.queued < MAX_QUEUED
            && self.listings.len() < MAX_STEPS
            && let Some(partition) = self.unplanned.next()
        {
            if let Some(listing) = self.plan(partition) {
                return Some(listing);
            }
        }
        self.start_fetch()
    }

    /// Whether every block has been delivered.
    pub fn is_finished(&self) -> bool {
        let is_idle = self.listings.is_empty() && self.fetches.is_empty();
        is_idle && self.queued == 0 && self.unplanned.is_empty()
    }

    /// Takes the maps of each chunk. Unless they are exactly those of the driver's merge status,
    /// each once, the partition's blocks are fetched one by one, and this returns false.
    pub fn handle_chunk_list(&mut self, ticket: ReadTicket, chunks: &[Bitmap]) -> bool {
        let outputs = self.outputs.clone();
        let listed = self.listings.remove(&ticket);
        let Some((partition, status)) = listed.and_then(|at| Some((at, merged(&outputs, at)?)))
        else {
            return false;
        };
        let mut unseen = status.maps.0.clone();
        let is_partition = chunks.iter().all(|Bitmap(maps)| {
            let is_new = !maps.is_empty() && maps.is_subset(&unseen);
            unseen -= maps;
            is_new
        });
        let is_usable = is_partition && unseen.is_empty() && !self.is_down(&status.location);
        if !is_usable {
            self.queue_originals(partition, status.maps.iter());
            return false;
        }
        let merge = ShuffleMergeId::new(outputs.shuffle_id(), status.merge_id);
        for (chunk_id, maps) in (0..).zip(chunks) {
            let maps = Vec::from_iter(maps.iter());
            // A service cuts chunks at a size, so the average misses one with a huge block.
            let blocks = maps.iter().flat_map(|&map| &outputs.maps()[map as usize]);
            let sizes = blocks.map(|map| map.size(partition as u32));
            let len = sizes.fold(0, u64::saturating_add).min(status.size);
            let wanted = Wanted {
                block: merge.chunk(partition, chunk_id),
                len: len.max(status.size / chunks.len() as u64),
                contents: Contents { partition, maps },
            };
            self.queue(&status.location, wanted);
        }
        true
    }

    /// The next block of a fetch is sound, and is delivered. It gives `None` if the fetch has ended.
    pub fn handle_block(&mut self, ticket: ReadTicket) -> Option<Contents> {
        Some(self.take_next(ticket)?.contents)
    }

    /// The next block of a fetch has arrived damaged, and is dropped. Returns whether the read can
    /// go on, which it can without a merged chunk. Otherwise it never finishes.
    #[must_use]
    pub fn handle_corrupt(&mut self, ticket: ReadTicket) -> bool {
        if self.is_fetching_originals(ticket) {
            return false;
        }
        if let Some(chunk) = self.take_next(ticket) {
            self.fall_back(chunk);
        }
        true
    }

    /// A listing has failed, or a fetch has ended at its next block. `is_down` says that the
    /// connection failed, as opposed to the peer refusing. Returns as
    /// [`handle_corrupt`](Self::handle_corrupt) does.
    #[must_use]
    pub fn handle_failure(&mut self, ticket: ReadTicket, is_down: bool) -> bool {
        if self.is_fetching_originals(ticket) {
            return false;
        }
        let source = if let Some(&partition) = self.listings.get(&ticket) {
            self.handle_chunk_list(ticket, &[]);
            let status = merged(&self.outputs, partition).map(|status| status.location.clone());
            status.map(|location| self.source_id(&location))
        } else if let Some(&(source, _)) = self.fetches.get(&ticket) {
            let (location, mut is_first) = (self.sources[source].location.clone(), true);
            while let Some(chunk) = self.take_next(ticket) {
                match std::mem::take(&mut is_first) || self.sources[source].is_down {
                    true => self.fall_back(chunk),
                    false => self.queue(&location, chunk),
                }
            }
            Some(source)
        } else {
            None
        };
        if let Some(source) = source.filter(|_| is_down) {
            self.give_up_on(source);
        }
        true
    }

    /// Queues a partition's unmerged blocks, and gives the step that lists its merged ones.
    fn plan(&mut self, partition: i32) -> Option<ReadStep> {
        let outputs = self.outputs.clone();
        let status = merged(&outputs, partition).filter(|status| !self.is_down(&status.location));
        let none = RoaringBitmap::new();
        let merged_maps = status.map_or(&none, |status| &status.maps.0);
        let maps = (0..outputs.maps().len() as u32).filter(|&map| !merged_maps.contains(map));
        self.queue_originals(partition, maps);

        let (status, ticket) = (status?, self.new_ticket());
        self.listings.insert(ticket, partition);
        Some(ReadStep::ListChunks {
            ticket,
            location: status.location.clone(),
            merge: ShuffleMergeId::new(outputs.shuffle_id(), status.merge_id),
            partition,
        })
    }

    fn start_fetch(&mut self) -> Option<ReadStep> {
        // Each fetch has part of each limit, so that the next one's round trip overlaps with it.
        let (target, max_count) = (self.max_bytes / 5, self.max_blocks_per_source.div_ceil(4));
        let has_room =
            |source: &Source| source.blocks_in_flight + max_count <= self.max_blocks_per_source;
        let turn = (self.turns.iter()).position(|&id| has_room(&self.sources[id]))?;
        let id = self.turns[turn];
        let source = &mut self.sources[id];
        let first = source.queue.front()?;
        let (is_merged, mut room) = (first.is_chunk(), first.len.max(target));
        let fits = self.bytes_in_flight + u128::from(room) <= self.max_bytes.into();
        if !self.fetches.is_empty() && (!fits || self.fetches.len() == MAX_STEPS) {
            return None;
        }

        let mut wanted = VecDeque::new();
        while wanted.len() < max_count
            && let Some(next) = source.queue.front()
            && next.len <= room
            && next.is_chunk() == is_merged
        {
            room -= next.len;
            self.bytes_in_flight += u128::from(next.len);
            wanted.extend(source.queue.pop_front());
        }
        source.blocks_in_flight += wanted.len();
        self.queued -= wanted.len();
        self.turns.remove(turn);
        self.turns.extend(source.queue.front().map(|_| id));

        let (location, ticket) = (source.location.clone(), self.new_ticket());
        let blocks = wanted.iter().map(|next| (next.block, next.len)).collect();
        self.fetches.insert(ticket, (id, wanted));
        Some(ReadStep::Fetch {
            ticket,
            location,
            blocks,
            is_merged,
        })
    }

    fn take_next(&mut self, ticket: ReadTicket) -> Option<Wanted> {
        let (source, wanted) = self.fetches.get_mut(&ticket)?;
        let next = wanted.pop_front()?;
        self.sources[*source].blocks_in_flight -= 1;
        self.bytes_in_flight -= u128::from(next.len);
        if wanted.is_empty() {
            self.fetches.remove(&ticket);
        }
        Some(next)
    }

    fn give_up_on(&mut self, source: SourceId) {
        self.sources[source].is_down = true;
        self.turns.retain(|&id| id != source);
        let queue = std::mem::take(&mut self.sources[source].queue);
        self.queued -= queue.len();
        queue.into_iter().for_each(|wanted| self.fall_back(wanted));
    }

    fn fall_back(&mut self, Wanted { contents, .. }: Wanted) {
        self.queue_originals(contents.partition, contents.maps.into_iter());
    }

    fn queue_originals(&mut self, partition: i32, maps: impl Iterator<Item = u32>) {
        let outputs = self.outputs.clone();
        for map in maps {
            let status = outputs.maps()[map as usize].as_ref();
            let status = status.expect("`new` has checked that every map has a status");
            if let len @ 1.. = status.size(partition as u32) {
                let block =
                    MapOutputId::new(outputs.shuffle_id(), status.map_id()).block(partition);
                let maps = vec![map];
                let contents = Contents { partition, maps };
                self.queue(
                    status.location(),
                    Wanted {
                        block,
                        len,
                        contents,
                    },
                );
            }
        }
    }

    fn queue(&mut self, location: &Location, wanted: Wanted) {
        let id = self.source_id(location);
        if self.sources[id].queue.is_empty() {
            self.turns.push_back(id);
        }
        self.sources[id].queue.push_back(wanted);
        self.queued += 1;
    }

    fn source_id(&mut self, location: &Location) -> SourceId {
        if let Some(&id) = self.source_ids.get(location) {
            return id;
        }
        self.source_ids.insert(location.clone(), self.sources.len());
        self.sources.push(Source {
            location: location.clone(),
            queue: VecDeque::new(),
            blocks_in_flight: 0,
            is_down: false,
        });
        self.sources.len() - 1
    }

    fn is_down(&self, location: &Location) -> bool {
        (self.source_ids.get(location)).is_some_and(|&id| self.sources[id].is_down)
    }

    fn is_fetching_originals(&self, ticket: ReadTicket) -> bool {
        (self.fetches.get(&ticket)).is_some_and(|(_, wanted)| !wanted[0].is_chunk())
    }

    fn new_ticket(&mut self) -> ReadTicket {
        self.tickets += 1;
        ReadTicket(self.tickets)
    }
}

impl Wanted {
    fn is_chunk(&self) -> bool {
        matches!(self.block, BlockId::ShuffleChunk { .. })
    }
}

/// A partition's merge status, if it names some maps and they all exist.
fn merged(outputs: &MapOutputs, partition: i32) -> Option<&MergeStatus> {
    let status = outputs.merges().get(partition as usize)?.as_ref()?;
    ((status.maps.0.max()? as usize) < outputs.maps().len()).then_some(status)
}

/// No further partition is planned while this many blocks are queued, at about 100 bytes each.
const MAX_QUEUED: usize = 32 * 1024;
/// How many fetches may be under way, and how many listings. Each may need a connection.
const MAX_STEPS: usize = 64;
