use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The checksums that Spark can write beside a map output.
#[derive(Debug, Clone, Copy)]
pub(super) enum Algorithm {
    Adler32,
    Crc32,
    Crc32c,
}

impl Algorithm {
    pub(super) fn from_name(name: &str) -> Option<Self> {
        match name {
            "ADLER32" => Some(Self::Adler32),
            "CRC32" => Some(Self::Crc32),
            "CRC32C" => Some(Self::Crc32c),
            _ => None,
        }
    }

    /// The checksum of some bytes of a file, as Spark stores it. Blocks on the disk.
    pub(super) fn of(self, file: &File, bytes: Range<u64>) -> io::Result<i64> {
        let mut sum = match self {
            Self::Adler32 => 1,
            Self::Crc32 | Self::Crc32c => 0,
        };
        let mut buffer = vec![0; PIECE];
        for offset in bytes.clone().step_by(PIECE) {
            let piece = &mut buffer[..(bytes.end - offset).min(PIECE as u64) as usize];
            file.read_exact_at(piece, offset)?;
            sum = self.extend(sum, piece);
        }
        Ok(sum.into())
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
    use std::io::Write;

    use super::*;

    #[test]
    fn sums_match_sparks_and_do_not_depend_on_the_pieces() {
        let long: Vec<u8> = (0..3 * PIECE + 1).map(|i| (i % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[b"123456789", &long[..]].concat()).unwrap();
        for (name, empty, digits) in [
            ("ADLER32", 1, 0x091e01de),
            ("CRC32", 0, 0xcbf43926),
            ("CRC32C", 0, 0xe3069283),
        ] {
            let algorithm = Algorithm::from_name(name).unwrap();
            let sum = |bytes| algorithm.of(&file, bytes).unwrap();
            assert_eq!((sum(0..0), sum(0..9)), (empty, digits), "{name}");
            let at_once = algorithm.extend(empty as u32, &long);
            assert_eq!(sum(9..9 + long.len() as u64), i64::from(at_once));
        }
    }
}
