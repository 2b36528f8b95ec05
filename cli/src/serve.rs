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
    #[command(flatten)]
    listen: listen::Args,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let transport = args.settings.transport(Module::Rpc)?;
    let files = FileServer::new();
    files
        .add_directory("files", &args.dir)
        .with_context(|| format!("cannot serve {}", args.dir.display()))?;
    args.listen.serve(&transport, files).await
}
