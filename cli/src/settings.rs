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
        let mut errors = Vec::new();
        let conf = self.load_valid(&mut errors);
        errors.into_iter().next().map_or(Ok(conf), Err)
    }

    /// The keys of the lines and flags that have no fault. The faults are added to `errors`.
    pub(crate) fn load_valid(&self, errors: &mut Vec<anyhow::Error>) -> SparkConf {
        let (file, mut of_file) = (self.properties_file.as_ref(), Vec::new());
        let file = file.map(|file| SparkConf::from_valid_lines(file, &mut of_file));
        errors.extend(of_file.into_iter().map(Into::into));
        let mut conf = file.unwrap_or_default();
        for pair in &self.conf {
            match key_and_value(pair) {
                Ok((key, value)) => drop(conf.set(key, value)),
                Err(error) => errors.push(error),
            }
        }
        conf
    }

    /// Where a key that is set has come from.
    pub(crate) fn origin(&self, key: &str) -> String {
        let mut flagged = self.conf.iter().filter_map(|pair| pair.split_once('='));
        match &self.properties_file {
            Some(file) if !flagged.any(|(it, _)| it.trim().eq_ignore_ascii_case(key)) => {
                file.display().to_string()
            }
            _ => "--conf".into(),
        }
    }
}

/// Not left to clap, whose error would repeat the text, secret and all.
fn key_and_value(pair: &str) -> Result<(&str, &str)> {
    let (key, value) = pair.split_once('=').context("--conf takes KEY=VALUE")?;
    ensure!(!key.trim().is_empty(), "--conf takes KEY=VALUE");
    SparkConf::from_iter([(key, value)]).check_keys()?;
    if !key.trim().to_ascii_lowercase().starts_with("spark.") {
        tracing::warn!(
            "ignoring --conf {}, which is not under spark.",
            Printable(key)
        );
    }
    Ok((key, value))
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
