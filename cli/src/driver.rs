//! What `map-outputs` and `read-partition` share: a driver and one of its shuffles.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flintwire_protocol::rpc::RpcAddress;
use flintwire_shuffle::{MapOutputs, ReadError, ReaderConfig, ShuffleReader};
use flintwire_tokio::rpc::{RpcConfig, RpcError};
use flintwire_tokio::{Config, Module, Transport};

use crate::address;
use crate::settings::{self, Settings};

#[derive(clap::Args)]
pub(crate) struct Shuffle {
    /// The driver, as spark://HOST:PORT; the UI's Environment tab has spark.driver.host and
    /// spark.driver.port
    #[arg(value_parser = driver_address)]
    driver: RpcAddress,
    /// The shuffle's id; an application numbers its shuffles from 0
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    shuffle: i32,
    /// How long to wait for each of the driver's answers; it never answers for an unknown shuffle
    #[arg(long, value_name = "SECONDS", value_parser = settings::seconds, default_value = "20")]
    timeout: Duration,
    #[command(flatten)]
    settings: Settings,
}

impl Shuffle {
    pub(crate) async fn open(
        &self,
        adjust: impl FnOnce(ReaderConfig) -> ReaderConfig,
    ) -> Result<(Transport, ShuffleReader, MapOutputs)> {
        let (conf, timeout) = (self.settings.load()?, self.timeout);
        let transport = flintwire_tokio::transport(Config::from_spark(&conf, Module::Shuffle)?);
        let rpc = RpcConfig::from_spark(&conf)?;
        let config = ReaderConfig::from_spark(&conf)?
            .rpc(rpc.ask_timeout(timeout).lookup_timeout(timeout))
            .statuses_timeout(timeout);
        let reader = ShuffleReader::connect(&transport, &self.driver, adjust(config)).await;
        let reader = reader.map_err(|error| self.explain(error))?;
        let outputs = reader.map_outputs(self.shuffle).await;
        Ok((
            transport,
            reader,
            outputs.map_err(|error| self.explain(error))?,
        ))
    }

    fn explain(&self, error: ReadError) -> anyhow::Error {
        const IF_SLOW: &str = "if it is only slow, raise --timeout";
        let driver = &self.driver;
        match error {
            ReadError::UnknownShuffle { .. } => anyhow!("{error}; {IF_SLOW}"),
            // A block manager's port ignores an ask, and the error's own advice names a setting that
            // `--timeout` overrides.
            ReadError::Driver(RpcError::TimedOut { timeout, .. }) => anyhow!(
                "no answer from {driver} in {timeout:?}: check that the port is spark.driver.port; {IF_SLOW}"
            ),
            _ => anyhow!(error).context(format!("cannot ask the driver at {driver}")),
        }
    }
}

/// Also takes an executor's `--driver-url`, which names an endpoint.
fn driver_address(text: &str) -> Result<RpcAddress> {
    match text.contains('@') {
        true => (address::endpoint(text)?.address().cloned()).context("it has no host"),
        false => address::peer(text),
    }
}
