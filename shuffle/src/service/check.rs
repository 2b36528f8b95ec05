//! Tries what a start would, without making, locking or changing anything.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{self, Path};

use flintwire_protocol::disks::JobKind;
use flintwire_runtime::Transport;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::process::{Resource, getrlimit};

use super::limits::Descriptors;
use super::{MAX_WAIT_FOR_DISK, look_at_roots};
use crate::disks::{Disk, Disks};
use crate::registry::{Registry, is_disk_fault};
use crate::{Admin, ServiceConfig, ServiceError};

/// Something that [`ServiceConfig::check`] has found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Whether it keeps a service from starting or from serving. If not, the service would be degraded.
    pub is_error: bool,
    /// What is wrong.
    pub problem: String,
    /// What to do.
    pub remedy: String,
}

impl Finding {
    /// One that keeps a service from starting or from serving.
    pub fn error(problem: impl ToString, remedy: impl ToString) -> Self {
        Self {
            is_error: true,
            problem: problem.to_string(),
            remedy: remedy.to_string(),
        }
    }

    /// One with which a service would be degraded.
    pub fn warning(problem: impl ToString, remedy: impl ToString) -> Self {
        Self {
            is_error: false,
            ..Self::error(problem, remedy)
        }
    }
}

impl ServiceConfig {
    /// All that is wrong with the roots, the state directory, the store and the ports, for this
    /// process's user. A service that runs on the state directory is not disturbed, and its ports
    /// count as free.
    pub async fn check(&self, transport: &Transport, address: impl ToString) -> Vec<Finding> {
        let (address, mut findings) = (address.to_string(), Vec::new());
        let disks = match look_at_roots(transport, self).await {
            Ok(disks) => disks,
            Err(error) => return vec![Finding::error(error, "give each root as an absolute path")],
        };
        findings.extend(check_roots(transport, &disks).await);

        let (state_dir, per_app_secrets) = (self.state_dir.clone(), self.rules.per_app_secrets);
        let check = move || check_state(&state_dir, per_app_secrets);
        let (of_state, ports) = on_disk(transport, &disks.state, check)
            .await
            .unwrap_or_else(|| {
                let problem = format!(
                    "the state directory {:?}, or its service, is not answering",
                    self.state_dir
                );
                (
                    vec![Finding::error(
                        problem,
                        "repair its disk, or restart the service",
                    )],
                    Vec::new(),
                )
            });
        findings.extend(of_state);

        if let Err(error) = transport.check_server_security() {
            findings.push(Finding::error(
                error,
                "give the service a key store, or a key and a certificate",
            ));
        }
        let plain = transport.with_config(transport.config().clone().security(Default::default()));
        let mut held = Vec::new();
        for address in [&address].into_iter().chain(&self.extra_address) {
            let is_own = |own: &SocketAddr| address.ends_with(&format!(":{}", own.port()));
            match plain.bind(address).await {
                Ok(listener) => held.push(listener),
                Err(error) if error.kind() == ErrorKind::AddrInUse && ports.iter().any(is_own) => {}
                Err(error) => findings.push(cannot_listen(address, &error)),
            }
        }
        findings.extend(check_descriptors());
        findings
    }
}

async fn check_roots(transport: &Transport, disks: &Disks) -> Vec<Finding> {
    let (roots, mut findings, mut usable) = (&disks.roots, Vec::new(), 0);
    for index in 0..roots.len() {
        let (root, disk) = (roots.given(index).to_owned(), disks.at(roots.given(index)));
        if let Some(fault) = roots.fault(index) {
            let remedy = "mount or make the directory and let the service's user enter it, or leave the root out";
            findings.push(Finding::warning(fault, remedy));
            continue;
        }
        usable += 1;
        let name = format!("{root:?}");
        if let Some(Err(error)) = on_disk(transport, &disk, move || may_write(&root)).await {
            findings.push(Finding::warning(
                format_args!("cannot write to the root {name}: {error}"),
                "to merge or delete blocks, the service's user must be able to write to the executors' directories",
            ));
        }
        let report = disk.report();
        if let Some((free, size)) = report
            .free_bytes
            .zip(report.size_bytes)
            .filter(|(free, size)| *free < size / 20)
        {
            let problem = format!("the root {name} has only {free} of {size} bytes free");
            findings.push(Finding::warning(
                problem,
                "free some space, or executors will fail to write there",
            ));
        }
    }
    if usable == 0 && roots.len() > 0 {
        findings.push(Finding::error(
            "no root is usable",
            "make at least one of them usable",
        ));
    }
    findings
}

