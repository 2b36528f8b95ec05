use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use flintwire_protocol::blocks::{BlockMessage, DirLayout, MapOutputId, ShuffleIndex};
use flintwire_protocol::wire::{ChunkId, Message};
use rustix::process::Signal;

use crate::support::*;

struct Service {
    child: Child,
    address: String,
    http: String,
}

impl Service {
    /// Serves `dir`, with the state in it too, and at most 128 descriptors.
    fn start(dir: &Path, state: &str) -> Self {
        let mut child = Command::new("sh")
            .args([
                "-c",
                r#"ulimit -n 128; exec "$@""#,
                "sh",
                env!("CARGO_BIN_EXE_flintwire"),
            ])
            .args(["shuffle-service", "--http=0", "--state-dir", state])
            .args(["--conf=spark.shuffle.service.port=0"])
            .env("SPARK_LOCAL_DIRS", format!(" {} ,", dir.display()))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut after = |prefix| lines.next().unwrap().unwrap().replace(prefix, "");
        let (address, http) = (
            after("listening on "),
            after("health and metrics on http://"),
        );
        Self {
            child,
            address,
            http,
        }
    }

    fn http(&self, request: &str) -> String {
        let (mut socket, mut response) = (TcpStream::connect(&self.http).unwrap(), String::new());
        socket
            .write_all(format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
            .unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    }

    fn ask(&self, request: &BlockMessage) -> (TcpStream, Vec<u8>) {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let body = request.to_bytes();
        socket
            .write_all(&wire([Message::RpcRequest {
                request_id: 1,
                body,
            }]))
            .unwrap();
        match read_message(&mut socket) {
            Message::RpcResponse { body, .. } => (socket, body.into()),
            other => panic!("{other:?}"),
        }
    }

    fn register(&self, app_id: &str, dir: &Path) {
        self.ask(&BlockMessage::RegisterExecutor {
            app_id: app_id.into(),
            exec_id: "7".into(),
            local_dirs: vec![dir.display().to_string()],
            sub_dirs_per_local_dir: 1,
            shuffle_manager: "sort".into(),
        });
    }

    /// Asks for partition 0 of each of the first `maps` outputs, and reads none of them yet.
    fn request_blocks(&self, maps: i32) -> TcpStream {
        let (mut socket, handle) = self.ask(&BlockMessage::FetchShuffleBlocks {
            app_id: "app".into(),
            exec_id: "7".into(),
            shuffle_id: 0,
            map_ids: (0..maps.into()).collect(),
            reduce_ids: vec![vec![0]; maps as usize],
            batch_fetch_enabled: false,
        });
        let Ok(BlockMessage::StreamHandle { stream_id, .. }) = BlockMessage::decode(&handle) else {
            panic!("{handle:?}");
        };
        let request = |index| Message::ChunkFetchRequest {
            chunk: ChunkId::new(stream_id, index),
        };
        socket.write_all(&wire((0..maps).map(request))).unwrap();
        socket
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn registrations_outlive_a_kill_and_an_operator_can_list_and_remove_them() {
    let dir = tempfile::tempdir().unwrap();
    // Too long for the address of a socket.
    let state = &format!("{}/{}", dir.path().display(), "s".repeat(120));
    let apps = |args: &[&str]| run(&[&["shuffle-apps"], args, &["--state-dir", state]].concat());
    assert_failure(&apps(&["list"]), 1, "cannot find");

    let service = Service::start(dir.path(), state);
    service.register("app", dir.path());
    service.register("odd\nname", dir.path());
    drop(service);
    let listed = apps(&["list"]);
    let lines = Vec::from_iter(success(&listed).lines());
    assert_eq!(lines.len(), 2);
    for (line, app_id) in lines.iter().zip(["app", "odd\\nname"]) {
        assert!(line.starts_with(&format!("{app_id}\t1 executor\tfirst seen 20")));
        assert!(line.ends_with(&format!("Z\t{}", dir.path().display())));
    }

    let _service = Service::start(dir.path(), state);
    assert_eq!(
        success(&apps(&["remove", "odd\nname"])),
        "removed 1 executor of odd\\nname\n"
    );
    assert_failure(&apps(&["remove", "other"]), 1, "no application \"other\"");
    let listed: serde_json::Value = success(&apps(&["list", "--json"])).parse().unwrap();
    assert_eq!(listed["app_id"], "app");
    assert_eq!(listed["executors"], serde_json::json!(["7"]));
}

#[test]
fn stalled_readers_do_not_starve_another_and_a_signal_drains() {
    const MAPS: i32 = 100;
    const LEN: u64 = 256 << 10;
    let dir = tempfile::tempdir().unwrap();
    let layout = DirLayout::new(dir.path().to_str(), 1).unwrap();
    fs::create_dir(dir.path().join("00")).unwrap();
    for map in (0..MAPS).map(|id| MapOutputId::new(0, id.into())) {
        fs::write(
            layout.path(&map.index_file()),
            ShuffleIndex::from_lengths([LEN]).to_bytes(),
        )
        .unwrap();
        fs::File::create(layout.path(&map.data_file()))
            .unwrap()
            .set_len(LEN)
            .unwrap();
    }
    let mut service = Service::start(dir.path(), &format!("{}/state", dir.path().display()));
    service.register("app", dir.path());
    assert!(service.http("GET /health").starts_with("HTTP/1.1 200"));
    assert!(service.http("POST /health").starts_with("HTTP/1.1 405"));
    assert!(service.http("GET /").starts_with("HTTP/1.1 404"));
    assert!(
        service
            .http("GET /metrics")
            .contains("\nflintwire_shuffle_registered_executors 1\n")
    );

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
