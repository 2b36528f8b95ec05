//! Asking the API server for applications' pods. It needs the right to list pods, and no other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use flintwire_protocol::disks::Pod;
use k8s_openapi::api::core::v1;
use kube_client::api::ListParams;
use kube_client::{Api, Client, ResourceExt};

pub(super) struct ApiServer(Api<v1::Pod>);

impl ApiServer {
    /// With `KUBECONFIG` or `~/.kube/config`, or else the pod's service account.
    pub(super) async fn from_environment() -> Result<Self> {
        let client = Client::try_default().await;
        let client =
            client.context("--kubernetes needs a service account's token, or KUBECONFIG")?;
        Ok(Self(Api::all(client)))
    }

    /// Each application's pods, but of one with a live driver only the drivers': executors are many.
    pub(super) async fn pods_of(&self, app_ids: &BTreeSet<String>) -> Result<PodsByApp> {
        let app_ids = app_ids.iter().map(String::as_str);
        let mut app_ids = Vec::from_iter(app_ids.filter(|app_id| is_label_value(app_id)));
        let mut pods = self.list(&app_ids, &format!(",{ROLE}=driver")).await?;
        pods.retain(|_, drivers| drivers.iter().any(|driver| driver.is_live()));
        app_ids.retain(|&app_id| !pods.contains_key(app_id));
        pods.extend(self.list(&app_ids, "").await?);
        Ok(pods)
    }

    async fn list(&self, app_ids: &[&str], more_labels: &str) -> Result<PodsByApp> {
        let mut pods = PodsByApp::new();
        for batch in app_ids.chunks(IDS_PER_REQUEST) {
            // Without a resource version, the answer is never from a cache that lags.
            let labels = format!("{APP} in ({}){more_labels}", batch.join(","));
            let request = ListParams::default().labels(&labels);
            let answer = tokio::time::timeout(TIMEOUT, self.0.list(&request)).await;
            let answer = answer.context("the API server has not answered in time")?;
            for pod in answer.context("cannot list pods")? {
                let label = |key| pod.labels().get(key).map(String::as_str);
                let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
                let of_app = pods.entry(label(APP).unwrap_or_default().into());
                of_app.or_default().push(Pod::new(label(ROLE), phase));
            }
        }
        Ok(pods)
    }
}

type PodsByApp = BTreeMap<String, Vec<Pod>>;

/// No pod can have any other id, and the API server would refuse the whole request for it.
fn is_label_value(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|c| is_alphanumeric(c) || "-_.".contains(c))
}

/// The labels that Spark gives its pods.
const APP: &str = "spark-app-selector";
const ROLE: &str = "spark-role";
/// Keeps a request's URL within the 8 KiB that proxies commonly allow.
const IDS_PER_REQUEST: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(30);
