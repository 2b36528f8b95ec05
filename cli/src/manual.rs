//! Shell completions and man pages, made from the same definitions as `--help`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::output;

#[derive(clap::Args)]
pub(crate) struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(crate) fn print(&self, mut program: Command) -> Result<()> {
        // The generator would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "flintwire", &mut script);
        output::check(io::stdout().write_all(&script))
    }
}

#[derive(clap::Args)]
pub(crate) struct ManPages {
    dir: PathBuf,
}

impl ManPages {
    pub(crate) fn write(&self, program: Command) -> Result<()> {
        clap_mangen::generate_to(program, &self.dir)
            .with_context(|| format!("cannot write to {:?}", self.dir))
    }
}
