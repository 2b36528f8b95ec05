//! `flintwire shuffle-service`: from its start to a signal or an upgrade.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use flintwire_protocol::rpc::RpcAddress;
use flintwire_shuffle::ShuffleService;
use flintwire_tokio::SparkConf;
use futures::future::{OptionFuture, join};
use tracing::warn;

use super::control::{Control, Request};
use super::supervised::{self, Parent};
use super::{check, http, kubernetes, successor, systemd};
use crate::address::{self, ListenAddress};
use crate::settings::Settings;
use crate::signal::{Hint, Hints, Signals};
use crate::{failure, listen, logging, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen, as HOST, HOST:PORT or PORT; the port defaults to
    /// spark.shuffle.service.port, or 7337
    #[arg(short, long, value_name = "ADDR", value_parser = ListenAddress::parse)]
    #[arg(default_value = address::LOOPBACK)]
    pub(super) listen: ListenAddress,
    /// A directory below which executors keep their files; repeat for each
    /// [default: SPARK_LOCAL_DIRS, or spark.local.dir]
    #[arg(long, value_name = "DIR")]
    pub(super) root: Vec<PathBuf>,
    /// Where registrations and secrets are kept across restarts; made if need be
    #[arg(long, value_name = "DIR")]
    pub(super) state_dir: PathBuf,
    /// Authenticate each application with the secret that `shuffle-apps add` gave it, and refuse
    /// all others; needs spark.authenticate=true
    #[arg(long)]
    pub(super) per_app_secrets: bool,
    /// Serve /health, /ready and /metrics at this HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = address::listen_with_port)]
    pub(super) http: Option<RpcAddress>,
    /// Try the settings, roots, ports, key stores and store, list every problem, and exit; a
    /// service that is running is not disturbed
    #[arg(long)]
    check: bool,
    /// Take the port and the state over from a service that runs on the state directory, if one does
    #[arg(long)]
    pub(super) upgrade: bool,
    /// Like --upgrade; and once replaced in turn, exit only after SIGTERM and when connections are idle
    #[arg(long)]
    pub(super) container: bool,
    /// For `flintwire upgrade`: go on in an orphaned process
    #[arg(long, hide = true)]
    detach: bool,
    /// For the YARN plug-in: take settings and applications from standard input, and stop at its end
    #[arg(long, hide = true)]
    pub(super) supervised: bool,
    #[command(flatten)]
    pub(super) kubernetes: kubernetes::Args,
    #[command(flatten)]
    pub(super) settings: Settings,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    if args.check {
        return check::run(&args).await;
    } else if args.detach {
        return successor::detach();
    }
    let (args, hints, mut parent) = (Arc::new(args), Hints::watch()?, None);
    // The socket that a NodeManager has from systemd is not this process's to use.
    let is_unit = !args.supervised;
    let (service, control) = match start(&args, &mut parent).await {
        Err(error) if is_unit => return Err(systemd::report_failure(error)),
        started => started?,
    };
    // Signals are caught first, since whoever reads the address may send one at once.
    let mut signals = Signals::watch()?;
    announce(format_args!("listening on {}", service.local_addr()));
    if let Some(parent) = &mut parent {
        parent.obey(&service, control.clone(), args.per_app_secrets)?;
    }
    let listener = service.extra_listener().context("cannot listen for HTTP")?;
    let listener = listener.map(http::adopt).transpose()?;
    if let Some(listener) = &listener {
        let address = listener.local_addr()?;
        announce(format_args!("health and metrics on http://{address}"));
    }
    if is_unit && !service.has_taken_over() {
        systemd::report_ready();
    }

    let retirement = async {
        let successor = service.handed_over().await;
        if is_unit {
            systemd::report_successor(successor);
        }
        control.end_upgrade(Ok(successor));
    };
    let answering = OptionFuture::from(listener.map(|listener| http::serve(listener, &service)));
    let mut drained = std::pin::pin!(async {
        join(retirement, answering).await;
        service.drain().await;
    });
    let outcome = tokio::select! {
        () = until_stopped(&service, &mut signals, &mut drained, args.container) => Ok(()),
        () = take_hints(hints, &control, &service) => Ok(()),
        outcome = supervised::report_metrics(&service), if args.supervised => outcome,
    };
    if let Some(parent) = parent.as_mut().filter(|_| service.has_handed_over()) {
        parent.leave_state();
    }
    outcome
}

