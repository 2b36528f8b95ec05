//! Prometheus itself, with the files in `deploy/monitoring`. `.ci/packages` installs its programs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use flintwire_tests::Process;
use futures::join;
use serde_json::{Value, json};

use crate::hung::Host;
use crate::support::*;

const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");

/// Reads the first `count` partitions of an executor's first output, in one request.
async fn fetch(host: &Host, app_id: &str, disk: &str, count: i32) -> bool {
    let wanted = (0..count).map(|reduce_id| (MAP.block(reduce_id), 1));
    contents(host.client(app_id).fetch(host.address, disk, wanted))
        .await
        .is_ok()
}

async fn add_executor(host: &Host, app_id: &str, disk: &str, lengths: &[u64]) {
    let [own, registered] = host.layouts(disk, app_id);
    host.client(app_id)
        .register(host.address, disk, &registered)
        .await
        .unwrap();
    write_map(&own, MAP, lengths);
}

#[test]
#[ignore = "needs promtool, and root to mount FUSE"]
fn promtool_finds_no_fault_in_the_metrics() {
    Host::run(&["--state-dir=state"], async |host| {
        add_executor(&host, "a \"quoted\"\nid", "good", &[10]).await;
        assert!(!fetch(&host, "a \"quoted\"\nid", "good", 2).await);
        let page = host.get("/metrics");
        assert!(page.contains("app_failures_total{"));
        fs::write(host.path("page"), page.split_once("\r\n\r\n").unwrap().1).unwrap();
        let mut promtool = Command::new("promtool");
        promtool
            .args(["check", "metrics"])
            .stdin(File::open(host.path("page")).unwrap());
        let output = promtool.output().expect("promtool is on the PATH");
        assert!(output.status.success(), "{output:?}");
    });
}

#[test]
#[ignore = "needs Prometheus, and root to mount FUSE"]
fn prometheus_fires_the_right_alerts_for_a_faulty_node() {
    Host::run(&["--state-dir=bad/state", "--root=missing"], async |host| {
        let prometheus = Prometheus::start(&host);
        add_executor(&host, "greedy", "bad", &[60_000; 5]).await;
        add_executor(&host, "modest", "good", &[100]).await;
        host.until(|| {
            prometheus.has("flintwire_shuffle_app_blocks_total") && prometheus.has("ALERTS")
        })
        .await;
        let firing = || prometheus.firing(&host);
        assert_eq!(Vec::from_iter(firing()), ["ShuffleDiskUnavailable"]);

        host.disk.slow_down(Duration::from_millis(300));
        host.disk.fill();
        assert!(!fetch(&host, "modest", "good", 2).await);
        let expected = [
            "ShuffleApplicationTakesNode greedy",
            "ShuffleDiskNearlyFull bad",
            "ShuffleDiskNearlyFull bad/state",
            "ShuffleDiskSlow bad",
            "ShuffleDiskUnavailable",
        ];
        while !expected.iter().all(|alert| firing().contains(*alert)) {
            let served = join!(
                fetch(&host, "greedy", "bad", 5),
                fetch(&host, "modest", "good", 1)
            );
            assert_eq!(served, (true, true));
        }
        assert_eq!(Vec::from_iter(firing()), expected);
        assert!(
            host.get("/health")
                .contains("bad\" is slow: a read or a write takes")
        );

        let dashboard: Value = DASHBOARD.parse().unwrap();
        let panels = dashboard["panels"].as_array().unwrap().iter();
        for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
            let query = target["expr"].as_str().unwrap().replace("$instance", ".*");
            assert!(
                prometheus.has(&query.replace("$__rate_interval", "5m")),
                "{query}"
            );
        }
    });
}

struct Prometheus {
    url: String,
    _process: Process,
}

impl Prometheus {
    /// The rules are those that are shipped, but none waits before it fires.
    fn start(host: &Host) -> Self {
        let rules = ALERTS
            .lines()
            .filter(|line| !line.trim().starts_with("for:"));
        fs::write(host.path("alerts.yaml"), Vec::from_iter(rules).join("\n")).unwrap();
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yaml"],
            "scrape_configs": [{"job_name": "flintwire-shuffle", "static_configs": [{"targets": [host.http]}]}],
        });
        fs::write(host.path("prometheus.yaml"), config.to_string()).unwrap();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let mut command = Command::new("prometheus");
        command
            .current_dir(host.path(""))
            .arg(format!("--web.listen-address={address}"));
        command.args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=samples",
            "--log.level=warn",
        ]);
        Self {
            url: format!("http://{address}"),
            _process: Process::spawn(&mut command),
        }
    }

    /// Empty while it is starting.
    fn query(&self, query: &str) -> Vec<Value> {
        let mut promtool = Command::new("promtool");
        let output = promtool
            .args(["query", "instant", "--format=json", &self.url, query])
            .output();
        serde_json::from_slice(&output.expect("promtool is on the PATH").stdout).unwrap_or_default()
    }

    fn has(&self, query: &str) -> bool {
        !self.query(query).is_empty()
    }

    /// Each alert with its disk or application. The disk `good` is this machine's, which may be full.
    fn firing(&self, host: &Host) -> BTreeSet<String> {
        let alerts = self.query(r#"ALERTS{disk!~".*/good"}"#);
        let describe = |alert: &Value| {
            let labels =
                ["alertname", "disk", "app_id"].map(|label| alert["metric"][label].as_str());
            let text = Vec::from_iter(labels.into_iter().flatten()).join(" ");
            text.replace(host.path("").to_str().unwrap(), "")
        };
        alerts.iter().map(describe).collect()
    }
}
