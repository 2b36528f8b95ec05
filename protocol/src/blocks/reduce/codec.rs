//! The framing that Spark's Java libraries put around compressed data. In each format, streams that
//! lie end to end make one stream, which is what lets a service merge blocks.

use std::error::Error;
use std::fmt;
use std::io::Read;

use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use twox_hash::XxHash32;

use super::UnpackError;
use crate::wire::Reader;

/// One of Spark's compression codecs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// The block stream of lz4-java, which is not the LZ4 frame format. It has checksums.
    Lz4,
    /// The chunks of compress-lzf, which have no checksums.
    Lzf,
    /// The stream of snappy-java, which is not Snappy's frame format. It has no checksums.
    Snappy,
    /// Zstandard frames. Checksums are optional, and Spark writes none.
    Zstd,
}

impl Codec {
    /// The codec with this short name or class name, as `spark.io.compression.codec` takes them.
    pub fn from_name(name: &str) -> Option<Self> {
        match &*name.trim().to_ascii_lowercase() {
            "lz4" | "org.apache.spark.io.lz4compressioncodec" => Some(Self::Lz4),
            "lzf" | "org.apache.spark.io.lzfcompressioncodec" => Some(Self::Lzf),
            "snappy" | "org.apache.spark.io.snappycompressioncodec" => Some(Self::Snappy),
            "zstd" | "org.apache.spark.io.zstdcompressioncodec" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Decompresses any number of whole streams to at most `max_len` bytes, and verifies every
    /// checksum that they have. Zstandard also needs memory for its window, of 128 MiB at most.
    pub fn decompress(self, data: &[u8], max_len: usize) -> Result<Vec<u8>, UnpackError> {
        let (input, bytes) = (&mut Reader::new(data), Vec::new());
        let mut output = Output { bytes, max_len };
        let outcome = match self {
            Self::Lz4 => lz4(input, &mut output),
            Self::Lzf => lzf(input, &mut output),
            Self::Snappy => snappy(input, &mut output),
            Self::Zstd => zstd(data, &mut output),
        };
        match outcome.map_err(|error| error.downcast::<UnpackError>()) {
            Ok(()) => Ok(output.bytes),
            Err(Ok(too_large)) => Err(*too_large),
            Err(Err(cause)) => Err(UnpackError::Corrupt(self, cause.to_string())),
        }
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lz4 => "lz4",
            Self::Lzf => "lzf",
            Self::Snappy => "snappy",
            Self::Zstd => "zstd",
        })
    }
}

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

struct Output {
    bytes: Vec<u8>,
    max_len: usize,
}

impl Output {
    /// Appends the `len` bytes that `decode` makes of `packed`, and returns them.
    fn append(
        &mut self,
        packed: &[u8],
        len: usize,
        decode: impl FnOnce(&[u8], &mut [u8]) -> Outcome<usize>,
    ) -> Outcome<&[u8]> {
        let start = self.bytes.len();
        if len / MAX_RATIO > packed.len() {
            return Err(WRONG_LENGTH.into());
        } else if len > self.max_len - start {
            return Err(UnpackError::TooLarge(self.max_len).into());
        }
        self.bytes.resize(start + len, 0);
        match decode(packed, &mut self.bytes[start..])? == len {
            true => Ok(&self.bytes[start..]),
            false => Err(WRONG_LENGTH.into()),
        }
    }
}

fn copy(stored: &[u8], plain: &mut [u8]) -> Outcome<usize> {
    (plain.get_mut(..stored.len()).ok_or(WRONG_LENGTH)?).copy_from_slice(stored);
    Ok(stored.len())
}

fn lz4(input: &mut Reader<'_>, output: &mut Output) -> Outcome {
    let mut is_at_end_mark = true;
    while !input.rest().is_empty() {
        if input.array("a header")? != *b"LZ4Block" {
            return Err("a block does not start with LZ4Block".into());
        }
        let [method] = input.array("a header")?;
        let mut word = || input.array("a header").map(u32::from_le_bytes);
        let (packed_len, len, checksum) = (word()? as usize, word()? as usize, word()?);
        let packed = input.take(packed_len, "a block")?;
        let plain = match method & 0xf0 {
            0x10 => output.append(packed, len, copy)?,
            0x20 => output.append(packed, len, |packed, plain| {
                lz4_flex::block::decompress_into(packed, plain).map_err(|e| e.to_string().into())
            })?,
            _ => return Err("a block has an unknown method".into()),
        };
        is_at_end_mark = plain.is_empty();
        let expected = match is_at_end_mark {
            true => 0,
            // lz4-java keeps only 28 bits.
            false => XxHash32::oneshot(LZ4_SEED, plain) & 0x0fff_ffff,
        };
        if checksum != expected {
            return Err("a block does not match its checksum".into());
        }
    }
    match is_at_end_mark {
        true => Ok(()),
        false => Err("the stream is cut short".into()),
    }
}

fn lzf(input: &mut Reader<'_>, output: &mut Output) -> Outcome {
    while !input.rest().is_empty() {
        let signature = input.array("a header")?;
        let mut length = || (input.array("a header")).map(|n| usize::from(u16::from_be_bytes(n)));
        match &signature {
            b"ZV\x00" => {
                let len = length()?;
                output.append(input.take(len, "a chunk")?, len, copy)?
            }
            b"ZV\x01" => {
                let (packed_len, len) = (length()?, length()?);
                output.append(input.take(packed_len, "a chunk")?, len, |packed, plain| {
                    lzf_rust::decompress(packed, plain).map_err(|e| e.to_string().into())
                })?
            }
            _ => return Err("a chunk does not start with ZV and a known type".into()),
        };
    }
    Ok(())
}

fn snappy(input: &mut Reader<'_>, output: &mut Output) -> Outcome {
    if !input.rest().is_empty() && !input.rest().starts_with(SNAPPY_MAGIC) {
        return Err("the stream does not start with SNAPPY".into());
    }
    while !input.rest().is_empty() {
        if input.rest().starts_with(SNAPPY_MAGIC) {
            // Two version numbers follow the magic.
            input.take(SNAPPY_MAGIC.len() + 8, "a header")?;
            continue;
        }
        let packed = input.bytes("a block")?;
        let len = snap::raw::decompress_len(packed)?;
        output.append(packed, len, |packed, plain| {
            Ok(snap::raw::Decoder::new().decompress(packed, plain)?)
        })?;
    }
    Ok(())
}

fn zstd(mut input: &[u8], output: &mut Output) -> Outcome {
    let mut decoder = FrameDecoder::new();
    while !input.is_empty() {
        let room = (output.max_len - output.bytes.len()) as u64;
        let frame = StreamingDecoder::new_with_decoder(&mut input, &mut decoder)?;
        if (frame.take(room.saturating_add(1))).read_to_end(&mut output.bytes)? as u64 > room {
            return Err(UnpackError::TooLarge(output.max_len).into());
        }
        let checksum = decoder.get_checksum_from_data();
        if checksum.is_some() && checksum != decoder.get_calculated_checksum() {
            return Err("a frame does not match its checksum".into());
        }
    }
    Ok(())
}

/// No byte of LZ4, LZF or Snappy stands for more, so a larger declared length is not allocated.
const MAX_RATIO: usize = 256;
const LZ4_SEED: u32 = 0x9747_b28c;
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
const WRONG_LENGTH: &str = "a block does not have the length that it declares";
