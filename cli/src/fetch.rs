//! `flintwire fetch`: blocks from a shuffle service or an executor, each into a file.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use flintwire_protocol::Printable;
use flintwire_protocol::rpc::RpcAddress;
use flintwire_shuffle::{BlockClient, BlockId, ClientConfig};
use flintwire_tokio::{Config, Module};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

use crate::settings::Settings;
use crate::{address, output, signal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A shuffle service, or an executor's block port, as HOST:PORT
    #[arg(value_parser = address::peer)]
    address: RpcAddress,
    /// The application's id, such as app-20250101000000-0001
    app: String,
    /// The id of the executor that wrote the blocks, such as 0
    executor: String,
    /// Block ids, such as shuffle_0_17_3, rdd_9_0 or broadcast_2_piece0
    #[arg(required = true, value_name = "BLOCK")]
    blocks: Vec<BlockId>,
    /// The directory for the files, which are named after the blocks and must not exist yet; it is
    /// made if need be
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn run(mut args: Args) -> Result<()> {
    let conf = args.settings.load()?;
    let transport = flintwire_tokio::transport(Config::from_spark(&conf, Module::Shuffle)?);
    let client = BlockClient::new(&transport, &args.app, ClientConfig::from_spark(&conf)?);
    let dir = &args.output;
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let mut seen = HashSet::new();
    args.blocks.retain(|&block| seen.insert(block));
    let saved = signal::interruptible(save(&client, &args)).await;
    saved.with_context(|| args.address.to_string())
}

async fn save(client: &BlockClient, args: &Args) -> Result<()> {
    // The bar draws only on a terminal.
    let bar = ProgressBar::new(args.blocks.len() as u64)
        .with_style(ProgressStyle::with_template(BAR)?)
        .with_finish(ProgressFinish::AndClear);
    let progress = {
        let bar = bar.clone();
        move |block, len| bar.set_message(format!("{block}: {}", HumanBytes(len)))
    };
    // Sizes only limit what is in memory, and these blocks go straight to disk.
    let wanted = args.blocks.iter().map(|&block| (block, 0));
    let Args {
        address,
        executor,
        output: dir,
        ..
    } = args;
    let mut blocks = client.fetch_to_dir_with_progress(address, executor, wanted, dir, progress);
    while let Some(block) = blocks
        .next_block()
        .await
        .inspect_err(|_| bar.finish_and_clear())?
    {
        bar.inc(1);
        let (path, len) = (block.path().to_string_lossy(), block.len());
        bar.suspend(|| output::line(format_args!("{}\t{len}", Printable(&path))))?;
    }
    bar.finish_and_clear();
    Ok(())
}

const BAR: &str = "{wide_bar} {pos}/{len} blocks  {msg}";
