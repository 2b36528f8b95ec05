//! `flintwire ping` and `flintwire ask`: one RPC endpoint, from a client that does not listen.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flintwire_tokio::rpc::{EndpointAddress, EndpointRef, JavaValue, RpcConfig, RpcEnv};
use flintwire_tokio::{Config, Module};

use crate::output;
use crate::settings::{self, Settings};

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The endpoint, as spark://NAME@HOST:PORT
    uri: EndpointAddress,
    /// How long to wait for each answer [default: spark.rpc.lookupTimeout and askTimeout, 120]
    #[arg(long, value_name = "SECONDS", value_parser = settings::seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
pub(crate) struct AskArgs {
    #[command(flatten)]
    target: Target,
    /// The string to ask
    #[arg(required_unless_present = "object", help_heading = "Message")]
    text: Option<String>,
    /// Ask a Scala case object, such as 'org.apache.spark.deploy.DeployMessages$RequestMasterState'
    #[arg(
        long,
        value_name = "CLASS",
        conflicts_with = "text",
        help_heading = "Message"
    )]
    object: Option<String>,
}

pub(crate) async fn ping(target: Target) -> Result<()> {
    let context = || format!("cannot ping {}", target.uri);
    // The first look-up also connects, and may take a second try to suit the peer's Scala version.
    let endpoint = target.look_up(&target.env()?).await.with_context(context)?;
    let began = Instant::now();
    target.look_up(endpoint.env()).await.with_context(context)?;
    let milliseconds = began.elapsed().as_secs_f64() * 1e3;
    output::line(format_args!(
        "{} is there: time={milliseconds:.3} ms",
        target.uri
    ))
}

pub(crate) async fn ask(
    AskArgs {
        target,
        text,
        object,
    }: AskArgs,
) -> Result<()> {
    let message = match object {
        Some(class) => JavaValue::case_object(class.trim()),
        None => text.unwrap_or_default().into(),
    };
    let env = target.env()?;
    let reply = async { anyhow::Ok(target.look_up(&env).await?.ask(message).await?) };
    let reply = reply
        .await
        .with_context(|| format!("cannot ask {}", target.uri))?;
    output::line(output::json(&reply)?)
}

impl Target {
    fn env(&self) -> Result<RpcEnv> {
        let conf = self.settings.load()?;
        let transport = flintwire_tokio::transport(Config::from_spark(&conf, Module::Rpc)?);
        let mut config = RpcConfig::from_spark(&conf)?;
        if let Some(timeout) = self.timeout {
            config = config.ask_timeout(timeout).lookup_timeout(timeout);
        }
        Ok(RpcEnv::client(&transport, config))
    }

    async fn look_up(&self, env: &RpcEnv) -> Result<EndpointRef> {
        Ok(env.lookup(&self.uri.to_string()).await?)
    }
}
