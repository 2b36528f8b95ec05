//! `shuffle-service --kubernetes`: deleting the blocks of applications whose driver pod has ended.

#[cfg_attr(not(feature = "kubernetes"), path = "no_api_server.rs")]
mod api_server;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};
use flintwire_protocol::disks::{Fate, PodLedger};
use flintwire_shuffle::{Admin, Finding, ServiceConfig, ShuffleService};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tracing::warn;

use self::api_server::ApiServer;
use crate::failure;

#[derive(clap::Args)]
#[group(id = "kubernetes_args")]
pub(super) struct Args {
    /// Ask the API server of Kubernetes: delete an application's blocks once its driver pod has
    /// ended, and never while it has a live pod
    #[arg(long)]
    kubernetes: bool,
    /// How often to ask the API server
    #[arg(long, value_name = "TIME", default_value = "15s")]
    #[arg(value_parser = interval, requires = "kubernetes")]
    kubernetes_interval: Duration,
}

impl Args {
    /// Reads the credentials, and sends nothing: a service must start while the API server is down.
    pub(super) async fn pod_watch(&self) -> Result<Option<PodWatch>> {
        if !self.kubernetes {
            return Ok(None);
        }
        Ok(Some(PodWatch {
            api_server: ApiServer::from_environment().await?,
            ledger: Arc::default(),
            interval: self.kubernetes_interval,
        }))
    }

    pub(super) async fn check(&self) -> Option<Finding> {
        let watch = match self.pod_watch().await {
            Ok(watch) => watch?,
            Err(error) => {
                let remedy = "mend that, or leave --kubernetes out";
                return Some(Finding::error(failure::describe(&error), remedy));
            }
        };
        let any_app = BTreeSet::from(["flintwire-check".into()]);
        let error = watch.api_server.pods_of(&any_app).await.err()?;
        let remedy = "let the service reach the API server, and list pods in every namespace";
        Some(Finding::warning(failure::describe(&error), remedy))
    }
}

pub(super) struct PodWatch {
    api_server: ApiServer,
    ledger: Arc<Mutex<PodLedger>>,
    interval: Duration,
}

impl PodWatch {
    /// Holds from the service's first moment, before the API server has answered.
    pub(super) fn restrain_retention(&self, config: ServiceConfig) -> ServiceConfig {
        let ledger = self.ledger.clone();
        config.retention_veto(move |app_id| ledger.lock().fate(app_id).keeps_blocks())
    }

    /// Runs until the service has stopped, or another process has taken over.
    pub(super) async fn run(self, service: Weak<ShuffleService>) {
        let in_charge = || {
            service
                .upgrade()
                .filter(|service| !service.has_handed_over())
        };
        while let Some(admin) = in_charge().map(|service| service.admin()) {
            if let Err(error) = self.poll(admin).await {
                self.ledger.lock().handle_failure();
                let error = failure::describe(&error);
                warn!(%error, "cannot tell which applications have ended, so all blocks are kept");
            }
            tokio::time::sleep(self.interval).await;
        }
    }

    async fn poll(&self, admin: Admin) -> Result<()> {
        let for_listing = admin.clone();
        // With those that have ended: what they have left is kept for as long as their fate is unknown.
        let app_ids = spawn_blocking(move || for_listing.known_applications()).await??;
        let app_ids = BTreeSet::from_iter(app_ids);
        let pods = self.api_server.pods_of(&app_ids).await?;

        let mut live = Vec::new();
        let mut ledger = self.ledger.lock();
        ledger.retain(|app_id| app_ids.contains(app_id));
        for app_id in app_ids {
            let was_ended = ledger.fate(&app_id) == Fate::Ended;
            ledger.handle_pods(&app_id, pods.get(&app_id).map_or(&[], Vec::as_slice));
            match ledger.fate(&app_id) {
                Fate::Live => live.push(app_id),
                // Not awaited: a slow disk must not leave the other applications' fates stale.
                Fate::Ended if !was_ended => {
                    let admin = admin.clone();
                    spawn_blocking(move || end(&admin, &app_id));
                }
                _ => {}
            }
        }
        // So that the retention time counts from when an application last had a pod.
        spawn_blocking(move || admin.keep_applications(live));
        Ok(())
    }
}

fn end(admin: &Admin, app_id: &str) {
    match admin.end_application(app_id, true) {
        Ok(Some(removal)) => {
            let (files, bytes) = (removal.deleted.files, removal.deleted.bytes);
            warn!(target: DELETIONS, ?app_id, files, bytes, "deleted the blocks of an application whose driver pod has ended");
        }
        Ok(None) => {}
        Err(error) => warn!(?app_id, %error, "cannot remove an application that has ended"),
    }
}

fn interval(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(time >= Duration::from_millis(100), "the least is 100ms");
    Ok(time)
}

/// Lines with this target are never summed up or dropped.
const DELETIONS: &str = "flintwire_shuffle::retention";
