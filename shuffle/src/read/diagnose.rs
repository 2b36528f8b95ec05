//! Finding out why a reader could not use a block.

use std::ops::{ControlFlow, Range};

use flintwire_protocol::disks::JobKind;
use flintwire_runtime::Failure;
use tracing::warn;

use super::BlockReader;
use crate::disks::OpenFile;
use crate::registry::Executor;
use crate::{Corruption, MapOutputId};

impl BlockReader {
    pub(crate) async fn diagnose(
        &self,
        executor: &Executor,
        (map, reduce_id): (MapOutputId, i32),
        (name, received): (&str, i64),
    ) -> Result<Corruption, Failure> {
        let Some(algorithm) = Algorithm::from_name(name) else {
            return Ok(Corruption::UnsupportedChecksumAlgorithm);
        };
        let locate = |file_name: String| self.sources.locate(executor, &file_name);
        let checksums = async {
            let (sources, partition) = (self.sources.clone(), i64::from(reduce_id));
            let (queue, path) = locate(map.index_file())?;
            let bytes = queue.read_file(path, move |index| {
                (sources.indexes).locate_blocking(&index, partition..partition + 1)
            });
            let bytes = bytes.await?;
            let (queue, path) = locate(map.checksum_file(name))?;
            let stored = queue.read_file(path, move |sums| {
                let mut stored = [0; 8];
                sums.read_exact_at(&mut stored, reduce_id as u64 * 8)?;
                Ok(i64::from_be_bytes(stored))
            });
            let stored = stored.await?;
            let (queue, path) = locate(map.data_file())?;
            let data = queue.read_file(path, Ok).await?;
            Ok::<_, Failure>((stored, algorithm.of(data, bytes).await?))
        };
        let cause = match checksums.await {
            Ok((stored, actual)) if stored != actual => Corruption::DiskIssue,
            Ok((stored, _)) if stored != received => Corruption::NetworkIssue,
            Ok(_) => Corruption::ChecksumVerifyPass,
            Err(failure) if failure.is_overload() => return Err(failure),
            Err(failure) => {
                warn!(%failure, "cannot check a block");
                Corruption::UnknownIssue
            }
        };
        warn!(block = %map.block(reduce_id), ?cause, "a reader reported a corrupt block");
        Ok(cause)
    }
}

/// The checksums that Spark can write beside a map output.
#[derive(Debug, Clone, Copy)]
enum Algorithm {
    Adler32,
    Crc32,
    Crc32c,
}

impl Algorithm {
    fn from_name(name: &str) -> Option<Self> {
        match name {
            "ADLER32" => Some(Self::Adler32),
            "CRC32" => Some(Self::Crc32),
            "CRC32C" => Some(Self::Crc32c),
            _ => None,
        }
    }

    /// The checksum of some bytes of a file, as Spark stores it.
    async fn of(self, file: OpenFile, bytes: Range<u64>) -> Result<i64, Failure> {
        let (queue, empty) = (file.queue().clone(), matches!(self, Self::Adler32).into());
        let state = (self, file, bytes, Ok::<u32, Failure>(empty));
        let summed = queue.run_in_steps(JobKind::Read, state, |(algorithm, file, left, sum)| {
            let (Ok(so_far), false) = (&*sum, left.is_empty()) else {
                return ControlFlow::Break(());
            };
            let mut piece = vec![0; (left.end - left.start).min(PIECE as u64) as usize];
            let read = file.read_exact_at(&mut piece, left.start);
            *sum = read.map(|()| algorithm.extend(*so_far, &piece));
            left.start += piece.len() as u64;
            ControlFlow::Continue(())
        });
        summed.await?.3.map(i64::from)
    }

    fn extend(self, sum: u32, bytes: &[u8]) -> u32 {
        match self {
            Self::Adler32 => {
                let mut hasher = simd_adler32::Adler32::from_checksum(sum);
                hasher.write(bytes);
                hasher.finish()
            }
            Self::Crc32 => {
                let mut hasher = crc32fast::Hasher::new_with_initial(sum);
                hasher.update(bytes);
                hasher.finalize()
            }
            Self::Crc32c => crc32c::crc32c_append(sum, bytes),
        }
    }
}

const PIECE: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::disks::Disks;
    use crate::paths::Roots;

    #[test]
    fn sums_match_sparks_and_do_not_depend_on_the_pieces() {
        let long: Vec<u8> = (0..3 * PIECE + 1).map(|i| (i % 251) as u8).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [b"123456789", &long[..]].concat()).unwrap();
        let disks = Disks::start(Roots::new(&[]).unwrap(), file.path(), Default::default());
        let queue = disks.unwrap().outside.own_queue();
        let open = || queue.clone().open_blocking(file.path().into()).unwrap();
        for (name, empty, digits) in [
            ("ADLER32", 1, 0x091e01de),
            ("CRC32", 0, 0xcbf43926),
            ("CRC32C", 0, 0xe3069283),
        ] {
            let algorithm = Algorithm::from_name(name).unwrap();
            let sum = |bytes| block_on(algorithm.of(open(), bytes)).unwrap();
            assert_eq!((sum(0..0), sum(0..9)), (empty, digits), "{name}");
            let at_once = algorithm.extend(empty as u32, &long);
            assert_eq!(sum(9..9 + long.len() as u64), i64::from(at_once));
        }
    }
}
