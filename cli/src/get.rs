//! `flintwire get`: one file from a driver, or from `flintwire serve`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flintwire_tokio::{Error, FileUri, Incoming, Module, Transport};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::settings::Settings;
use crate::{address, output, signal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file, as spark://HOST:PORT/files/NAME
    #[arg(value_parser = address::file)]
    uri: FileUri,
    /// The file to write or replace, or `-` for standard output [default: a new file of the same
    /// name, in this directory]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let transport = args.settings.transport(Module::Files)?;
    let may_replace = args.output.is_some();
    let own_name = Path::new(args.uri.stream_name()).file_name();
    let path = args
        .output
        .or(own_name.map(|name| Path::new(".").join(name)));
    let path = path.context("the URI ends in no file name: give one with --output")?;
    signal::interruptible(download(&transport, &args.uri, &path, may_replace))
        .await
        .with_context(|| format!("cannot get {}", args.uri))
}

async fn download(
    transport: &Transport,
    uri: &FileUri,
    path: &Path,
    may_replace: bool,
) -> Result<()> {
    let client = transport.connect(uri.address()).await?;
    let data = client.download(uri.stream_name()).await?;
    if path == Path::new("-") {
        return print(transport, data).await;
    }

    // The bar draws only on a terminal.
    let bar = ProgressBar::new(data.len())
        .with_style(ProgressStyle::with_template(BAR)?)
        .with_finish(ProgressFinish::AndClear);
    let progress = |len| bar.set_position(len);
    let saved = match may_replace {
        true => transport.save(data, path, progress).await,
        false => transport.save_new(data, path, progress).await,
    };
    match saved {
        Ok(_) => {
            bar.finish();
            Ok(())
        }
        Err(Error::File(cause)) if cause.kind() == io::ErrorKind::AlreadyExists => {
            bail!("{cause}: to replace it, name it with -o")
        }
        Err(error @ Error::File(_)) => Err(error).context(format!("writing {}", path.display())),
        Err(error) => Err(error.into()),
    }
}

async fn print(transport: &Transport, mut data: Incoming) -> Result<()> {
    while let Some(piece) = data.next_piece().await? {
        let write = move || io::stdout().write_all(&piece).and(io::stdout().flush());
        if let Err(error) = transport.blocking(write).await {
            return output::check(Err(error));
        }
    }
    Ok(())
}

const BAR: &str = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
