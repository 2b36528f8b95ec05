//! Lists the bytes that one end sent, from the start of a frame.

use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use flintwire_protocol::wire::{Decoded, Decoder};

use super::record::Record;
use super::{Args, BUFFER_SIZE, Stop, body};

/// One way of printing messages, each on a line.
pub(super) trait Listing {
    /// Starts a line. If the record has a [`Record::data`] field, its content follows.
    fn start(&mut self, offset: u64, record: &Record<'_>) -> io::Result<()>;
    fn data(&mut self, piece: &[u8]) -> io::Result<()>;
    /// Ends the line that is open, if one is, and marks it if its data is incomplete.
    fn end(&mut self) -> io::Result<()>;
    fn flush(&mut self) -> io::Result<()>;
}

pub(super) fn list(args: &Args, input: impl Read, mut listing: impl Listing) -> Result<(), Stop> {
    let input = BufReader::with_capacity(BUFFER_SIZE, input);
    let listed = show_all(args, input, &mut listing);
    let ended = listing.end().and_then(|()| listing.flush());
    listed.and(ended.map_err(Stop::Output))
}

fn show_all(args: &Args, mut input: impl BufRead, listing: &mut impl Listing) -> Result<(), Stop> {
    let mut decoder = Decoder::new(args.limits()).chunks_in_pieces();
    loop {
        let mut bytes = Bytes::copy_from_slice(input.fill_buf().map_err(Stop::input)?);
        if bytes.is_empty() {
            return decoder.finish().map_err(Stop::input);
        }
        input.consume(bytes.len());
        while let Some(item) = decoder.decode(&mut bytes).map_err(Stop::input)? {
            show(args, decoder.frame_offset(), item, listing).map_err(Stop::Output)?;
        }
        // The input may be a live connection.
        listing.flush().map_err(Stop::Output)?;
    }
}

fn show(args: &Args, offset: u64, item: Decoded, listing: &mut impl Listing) -> io::Result<()> {
    match item {
        Decoded::Message(message) => {
            let mut record = Record::of(&message);
            record.fields.extend(match (args.blocks, args.envelopes) {
                (true, true) => body::recognise(&message),
                (true, false) => body::as_block(&message),
                (false, true) => body::as_envelope(&message),
                (false, false) => Vec::new(),
            });
            listing.start(offset, &record)?;
            match record.data {
                Some(_) => Ok(()),
                None => listing.end(),
            }
        }
        Decoded::ChunkStart { chunk, len } => listing.start(offset, &Record::of_chunk(chunk, len)),
        Decoded::Data(piece) => listing.data(&piece),
        Decoded::End => listing.end(),
        _ => Ok(()),
    }
}
