//! The bytes that travel. Each payload is a piece of one seeded noise that every process has.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use fastrand::Rng;
use flintwire_runtime::{Body, Bytes};
use flintwire_shuffle::{BlockId, DirLayout, MapOutputId, ShuffleIndex};
use flintwire_tests::noise;
use futures::io::Cursor;

use crate::journal::Journal;

const NOISE_LEN: usize = 8 << 20;
const MAPS: i64 = 8;
const PARTITIONS: usize = 16;
const SUB_DIRS: i32 = 4;

pub(crate) struct Data {
    noise: Vec<u8>,
    dir: PathBuf,
    /// The partitions of each map output.
    maps: Vec<(MapOutputId, Vec<Piece>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Piece {
    start: usize,
    pub(crate) len: usize,
}

impl Data {
    pub(crate) fn new(seed: u64, dir: &Path) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut partitions = || (0..PARTITIONS).map(|_| Piece::random(&mut rng)).collect();
        Self {
            noise: noise(seed, NOISE_LEN),
            dir: dir.into(),
            maps: (0..MAPS)
                .map(|map| (MapOutputId::new(0, map), partitions()))
                .collect(),
        }
    }

    pub(crate) fn write_files(&self) {
        replace_file(&self.dir.join("noise"), &self.noise);
        fs::create_dir(self.tenant_root()).unwrap();
        self.restore_map_outputs();
    }

    /// Writes those files that are missing or short.
    pub(crate) fn restore_map_outputs(&self) {
        let restore = |name: String, parts: &[&[u8]]| {
            let path = self.layout().path(&name);
            let len: u64 = parts.iter().map(|part| part.len() as u64).sum();
            if !path.metadata().is_ok_and(|file| file.len() == len) {
                replace_file(&path, &parts.concat());
            }
        };
        for (map, pieces) in &self.maps {
            let index = ShuffleIndex::from_lengths(pieces.iter().map(|piece| piece.len as u64));
            let content: Vec<_> = pieces.iter().map(|&piece| self.slice(piece)).collect();
            restore(map.index_file(), &[&index.to_bytes()]);
            restore(map.data_file(), &content);
        }
    }

    pub(crate) fn shuffle_root(&self) -> PathBuf {
        self.dir.join("local")
    }

    /// A second root, which does not fail.
    pub(crate) fn tenant_root(&self) -> PathBuf {
        self.dir.join("tenants")
    }

    /// Holds a state directory for each mode.
    pub(crate) fn state_dir(&self, node: usize) -> PathBuf {
        self.dir.join(format!("state-{node}"))
    }

    /// Of lost files and failed writes.
    pub(crate) fn disk_faults(&self) -> Journal {
        Journal(self.dir.join("disk-faults"))
    }

    /// Of kills, and of shortages of descriptors.
    pub(crate) fn node_faults(&self) -> Journal {
        Journal(self.dir.join("node-faults"))
    }

    pub(crate) fn layout(&self) -> DirLayout {
        let dir = self.shuffle_root().join("blockmgr-soak");
        DirLayout::new([dir.display().to_string()], SUB_DIRS).unwrap()
    }

    /// As an executor does before it registers for merging.
    pub(crate) fn make_merge_dir(&self, name: &str) {
        for sub_dir in 0..SUB_DIRS {
            fs::create_dir_all(self.shuffle_root().join(format!("{name}/{sub_dir:02x}"))).unwrap();
        }
    }

    /// One partition of some of the maps, as a reducer asks for them.
    pub(crate) fn random_blocks(&self, rng: &mut Rng) -> Vec<(BlockId, Piece)> {
        let partition = rng.usize(..PARTITIONS);
        let maps = self.maps[rng.usize(..self.maps.len())..].iter();
        maps.map(|(map, pieces)| (map.block(partition as _), pieces[partition]))
            .collect()
    }

    /// A copy, so that the heap shows it if it is never freed.
    pub(crate) fn bytes(&self, piece: Piece) -> Bytes {
        Bytes::copy_from_slice(self.slice(piece))
    }

    pub(crate) fn file(&self, piece: Piece) -> io::Result<Body> {
        let range = piece.start as u64..(piece.start + piece.len) as u64;
        Ok(Body::file_range(File::open(self.dir.join("noise"))?, range))
    }

    /// From memory, a reader or a file.
    pub(crate) fn any_body(&self, piece: Piece) -> io::Result<Body> {
        let reader = || Cursor::new(self.bytes(piece));
        match piece.start % 3 {
            0 => Ok(self.bytes(piece).into()),
            1 => Ok(Body::reader(reader(), piece.len as u64)),
            _ => self.file(piece),
        }
    }

    #[track_caller]
    pub(crate) fn check(&self, piece: Piece, received: &[u8]) {
        assert_eq!(received.len(), piece.len, "the length of {piece}");
        self.check_part(piece, 0, received);
    }

    #[track_caller]
    pub(crate) fn check_part(&self, piece: Piece, offset: usize, received: &[u8]) {
        let is_right = self.slice(piece)[offset..].starts_with(received);
        assert!(is_right, "wrong bytes in {piece}, after {offset}");
    }

    fn slice(&self, piece: Piece) -> &[u8] {
        &self.noise[piece.start..][..piece.len]
    }
}

impl Piece {
    /// Of any order of magnitude from nothing to 2 MiB.
    pub(crate) fn random(rng: &mut Rng) -> Self {
        Self::up_to(21, rng)
    }

    /// The same, up to 2 to the power of `exponent` bytes.
    pub(crate) fn up_to(exponent: u32, rng: &mut Rng) -> Self {
        let most = 1 << rng.u32(..=exponent);
        Self::of_len(rng.usize(..=most), rng)
    }

    pub(crate) fn of_len(len: usize, rng: &mut Rng) -> Self {
        let start = rng.usize(..NOISE_LEN - len);
        Self { start, len }
    }

    pub(crate) fn parse(text: &str) -> Self {
        let (start, len) = text.split_once('+').expect(text);
        Self {
            start: start.parse().expect(text),
            len: len.parse().expect(text),
        }
    }
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.start, self.len)
    }
}

/// Writes a file under another name and renames it, so that no reader sees a part of it.
pub(crate) fn replace_file(path: &Path, content: &[u8]) {
    let partial = path.with_extension("partial");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&partial, content).unwrap();
    fs::rename(partial, path).unwrap();
}
