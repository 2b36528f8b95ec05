use std::io::{Read, Write};

use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::wire::Message;
use rustix::process::Signal;

use super::process::*;
use crate::support::*;

#[test]
fn silent_connections_make_way_on_both_ports() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path();
    write_outputs(root, 1, 5);
    let service = Service::start_after("ulimit -n 1024", root, &root.join("state"), &[]);
    let silent = [&service.address, &service.http]
        .map(|address| Vec::from_iter((0..300).map(|_| connect(address))));
    service.register("app", &[root]).unwrap();
    service.assert_serves();
    assert_eq!(service.degradation(), "");

    for [oldest, ..] in silent.iter().map(|all| all.first_chunk::<1>().unwrap()) {
        assert_eq!((&*oldest).read(&mut [0]).unwrap(), 0);
    }
    assert!(service.metric("evicted_connections_total") >= 300 - 277);
    assert!(service.metric("evicted_http_connections_total") > 0);
    drop(silent);
    let log = service.stop();
    for cause in ["closing the longest idle", "longest idle HTTP connection"] {
        let line = log.lines().find(|line| line.contains(cause)).expect(cause);
        assert!(line.contains("peer=127.0.0.1:"), "{line}");
    }
}

#[test]
fn open_blocks_and_registrations_keep_to_their_budgets() {
    let dir = tempfile::tempdir().unwrap();
    write_outputs(dir.path(), 1, 5);
    let budgets = [
        "--conf=spark.flintwire.shuffle.maxStreamMemory=256k",
        "--conf=spark.flintwire.shuffle.maxRegistrySize=64k",
    ];
    let service = Service::start(dir.path(), &budgets);
    let _hoarders = [12_000, 8_000].map(|maps| service.open_blocks(maps));
    assert!(service.metric("stream_memory_bytes") <= 256 << 10);
    assert!(service.metric("stream_evictions_total") > 0);

    let greedy = BlockMessage::RegisterExecutor {
        app_id: "greedy".into(),
        exec_id: "7".into(),
        local_dirs: vec![dir.path().display().to_string(); 100],
        sub_dirs_per_local_dir: 1,
        shuffle_manager: "sort".into(),
    };
    let (mut socket, body) = (connect(&service.address), greedy.to_bytes());
    let request = Message::RpcRequest {
        request_id: 1,
        body,
    };
    socket.write_all(&wire([request])).unwrap();
    // Spark would take an error reply as final.
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    assert_eq!(service.metric("registry_limit_bytes"), 64 << 10);

    service.register("app", &[dir.path()]).unwrap();
    service.assert_serves();
}

#[test]
fn requests_that_are_never_finished_make_way_for_one_that_is() {
    let dir = tempfile::tempdir().unwrap();
    let service = Service::start(dir.path(), &[]);
    let body = bytes::Bytes::from(vec![99; 7 << 20]);
    let request = wire([Message::RpcRequest {
        request_id: 1,
        body: body.clone(),
    }]);
    let stalled = [(); 12].map(|()| {
        let mut socket = connect(&service.address);
        socket.write_all(&request[..request.len() - 1]).unwrap();
        socket
    });
    // Nine of them fit in 64 MiB.
    wait_until(|| service.metric("evicted_connections_total") >= 3);
    let refusal = ask(&mut connect(&service.address), body).unwrap_err();
    assert!(refusal.contains("Unknown message type"), "{refusal}");
    drop(stalled);
    assert!(
        service
            .stop()
            .contains("closing the longest stalled peer=127.0.0.1:")
    );
}

#[test]
fn a_flood_of_bad_requests_makes_a_short_log_that_names_the_peer() {
    let dir = tempfile::tempdir().unwrap();
    let service = Service::start(dir.path(), &[]);
    let mut socket = connect(&service.address);
    for _ in 0..5 {
        let path = format!("/{}", "x".repeat(1 << 20));
        service.register("app", &[path.as_ref()]).unwrap_err();
        service
            .register("app", &[path[..4000].as_ref()])
            .unwrap_err();
    }
    for _ in 0..2000 {
        probe(&service);
        ask(&mut socket, vec![99].into()).unwrap_err();
    }
    drop(socket);

    let log = service.stop();
    let is_fit = |line: &str| line.len() < 1500 && line.contains("peer=127.0.0.1:");
    assert!(
        log.lines().count() < 200 && log.lines().all(is_fit),
        "{log}"
    );
    let stands_for = |line: &str| match line.split_once(": left out ") {
        Some((_, rest)) => rest.split(' ').next().unwrap().parse().unwrap(),
        None => 1,
    };
    // A refused directory gets a second line, with the cause that the peer is not told.
    assert_eq!(log.lines().map(stands_for).sum::<u32>(), 4015, "{log}");
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_serving_nor_stopping() {
    let dir = tempfile::tempdir().unwrap();
    write_outputs(dir.path(), 1, 5);
    for is_read_at_last in [false, true] {
        let mut service = Service::start(dir.path(), &["-vv"]);
        let mut socket = connect(&service.address);
        (0..600).for_each(|_| probe(&service));
        while service.metric("log_lines_dropped_total") == 0 {
            (0..500).for_each(|_| drop(ask(&mut socket, vec![99].into())));
        }
        drop(socket);
        service.register("app", &[dir.path()]).unwrap();
        service.assert_serves();
        if is_read_at_last {
            assert!(
                service
                    .stop()
                    .contains("because standard error did not take them")
            );
        } else {
            send_signal(&service.child, Signal::TERM);
            assert!(service.child.wait().unwrap().success());
        }
    }
}

/// Speaks HTTP to the shuffle port, as a scanner does, until the service hangs up.
fn probe(service: &Service) {
    let mut socket = connect(&service.address);
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
}