/// Also gives the addresses of the service that runs there, if one does. Blocks.
fn check_state(state_dir: &Path, per_app_secrets: bool) -> (Vec<Finding>, Vec<SocketAddr>) {
    let absolute = path::absolute(state_dir).unwrap_or_else(|_| state_dir.into());
    let existing = absolute
        .ancestors()
        .find(|dir| dir.symlink_metadata().is_ok());
    let mut findings = Vec::new();
    if let Err(error) = may_write(existing.unwrap_or(state_dir)) {
        let error = ServiceError::io("write to the state directory", state_dir)(error);
        findings.push(match is_disk_fault(&error) {
            true => Finding::warning(
                error,
                "repair its disk, or a restart will lose registrations",
            ),
            false => Finding::error(
                error,
                "make it a directory that belongs to the service's user",
            ),
        });
    }
    // A store that is being written could pass for a damaged one, so its service is asked.
    let admin = Admin::new(state_dir);
    let (ports, with_secret) = match admin.report(0) {
        Ok(report) => {
            let apps = admin.describe_applications(false);
            let with_secret =
                apps.map(|apps| Some(apps.into_iter().find(|app| app.has_secret)?.app_id.into()));
            (
                [report.address]
                    .into_iter()
                    .chain(report.extra_address)
                    .collect(),
                with_secret,
            )
        }
        Err(_) if !state_dir.is_dir() => (Vec::new(), Ok(None)),
        Err(_) => (Vec::new(), Registry::find_stored_secret(state_dir)),
    };
    findings.extend(match with_secret {
        Ok(Some(app_id)) if !per_app_secrets => Some(Finding::error(
            format_args!("application {app_id:?} was added with a secret, which this service would not ask for"),
            "use --per-app-secrets, or run `flintwire shuffle-apps add --no-secret` or `remove` for each such application",
        )),
        Ok(_) => None,
        Err(ServiceError::Damaged { path, reason }) => Some(Finding::warning(
            format_args!("the store {path:?} is damaged ({reason})"),
            "restore it, or the service will set it aside and start with no executors registered",
        )),
        Err(error @ ServiceError::UnknownFormat { .. }) => Some(Finding::error(error, "run that release, or move the file away")),
        Err(error) if is_disk_fault(&error) => Some(Finding::warning(error, "repair its disk")),
        Err(error) => Some(Finding::error(error, "give the store to the service's user")),
    });
    (findings, ports)
}

fn cannot_listen(address: &str, error: &io::Error) -> Finding {
    let remedy = match error.kind() {
        ErrorKind::AddrInUse => {
            "stop the program that has the port, which may be Spark's own service, or choose another"
        }
        ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "give an address of this host, or 0.0.0.0",
    };
    Finding::error(format_args!("cannot listen on {address}: {error}"), remedy)
}

fn check_descriptors() -> Option<Finding> {
    const FEW_CONNECTIONS: usize = 1000;
    let limit = getrlimit(Resource::Nofile).current?;
    let connections = Descriptors::of(limit).connections;
    (connections < FEW_CONNECTIONS).then(|| {
        let problem =
            format!("the limit of {limit} open files allows only {connections} connections");
        Finding::warning(
            problem,
            "raise it to 65536, with LimitNOFILE or `ulimit -n`",
        )
    })
}

/// The trailing `.` makes a plain file an error.
fn may_write(dir: &Path) -> io::Result<()> {
    Ok(accessat(
        CWD,
        dir.join("."),
        Access::WRITE_OK | Access::EXEC_OK,
        AtFlags::EACCESS,
    )?)
}

/// `None` if the disk does not answer in time.
async fn on_disk<T: Send + 'static>(
    transport: &Transport,
    disk: &std::sync::Arc<Disk>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let job = disk.own_queue().run(JobKind::Check, work);
    transport.timeout(MAX_WAIT_FOR_DISK, job).await?.ok()
}
