//! The bodies of the fuzz targets. Each module has a `run` that panics if a property fails for its
//! input, and a test that replays its seeds.

pub mod block_fetch;
pub mod block_message;
pub mod connection;
pub mod disks;
pub mod envelope;
pub mod frame_decoder;
pub mod gcm_records;
pub mod handshake;
pub mod interceptor;
pub mod java_mapping;
pub mod java_reader;
pub mod link;
pub mod merge;
pub mod reduce;
pub mod session;

use std::fs;
use std::path::Path;

/// The entry point of the target whose body is `$module::run`. Without `cargo fuzz`, it is a
/// program that replays the files named on its command line.
#[macro_export]
macro_rules! target {
    ($module:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $crate::$module::run(input));

        #[cfg(not(fuzzing))]
        fn main() {
            $crate::replay(std::env::args_os().skip(1), $crate::$module::run);
        }
    };
}

/// Runs a target's body on each of `files`.
pub fn replay(files: impl Iterator<Item = impl AsRef<Path>>, run: fn(&[u8])) {
    for file in files {
        println!("{}", file.as_ref().display());
        run(&fs::read(file).expect("a readable input"));
    }
}

#[cfg(test)]
fn replay_seeds(target: &str, run: fn(&[u8])) {
    let dir = format!("{}/corpus/{target}/seeds", env!("CARGO_MANIFEST_DIR"));
    let seeds = fs::read_dir(&dir).expect(&dir);
    let seeds: Vec<_> = seeds.map(|entry| entry.unwrap().path()).collect();
    assert!(!seeds.is_empty(), "no seeds in {dir}");
    replay(seeds.iter(), run);
}
