//! The lines that the YARN plug-in exchanges with its child.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn an_application_is_confined_and_kept_until_it_is_removed() {
    let dir = tempfile::tempdir().unwrap();
    let mut service = Supervised::start(dir.path(), true, false);
    assert_eq!(service.add("app", "0123"), "ok");
    assert_eq!(service.add("app", "0123"), "ok");
    service.end();

    let mut service = Supervised::start(dir.path(), true, false);
    let [app] = &applications(dir.path())[..] else {
        panic!("there should be one application");
    };
    assert_eq!(app["has_secret"], true);
    assert_eq!(app["confined_to"], json!(["/appcache/app"]));
    for app_id in ["app", "unknown"] {
        assert_eq!(service.ask(json!({"remove": {"app_id": app_id}})), "ok");
    }
    assert!(applications(dir.path()).is_empty());
    service.end();
}

#[test]
fn an_application_that_ended_while_no_child_ran_is_forgotten() {
    let dir = tempfile::tempdir().unwrap();
    let add = |path: &str| {
        let own = dir.path().join(path);
        let app_id = own.file_name().unwrap().to_str();
        json!({"add": {"app_id": app_id, "service_data": "secret", "dirs": [&own]}})
    };
    std::fs::create_dir_all(dir.path().join("disk/idle")).unwrap();
    let mut service = Supervised::start(dir.path(), true, false);
    for path in ["disk/ended", "disk/idle", "disk/starting", "no/unmounted"] {
        assert_eq!(service.ask(add(path)), "ok");
    }
    service.end();

    let service = Supervised::start_with(dir.path(), true, false, &[add("disk/starting")]);
    wait_until(|| applications(dir.path()).len() < 4);
    let apps = applications(dir.path());
    let ids = Vec::from_iter(apps.iter().map(|app| app["app_id"].as_str().unwrap()));
    assert_eq!(ids, ["idle", "starting", "unmounted"]);
    service.end();
}

#[test]
fn an_application_with_recovery_disabled_is_not_stored() {
    let dir = tempfile::tempdir().unwrap();
    let mut service = Supervised::start(dir.path(), true, false);
    for (app_id, disabled) in [("forgotten", true), ("stored", false)] {
        let data = json!({"spark.yarn.shuffle.server.recovery.disabled": disabled, "secret": "s"});
        assert_eq!(service.add(app_id, &data.to_string()), "ok");
    }
    let apps = applications(dir.path());
    assert!(apps.len() == 2 && apps.iter().all(|app| app["has_secret"] == true));
    service.end();
    let apps = applications(dir.path());
    assert!(apps.len() == 1 && apps[0]["app_id"] == "stored");
}

#[test]
fn a_secret_is_needed_and_kept_only_if_the_service_authenticates() {
    let dir = tempfile::tempdir().unwrap();
    let without_secret = ["", "{}", r#"{"secret":""}"#, r#"{"secret":7}"#];
    let mut service = Supervised::start(dir.path(), true, false);
    for data in without_secret {
        assert!(service.add("app", data).contains("has no secret"));
    }
    service.end();

    let mut service = Supervised::start(dir.path(), false, false);
    for data in without_secret.into_iter().chain(["secret"]) {
        assert_eq!(service.add("app", data), "ok");
        assert_eq!(applications(dir.path())[0]["has_secret"], false);
    }
    service.end();
}

#[test]
fn temporary_state_holds_no_secret_and_outlives_the_child_but_not_the_parent() {
    let dir = tempfile::tempdir().unwrap();
    let mut service = Supervised::start(dir.path(), true, true);
    assert_eq!(service.add("app", "hunter2"), "ok");
    send_signal(&service.child, Signal::TERM);
    wait_until(|| service.child.try_wait().unwrap().is_some());

    let store = std::fs::read(dir.path().join("state/executors.redb")).unwrap();
    assert!(!String::from_utf8_lossy(&store).contains("hunter2"));
    assert_eq!(applications(dir.path())[0]["has_secret"], false);

    // The next child has the secret before it listens.
    let running = [add_line("refused", ""), add_line("app", "hunter2")];
    let service = Supervised::start_with(dir.path(), true, true, &running);
    let apps = applications(dir.path());
    assert!(apps.len() == 1 && apps[0]["has_secret"] == true);
    service.end();
    assert!(!dir.path().join("state").exists());
}

#[test]
fn a_line_that_is_not_understood_is_refused_without_being_quoted() {
    let dir = tempfile::tempdir().unwrap();
    let mut service = Supervised::start(dir.path(), true, false);
    let answer = service.ask(json!({"add": "hunter2"}));
    assert!(answer.starts_with("error: ") && !answer.contains("hunter2"));
    assert_eq!(service.add("app", "secret"), "ok");
    service.end();

    let state = &format!("--state-dir={}/state", dir.path().display());
    let args = ["shuffle-service", "--supervised", state];
    assert_failure(&run_with_input(&args, b""), 1, "holds no settings");
    assert_failure(&run_with_input(&args, b"[]\n"), 1, "same release");
}

#[test]
fn the_child_reports_its_metrics_unasked() {
    let dir = tempfile::tempdir().unwrap();
    let mut service = Supervised::start(dir.path(), false, false);
    let report = service.output.next().unwrap().unwrap();
    let samples = Vec::from_iter(report.strip_prefix("metrics ").unwrap().split(' '));
    assert!(samples.contains(&"blocks_total=0"), "{report}");
    assert!(samples.contains(&r#"open_latency_seconds_bucket{le="+Inf"}=0"#));
    service.end();
}

struct Supervised {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Supervised {
    fn start(dir: &Path, authenticates: bool, temporary_state: bool) -> Self {
        Self::start_with(dir, authenticates, temporary_state, &[])
    }

    fn start_with(
        dir: &Path,
        authenticates: bool,
        temporary_state: bool,
        running: &[Value],
    ) -> Self {
        let mut command = flintwire(&["shuffle-service", "--supervised", "--listen=127.0.0.1:0"]);
        command.arg("--root").arg(dir);
        command.arg("--state-dir").arg(dir.join("state"));
        command.args(authenticates.then_some("--per-app-secrets"));
        command.stdin(Stdio::piped()).stderr(Stdio::inherit());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut service = Self { child, output };
        let conf = json!({"spark.authenticate": authenticates.to_string()});
        let greeting =
            json!({"conf": conf, "temporary_state": temporary_state, "running": running});
        assert_eq!(service.ask(greeting), "ok");
        service
    }

    fn add(&mut self, app_id: &str, data: &str) -> String {
        self.ask(add_line(app_id, data))
    }

    fn ask(&mut self, line: Value) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut lines = self.output.by_ref().map(Result::unwrap);
        (lines.find(|line| line == "ok" || line.starts_with("error: "))).unwrap()
    }

    /// Closes the child's input, and expects a clean exit.
    fn end(mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}

fn add_line(app_id: &str, data: &str) -> Value {
    let dirs = [format!("/appcache/{app_id}")];
    json!({"add": {"app_id": app_id, "service_data": data, "dirs": dirs}})
}

fn applications(dir: &Path) -> Vec<Value> {
    let state = &format!("--state-dir={}/state", dir.display());
    let listed = run(&["shuffle-apps", "list", "--json", state]);
    let lines = success(&listed).lines();
    lines.map(|line| line.parse().unwrap()).collect()
}
