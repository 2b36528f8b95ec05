use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use flintwire_protocol::wire::Message;
use rustix::process::{Pid, Signal, kill_process};

use super::process::*;
use crate::support::*;

const BUILT: &str = env!("CARGO_BIN_EXE_flintwire");
const QUICK_DRAIN: &str = "--conf=spark.flintwire.shuffle.drainIdleTime=1s";

/// Stops whichever process has the state directory, since the test is not its parent.
struct Successors(PathBuf);

impl Successors {
    fn pid(&self) -> i64 {
        status(&self.0)["pid"].as_i64().unwrap()
    }
}

impl Drop for Successors {
    fn drop(&mut self) {
        if operate(&self.0, &["status"]).status.success() {
            let _ = kill_process(Pid::from_raw(self.pid() as i32).unwrap(), Signal::KILL);
        }
    }
}

/// Starts the program by the path `dir/flintwire`, as a unit of `Type=notify`.
fn start_installed(dir: &Path, args: &[&str]) -> (Service, Successors, UnixDatagram) {
    symlink(BUILT, dir.join("flintwire")).unwrap();
    let systemd = UnixDatagram::bind(dir.join("notify")).unwrap();
    let setup = format!(
        r#"export NOTIFY_SOCKET={0}/notify; shift; set -- {0}/flintwire "$@""#,
        dir.display()
    );
    let service = Service::start_after(&setup, dir, &dir.join("state"), args);
    assert_eq!(receive(&systemd), "READY=1\n");
    write_outputs(dir, 1, 5);
    service.register("app", &[dir]).unwrap();
    (service, Successors(dir.join("state")), systemd)
}

/// Another process writes it, or a test that forks meanwhile would keep it busy.
fn install_script(program: &Path, script: &str) {
    let write = format!("printf '#!/bin/sh\\n%s\\n' \"$0\" >{}", program.display());
    let written = Command::new("sh").args(["-c", &write, script]).status();
    assert!(written.unwrap().success());
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
}

fn receive(socket: &UnixDatagram) -> String {
    let mut message = [0; 512];
    let len = socket.recv(&mut message).unwrap();
    String::from_utf8_lossy(&message[..len]).into()
}

#[test]
fn upgrades_refuse_no_connection_and_lose_no_registration() {
    let dir = tempfile::tempdir().unwrap();
    let (mut service, successors, systemd) = start_installed(dir.path(), &[QUICK_DRAIN]);
    let is_done = AtomicBool::new(false);
    let registered = thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let mut count = 1;
            while !is_done.load(Relaxed) {
                service
                    .register(&format!("app-{count}"), &[dir.path()])
                    .unwrap();
                service.assert_serves();
                assert_eq!(service.http("GET /ready").0, 200);
                count += 1;
            }
            count
        });
        let upgrades = scope.spawn(|| {
            send_signal(&service.child, Signal::USR2);
            for _ in 0..3 {
                assert_eq!(receive(&systemd), format!("MAINPID={}\n", successors.pid()));
                success(&operate(&successors.0, &["upgrade"]));
            }
        });
        let outcome = upgrades.join();
        is_done.store(true, Relaxed);
        outcome.and(traffic.join()).unwrap()
    });
    assert!(service.child.wait().unwrap().success());
    assert_eq!(service.metric("registered_executors"), registered);

    let state = successors.0.clone();
    drop(successors);
    wait_until(|| apps(&state, &["list"], "").status.success());
    assert_eq!(
        success(&apps(&state, &["list"], "")).lines().count() as u64,
        registered
    );
}

#[test]
fn a_program_that_cannot_start_leaves_the_old_one_serving() {
    let dir = tempfile::tempdir().unwrap();
    let (program, file) = (dir.path().join("flintwire"), dir.path().join("spark.conf"));
    fs::write(&file, "").unwrap();
    let (service, successors, _systemd) =
        start_installed(dir.path(), &["--properties-file", file.to_str().unwrap()]);
    let assert_refused = |cause| {
        assert_failure(&operate(&successors.0, &["upgrade"]), 1, cause);
        assert_eq!(successors.pid(), i64::from(service.child.id()));
        service.assert_serves();
    };
    fs::write(&file, "spark.network.timeout soon").unwrap();
    assert_refused("serves on: invalid spark.network.timeout");
    fs::write(&file, "spark.network.timeout 99s").unwrap();
    fs::remove_file(&program).unwrap();
    assert_refused("cannot run");
    for (script, cause) in [
        ("kill -SEGV $$", "SIGSEGV"),
        (
            r#"case "$*" in *--check) ;; *) exit 1;; esac"#,
            "has exited",
        ),
    ] {
        install_script(&program, script);
        assert_refused(cause);
    }

    fs::remove_file(&program).unwrap();
    symlink(BUILT, &program).unwrap();
    assert!(success(&operate(&successors.0, &["upgrade"])).contains("has taken over"));
    assert!(status(&successors.0).to_string().contains("99s"));
    service.assert_serves();
}

#[test]
#[cfg(target_os = "linux")]
fn a_successor_serves_although_its_output_goes_to_a_full_disk() {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("flintwire");
    let (mut service, successors, _systemd) = start_installed(dir.path(), &[QUICK_DRAIN]);
    fs::remove_file(&program).unwrap();
    let script = format!(r#"case "$*" in *--check) ;; *) exec {BUILT} "$@" >/dev/full;; esac"#);
    install_script(&program, &script);

    success(&operate(&successors.0, &["upgrade"]));
    assert!(service.child.wait().unwrap().success());
    service.assert_serves();
    assert_eq!(service.http("GET /ready").0, 200);
}

#[test]
fn a_container_that_is_replaced_waits_for_its_signal_and_then_for_its_connections() {
    let dir = tempfile::tempdir().unwrap();
    let args = ["--container", QUICK_DRAIN];
    write_outputs(dir.path(), 1, 32 << 20);
    let mut old = Service::start(dir.path(), &[args[0], args[1], "-v"]);
    old.register("app", &[dir.path()]).unwrap();
    assert_failure(
        &operate(&dir.path().join("state"), &["upgrade"]),
        1,
        "start a second one",
    );
    let mut slow = old.request_blocks(1);

    let mut new = Service::start(dir.path(), &args);
    assert_eq!((&new.address, &new.http), (&old.address, &old.http));
    let mut log = BufReader::new(old.child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("handed over")));
    send_signal(&old.child, Signal::TERM);
    assert!(matches!(
        read_message(&mut slow),
        Message::ChunkFetchSuccess { .. }
    ));
    assert!(old.child.wait().unwrap().success());

    // With no connection at all, only the signal ends it.
    let newest = Service::start(dir.path(), &args);
    let mut log = BufReader::new(new.child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("handed over")));
    newest.assert_serves();
    send_signal(&new.child, Signal::HUP);
    assert!(log.any(|line| line.unwrap().contains("another process has taken over")));
    send_signal(&new.child, Signal::TERM);
    assert!(new.child.wait().unwrap().success());
}
