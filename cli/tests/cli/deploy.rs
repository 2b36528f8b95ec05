//! The files in `deploy/` name only flags and metrics that exist.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::process::Stdio;

use crate::support::*;

const UNIT: &str = include_str!("../../../deploy/systemd/flintwire-shuffle.service");
const UNIT_SETTINGS: &str = include_str!("../../../deploy/systemd/flintwire-shuffle.default");
const DAEMON_SET: &str = include_str!("../../../deploy/kubernetes/daemonset.yaml");
const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");

#[test]
fn the_command_lines_of_the_unit_and_the_daemon_set_start_a_healthy_service() {
    let after_args = DAEMON_SET.split_once("args:").unwrap().1;
    let lines = after_args.split_once("readinessProbe:").unwrap().0.lines();
    let container_args = lines.filter_map(|line| line.trim().strip_prefix("- "));
    // deploy/tests/kubernetes.py runs this one, with an API server.
    let container_args = container_args.filter(|&arg| arg != "--kubernetes");
    for args in [unit_args(), container_args.map(Into::into).collect()] {
        for path in ["/health", "/ready"] {
            assert!(page_of(&args, path).ends_with("\r\n\r\nok\n"));
        }
    }
}

#[test]
fn every_metric_of_the_alerts_and_the_dashboard_exists() {
    let page = page_of(&unit_args(), "/metrics");
    // An application's metrics have no sample yet, but are described.
    let names = page.lines().map(|line| line.trim_start_matches("# TYPE "));
    let served = Vec::from_iter(names.filter_map(|line| line.split([' ', '{']).next()));
    for text in [ALERTS, DASHBOARD] {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        let mut named = Vec::from_iter(words.filter(|word| word.starts_with("flintwire_")));
        assert!(!named.is_empty());
        named.retain(|name| !served.contains(name));
        assert!(named.is_empty(), "the service lacks {named:?}");
    }
}

fn unit_args() -> Vec<String> {
    let mut settings = UNIT_SETTINGS.lines();
    let args = settings.find_map(|line| line.strip_prefix("FLINTWIRE_ARGS="));
    let args = format!("{} --root /mnt/disk1", args.unwrap().trim_matches('"'));
    let unit = UNIT.replace("$FLINTWIRE_ARGS", &args);
    let command = unit.lines().find(|line| line.starts_with("ExecStart="));
    let words = command.unwrap().split_whitespace().skip(1);
    words.map(Into::into).collect()
}

/// Runs the service with its paths moved into a temporary directory and its addresses to loopback,
/// and fetches one page.
fn page_of(args: &[String], path: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let mut command = flintwire(&[]);
    for word in args.iter().flat_map(|arg| arg.splitn(2, '=')) {
        if let Some(relative) = word.strip_prefix('/') {
            let moved = dir.path().join(relative.replace('/', "-"));
            match word.ends_with(".conf") {
                true => fs::write(&moved, "").unwrap(),
                false => fs::create_dir(&moved).unwrap(),
            }
            command.arg(moved);
        } else if word.parse::<SocketAddr>().is_ok() || word.parse::<IpAddr>().is_ok() {
            command.arg("127.0.0.1:0");
        } else {
            command.arg(word);
        }
    }
    let mut child = command.stderr(Stdio::inherit()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut lines = lines.map(Result::unwrap);
    let address = lines.find_map(|line| Some(line.split_once("http://")?.1.to_owned()));

    let mut socket = TcpStream::connect(address.unwrap()).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    let mut page = String::new();
    socket.read_to_string(&mut page).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    page
}
