//! `flintwire map-outputs`: where a shuffle's bytes are, and how evenly they are spread.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use flintwire_protocol::Printable;
use flintwire_shuffle::MapOutputs;
use indicatif::HumanBytes;
use serde::Serialize;

use crate::{driver, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How many of the largest partitions to show
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,
    /// How many partitions the shuffle has; needed only above 2,000, where the driver does not say
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    partitions: Option<u32>,
    #[command(flatten)]
    shuffle: driver::Shuffle,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let (_, reader, outputs) = args.shuffle.open(|config| config).await?;
    let report = Report::new(reader.app_id(), &outputs, &args);
    match args.json {
        true => output::line(output::json(&report)?),
        false => output::line(report),
    }
}

#[derive(Serialize)]
struct Report<'a> {
    app_id: &'a str,
    shuffle_id: i32,
    maps: usize,
    finished_maps: usize,
    /// `None` if nobody has said.
    partitions: Option<usize>,
    /// How many partitions the sums cover.
    counted_partitions: usize,
    bytes: u64,
    merged_bytes: u64,
    median_partition_bytes: u64,
    hosts: Vec<Host<'a>>,
    largest_partitions: Vec<Partition>,
}

#[derive(Serialize, Default)]
struct Host<'a> {
    host: &'a str,
    executors: usize,
    maps: usize,
    bytes: u64,
}

#[derive(Serialize)]
struct Partition {
    partition: usize,
    bytes: u64,
}

impl<'a> Report<'a> {
    fn new(app_id: &'a str, outputs: &'a MapOutputs, args: &Args) -> Self {
        let finished_maps = outputs.maps().iter().flatten().count();
        let partitions = (outputs.partitions()).or(args.partitions.map(|count| count as usize));
        // With no partition listed as empty or huge, the first stands for them all.
        let at_least = || outputs.min_partitions().max(finished_maps.min(1));
        let sizes = outputs.sizes(partitions.unwrap_or_else(at_least));

        let mut hosts = BTreeMap::<_, Host<'_>>::new();
        for (location, (maps, bytes)) in sizes.by_location {
            let host = hosts.entry(location.address.host()).or_default();
            host.host = location.address.host();
            host.executors += 1;
            host.maps += maps;
            host.bytes = host.bytes.saturating_add(bytes);
        }
        let mut hosts = Vec::from_iter(hosts.into_values());
        hosts.sort_by_key(|host| Reverse(host.bytes));

        let sized = sizes.by_partition.iter().enumerate();
        let mut largest =
            Vec::from_iter(sized.map(|(partition, &bytes)| Partition { partition, bytes }));
        largest.sort_by_key(|partition| Reverse(partition.bytes));
        let median = largest
            .get(largest.len() / 2)
            .map_or(0, |middle| middle.bytes);
        largest.truncate(args.top);

        let merged = outputs.merges().iter().flatten().map(|merge| merge.size);
        Self {
            app_id,
            shuffle_id: outputs.shuffle_id(),
            maps: outputs.maps().len(),
            finished_maps,
            partitions,
            counted_partitions: sizes.by_partition.len(),
            bytes: (hosts.iter().map(|host| host.bytes)).fold(0, u64::saturating_add),
            merged_bytes: merged.fold(0, u64::saturating_add),
            median_partition_bytes: median,
            hosts,
            largest_partitions: largest,
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes| HumanBytes(bytes).to_string();
        let (shuffle, app) = (self.shuffle_id, Printable(self.app_id));
        let (finished, maps) = (self.finished_maps, self.maps);
        write!(
            f,
            "shuffle {shuffle} of {app}: {finished} of {maps} maps finished"
        )?;
        if finished == 0 {
            return Ok(());
        }
        match self.partitions {
            Some(count) => write!(f, ", {count} partitions, about {}", size(self.bytes))?,
            None => write!(
                f,
                "\nThe driver does not say how many partitions there are, so these sums cover \
                 only the first {}. Give the number with --partitions.",
                self.counted_partitions
            )?,
        }
        if self.merged_bytes > 0 {
            write!(f, ", {} merged", size(self.merged_bytes))?;
        }

        let name = |host: &Host<'_>| Printable(host.host).to_string();
        let names = self.hosts.iter().map(|host| name(host).chars().count());
        let width = names.fold("HOST".len(), usize::max).min(255);
        write!(f, "\n\n{:width$}  EXECUTORS     MAPS        BYTES", "HOST")?;
        for host in &self.hosts {
            let (name, executors, maps) = (name(host), host.executors, host.maps);
            write!(
                f,
                "\n{name:width$}  {executors:9}  {maps:7}  {:>11}",
                size(host.bytes)
            )?;
        }

        write!(f, "\n\nPARTITION        BYTES  TIMES MEDIAN")?;
        for &Partition { partition, bytes } in &self.largest_partitions {
            let ratio = match self.median_partition_bytes {
                0 => "-".into(),
                median => format!("{:.1}", bytes as f64 / median as f64),
            };
            write!(f, "\n{partition:9}  {:>11}  {ratio:>12}", size(bytes))?;
        }
        Ok(())
    }
}