/// A full disk or a closed terminal must not stop the service: its predecessor has already given up the port.
fn announce(line: impl Display) {
    if let Err(error) = output::line(&line) {
        warn!(error = %failure::describe(&error), "{line}");
    }
}

async fn start(
    args: &Arc<Args>,
    parent: &mut Option<Parent>,
) -> Result<(Arc<ShuffleService>, Arc<Control>)> {
    let (mut conf, mut from_parent) = (args.settings.load()?, SparkConf::new());
    if args.supervised {
        *parent = Some(Parent::greet(&mut from_parent, &args.state_dir)?);
        conf.override_with(&from_parent);
    }
    let transport = flintwire_tokio::transport_per_core(args.transport_config(&conf)?);
    let transport = transport.context("cannot start the threads")?;
    let mut config = args.service_config(&conf, args.roots(&conf)?)?;
    if let Some(parent) = parent {
        config = parent.add_running(config, args.per_app_secrets);
    }
    let pod_watch = args.kubernetes.pod_watch().await?;
    if let Some(pod_watch) = &pod_watch {
        config = pod_watch.restrain_retention(config);
    }
    let address = args.listen_address(&conf)?;
    let control = Control::new(args.clone(), conf, from_parent);
    let for_requests = control.clone();
    let config = config.on_program_request(move |request| for_requests.answer_json(request));

    // First, since the service shares out what is allowed when it starts.
    listen::allow_more_descriptors();
    let service = Arc::new(ShuffleService::start(&transport, address, config).await?);
    control.attach(&service);
    if let Some(pod_watch) = pod_watch {
        tokio::spawn(pod_watch.run(Arc::downgrade(&service)));
    }
    Ok((service, control))
}

/// `drained` serves HTTP, and resolves once the service has handed over and has no connection left.
async fn until_stopped(
    service: &ShuffleService,
    signals: &mut Signals,
    mut drained: impl Future<Output = ()> + Unpin,
    is_container: bool,
) {
    let signal = tokio::select! {
        signal = signals.next() => signal,
        () = &mut drained => {
            // A container that exited would be started again, and would take the port back.
            if is_container {
                signals.next().await;
            }
            return;
        }
    };
    tracing::info!("{signal}: finishing what is under way");
    let is_patient = is_container && service.has_handed_over();
    tokio::select! {
        () = service.shutdown(listen::GRACE), if !is_patient => {}
        () = drained => {}
        _ = signals.next() => {}
    }
}

/// Never returns.
async fn take_hints(mut hints: Hints, control: &Arc<Control>, service: &ShuffleService) {
    loop {
        let (hint, control, admin) = (hints.next().await, control.clone(), service.admin());
        if service.has_handed_over() {
            warn!(target: logging::ALWAYS, "ignoring {hint}: another process has taken over");
            continue;
        }
        warn!(target: logging::ALWAYS, "received {hint}");
        let act = move || match hint {
            Hint::Reload => drop(control.answer(Request::Reload)),
            Hint::Upgrade => drop(control.answer(Request::Upgrade)),
            Hint::Report => match admin
                .report(LOGGED_APPLICATIONS)
                .map(|report| output::json(&report))
            {
                Ok(Ok(report)) => warn!(target: logging::ALWAYS, "{report}"),
                _ => warn!("cannot make a report"),
            },
        };
        if let Err(error) = thread::Builder::new().name("signal".into()).spawn(act) {
            warn!(%error, "cannot act on {hint}");
        }
    }
}

const LOGGED_APPLICATIONS: usize = 10;
