//! A running service, and a peer of it that is played by hand.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use flintwire_protocol::blocks::{BlockMessage, DirLayout, MapOutputId, ShuffleIndex};
use flintwire_protocol::wire::{ChunkId, Message};
use rustix::process::Signal;

use crate::support::*;

pub(super) struct Service {
    pub(super) child: Child,
    pub(super) address: String,
    pub(super) http: String,
}

impl Service {
    /// Serves `root`, with the state in it too.
    pub(super) fn start(root: &Path, args: &[&str]) -> Self {
        Self::start_after(":", root, &root.join("state"), args)
    }

    /// `setup` is a shell command. Nothing reads standard error until the service is stopped.
    pub(super) fn start_after(setup: &str, root: &Path, state: &Path, args: &[&str]) -> Self {
        let mut child = Command::new("sh")
            .args(["-c", &format!(r#"{setup}; exec "$@""#), "sh"])
            .args([env!("CARGO_BIN_EXE_flintwire"), "shuffle-service"])
            .args(["--http=0", "--conf=spark.shuffle.service.port=0"])
            .arg("--state-dir")
            .arg(state)
            .args(args)
            .env("SPARK_LOCAL_DIRS", format!(" {} ,", root.display()))
            .env_remove("RUST_LOG")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let [address, http] = &Vec::from_iter(lines.take(2).map(Result::unwrap))[..] else {
            panic!("{:?}", child.wait_with_output());
        };
        Self {
            child,
            address: address.replace("listening on ", ""),
            http: http.replace("health and metrics on http://", ""),
        }
    }

    /// Gives its log.
    pub(super) fn stop(mut self) -> String {
        send_signal(&self.child, Signal::TERM);
        let log = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        assert!(self.child.wait().unwrap().success(), "{log}");
        log
    }

    /// Gives the status and the body.
    pub(super) fn http(&self, request: &str) -> (u16, String) {
        let (mut socket, mut response) = (connect(&self.http), String::new());
        let request = format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n");
        socket.write_all(request.as_bytes()).unwrap();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.into())
    }

    /// Checks that a readiness probe would keep the service, and gives what is wrong with it.
    #[track_caller]
    pub(super) fn degradation(&self) -> String {
        let (status, body) = self.http("GET /ready");
        assert_eq!(status, 200, "{body}");
        body.split_once("degraded: ").unwrap_or_default().1.into()
    }

    pub(super) fn metric(&self, name: &str) -> u64 {
        let (page, prefix) = (
            self.http("GET /metrics").1,
            format!("flintwire_shuffle_{name} "),
        );
        let value = page.lines().find_map(|line| line.strip_prefix(&prefix));
        value.expect(name).parse().unwrap()
    }

    pub(super) fn register(&self, app_id: &str, dirs: &[&Path]) -> Result<(), String> {
        let request = BlockMessage::RegisterExecutor {
            app_id: app_id.into(),
            exec_id: "7".into(),
            local_dirs: dirs.iter().map(|dir| dir.display().to_string()).collect(),
            sub_dirs_per_local_dir: 1,
            shuffle_manager: "sort".into(),
        };
        ask(&mut connect(&self.address), request.to_bytes()).map(drop)
    }

    /// Opens partition 0 of each of the first `maps` outputs, and gives the stream's id too.
    pub(super) fn open_blocks(&self, maps: i32) -> (TcpStream, i64) {
        let request = BlockMessage::FetchShuffleBlocks {
            app_id: "app".into(),
            exec_id: "7".into(),
            shuffle_id: 0,
            map_ids: (0..maps.into()).collect(),
            reduce_ids: vec![vec![0]; maps as usize],
            batch_fetch_enabled: false,
        };
        let mut socket = connect(&self.address);
        let handle = ask(&mut socket, request.to_bytes()).unwrap();
        let Ok(BlockMessage::StreamHandle { stream_id, .. }) = BlockMessage::decode(&handle) else {
            panic!("{handle:?}");
        };
        (socket, stream_id)
    }

    /// Opens blocks and asks for each, but reads none of them yet.
    pub(super) fn request_blocks(&self, maps: i32) -> TcpStream {
        let (mut socket, stream_id) = self.open_blocks(maps);
        let request = |index| Message::ChunkFetchRequest {
            chunk: ChunkId::new(stream_id, index),
        };
        socket.write_all(&wire((0..maps).map(request))).unwrap();
        socket
    }

    /// Checks that it serves the first output that [`write_outputs`] wrote.
    #[track_caller]
    pub(super) fn assert_serves(&self) {
        let chunk = read_message(&mut self.request_blocks(1));
        assert!(
            matches!(chunk, Message::ChunkFetchSuccess { .. }),
            "{chunk:?}"
        );
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Gives up well before the 120 seconds after which the service would close idle connections anyway.
pub(super) fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    socket
}

pub(super) fn ask(socket: &mut TcpStream, body: bytes::Bytes) -> Result<Vec<u8>, String> {
    let request = Message::RpcRequest {
        request_id: 1,
        body,
    };
    socket.write_all(&wire([request])).unwrap();
    match read_message(socket) {
        Message::RpcResponse { body, .. } => Ok(body.into()),
        Message::RpcFailure { error, .. } => Err(error.to_string()),
        other => panic!("{other:?}"),
    }
}

/// Writes map outputs of one partition each into an executor's only directory.
pub(super) fn write_outputs(dir: &Path, maps: i32, len: u64) {
    let layout = DirLayout::new(dir.to_str(), 1).unwrap();
    fs::create_dir_all(dir.join("00")).unwrap();
    for map in (0..maps).map(|id| MapOutputId::new(0, id.into())) {
        let index = ShuffleIndex::from_lengths([len]).to_bytes();
        fs::write(layout.path(&map.index_file()), index).unwrap();
        let data = fs::File::create(layout.path(&map.data_file())).unwrap();
        data.set_len(len).unwrap();
    }
}

/// Runs `flintwire shuffle-apps`.
pub(super) fn apps(state: &Path, args: &[&str], input: &str) -> Output {
    let state = ["--state-dir", state.to_str().unwrap()];
    run_with_input(
        &[&["shuffle-apps"], args, &state].concat(),
        input.as_bytes(),
    )
}

/// Runs one of the operator's commands.
pub(super) fn operate(state: &Path, args: &[&str]) -> Output {
    run(&[args, &["--state-dir", state.to_str().unwrap()]].concat())
}

pub(super) fn status(state: &Path) -> serde_json::Value {
    success(&operate(state, &["status", "--json"]))
        .parse()
        .unwrap()
}
