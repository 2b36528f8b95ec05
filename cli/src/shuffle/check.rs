//! `shuffle-service --check`.

use anyhow::{Result, ensure};
use flintwire_protocol::Printable;
use flintwire_shuffle::{Finding, ServiceConfig};
use flintwire_tokio::{ConfError, SparkConf};

use super::service::Args;
use crate::{failure, listen, output};

pub(super) async fn run(args: &Args) -> Result<()> {
    listen::allow_more_descriptors();
    let mut errors = Vec::new();
    let conf = args.settings.load_valid(&mut errors);
    let mut check = Check {
        conf,
        findings: errors.iter().map(setting_at_fault).collect(),
    };

    let transport = check.without_faulty_keys(|conf| args.transport_config(conf));
    let roots = check
        .without_faulty_keys(|conf| args.roots(conf))
        .unwrap_or_default();
    let config = check.without_faulty_keys(|conf| args.service_config(conf, roots.clone()));
    let config = config.unwrap_or_else(|| ServiceConfig::new(&args.state_dir, roots));
    let address = check.without_faulty_keys(|conf| args.listen_address(conf));
    let transport = flintwire_tokio::transport(transport.unwrap_or_default());
    let mut findings = check.findings;
    findings.extend(
        config
            .check(&transport, address.unwrap_or(args.listen.or_port(0)))
            .await,
    );
    findings.extend(args.kubernetes.check().await);

    for Finding {
        is_error,
        problem,
        remedy,
        ..
    } in &findings
    {
        let level = if *is_error { "error" } else { "warning" };
        output::line(format_args!(
            "{level}: {}\n  remedy: {remedy}",
            Printable(problem)
        ))?;
    }
    let errors = findings.iter().filter(|finding| finding.is_error).count();
    ensure!(
        errors == 0,
        "the check has found {errors} error{}",
        if errors == 1 { "" } else { "s" }
    );
    output::line("the service can start")
}

struct Check {
    conf: SparkConf,
    findings: Vec<Finding>,
}

impl Check {
    /// Reading stops at the first fault, so this notes each one, takes its key out and reads again.
    /// After a fault in a group of security keys, what is then missing from that group is no news.
    fn without_faulty_keys<T>(&mut self, read: impl Fn(&SparkConf) -> Result<T>) -> Option<T> {
        let mut faulty_groups: Vec<&str> = Vec::new();
        loop {
            let error = match read(&self.conf) {
                Ok(settings) => {
                    let has_changed = faulty_groups
                        .drain(..)
                        .filter(|switch| self.conf.remove(switch))
                        .count()
                        > 0;
                    return if has_changed {
                        read(&self.conf).ok()
                    } else {
                        Some(settings)
                    };
                }
                Err(error) => error,
            };
            let key = error
                .downcast_ref()
                .and_then(ConfError::key)
                .unwrap_or_default();
            let switch = SWITCHES
                .iter()
                .find(|(prefix, _)| key.starts_with(prefix))
                .map(|group| group.1);
            let was_set = self.conf.remove(key);
            let follows_fault = switch.is_some_and(|switch| {
                faulty_groups.contains(&switch) && (!was_set || key == switch)
            });
            if !follows_fault {
                self.findings.push(setting_at_fault(&error));
            }
            faulty_groups.extend(switch);
            if !was_set && !switch.is_some_and(|switch| self.conf.remove(switch)) {
                return None;
            }
        }
    }
}

/// The start of each group's keys, and the key that turns it on.
const SWITCHES: [(&str, &str); 2] = [
    ("spark.ssl.", "spark.ssl.rpc.enabled"),
    ("spark.authenticate.", "spark.authenticate"),
];

fn setting_at_fault(error: &anyhow::Error) -> Finding {
    let remedy = match error.downcast_ref().map(ConfError::key) {
        Some(Some(key)) if key.starts_with("spark.ssl.") => {
            "give a file that the service's user can read, with its type and its password"
        }
        Some(Some(_)) => "correct that key, or remove it to get the default",
        Some(None) => "correct the file, and let the service's user read it",
        None => "change the arguments as it says",
    };
    Finding::error(failure::describe(error), remedy)
}
