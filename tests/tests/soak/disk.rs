//! The disk that all nodes share: how it fails, and which errors that explains.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use flintwire_runtime::Error;
use flintwire_shuffle::BlockError;
use rustix::io::Errno;

use crate::data::{Data, replace_file};
use crate::journal::Watch;
use crate::outcome::Outcome;
use crate::tally::{Fault, Tally};

/// Deletes or truncates some of the map outputs and merged files.
pub(crate) fn damage_files(data: &Data, rng: &mut Rng, tally: &mut Tally) {
    for path in entries(&data.shuffle_root()).flat_map(|dir| files_in(&dir)) {
        let (fault, outcome) = match rng.u8(..48) {
            0 => (Fault::LostFile, fs::remove_file(&path)),
            // If it were cut in place just before a write, no writer could notice the gap.
            1 if is_merged(&path) => (Fault::ShortFile, replace_with_start(&path, |_| 0)),
            // At any other length the kernel zeroes the rest of the last page, even if `sendfile`
            // has already queued that page on a socket.
            1 => (Fault::ShortFile, empty_in_place(&path)),
            2 if !is_merged(&path) => {
                let shorten = |len: usize| rng.usize(..len.max(1));
                (Fault::ShortFile, replace_with_start(&path, shorten))
            }
            _ => continue,
        };
        match outcome {
            Ok(()) => tally.count(fault),
            // A service has just deleted it.
            Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound),
        }
    }
}

/// Blames the disk only if it has failed while the request was under way.
pub(crate) fn explain(error: BlockError, disk: &Watch) -> Outcome {
    let says = |words: &str| error.to_string().contains(words);
    match &error {
        _ if !disk.saw_fault() || says(&Errno::MFILE.to_string()) => error.into(),
        BlockError::Transport(Error::Remote(_)) if says(&Errno::FBIG.to_string()) => {
            Outcome::NoSpace
        }
        BlockError::Transport(Error::Remote(_)) if says(" file: ") => Outcome::BadFile,
        // The bitmaps of a merged partition are sent as they are on the disk.
        BlockError::Unfitting("MergedBlockMetaSuccess") => Outcome::BadFile,
        _ => error.into(),
    }
}

/// The largest number of merged files that any one service has.
pub(crate) fn most_merged_files(data: &Data) -> usize {
    let count = |dir: PathBuf| files_in(&dir).filter(|path| is_merged(path)).count();
    entries(&data.shuffle_root()).map(count).max().unwrap()
}

/// The bytes in the state directories of a node's services.
pub(crate) fn state_size(data: &Data, node: usize) -> u64 {
    let files = files_in(&data.state_dir(node)).flat_map(|path| path.metadata());
    files.map(|file| file.len()).sum()
}

fn empty_in_place(path: &Path) -> io::Result<()> {
    File::options().write(true).open(path)?.set_len(0)
}

fn replace_with_start(path: &Path, new_len: impl FnOnce(usize) -> usize) -> io::Result<()> {
    let content = fs::read(path)?;
    replace_file(path, &content[..new_len(content.len())]);
    Ok(())
}

fn is_merged(path: &Path) -> bool {
    path.to_string_lossy().contains("shuffleMerged_")
}

/// The files in the subdirectories of `dir`.
fn files_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(dir).flat_map(|sub_dir| entries(&sub_dir))
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).unwrap();
    Vec::from_iter(entries.map(|entry| entry.unwrap().path())).into_iter()
}
