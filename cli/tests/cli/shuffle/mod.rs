//! `flintwire shuffle-service` and `flintwire shuffle-apps`.

mod apps;
mod bad_disks;
mod check;
mod floods;
mod operate;
mod process;
mod top;
mod upgrade;

use std::fs;
use std::net::TcpStream;

use flintwire_protocol::wire::Message;
use rustix::process::Signal;

use self::process::*;
use crate::support::*;

#[test]
fn stalled_readers_do_not_starve_another_and_a_signal_drains() {
    const MAPS: i32 = 100;
    const LEN: u64 = 256 << 10;
    let dir = tempfile::tempdir().unwrap();
    let (root, state) = (dir.path(), &dir.path().join("state"));
    write_outputs(root, MAPS, LEN);
    let mut service = Service::start_after("ulimit -n 128", root, state, &[]);
    service.register("app", &[root]).unwrap();
    assert_eq!(service.http("GET /health"), (200, "ok\n".into()));
    assert_eq!(service.http("POST /health").0, 405);
    assert_eq!(service.http("GET /").0, 404);
    assert_eq!(service.metric("registered_executors"), 1);

    let stalled: Vec<_> = (0..12).map(|_| service.request_blocks(MAPS)).collect();
    let read = |socket: &mut TcpStream, count| {
        for _ in 0..count {
            let chunk = read_message(socket);
            assert!(
                matches!(chunk, Message::ChunkFetchSuccess { body, .. } if body.len() as u64 == LEN)
            );
        }
    };
    let mut reader = service.request_blocks(MAPS);
    read(&mut reader, MAPS / 2);
    drop(stalled);

    send_signal(&service.child, Signal::TERM);
    read(&mut reader, MAPS / 2);
    assert!(service.child.wait().unwrap().success());
}

#[test]
fn a_service_that_cannot_start_says_why() {
    let dir = tempfile::tempdir().unwrap();
    let start = |args: &[&str]| {
        let mut command = flintwire(&["shuffle-service", "--listen=0", "--state-dir=."]);
        command
            .args(args)
            .current_dir(&dir)
            .env_remove("SPARK_LOCAL_DIRS")
            .output()
            .unwrap()
    };
    assert_failure(&start(&[]), 1, "give --root");
    fs::write(dir.path().join("file"), "").unwrap();
    let only_a_file = start(&["--conf=spark.local.dir=file"]);
    assert_failure(&only_a_file, 1, "/file\": Not a directory");
    let bad_size = "--conf=spark.shuffle.service.index.cache.size=much";
    assert_failure(&start(&["--root=.", bad_size]), 1, "index.cache.size");
    let unauthenticated = start(&["--root=.", "--per-app-secrets"]);
    assert_failure(&unauthenticated, 1, "needs spark.authenticate=true");
}
