use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flintwire_protocol::rpc::RpcAddress;
use flintwire_shuffle::{ServiceConfig, ShuffleService};
use flintwire_tokio::{Config, Module, SparkConf, Transport};
use futures::future::OptionFuture;

use super::http;
use super::supervised::{self, Parent};
use crate::address::{self, ListenAddress};
use crate::settings::Settings;
use crate::{listen, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen, as HOST, HOST:PORT or PORT; the port defaults to
    /// spark.shuffle.service.port, or 7337
    #[arg(short, long, value_name = "ADDR", value_parser = ListenAddress::parse)]
    #[arg(default_value = address::LOOPBACK)]
    listen: ListenAddress,
    /// A directory below which executors keep their files; repeat for each
    /// [default: SPARK_LOCAL_DIRS, or spark.local.dir]
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// Where registrations and secrets are kept across restarts; made if need be
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// Authenticate each application with the secret that `shuffle-apps add` gave it, and refuse
    /// all others; needs spark.authenticate=true
    #[arg(long)]
    per_app_secrets: bool,
    /// Serve /health, /ready and /metrics at this HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = address::listen_with_port)]
    http: Option<RpcAddress>,
    /// For the YARN plug-in: take settings and applications from standard input, and stop at its end
    #[arg(long, hide = true)]
    supervised: bool,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut conf = args.settings.load()?;
    let greet = || Parent::greet(&mut conf, &args.state_dir);
    let mut parent = args.supervised.then(greet).transpose()?;
    let transport = transport(&conf, args.per_app_secrets)?;
    let config = ServiceConfig::new(args.state_dir, roots(args.root, &conf)?).with_spark(&conf)?;
    let mut config = config.per_app_secrets(args.per_app_secrets);
    if let Some(parent) = &mut parent {
        config = parent.add_running(config, args.per_app_secrets);
    }
    let address = listen_address(&args.listen, &conf)?;
    let http = match args.http {
        Some(address) => Some(
            (http::bind(address.to_string()).await)
                .with_context(|| format!("cannot listen on {address}"))?,
        ),
        None => None,
    };

    // First, since the service shares out what is allowed when it starts.
    listen::allow_more_descriptors();
    let service = ShuffleService::start(&transport, address, config).await?;
    let signals = listen::announce(service.local_addr())?;
    if let Some(parent) = &mut parent {
        parent.obey(&service, args.per_app_secrets)?;
    }
    let serving = listen::drain_on_signal(signals, service.shutdown(listen::GRACE));
    if let Some(listener) = &http {
        let address = listener.local_addr()?;
        output::line(format_args!("health and metrics on http://{address}"))?;
    }
    let answering = OptionFuture::from(http.map(|listener| http::serve(listener, &service)));
    tokio::select! {
        () = serving => Ok(()),
        Some(()) = answering => Ok(()),
        failure = supervised::report_metrics(&service), if args.supervised => failure,
    }
}

fn listen_address(flag: &ListenAddress, conf: &SparkConf) -> Result<RpcAddress> {
    let configured: Option<u16> = conf.integer("spark.shuffle.service.port")?;
    if let Some((port, configured)) = flag.port().zip(configured)
        && port != configured
    {
        tracing::warn!(
            "--listen has port {port}, but executors with these settings connect to \
             spark.shuffle.service.port, {configured}; give --listen a host alone to use that"
        );
    }
    Ok(flag.or_port(configured.unwrap_or(7337)))
}

fn transport(conf: &SparkConf, per_app_secrets: bool) -> Result<Transport> {
    let mut conf = conf.clone();
    if per_app_secrets {
        ensure!(
            conf.boolean("spark.authenticate")? == Some(true),
            "--per-app-secrets needs spark.authenticate=true"
        );
        // The settings insist on a shared secret. The service replaces it before it listens.
        conf.set("spark.authenticate.secret", "replaced");
    }
    let config = Config::from_spark(&conf, Module::Shuffle)?;
    flintwire_tokio::transport_per_core(config).context("cannot start the threads")
}

/// Unlike in Spark, the temporary directory is no default: it is too much to expose by an oversight.
fn roots(given: Vec<PathBuf>, conf: &SparkConf) -> Result<Vec<PathBuf>> {
    if !given.is_empty() {
        return Ok(given);
    }
    let variable = env::var("SPARK_LOCAL_DIRS")
        .ok()
        .filter(|dirs| !dirs.trim().is_empty());
    let list = variable
        .as_deref()
        .or(conf.get("spark.local.dir"))
        .unwrap_or_default();
    let dirs = list.split(',').map(str::trim).filter(|dir| !dir.is_empty());
    let roots: Vec<_> = dirs.map(PathBuf::from).collect();
    ensure!(
        !roots.is_empty(),
        "no directory to serve: give --root, or set SPARK_LOCAL_DIRS or spark.local.dir"
    );
    Ok(roots)
}
