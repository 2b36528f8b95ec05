//! `flintwire decode`: a packet capture, or the bytes that one end sent, as a list of messages.

mod body;
mod capture;
mod json;
mod raw;
mod record;
mod text;

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use flintwire_protocol::wire::FrameLimits;

use crate::{output, settings};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A pcap or pcapng file, or the raw bytes that one end sent; standard input if absent or `-`
    file: Option<PathBuf>,
    /// Print one JSON object a line, with bytes in full as hex
    #[arg(long)]
    json: bool,
    /// In raw bytes, also read the block messages that shuffle services and executors exchange
    #[arg(long)]
    blocks: bool,
    /// In raw bytes, also read the envelopes and values that RPC endpoints exchange
    #[arg(long)]
    envelopes: bool,
    /// Hold frames up to this size in memory [default: 129m with a body, 1m without]
    #[arg(long, value_name = "BYTES", value_parser = settings::size)]
    max_frame: Option<u64>,
}

impl Args {
    fn limits(&self) -> FrameLimits {
        let limits = FrameLimits::default();
        self.max_frame.map_or(limits, |bytes| {
            let bytes = bytes.try_into().unwrap_or(usize::MAX);
            limits.max_rpc_size(bytes).max_control_size(bytes)
        })
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let file = args.file.as_deref().filter(|&path| path != Path::new("-"));
    let name = file.unwrap_or("standard input".as_ref()).display();
    let input: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot open {name}"))?),
        None => Box::new(io::stdin()),
    };
    match list(args, input) {
        Ok(()) => Ok(()),
        Err(Stop::Output(error)) => output::check(Err(error)),
        Err(Stop::Input(error)) => Err(error.context(format!("cannot decode {name}"))),
    }
}

/// A frame starts with four zero bytes, so no magic number can be taken for one.
fn list(args: &Args, mut input: impl Read) -> Result<(), Stop> {
    let mut magic = Vec::new();
    (input.by_ref().take(4).read_to_end(&mut magic)).map_err(Stop::input)?;
    let input = magic.as_slice().chain(input);
    let out = BufWriter::with_capacity(BUFFER_SIZE, io::stdout().lock());
    match capture::Format::of(&magic) {
        Some(format) => capture::list(args, format, input, out),
        None if magic.starts_with(&GZIP_MAGIC) => Err(Stop::Input(anyhow!(
            "it is compressed with gzip: pipe it through zcat"
        ))),
        None if args.json => raw::list(args, input, json::Json::new(out)),
        None => raw::list(args, input, text::Text::new(out)),
    }
}

/// Why a listing ended early.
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
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
