use std::io::Write;

use flintwire_protocol::wire::Message;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

#[test]
fn each_workload_reports_figures_that_agree() {
    let server = Listener::start(&["bench", "serve"]);
    let address = format!("spark://{}", server.address);
    for (workload, size, bytes) in [
        ("rpc", "0", 0),
        ("rpc", "64", 64),
        ("rpc", "1m", 1 << 20),
        ("chunks", "0", 0),
        ("chunks", "4k", 4 << 10),
        ("chunks", "1m", 1 << 20),
        ("stream", "0", 0),
        ("stream", "65m", 65 << 20),
    ] {
        let load = ["--size", size, "--in-flight", "3", "--seconds", "0.05"];
        let output = run(&[&["bench", workload, &address, "--json"][..], &load].concat());
        let report: Value = serde_json::from_str(success(&output)).unwrap();
        let figure = |key: &str| report[key].as_f64().unwrap();
        let is_near = |a: f64, b: f64| (a - b).abs() <= b * 1e-9;

        assert_eq!(report["workload"], workload);
        assert_eq!((figure("size"), figure("in_flight")), (bytes.into(), 3.0));
        assert!(figure("requests") >= 1.0 && figure("seconds") >= 0.05);
        assert_eq!(figure("bytes"), figure("requests") * figure("size"));
        assert!(is_near(
            figure("per_second") * figure("seconds"),
            figure("requests")
        ));
        assert!(is_near(
            figure("bytes_per_second") * figure("seconds"),
            figure("bytes")
        ));
        assert!(
            ["p50_us", "p90_us", "p99_us", "max_us"]
                .map(figure)
                .is_sorted()
        );
    }
    server.signal(Signal::TERM);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn with_no_address_it_starts_its_own_server() {
    let output = run(&["bench", "rpc", "--seconds", "0.05", "--warm-up", "0"]);
    let lines = success(&output).lines();
    let labels = Vec::from_iter(lines.filter_map(|line| line.split(' ').next()));
    assert_eq!(labels, ["rpc:", "per_second", "throughput", "latency"]);
    assert_eq!(output.stderr, b"");
}

#[test]
fn a_wrong_answer_fails_the_run() {
    for (workload, cause) in [("rpc", "not an echo"), ("chunks", "data is not that of")] {
        let (listener, address) = scripted_server();
        let args = [
            "bench",
            workload,
            &address,
            "--size",
            "2",
            "--in-flight",
            "1",
        ];
        let child = flintwire(&args).spawn().unwrap();
        let (mut socket, _) = listener.accept().unwrap();
        let body = "no".into();
        let answer = match read_message(&mut socket) {
            Message::RpcRequest { request_id, .. } => Message::RpcResponse { request_id, body },
            Message::ChunkFetchRequest { chunk } => Message::ChunkFetchSuccess { chunk, body },
            other => panic!("{other:?}"),
        };
        socket.write_all(&wire([answer])).unwrap();
        assert_failure(&child.wait_with_output().unwrap(), 1, cause);
    }
}

#[test]
fn a_signal_ends_the_run() {
    let (listener, address) = scripted_server();
    let child = flintwire(&["bench", "rpc", &address]).spawn().unwrap();
    let _connection = listener.accept().unwrap();
    send_signal(&child, Signal::INT);
    assert_failure(&child.wait_with_output().unwrap(), 130, "interrupted");
}

#[test]
fn a_load_that_makes_no_sense_is_refused() {
    for (flag, code, cause) in [
        ("--in-flight=0", 2, "--in-flight"),
        ("--size=1.5m", 2, "is not a size"),
        ("--size=2g", 1, "--size exceeds the limit"),
        ("--seconds=0", 1, "--seconds"),
        ("--seconds=-1", 2, "number of seconds"),
        ("--warm-up=nan", 2, "number of seconds"),
    ] {
        assert_failure(&run(&["bench", "rpc", flag]), code, cause);
    }
}
