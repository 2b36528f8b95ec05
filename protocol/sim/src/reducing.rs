//! A [`PartitionReader`] over a model cluster, whose mergers may fail, lie or hold damaged chunks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use arbitrary::{Arbitrary, Unstructured};
use flintwire_protocol::blocks::reduce::{
    Location, MapOutputs, MapStatus, MergeStatus, PartitionReader, ReadStep, ReadTicket,
};
use flintwire_protocol::blocks::{Bitmap, BlockId, FetchConfig};
use flintwire_protocol::rpc::RpcAddress;

/// One read of a shuffle, and what befalls it.
#[derive(Debug, Clone, Arbitrary)]
pub struct ReduceScript {
    max_bytes: u16,
    max_blocks: u8,
    maps: u8,
    first_partition: bool,
    /// Whether an original block can fail, which ends the read.
    pub loses_originals: bool,
    blocks: [[ModelBlock; MAX_MAPS]; PARTITIONS],
    /// Which step under way gets its next outcome, and whether that is a mishap. After these,
    /// everything works.
    #[arbitrary(default)]
    pub ops: Vec<(u8, u8)>,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
struct ModelBlock {
    len: u8,
    chunk: u8,
}

/// How a [`ReduceScript`] went.
#[derive(Debug, Default)]
pub struct ReduceTally {
    /// Blocks that came in merged chunks.
    pub merged: usize,
    /// Blocks that were merged, and came by themselves.
    pub fallen_back: usize,
    /// Whether the read ended early.
    pub has_failed: bool,
    /// The most hosts that were being fetched from at once.
    pub most_hosts: usize,
}

enum Pending {
    Listing(usize),
    Fetch(Location, VecDeque<(BlockId, u64)>),
}

impl ReduceScript {
    /// Any bytes make a script.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut input = Unstructured::new(bytes);
        let mut script: Self = input.arbitrary().expect("missing bytes count as zeros");
        let ops = input.take_rest().as_chunks().0.iter();
        script.ops = ops.map(|&[which, mishap]| (which, mishap)).collect();
        script
    }

    /// Runs it, and panics unless:
    ///
    /// - each block that is not empty is delivered exactly once, or at most once if the read fails;
    /// - the read fails only when an original block does;
    /// - each block is asked of the host that has it, and the reader says rightly what it holds;
    /// - the limits on bytes and on blocks in flight hold, except for a block that goes alone;
    /// - an unfinished read always awaits an outcome.
    pub fn run(&self) -> ReduceTally {
        let (max_bytes, max_blocks) = (self.max_bytes % 2048, usize::from(self.max_blocks % 12));
        let config = FetchConfig::default().max_bytes_in_flight(max_bytes.into());
        let config = config.max_blocks_in_flight(max_blocks);
        let partitions = usize::from(self.first_partition)..PARTITIONS;
        let range = partitions.start as i32..partitions.end as i32;
        let mut reader = PartitionReader::new(self.outputs(), range, &config).unwrap();
        let all = partitions.flat_map(|at| self.map_indexes().map(move |map| (at, map)));
        let mut missing = BTreeSet::from_iter(all.filter(|&(at, map)| self.len(at, map) > 0));

        let (mut pending, mut tally) = (Vec::<(ReadTicket, _)>::new(), ReduceTally::default());
        let mut ops = self.ops.iter().copied();
        loop {
            pending.extend(std::iter::from_fn(|| reader.poll_step()).map(start));
            let hosts = check_limits(&pending, max_bytes.into(), max_blocks);
            tally.most_hosts = tally.most_hosts.max(hosts);
            assert_eq!(reader.is_finished(), pending.is_empty());
            if pending.is_empty() {
                assert_eq!(missing, BTreeSet::new());
                return tally;
            }
            let (which, mishap) = ops.next().unwrap_or((0, u8::MAX));
            let (ticket, step) = pending.swap_remove(usize::from(which) % pending.len());
            let (location, mut blocks) = match step {
                Pending::Fetch(location, blocks) => (location, blocks),
                Pending::Listing(partition) => {
                    self.list(&mut reader, ticket, partition, mishap);
                    continue;
                }
            };
            let (block, _) = blocks.pop_front().expect("a fetch has blocks");
            let (partition, maps, is_chunk) = self.look_up(&location, block);
            let mishap = if is_chunk || self.loses_originals {
                mishap % 32
            } else {
                u8::MAX
            };
            let goes_on = match mishap {
                0 | 1 if is_chunk || which < 64 => {
                    blocks.clear();
                    reader.handle_failure(ticket, mishap == 0)
                }
                2..6 if is_chunk || which < 16 => reader.handle_corrupt(ticket),
                _ => {
                    let contents = reader.handle_block(ticket).unwrap();
                    assert_eq!(
                        (contents.partition as usize, &contents.maps),
                        (partition, &maps)
                    );
                    for map in maps {
                        assert!(
                            missing.remove(&(partition, map)),
                            "{block} repeats map {map}"
                        );
                        tally.merged += usize::from(is_chunk);
                        let was_merged = self.chunk(partition, map).is_some();
                        tally.fallen_back += usize::from(was_merged && !is_chunk);
                    }
                    pending.extend(
                        (!blocks.is_empty()).then_some((ticket, Pending::Fetch(location, blocks))),
                    );
                    continue;
                }
            };
            assert_eq!(goes_on, is_chunk);
            if !goes_on {
                assert!(!reader.is_finished());
                tally.has_failed = true;
                return tally;
            }
            pending
                .extend((!blocks.is_empty()).then_some((ticket, Pending::Fetch(location, blocks))));
        }
    }

