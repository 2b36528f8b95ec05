//! `status`, `log-level`, `reload`, the restrictions, and the signals.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};

use flintwire_protocol::blocks::BlockMessage;
use rustix::process::Signal;

use super::process::*;
use crate::support::*;

fn has_row(text: &str, cells: &[&str]) -> bool {
    let cells_of = |line: &'_ str| {
        Vec::from_iter(
            line.split("  ")
                .map(|cell| cell.trim().to_owned())
                .filter(|cell| !cell.is_empty()),
        )
    };
    text.lines().any(|line| {
        cells_of(line).starts_with(&cells.iter().map(ToString::to_string).collect::<Vec<_>>())
    })
}

#[test]
fn status_shows_each_setting_with_its_origin_and_no_secret() {
    let dir = tempfile::tempdir().unwrap();
    let (file, state) = (dir.path().join("spark.conf"), &dir.path().join("state"));
    assert_failure(
        &operate(state, &["status"]),
        1,
        "no shuffle service is running",
    );
    let lines = [
        "spark.authenticate true",
        "spark.authenticate.secret hunter2",
        "spark.flintwire.shuffle.retention 1h",
        "spark.flintwire.shuffle.maxStreamMemory 1m",
        "spark.jdbc.url mysql://me:hunter2@db",
    ];
    fs::write(&file, lines.join("\r\n")).unwrap();
    let file = file.to_str().unwrap();
    let _service = Service::start(
        dir.path(),
        &[
            "--properties-file",
            file,
            "--conf=spark.flintwire.shuffle.retention=2h",
        ],
    );

    let shown = operate(state, &["status"]);
    let shown = success(&shown);
    assert!(shown.starts_with(concat!(
        "flintwire ",
        env!("CARGO_PKG_VERSION"),
        ", commit ",
        env!("FLINTWIRE_COMMIT")
    )));
    for row in [
        &["spark.authenticate.secret", "(redacted)", file][..],
        &["spark.flintwire.shuffle.retention", "2h", "--conf"],
        &["spark.flintwire.shuffle.diskTimeout", "20s", "default"],
        &["spark.flintwire.shuffle.maxStreamMemory", "0 B", "1.00 MiB"],
        &[dir.path().to_str().unwrap(), "ok"],
    ] {
        assert!(has_row(shown, row), "{row:?} in {shown}");
    }
    assert!(!format!("{shown}{}", status(state)).contains("hunter2"));
}

#[test]
fn one_application_s_failures_do_not_hide_another_s() {
    let dir = tempfile::tempdir().unwrap();
    let service = Service::start(dir.path(), &[]);
    let apps = ["noisy"; 30]
        .into_iter()
        .chain(["quiet\x1b[2J"])
        .chain(["noisy"; 30]);
    service.register("quiet\x1b[2J", &[dir.path()]).unwrap();
    for app_id in apps {
        let request = BlockMessage::GetLocalDirsForExecutors {
            app_id: app_id.into(),
            exec_ids: vec!["9".into()],
        };
        ask(&mut connect(&service.address), request.to_bytes()).unwrap_err();
    }
    let shown = operate(&dir.path().join("state"), &["status"]);
    let shown = success(&shown);
    assert!(
        has_row(shown, &["noisy", "not_registered", "60"]),
        "{shown}"
    );
    assert!(
        has_row(shown, &["quiet\\u{1b}[2J", "not_registered", "1"]),
        "{shown}"
    );
    let log = service.stop();
    assert!(
        log.contains("app_id=\"quiet") && log.contains("similar lines"),
        "{log}"
    );
}

#[test]
fn the_log_level_changes_while_the_service_runs() {
    let dir = tempfile::tempdir().unwrap();
    let (service, state) = (Service::start(dir.path(), &[]), &dir.path().join("state"));
    service.register("before", &[dir.path()]).unwrap();
    assert_failure(
        &operate(state, &["log-level", "verbose"]),
        1,
        "is no log level",
    );
    assert_eq!(
        success(&operate(state, &["log-level"])),
        "the log level is warn\n"
    );
    assert_eq!(
        success(&operate(state, &["log-level", " INFO"])),
        "the log level is now info\n"
    );
    service.register("during", &[dir.path()]).unwrap();
    assert_eq!(
        success(&operate(state, &["log-level", "default"])),
        "the log level is now warn\n"
    );
    service.register("after", &[dir.path()]).unwrap();
    let log = service.stop();
    assert_eq!(
        ["before", "during", "after"].map(|app| log.contains(app)),
        [false, true, false],
        "{log}"
    );
}

