//! `flintwire decode`: one direction of a connection as a list of messages.

mod blocks;
mod envelopes;
mod json;
mod record;
mod text;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytes::Bytes;
use flintwire_protocol::wire::{Decoded, Decoder, FrameLimits, Message};

use self::record::{Record, Value};
use crate::{output, settings};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The raw bytes that one end sent; standard input if absent or `-`
    file: Option<PathBuf>,
    /// Print one JSON object a line, with bytes in full as hex
    #[arg(long)]
    json: bool,
    /// Also read bodies as block messages, which shuffle services and executors exchange
    #[arg(long)]
    blocks: bool,
    /// Also read bodies as the envelopes and values that RPC endpoints exchange
    #[arg(long)]
    envelopes: bool,
    /// Hold frames up to this size in memory [default: 129m with a body, 1m without]
    #[arg(long, value_name = "BYTES", value_parser = settings::size)]
    max_frame: Option<u64>,
}

impl Args {
    /// What the flags make of the body of `message`, as fields to follow its own.
    fn interpret(&self, message: &Message) -> Vec<(&'static str, Value<'static>)> {
        let block = self.blocks.then(|| blocks::interpret(message));
        let envelope = self.envelopes.then(|| envelopes::interpret(message));
        let envelope = envelope.into_iter().flatten();
        block.into_iter().flatten().chain(envelope).collect()
    }

    fn limits(&self) -> FrameLimits {
        let limits = FrameLimits::default();
        self.max_frame.map_or(limits, |bytes| {
            let bytes = bytes.try_into().unwrap_or(usize::MAX);
            limits.max_rpc_size(bytes).max_control_size(bytes)
        })
    }
}

/// One way of printing messages, each on a line.
trait Listing {
    /// Starts a line. If the record has a [`Record::data`] field, its content follows.
    fn start(&mut self, offset: u64, record: &Record<'_>) -> io::Result<()>;
    fn data(&mut self, piece: &[u8]) -> io::Result<()>;
    /// Ends the line that is open, if one is, and marks it if its data is incomplete.
    fn end(&mut self) -> io::Result<()>;
    fn flush(&mut self) -> io::Result<()>;
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let file = args.file.as_deref().filter(|&path| path != Path::new("-"));
    let name = file.unwrap_or("standard input".as_ref()).display();
    let input: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot open {name}"))?),
        None => Box::new(io::stdin()),
    };
    let out = BufWriter::with_capacity(BUFFER_SIZE, io::stdout().lock());
    let listing: &mut dyn Listing = match args.json {
        true => &mut json::Json::new(out),
        false => &mut text::Text::new(out),
    };

    let listed = list(args, BufReader::with_capacity(BUFFER_SIZE, input), listing);
    let ended = listing.end().and_then(|()| listing.flush());
    match listed {
        Ok(()) => output::check(ended),
        Err(Stop::Output(error)) => output::check(Err(error)),
        Err(Stop::Input(error)) => Err(error.context(format!("cannot decode {name}"))),
    }
}

fn list(args: &Args, mut input: impl BufRead, listing: &mut dyn Listing) -> Result<(), Stop> {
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

fn show(args: &Args, offset: u64, item: Decoded, listing: &mut dyn Listing) -> io::Result<()> {
    match item {
        Decoded::Message(message) => {
            let mut record = Record::of(&message);
            record.fields.extend(args.interpret(&message));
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

enum Stop {
    Input(anyhow::Error),
    Output(io::Error),
}

impl Stop {
    fn input(error: impl Into<anyhow::Error>) -> Self {
        Self::Input(error.into())
    }
}

const BUFFER_SIZE: usize = 64 << 10;
