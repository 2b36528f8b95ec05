use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Command, Output};

use super::process::*;
use crate::support::*;

fn service_in(dir: &Path, args: &[&str]) -> Command {
    let mut command = flintwire(&["shuffle-service", "--state-dir=state"]);
    command
        .args(args)
        .current_dir(dir)
        .env_remove("SPARK_LOCAL_DIRS");
    command
}

fn check(dir: &Path, args: &[&str]) -> Output {
    service_in(dir, args).arg("--check").output().unwrap()
}

/// Each must have a remedy.
fn errors(output: &Output) -> Vec<&str> {
    let lines = Vec::from_iter(
        stdout(output)
            .lines()
            .filter(|line| *line != "the service can start"),
    );
    assert!(
        lines
            .chunks(2)
            .all(|pair| pair[1].starts_with("  remedy: ")),
        "{lines:?}"
    );
    lines
        .iter()
        .filter_map(|line| line.strip_prefix("error: "))
        .collect()
}

#[test]
fn every_problem_is_listed_once_with_a_remedy() {
    let (dir, taken) = (
        tempfile::tempdir().unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let key_store = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../protocol/tests/certificates/node.jks"
    );
    let lines = [
        "spark.flintwire.shuffle.retenton 1h",
        "--conf spark.authenticate=true",
        "spark.network.timeout soon",
        "spark.flintwire.shuffle.diskTimeout 5",
        "spark.shuffle.service.index.cache.size much",
        "spark.ssl.rpc.enabled true",
        &format!("spark.ssl.rpc.keyStore {key_store}"),
        "spark.ssl.rpc.keyStorePassword hunter2",
    ];
    fs::write(dir.path().join("conf"), lines.join("\n")).unwrap();
    fs::write(dir.path().join("state"), "").unwrap();
    let listen = format!("--listen={}", taken.local_addr().unwrap());
    let output = check(
        dir.path(),
        &[
            "--properties-file=conf",
            "--root=.",
            "--root=missing",
            &listen,
        ],
    );
    let errors = errors(&output);
    let expected = [
        "line 1",
        "line 2",
        "network.timeout",
        "diskTimeout",
        "cache.size",
        "keyStore",
        "the state directory",
        "in use",
    ];
    for text in expected {
        assert_eq!(
            errors.iter().filter(|error| error.contains(text)).count(),
            1,
            "{text} in {errors:#?}"
        );
    }
    assert_failure(&output, 1, "found 8 errors");
    assert!(
        stdout(&output).contains("warning: cannot use the root")
            && !stdout(&output).contains("hunter2")
    );
}

#[test]
fn a_check_makes_nothing_and_leaves_a_running_service_alone() {
    let dir = tempfile::tempdir().unwrap();
    let (root, state) = (dir.path(), &dir.path().join("state"));
    assert!(
        success(&check(root, &["--root=.", "--listen=0"])).ends_with("the service can start\n")
    );
    assert!(!state.exists());
    assert_eq!(
        errors(&check(root, &["--root=missing", "--listen=0"])),
        ["no root is usable"]
    );

    write_outputs(root, 1, 5);
    let service = Service::start(root, &[]);
    service.register("app", &[root]).unwrap();
    let same = [
        "--root=.",
        "--listen",
        &service.address,
        "--http",
        &service.http,
    ];
    success(&check(root, &same));
    service.assert_serves();
    assert_eq!(service.stop(), "");

    success(&apps(state, &["add", "guarded"], "secret"));
    assert!(errors(&check(root, &["--root=.", "--listen=0"]))[0].contains("added with a secret"));
    fs::write(state.join("executors.redb"), "cut").unwrap();
    assert!(success(&check(root, &["--root=.", "--listen=0"])).contains("is damaged"));
    assert_eq!(fs::read(state.join("executors.redb")).unwrap(), b"cut");
}

#[test]
fn systemd_is_told_why_a_start_has_failed_and_whether_to_try_again() {
    let (dir, taken) = (
        tempfile::tempdir().unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let systemd = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    let listen = format!("--listen={}", taken.local_addr().unwrap());
    for (argument, code, cause) in [
        ("--conf=spark.network.timeout=soon", 78, "network.timeout"),
        (&listen, 1, "in use"),
    ] {
        let mut command = service_in(dir.path(), &["--root=.", argument]);
        assert_failure(
            &command
                .env("NOTIFY_SOCKET", dir.path().join("notify"))
                .output()
                .unwrap(),
            code,
            cause,
        );
        let mut message = [0; 512];
        let len = systemd.recv(&mut message).unwrap();
        let message = str::from_utf8(&message[..len]).unwrap();
        assert!(
            message.starts_with("STATUS=") && message.contains(cause),
            "{message}"
        );
    }
}
