use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

#[test]
fn a_bad_value_names_its_key_in_every_network_command() {
    for command in [
        &["serve", "."][..],
        &["get", "spark://127.0.0.1:0/files/a"],
        &["bench", "serve"],
        &["bench", "rpc"],
    ] {
        let output = run(&[command, &["--conf", "spark.network.timeout=soon"]].concat());
        assert_failure(
            &output,
            1,
            r#"invalid spark.network.timeout: "soon" is not a time"#,
        );
    }
}

#[test]
fn a_file_takes_effect_and_a_flag_wins_over_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}# Défauts\r\nspark.master  local[*]\r\nspark.network.timeout\t50ms \r\n";
    fs::write(&file, text).unwrap();
    let (_silent, address) = scripted_server();
    let uri = format!("spark://{address}/files/a");
    let get = [
        "get",
        &uri,
        "--properties-file",
        file.path().to_str().unwrap(),
    ];

    assert_failure(&run(&get), 1, "50ms");
    let flag = ["--conf", "spark.network.timeout=70ms"];
    assert_failure(&run(&[&get[..], &flag].concat()), 1, "70ms");
}

#[test]
fn a_malformed_flag_is_not_repeated_and_a_missing_file_is_named() {
    let output = run(&["serve", ".", "--conf", "spark.authenticate.secret hunter2"]);
    assert_failure(&output, 1, "flintwire: --conf takes KEY=VALUE\n");
    let output = run(&["serve", ".", "--properties-file", "absent.conf"]);
    assert_failure(&output, 1, "cannot read absent.conf");
}

#[test]
fn an_unknown_key_of_ours_stops_every_command_that_takes_settings() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path().to_str().unwrap();
    let (_silent, address) = scripted_server();
    let (file, endpoint) = (
        format!("spark://{address}/files/a"),
        format!("spark://e@{address}"),
    );
    for command in [
        &["serve", dir][..],
        &["get", &file],
        &["fetch", &address, "a", "1", "shuffle_0_0_0"],
        &["ping", &address],
        &["ask", &endpoint, "hello"],
        &["bench", "serve"],
        &["bench", "rpc"],
        &[
            "shuffle-service",
            "--listen=0",
            "--root",
            dir,
            "--state-dir",
            dir,
        ],
    ] {
        let slip = "--conf=spark.flintwire.shuffle.retention.dry-run=true";
        let cause = "invalid spark.flintwire.shuffle.retention.dry-run: there is no such key; \
            did you mean spark.flintwire.shuffle.retention.dryRun?";
        assert_failure(&run(&[command, &[slip]].concat()), 1, cause);
    }
}

#[test]
fn the_service_is_stopped_by_an_ambiguous_value_but_not_by_a_key_that_it_ignores() {
    let (root, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (root, state) = (
        root.path().to_str().unwrap(),
        state.path().to_str().unwrap(),
    );
    let service = [
        "shuffle-service",
        "--listen=0",
        "--root",
        root,
        "--state-dir",
        state,
    ];
    for (setting, cause) in [
        ("retention=2", "could mean seconds, hours or days"),
        ("sweepInterval=5", "could mean seconds, hours or days"),
        ("sweepInterval=0", "could mean never"),
        ("maxRegistrySize=64", "could mean bytes, KiB or MiB"),
        ("merge.maxBufferSize=0", "could mean no room or no limit"),
        ("merge.maxOpenPartitions=0", "at least 1"),
    ] {
        let setting = format!("--conf=spark.flintwire.shuffle.{setting}");
        assert_failure(&run(&[&service[..], &[&setting]].concat()), 1, cause);
    }
    let ignored = [
        "--conf=spark.rpc.message.maxSize=2048",
        "--conf=spark.flintwire.maxPendingRequests=0",
        "--conf=spark.shuffle.service.db.enabled=maybe",
        "--conf=spark.shuffle.service.db.backend=any",
        "--conf=spark.shuffle.push.server.mergedIndexCacheSize=lots",
        "--conf=spark.shuffle.maxChunksBeingTransferred=lots",
        "--conf=spark.shuffle.io.lazyFD=maybe",
        "--conf=spark.flintwire.yarn.program=/opt/flintwire",
    ];
    let service = Listener::start(&[&service[..], &ignored].concat());
    success(&run(&["ping", &service.address]));
}

#[test]
fn listen_takes_the_port_from_the_settings_and_warns_if_it_has_another() {
    let (root, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (_taken, address) = scripted_server();
    let port = address.rsplit_once(':').unwrap().1;
    let setting = format!("--conf=spark.shuffle.service.port={port}");
    let service = |listen| {
        let mut command = flintwire(&["shuffle-service", "--listen", listen, &setting]);
        command.arg("--root").arg(root.path());
        command.arg("--state-dir").arg(state.path());
        command
    };
    assert_failure(&service("127.0.0.1").output().unwrap(), 1, &address);

    let mut child = service("127.0.0.1:0").spawn().unwrap();
    let warning = BufReader::new(child.stderr.take().unwrap()).lines().next();
    child.kill().and_then(|()| child.wait()).unwrap();
    let expected = format!("connect to spark.shuffle.service.port, {port};");
    assert!(warning.unwrap().unwrap().contains(&expected));
}

#[test]
fn a_server_that_was_meant_to_be_secured_does_not_start_open() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("spark.conf");
    let serve = [
        "serve",
        dir.path().to_str().unwrap(),
        "--properties-file",
        file.to_str().unwrap(),
    ];
    for (text, cause) in [
        (
            "spark.authenticate.secret x",
            "set spark.authenticate=false",
        ),
        (
            "\n--conf spark.authenticate=true",
            "spark.conf, line 2: Spark would ignore",
        ),
    ] {
        fs::write(&file, text).unwrap();
        assert_failure(&run(&serve), 1, cause);
    }
    fs::write(&file, "").unwrap();
    let secret = OsStr::from_bytes(b"not UTF-8: \xff");
    let output = flintwire(&serve).env("_SPARK_AUTH_SECRET", secret).output();
    assert_failure(&output.unwrap(), 1, "_SPARK_AUTH_SECRET: it has no effect");
}
