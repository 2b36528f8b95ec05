//! `flintwire serve`: the tree below a directory, as a driver's files.

use std::path::PathBuf;

use anyhow::{Context, Result};
use flintwire_tokio::{FileServer, Module};

use crate::listen;
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Each file below it becomes the stream /files/RELATIVE_PATH
    dir: PathBuf,
    /// Also serve hidden files, such as .env and everything in .git
    #[arg(long)]
    hidden: bool,
    #[command(flatten)]
    listen: listen::Args,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let transport = args.settings.transport(Module::Rpc)?;
    let files = FileServer::new();
    let added = match args.hidden {
        true => files.add_directory_with_hidden_files("files", &args.dir),
        false => files.add_directory("files", &args.dir),
    };
    added.with_context(|| format!("cannot serve {}", args.dir.display()))?;
    args.listen.serve(&transport, files).await
}
