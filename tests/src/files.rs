use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A temporary directory that starts with the [sample files](Self::SAMPLES).
#[derive(Debug)]
pub struct Files(TempDir);

impl Files {
    /// Names and lengths: a file with no data, one that is sent in a batch, and one that is sent alone.
    pub const SAMPLES: [(&str, usize); 3] = [("empty", 0), ("small", 1001), ("large", 3_000_017)];

    /// Creates the directory.
    pub fn samples() -> Self {
        let files = Self(TempDir::new().unwrap());
        for (name, len) in Self::SAMPLES {
            fs::write(files.join(name), Self::sample(len)).unwrap();
        }
        files
    }

    /// The content of the sample file of this length.
    pub fn sample(len: usize) -> Vec<u8> {
        noise(len as u64, len)
    }

    /// Where the directory is.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Where one of its files is.
    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Checks that a file is a copy of the sample of this length.
    #[track_caller]
    pub fn assert_sample(&self, name: &str, len: usize) {
        let content = fs::read(self.join(name)).unwrap();
        assert_eq!(content.len(), len, "the length of {name}");
        assert!(content == Self::sample(len), "{name} has the wrong bytes");
    }
}

/// Random bytes that depend only on the seed.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