#[test]
fn an_application_is_throttled_blocked_and_let_go() {
    let dir = tempfile::tempdir().unwrap();
    let (service, state) = (Service::start(dir.path(), &[]), &dir.path().join("state"));
    write_outputs(dir.path(), 1, 5);
    service.register("app", &[dir.path()]).unwrap();
    assert_failure(
        &apps(state, &["throttle", "app", "50"], ""),
        2,
        "give a unit",
    );
    assert_failure(&apps(state, &["throttle", "app", "0m"], ""), 2, "block it");
    assert_failure(
        &apps(state, &["block", "ap"], ""),
        1,
        "no application \"ap\"",
    );
    for rate in ["50m", "50 MiB/s"] {
        assert_eq!(
            success(&apps(state, &["throttle", "app", rate], "")),
            "app is now throttled to 50.00 MiB/s\n"
        );
    }
    service.assert_serves();
    assert_eq!(
        success(&apps(state, &["block", "app"], "")),
        "app is now blocked\n"
    );
    assert!(has_row(
        success(&operate(state, &["status"])),
        &["app", "blocked"]
    ));
    assert!(format!("{:?}", read_message(&mut service.request_blocks(1))).contains("has blocked"));
    success(&apps(state, &["lift", "app"], ""));
    service.assert_serves();
}

#[test]
fn sighup_reloads_what_it_can_and_no_signal_kills_in_silence() {
    let dir = tempfile::tempdir().unwrap();
    let (file, state) = (dir.path().join("spark.conf"), &dir.path().join("state"));
    fs::write(&file, "spark.flintwire.shuffle.maxStreamMemory 1m").unwrap();
    let mut service = Service::start(dir.path(), &["--properties-file", file.to_str().unwrap()]);
    let mut log = BufReader::new(service.child.stderr.take().unwrap()).lines();
    let mut await_line = |text: &str| assert!(log.any(|line| line.unwrap().contains(text)));
    write_outputs(&dir.path().join("own"), 1, 5);
    service.register("app", &[&dir.path().join("own")]).unwrap();

    fs::write(
        &file,
        "spark.flintwire.shuffle.retention 1ms\nspark.network.timeout soon",
    )
    .unwrap();
    send_signal(&service.child, Signal::HUP);
    await_line("nothing was reloaded: invalid spark.network.timeout");
    send_signal(&service.child, Signal::USR1);
    await_line(r#""app_id":"app""#);
    service.assert_serves();

    fs::write(
        &file,
        "spark.flintwire.shuffle.retention 100ms\nspark.network.timeout 9s\nspark.app.name x",
    )
    .unwrap();
    send_signal(&service.child, Signal::HUP);
    await_line("reloaded spark.flintwire.shuffle.retention: it is now 100ms");
    wait_until(|| service.metric("expired_applications_total") == 1);
    let again = operate(state, &["reload"]);
    assert_eq!(
        success(&again),
        "cannot reload spark.network.timeout: `flintwire upgrade` or a restart applies the change\n"
    );
    let shown = operate(state, &["status"]);
    for row in [
        &["spark.flintwire.shuffle.retention", "100ms"][..],
        &["spark.network.timeout", "120s", "default"],
        &[
            "spark.flintwire.shuffle.maxStreamMemory",
            "0 B",
            "64.00 MiB",
        ],
    ] {
        assert!(has_row(success(&shown), row), "{row:?}");
    }
}

#[test]
fn metrics_come_in_the_format_that_is_asked_for() {
    let dir = tempfile::tempdir().unwrap();
    let service = Service::start(dir.path(), &[]);
    service.register("a\"b\\\n\x1b", &[dir.path()]).unwrap();
    for (accept, is_open_metrics) in [
        ("*/*", false),
        (
            "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1",
            true,
        ),
        ("application/openmetrics-text; q=0.3, text/plain", false),
    ] {
        let (mut socket, mut page) = (connect(&service.http), String::new());
        write!(
            socket,
            "GET /metrics HTTP/1.1\r\nHost: test\r\nAccept: {accept}\r\n\r\n"
        )
        .unwrap();
        socket.read_to_string(&mut page).unwrap();
        assert_eq!(
            page.contains("content-type: application/openmetrics-text"),
            is_open_metrics
        );
        assert_eq!(page.ends_with("# EOF\n"), is_open_metrics);
        let mut counters = page.lines().filter(|line| line.ends_with(" counter"));
        assert!(
            counters.all(|line| line.ends_with("_total counter") != is_open_metrics),
            "{page}"
        );
        assert!(
            page.contains(r#"app_blocks_total{app_id="a\"b\\\\\\n\\u{1b}"} 0"#),
            "{page}"
        );
    }
}
