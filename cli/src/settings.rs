//! The flags of every network command, and the syntax of sizes and times in other flags.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flintwire_protocol::Printable;
use flintwire_tokio::{Config, Module, SparkConf, Transport};

#[derive(clap::Args)]
#[command(next_help_heading = "Spark settings")]
pub(crate) struct Settings {
    /// Set one of Spark's keys; wins over --properties-file
    #[arg(short, long, global = true, value_name = "KEY=VALUE")]
    conf: Vec<String>,
    /// Read Spark's keys from a file such as spark-defaults.conf
    #[arg(long, global = true, value_name = "FILE")]
    properties_file: Option<PathBuf>,
}

impl Settings {
    pub(crate) fn transport(&self, module: Module) -> Result<Transport> {
        let config = Config::from_spark(&self.load()?, module)?;
        Ok(flintwire_tokio::transport(config))
    }

    pub(crate) fn load(&self) -> Result<SparkConf> {
        let file = self.properties_file.as_ref();
        let file = file.map(SparkConf::from_properties_file).transpose()?;
        let mut conf = file.unwrap_or_default();
        // Not left to clap, whose error would repeat the text, secret and all.
        for pair in &self.conf {
            let (key, value) = pair.split_once('=').context("--conf takes KEY=VALUE")?;
            ensure!(!key.trim().is_empty(), "--conf takes KEY=VALUE");
            conf.set(key, value);
            conf.check_keys()?;
            if !key.trim().to_ascii_lowercase().starts_with("spark.") {
                let key = Printable(key);
                tracing::warn!("ignoring --conf {key}, which is not under spark.");
            }
        }
        Ok(conf)
    }
}

/// Bytes in Spark's syntax, such as `64`, `4k` or `1m`.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    SparkConf::from_iter([("size", text)])
        .size("size", 1)
        .map(Option::unwrap_or_default)
        .map_err(|error| error.reason().into())
}

/// Seconds, with a fraction if wanted.
pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok();
    seconds
        .filter(|&seconds| seconds <= f64::from(u32::MAX))
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds, such as 5 or 0.25")
}
