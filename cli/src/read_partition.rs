//! `flintwire read-partition`: the blocks of one partition of a running application, end to end.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytes::Bytes;
use flintwire_shuffle::{PartitionBlock, ReadError, UnpackError};
use flintwire_tokio::Transport;
use futures::{Stream, TryStreamExt};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use crate::{driver, output, settings, signal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write or replace, or `-` for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Decompress the blocks, and verify their checksums
    #[arg(long)]
    decompress: bool,
    /// What one block may expand to
    #[arg(long, value_name = "SIZE", value_parser = settings::size, default_value = "1g")]
    max_block_size: u64,
    #[command(flatten)]
    shuffle: driver::Shuffle,
    /// The partition, from 0
    #[arg(value_parser = clap::value_parser!(i32).range(0..i64::from(i32::MAX)), help_heading = None)]
    partition: i32,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    signal::interruptible(read(&args)).await
}

async fn read(args: &Args) -> Result<()> {
    let max_len = args.max_block_size.try_into().unwrap_or(usize::MAX);
    let opened = args.shuffle.open(|config| config.max_block_len(max_len));
    let (transport, reader, outputs) = opened.await?;
    let context = || format!("cannot read partition {}", args.partition);
    let partitions = args.partition..args.partition + 1;
    let blocks = match args.decompress {
        true => reader.read(&outputs, partitions),
        false => reader.read_compressed(&outputs, partitions),
    };

    let maps = outputs.maps().iter().flatten();
    let maps = maps.filter(|map| map.size(args.partition.unsigned_abs()) > 0);
    // The bar draws only on a terminal.
    let bar = ProgressBar::new(maps.count() as u64)
        .with_style(ProgressStyle::with_template(BAR)?)
        .with_finish(ProgressFinish::AndClear);
    let mut len = 0;
    let count = |block: PartitionBlock| {
        len += block.data().len() as u64;
        bar.set_message(HumanBytes(len).to_string());
        bar.inc(block.maps().len() as u64);
        block.data().clone()
    };
    let data = blocks.with_context(context)?.map_ok(count).map_err(explain);
    let written = match args.output == Path::new("-") {
        true => print(&transport, data).await,
        false => transport.save(data, &args.output, |_| {}).await.map(drop),
    };
    bar.finish_and_clear();
    written.with_context(|| format!("{} into {}", context(), args.output.display()))
}

async fn print(
    transport: &Transport,
    mut data: impl Stream<Item = Result<Bytes>> + Unpin,
) -> Result<()> {
    while let Some(block) = data.try_next().await? {
        let write = move || io::stdout().write_all(&block).and(io::stdout().flush());
        if let Err(error) = transport.blocking(write).await {
            return output::check(Err(error));
        }
    }
    Ok(())
}

fn explain(error: ReadError) -> anyhow::Error {
    match &error {
        ReadError::Unpack(.., cause) if matches!(**cause, UnpackError::TooLarge(_)) => {
            anyhow::anyhow!("{error}: raise --max-block-size")
        }
        _ => error.into(),
    }
}

const BAR: &str = "{wide_bar} {pos}/{len} maps  {msg}";
