//! `flintwire ping`: whether an endpoint exists, or what listens on a port.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use flintwire_tokio::Client;
use flintwire_tokio::rpc::{EndpointAddress, EndpointRef, RpcAddress, RpcEnv};

use crate::identify::{self, Service};
use crate::{address, endpoint, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A port, as HOST:PORT or spark://HOST:PORT; or an endpoint, as spark://NAME@HOST:PORT
    #[arg(value_parser = Target::parse)]
    target: Target,
    /// The application to authenticate as, for a shuffle service with a secret for each
    #[arg(long, value_name = "ID")]
    app_id: Option<String>,
    #[command(flatten)]
    options: endpoint::Options,
}

#[derive(Clone)]
enum Target {
    Endpoint(EndpointAddress),
    /// `is_url` if it was written as Spark writes the address of an RPC environment.
    Port {
        address: RpcAddress,
        is_url: bool,
    },
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let env = args.options.env(args.app_id.as_deref())?;
    output::line(match &args.target {
        Target::Endpoint(uri) => {
            let report = ping_endpoint(&env, uri).await;
            report.with_context(|| format!("cannot ping {uri}"))?
        }
        Target::Port { address, is_url } => {
            let limit = args.options.timeout.unwrap_or(Duration::MAX);
            let report = tokio::time::timeout(limit, ping_port(&env, address, *is_url)).await;
            let report = report.unwrap_or_else(|_| bail!("no answer in {limit:?}"));
            report.with_context(|| format!("cannot ping {address}"))?
        }
    })
}

async fn ping_endpoint(env: &RpcEnv, uri: &EndpointAddress) -> Result<String> {
    // The first look-up also connects, and may take a second try to suit the peer's Scala version.
    let _: EndpointRef = endpoint::look_up(env, uri).await?;
    let began = Instant::now();
    let _: EndpointRef = endpoint::look_up(env, uri).await?;
    Ok(format!("{uri} is there: {}", time(began.elapsed())))
}

async fn ping_port(env: &RpcEnv, address: &RpcAddress, is_url: bool) -> Result<String> {
    let client = env.transport().connect(address).await?;
    // A wrong guess leaves an error in the peer's log, so the likelier kind is tried first.
    let mut found = None;
    for expects_endpoints in [is_url, !is_url] {
        found = match (found, expects_endpoints) {
            (None, true) => identify::with_endpoints(env, address).await?,
            (None, false) => identify::without_endpoints(&client).await?,
            (found, _) => found,
        };
    }

    // A JVM is slow to give its first answer, so another is timed.
    let began = Instant::now();
    match found {
        Some(Service::Rpc(_)) => identify::reach(env, address).await?,
        _ => drop(identify::without_endpoints(&client).await?),
    }
    let (time, security) = (time(began.elapsed()), security(&client));
    let service = found.map_or(UNKNOWN_SERVICE.into(), |service| service.to_string());
    Ok(format!("{address} is {service}: {security}, {time}"))
}

fn security(client: &Client) -> &'static str {
    match (client.app_id().is_some(), client.is_encrypted()) {
        (true, true) => "credentials accepted, encrypted",
        (true, false) => "credentials accepted, not encrypted",
        (false, true) => "no secret needed, encrypted",
        (false, false) => "no credentials needed, not encrypted",
    }
}

fn time(elapsed: Duration) -> String {
    format!("time={:.3} ms", elapsed.as_secs_f64() * 1e3)
}

impl Target {
    fn parse(text: &str) -> Result<Self> {
        Ok(match text.contains('@') {
            true => Self::Endpoint(address::endpoint(text)?),
            false => Self::Port {
                address: address::peer(text)?,
                is_url: text.contains("://"),
            },
        })
    }
}

const UNKNOWN_SERVICE: &str = "some other server of Spark's protocol";
