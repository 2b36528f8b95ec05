//! `flintwire status`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use flintwire_protocol::Printable;
use flintwire_shuffle::{FailureReport, LimitReport, ServiceReport};
use serde::Serialize;

use super::control::{Description, Request};
use super::{State, operate, table};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    state: State,
    /// Print one JSON object, which also has all that `top --json` has
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    program: Description,
    #[serde(flatten)]
    service: ServiceReport,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let status = Status {
        service: args.state.admin().report(usize::MAX)?,
        program: operate::ask(&args.state, &Request::Describe)?,
    };
    match args.json {
        true => output::line(output::json(&status)?),
        false => output::line(
            sections(&status)
                .map(|lines| lines.join("\n"))
                .collect::<Vec<_>>()
                .join("\n\n"),
        ),
    }
}

/// Tables without rows are left out.
fn sections(Status { program, service }: &Status) -> impl Iterator<Item = Vec<String>> {
    let (version, commit, pid) = (&program.version, &program.commit, service.pid);
    let mut head = vec![
        format!(
            "flintwire {version}, commit {commit}, process {pid}, up {}",
            table::uptime(service.uptime_seconds)
        ),
        format!("listening on {}", service.address),
    ];
    head.extend(
        service
            .extra_address
            .map(|address| format!("health and metrics on http://{address}")),
    );
    head.push(format!("log level {}", program.log_level));
    head.push(format!("applications: {}", service.application_count));
    head.extend(
        service
            .faults
            .iter()
            .map(|fault| format!("fault: {}", Printable(fault))),
    );

    let settings =
        (program.settings.iter()).map(|it| [it.key.clone(), it.value.clone(), it.origin.clone()]);
    let roots = (service.roots.iter()).map(|root| {
        [
            root.path.display().to_string(),
            root.fault.clone().unwrap_or("ok".into()),
        ]
    });
    let restrictions = (service.applications.iter())
        .filter_map(|app| Some([app.app_id.clone(), table::restriction(app.restriction?)]));
    let of_known = (service.applications.iter())
        .flat_map(|app| app.failures.iter().map(|kind| (&app.app_id, kind)));
    let mut failures = Vec::from_iter(
        of_known.chain(service.unknown_applications.iter().map(|(id, it)| (id, it))),
    );
    failures.sort_by_key(|&(app_id, kind)| (app_id, u64::MAX - kind.latest_at));
    let sections = [
        head,
        table::lines(["SETTING", "VALUE", "FROM"], settings),
        table::lines(["ROOT", "STATE"], roots),
        table::lines(["LIMIT", ">USED", ">OF"], service.limits.iter().map(limit)),
        table::lines(["APPLICATION", "RESTRICTION"], restrictions),
        table::lines(
            ["APPLICATION", "REASON", ">FAILURES", "LATEST AT", "LATEST"],
            failures.into_iter().map(failure),
        ),
    ];
    sections.into_iter().filter(|lines| lines.len() > 1)
}

fn limit(limit: &LimitReport) -> [String; 3] {
    let show = |figure: u64| match limit.is_bytes {
        true => table::bytes(figure),
        false => figure.to_string(),
    };
    [limit.setting.clone(), show(limit.used), show(limit.limit)]
}

fn failure((app_id, kind): (&String, &FailureReport)) -> [String; 5] {
    let time =
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(kind.latest_at));
    [
        app_id.clone(),
        kind.reason.clone(),
        kind.count.to_string(),
        time.to_string(),
        kind.latest.clone(),
    ]
}