    fn list(&self, reader: &mut PartitionReader, ticket: ReadTicket, partition: usize, mishap: u8) {
        let mut chunks = self.chunks(partition);
        match mishap % 32 {
            mishap @ (0 | 1) => return assert!(reader.handle_failure(ticket, mishap == 0)),
            2 => drop(chunks.pop()),
            3 => chunks.push(chunks[0].clone()),
            4 => chunks[0].push(MAX_MAPS as u32),
            5 => chunks.insert(0, Vec::new()),
            _ => {}
        }
        let bitmaps = Vec::from_iter(chunks.into_iter().map(Bitmap::from_iter));
        let is_used = reader.handle_chunk_list(ticket, &bitmaps);
        assert!(!is_used || mishap % 32 > 5);
    }

    /// The partition and the maps that `block` really holds, and whether it is a chunk.
    fn look_up(&self, location: &Location, block: BlockId) -> (usize, Vec<u32>, bool) {
        match block {
            BlockId::Shuffle { map, reduce_id } => {
                let index = (map.map_id - FIRST_MAP_ID) as u32;
                assert_eq!((map.shuffle_id, location), (SHUFFLE, &executor(index)));
                (reduce_id as usize, vec![index], false)
            }
            BlockId::ShuffleChunk {
                shuffle_id: SHUFFLE,
                shuffle_merge_id: MERGE,
                reduce_id,
                chunk_id,
            } => {
                let partition = reduce_id as usize;
                assert_eq!(location, &merger(partition));
                (
                    partition,
                    self.chunks(partition).remove(chunk_id as usize),
                    true,
                )
            }
            other => panic!("there is no {other}"),
        }
    }

    fn outputs(&self) -> MapOutputs {
        let maps = self.map_indexes().map(|map| {
            let lengths = (0..PARTITIONS).map(|partition| self.len(partition, map));
            Some(MapStatus::new(
                executor(map),
                FIRST_MAP_ID + i64::from(map),
                lengths,
            ))
        });
        let merges = (0..PARTITIONS).map(|partition| {
            let maps = self.chunks(partition).concat();
            (!maps.is_empty()).then(|| MergeStatus {
                location: merger(partition),
                merge_id: MERGE,
                size: maps.iter().map(|&map| self.len(partition, map)).sum(),
                maps: maps.into_iter().collect(),
            })
        });
        MapOutputs::new(SHUFFLE, maps.collect(), merges.collect())
    }

    fn chunks(&self, partition: usize) -> Vec<Vec<u32>> {
        let mut chunks = BTreeMap::<_, Vec<_>>::new();
        for map in self.map_indexes() {
            if let Some(chunk) = self.chunk(partition, map) {
                chunks.entry(chunk).or_default().push(map);
            }
        }
        chunks.into_values().collect()
    }

    fn chunk(&self, partition: usize, map: u32) -> Option<u8> {
        let chunk = self.blocks[partition][map as usize].chunk % 8;
        (chunk > 2 && self.len(partition, map) > 0).then_some(chunk)
    }

    fn len(&self, partition: usize, map: u32) -> u64 {
        (self.blocks[partition][map as usize].len.saturating_sub(40)).into()
    }

    fn map_indexes(&self) -> std::ops::Range<u32> {
        0..u32::from(self.maps) % (MAX_MAPS as u32 + 1)
    }
}

fn start(step: ReadStep) -> (ReadTicket, Pending) {
    match step {
        ReadStep::ListChunks {
            ticket,
            location,
            partition,
            ..
        } => {
            assert_eq!(location, merger(partition as usize));
            (ticket, Pending::Listing(partition as usize))
        }
        ReadStep::Fetch {
            ticket,
            location,
            blocks,
            ..
        } => (ticket, Pending::Fetch(location, blocks.into())),
    }
}

/// Gives the number of hosts that are being fetched from.
fn check_limits(pending: &[(ReadTicket, Pending)], max_bytes: u64, max_blocks: usize) -> usize {
    let (mut counts, mut lengths) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (_, step) in pending {
        if let Pending::Fetch(location, blocks) = step {
            *counts.entry(location).or_default() += blocks.len();
            lengths.extend(blocks.iter().map(|&(_, len)| len));
        }
    }
    assert!(lengths.len() <= 1 || lengths.iter().sum::<u64>() <= max_bytes);
    assert!(counts.values().all(|&count| count <= max_blocks.max(1)));
    counts.len()
}

fn executor(map: u32) -> Location {
    Location {
        exec_id: (map % 3).to_string(),
        address: RpcAddress::new(&format!("node{}", map % 3), 7337),
    }
}

fn merger(partition: usize) -> Location {
    Location {
        exec_id: "shuffle-push-merger".into(),
        ..executor(partition as u32 % 2)
    }
}

const PARTITIONS: usize = 4;
const MAX_MAPS: usize = 12;
const SHUFFLE: i32 = 5;
const MERGE: i32 = 1;
const FIRST_MAP_ID: i64 = 100;
