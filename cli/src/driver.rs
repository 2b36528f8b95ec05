//! What `map-outputs` and `read-partition` share: a driver and one of its shuffles.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use flintwire_protocol::rpc::RpcAddress;
use flintwire_shuffle::{MapOutputs, ReadError, ReaderConfig, ShuffleReader};
use flintwire_tokio::rpc::RpcConfig;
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
        let context = || format!("cannot ask the driver at {}", self.driver);
        let reader = ShuffleReader::connect(&transport, &self.driver, adjust(config)).await;
        let reader = reader.with_context(context)?;
        match reader.map_outputs(self.shuffle).await {
            Err(error @ ReadError::UnknownShuffle { .. }) => {
                bail!("{error}; if it is only slow, raise --timeout")
            }
            outputs => Ok((transport, reader, outputs.with_context(context)?)),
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
