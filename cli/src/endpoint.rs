//! What `ping` and `ask` share: an RPC environment that does not listen.

use std::time::Duration;

use anyhow::{Result, bail};
use flintwire_tokio::rpc::{EndpointAddress, EndpointRef, RpcConfig, RpcEnv};
use flintwire_tokio::{Config, Module};

use crate::identify::{self, Found};
use crate::settings::{self, Settings};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long to wait for each answer [default: spark.rpc.lookupTimeout and askTimeout, 120]
    #[arg(long, value_name = "SECONDS", value_parser = settings::seconds)]
    pub(crate) timeout: Option<Duration>,
    #[command(flatten)]
    settings: Settings,
}

impl Options {
    /// `app_id` is the application to authenticate as, if not the one that RPC endpoints expect.
    pub(crate) fn env(&self, app_id: Option<&str>) -> Result<RpcEnv> {
        let conf = self.settings.load()?;
        let transport = flintwire_tokio::transport(Config::from_spark(&conf, Module::Rpc)?);
        let transport = app_id.map_or(transport.clone(), |id| transport.with_app_id(id));
        let mut config = RpcConfig::from_spark(&conf)?;
        if let Some(timeout) = self.timeout {
            config = config.ask_timeout(timeout).lookup_timeout(timeout);
        }
        Ok(RpcEnv::client(&transport, config))
    }
}

pub(crate) async fn look_up<M, R>(
    env: &RpcEnv,
    endpoint: &EndpointAddress,
) -> Result<EndpointRef<M, R>> {
    match identify::look_up(env, endpoint).await? {
        Found::Endpoint(found) => Ok(found),
        Found::OtherService(service) => bail!("the port is {service}, which has no endpoints"),
    }
}
