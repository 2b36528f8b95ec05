//! The bytes that travel. Each payload is a piece of one seeded noise that every process has.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use fastrand::Rng;
use flintwire_runtime::{Body, Bytes};
use flintwire_shuffle::{BlockId, DirLayout, MapOutputId, ShuffleIndex};
use flintwire_tests::noise;
use futures::io::Cursor;

const NOISE_LEN: usize = 8 << 20;
const MAPS: i64 = 8;
const PARTITIONS: usize = 16;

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
        let write = |path: PathBuf, content: &[u8]| {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        };
        write(self.dir.join("noise"), &self.noise);
        for (map, pieces) in &self.maps {
            let index = ShuffleIndex::from_lengths(pieces.iter().map(|piece| piece.len as u64));
            let content: Vec<_> = pieces.iter().map(|&piece| self.slice(piece)).collect();
            write(self.layout().path(&map.index_file()), &index.to_bytes());
            write(self.layout().path(&map.data_file()), &content.concat());
        }
    }

    pub(crate) fn shuffle_root(&self) -> PathBuf {
        self.dir.join("local")
    }

    pub(crate) fn layout(&self) -> DirLayout {
        let dir = self.shuffle_root().join("blockmgr-soak");
        DirLayout::new([dir.display().to_string()], 64).unwrap()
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
        let most = 1 << rng.u32(..=21);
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
