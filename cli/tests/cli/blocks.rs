//! `fetch` and `ping` on block ports.

use std::fs;
use std::io::Write;

use flintwire_protocol::wire::Message;
use flintwire_shuffle::{BlockClient, ClientConfig, DirLayout, MapOutputId, ShuffleIndex};
use flintwire_tokio::{Config, Module, SparkConf};
use tempfile::TempDir;

use crate::support::*;

const SECURED: [(&str, &str); 3] = [
    ("spark.authenticate", "true"),
    ("spark.authenticate.secret", "right"),
    ("spark.network.crypto.enabled", "true"),
];

fn flags(keys: &[(&str, &str)]) -> Vec<String> {
    (keys
        .iter()
        .map(|(key, value)| format!("--conf={key}={value}")))
    .collect()
}

/// A service at which executor 7 of `app` has the blocks `one`, an empty one, and `three`.
fn service(keys: &[(&str, &str)]) -> (Listener, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().to_str().unwrap();
    let (state, flags) = (format!("--state-dir={root}/state"), flags(keys));
    let mut args = vec!["shuffle-service", "--listen=0", "--root", root, &state];
    args.extend(flags.iter().map(String::as_str));
    let service = Listener::start(&args);

    let layout = DirLayout::new([format!("{root}/blockmgr")], 1).unwrap();
    let (map, index) = (
        MapOutputId::new(0, 0),
        ShuffleIndex::from_lengths([3, 0, 5]).to_bytes(),
    );
    for (name, content) in [
        (map.data_file(), &b"onethree"[..]),
        (map.index_file(), &index),
    ] {
        let path = layout.path(&name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let conf = SparkConf::from_iter(keys.iter().copied());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let transport =
            flintwire_tokio::transport(Config::from_spark(&conf, Module::Shuffle).unwrap());
        let client = BlockClient::new(&transport, "app", ClientConfig::default());
        client
            .register(&service.address, "7", &layout)
            .await
            .unwrap();
    });
    (service, dir)
}

#[test]
fn fetch_saves_each_block_once_and_names_the_one_that_fails() {
    let (service, dir) = service(&SECURED);
    let fetch = |blocks: &[&str]| {
        let mut fetch = flintwire(&["fetch", &service.address, "app", "7", "-o", "new/dir"]);
        fetch.current_dir(&dir).args(flags(&SECURED)).args(blocks);
        fetch
    };
    let wanted = [
        "shuffle_0_0_2",
        "shuffle_0_0_1",
        "shuffle_0_0_2",
        "shuffle_0_0_0_3",
    ];
    assert_eq!(
        success(&fetch(&wanted).output().unwrap()),
        "new/dir/shuffle_0_0_2\t5\nnew/dir/shuffle_0_0_1\t0\nnew/dir/shuffle_0_0_0_3\t8\n"
    );
    let saved = dir.path().join("new/dir");
    for (block, content) in wanted.iter().zip(["three", "", "three", "onethree"]) {
        assert_eq!(fs::read_to_string(saved.join(block)).unwrap(), content);
    }

    fs::write(saved.join("shuffle_0_0_2"), "another application's").unwrap();
    let again = fetch(&["shuffle_0_0_2"]).output().unwrap();
    assert_failure(&again, 1, "new/dir/shuffle_0_0_2 already exists");
    let kept = fs::read_to_string(saved.join("shuffle_0_0_2")).unwrap();
    assert_eq!(kept, "another application's");

    let missing = fetch(&["shuffle_0_9_0"]).output().unwrap();
    assert_failure(&missing, 1, "cannot fetch shuffle_0_9_0");
    assert_eq!(fs::read_dir(&saved).unwrap().count(), 3);
    assert_failure(&fetch(&["../x"]).output().unwrap(), 2, "../x");

    let screen = on_terminal(&mut fetch(&["shuffle_0_0_0"]), 80);
    assert!(
        screen.contains("0/1 blocks  shuffle_0_0_0: 3 B"),
        "{screen}"
    );
}

#[test]
fn ping_knows_a_shuffle_service_and_a_file_server() {
    let (service, dir) = service(&[]);
    let files = Listener::start(&["serve", dir.path().to_str().unwrap()]);
    for (address, kind) in [
        (
            &service.address,
            "a block service (an external shuffle service)",
        ),
        (&files.address, "a flintwire file server"),
    ] {
        let expected = format!("{address} is {kind}: no credentials needed, not encrypted, time=");
        for scheme in ["", "spark://"] {
            let output = run(&["ping", &format!("{scheme}{address}")]);
            assert!(success(&output).starts_with(&expected), "{output:?}");
        }
        let endpoint = format!("spark://Master@{address}");
        for args in [&["ping", &endpoint][..], &["ask", &endpoint, "hi"]] {
            assert_failure(&run(args), 1, &format!("is {kind}, which has no endpoints"));
        }
    }
}

#[test]
fn ping_says_whether_the_credentials_are_accepted() {
    let (service, _dir) = service(&SECURED);
    for scheme in ["", "spark://"] {
        let ping = |keys: &[(&str, &str)], more: &[&str]| {
            let mut ping = flintwire(&["ping", &format!("{scheme}{}", service.address)]);
            ping.args(flags(keys)).args(more).output().unwrap()
        };
        let accepted = ping(&SECURED, &["--app-id=app"]);
        assert!(success(&accepted).contains("credentials accepted, encrypted"));
        let wrong = ping(&SECURED, &["--conf=spark.authenticate.secret=wrong"]);
        assert_failure(&wrong, 1, "spark.authenticate.secret");
        assert_failure(&ping(&[], &[]), 1, "spark.authenticate");
    }
}

#[test]
fn ping_knows_an_executors_port_although_it_ignores_look_ups() {
    let (listener, address) = scripted_server();
    let executor = std::thread::spawn(move || {
        let looking_up = listener.accept().unwrap();
        let (mut socket, _) = listener.accept().unwrap();
        let Message::RpcRequest { request_id, .. } = read_message(&mut socket) else {
            panic!("expected an RPC");
        };
        let error =
            "java.lang.IllegalStateException: Invalid GetLocalDirsForExecutors request".into();
        socket
            .write_all(&wire([Message::RpcFailure { request_id, error }]))
            .unwrap();
        (looking_up, socket)
    });
    let output = run(&["ping", &format!("spark://Master@{address}")]);
    assert_failure(&output, 1, "is a block service (an executor's");
    executor.join().unwrap();
}

#[test]
fn ping_gives_up_on_a_port_that_stays_silent() {
    let (_listener, address) = scripted_server();
    assert_failure(&run(&["ping", &address, "--timeout=0.05"]), 1, "no answer");
}
