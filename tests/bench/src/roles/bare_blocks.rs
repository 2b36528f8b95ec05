//! The limits for a shuffle service: blocking sockets and files that stay open, with no lookup or check.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use bytes::Bytes;
use flintwire_tokio::protocol::blocks::BlockMessage;
use flintwire_tokio::protocol::wire::{Decoded, Decoder, Message};
use rustix::buffer::spare_capacity;

use super::bare::{BUFFER, HEADER, PAGE, accept};
use super::{Load, Work};
use crate::meter::Meter;
use crate::shuffle_files::Shuffle;

/// What is encrypted as a unit.
const SEGMENT: usize = 32 * 1024;
const TAG: usize = 16;

pub(super) fn serve(work: Work, local_dir: &Path) -> Result<()> {
    let shuffle = work.shuffle(Shuffle::LARGE.block_size)?;
    let files = (0..shuffle.maps).map(|map| File::open(shuffle.data_file(local_dir, map)));
    let (files, mut socket) = (files.collect::<Result<Vec<_>, _>>()?, accept()?);
    if work == Work::ScatteredBlocks {
        return answer_spark(&mut socket, &files, shuffle.block_size);
    }
    let (key, mut buffer) = (key()?, vec![0; BUFFER / SEGMENT * (SEGMENT + TAG)]);
    for (map, partition) in shuffle.blocks().cycle() {
        socket.read_exact(&mut [0; HEADER])?;
        let (file, mut offset) = (&files[map as usize], u64::from(partition) << 20);
        let end = offset + shuffle.block_size as u64;
        while let left @ 1.. = (end - offset) as usize {
            if work == Work::Blocks {
                let sent = rustix::fs::sendfile(&socket, file, Some(&mut offset), left)?;
                ensure!(sent > 0, "short file");
                continue;
            }
            for segment in buffer.chunks_mut(SEGMENT + TAG) {
                let (text, place) = segment.split_at_mut(SEGMENT);
                file.read_exact_at(text, offset)?;
                let tag = key.seal_in_place_separate_tag(nonce(), Aad::empty(), text);
                place.copy_from_slice(tag.map_err(|_| anyhow!("cannot encrypt"))?.as_ref());
                offset += SEGMENT as u64;
            }
            socket.write_all(&buffer)?;
        }
    }
    Ok(())
}

/// Keeps each block in memory of its own until it is whole, as a client must.
pub(super) fn fetch(work: Work, load: &Load) -> Result<()> {
    let mut socket = TcpStream::connect(load.server)?;
    socket.set_nodelay(true)?;
    socket.write_all(&vec![0; HEADER * load.in_flight])?;
    let (key, segments) = (
        key()?,
        if work == Work::Blocks {
            0
        } else {
            load.size / SEGMENT
        },
    );
    let (mut meter, start) = (Meter::new(load.seconds), Instant::now());
    while meter.finished(start, 1).is_some() {
        // It starts half a page in, for the reason given in `bare::ask`.
        let mut block = Vec::with_capacity(PAGE / 2 + load.size + segments * TAG);
        block.resize(PAGE / 2, 0);
        let mut opened = PAGE / 2;
        while block.len() < block.capacity() {
            let len = rustix::io::read(&socket, spare_capacity(&mut block))?;
            ensure!(len > 0, "the server closed");
            for segment in block[opened..]
                .chunks_exact_mut(SEGMENT + TAG)
                .take(segments)
            {
                let text = key.open_in_place(nonce(), Aad::empty(), segment);
                opened += text.map_err(|_| anyhow!("cannot decrypt"))?.len() + TAG;
            }
        }
        socket.write_all(&[0; HEADER])?;
    }
    meter.report()
}

/// Answers the chunk requests of Spark's client with each file in turn.
fn answer_spark(socket: &mut TcpStream, files: &[File], block_size: usize) -> Result<()> {
    let (mut decoder, mut files, mut stream_id) = (Decoder::default(), files.iter().cycle(), 0);
    let (mut buffer, mut output, mut block) = (vec![0; BUFFER], Vec::new(), vec![0; block_size]);
    while let len @ 1.. = socket.read(&mut buffer)? {
        let mut input = Bytes::copy_from_slice(&buffer[..len]);
        while let Some(Decoded::Message(request)) = decoder.decode(&mut input)? {
            let answer = match (request, files.next()) {
                (Message::ChunkFetchRequest { chunk }, Some(file)) => {
                    file.read_exact_at(&mut block, 0)?;
                    let body = Bytes::copy_from_slice(&block);
                    Message::ChunkFetchSuccess { chunk, body }
                }
                (Message::RpcRequest { request_id, body }, _) => {
                    let BlockMessage::FetchShuffleBlocks { map_ids, .. } =
                        BlockMessage::decode(&body)?
                    else {
                        bail!("it is not a fetch");
                    };
                    stream_id += 1;
                    let num_chunks = map_ids.len().try_into()?;
                    let body = BlockMessage::StreamHandle {
                        stream_id,
                        num_chunks,
                    }
                    .to_bytes();
                    Message::RpcResponse { request_id, body }
                }
                (other, _) => bail!("cannot answer {other:?}"),
            };
            answer.encode(&mut output)?;
        }
        socket.write_all(&output)?;
        output.clear();
    }
    Ok(())
}

/// The data is noise, so neither the key nor the nonce has anything to protect.
fn key() -> Result<LessSafeKey> {
    let key = UnboundKey::new(&AES_128_GCM, &[0; 16]).map_err(|_| anyhow!("no AES key"))?;
    Ok(LessSafeKey::new(key))
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}
