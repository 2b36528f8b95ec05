//! The side-by-side benchmark. `tests/bench/run` builds and starts it, and it starts every client and
//! server as a process of its own: JVMs, the `flintwire` program, or itself in a [role](roles).

mod blocks;
mod bounds;
mod chart;
mod contender;
mod counts;
mod merging;
mod meter;
mod raw;
mod results;
mod roles;
mod scaling;
mod shuffle_files;
mod speed;
mod usage;

use std::path::PathBuf;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::results::Results;
use crate::shuffle_files::ShuffleFiles;

#[derive(Parser)]
struct Options {
    /// Runs only the workloads whose names contain one of these
    filters: Vec<String>,
    /// Runs only these contenders
    #[arg(long, value_delimiter = ',')]
    only: Vec<contender::Contender>,
    /// How often to run each contender, in turn
    #[arg(long, default_value_t = 3)]
    rounds: u32,
    /// How long to measure each time
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// How long a JVM runs under load before it is measured
    #[arg(long, default_value_t = 30.0)]
    jvm_warm_up: f64,
    /// Draws the ratios to Spark into this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    #[command(subcommand)]
    role: Option<roles::Role>,
}

struct Bench {
    options: Options,
    files: ShuffleFiles,
    results: Results,
}

impl Bench {
    /// Each of `contenders` in turn, round after round; none if the workload is filtered out.
    fn turns(
        &self,
        workload: &str,
        contenders: &[contender::Contender],
    ) -> Vec<contender::Contender> {
        let Options {
            filters,
            only,
            rounds,
            ..
        } = &self.options;
        let wanted = filters.is_empty() || filters.iter().any(|filter| workload.contains(filter));
        let round = contenders.iter().filter(|contender| {
            wanted && contender.is_built() && (only.is_empty() || only.contains(contender))
        });
        round.copied().collect::<Vec<_>>().repeat(*rounds as usize)
    }
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if let Some(role) = options.role {
        return role.play();
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;

    let mut bench = Bench {
        options,
        files: ShuffleFiles::write()?,
        results: Results::default(),
    };
    speed::run(&mut bench)?;
    bench.results.start_table("The work of a round trip");
    counts::run(&mut bench)?;
    blocks::run(&mut bench)?;
    bench.results.start_table("Push-based shuffle");
    merging::run(&mut bench)?;
    bench.results.start_table("Memory and growth");
    bounds::run(&mut bench)?;
    scaling::run(&mut bench)?;
    println!("{}", bench.results);
    match &bench.options.chart {
        Some(path) => chart::draw(&bench.results, path),
        None => Ok(()),
    }
}
