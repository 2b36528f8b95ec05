//! What a node serves, and with which settings.

use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flintwire_runtime::rpc::{BoxError, Endpoint, JavaValue, Peer, Responder};
use flintwire_runtime::{
    Body, Bytes, ChunkId, ChunkStreams, Client, Config, ConnectionError, ConnectionId, Failure,
    Handler, Incoming, Module, SparkConf,
};

use crate::data::{Data, Piece};

pub(crate) const APP: &str = "app-soak";
pub(crate) const EXECUTOR: &str = "1";
pub(crate) const ENDPOINT: &str = "mirror";

/// Short, so that a stall can outlast it.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// A node listens three times for each of these: for [`Pieces`], for [`Mirror`] and for blocks.
pub(crate) const MODES: [&str; 4] = ["plain", "GCM", "CTR", "TLS"];
pub(crate) const PORTS_PER_MODE: usize = 3;
pub(crate) const PORTS_PER_NODE: usize = MODES.len() * PORTS_PER_MODE;

pub(crate) fn config(mode: &str) -> Config {
    let certificates = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../protocol/tests/certificates"
    );
    let keys = match mode {
        "plain" => vec![],
        "TLS" => vec![
            ("spark.ssl.rpc.enabled", "true".into()),
            ("spark.ssl.rpc.openSslEnabled", "true".into()),
            (
                "spark.ssl.rpc.certChain",
                format!("{certificates}/node.pem"),
            ),
            (
                "spark.ssl.rpc.privateKey",
                format!("{certificates}/node.key"),
            ),
        ],
        _ => vec![
            ("spark.authenticate", "true".into()),
            ("spark.authenticate.secret", "test-only".into()),
            ("spark.network.crypto.enabled", "true".into()),
            ("spark.network.crypto.authEngineVersion", "2".into()),
            (
                "spark.network.crypto.cipher",
                format!("AES/{mode}/NoPadding"),
            ),
        ],
    };
    let timeout = Some(IDLE_TIMEOUT);
    Config::from_spark(&SparkConf::from_iter(keys), Module::Rpc)
        .unwrap()
        // Small enough that a stall blocks the writer.
        .socket_send_buffer(Some(128 << 10))
        .connection(|connection| connection.idle_timeout(timeout).handshake_timeout(timeout))
}

/// Checks the pieces that it is sent, and serves those that it is asked for.
///
/// An RPC or a one-way message is a line of text, followed by any content.
pub(crate) struct Pieces {
    data: Arc<Data>,
    streams: ChunkStreams,
    one_ways: Mutex<HashMap<ConnectionId, HashSet<Bytes>>>,
}

impl Pieces {
    pub(crate) fn new(data: Arc<Data>) -> Self {
        Self {
            data,
            streams: ChunkStreams::new(),
            one_ways: Mutex::default(),
        }
    }

    fn open(&self, owner: &Client, pieces: &str) -> Result<i64, Failure> {
        let pieces: Vec<_> = pieces.split(' ').map(Piece::parse).collect();
        let data = self.data.clone();
        self.streams.register(owner, pieces.len() as u32, move |i| {
            ready(data.any_body(pieces[i as usize]).map_err(Failure::from))
        })
    }
}

impl Handler for Pieces {
    async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        match parse(&body) {
            ("echo", piece, content) => {
                self.data.check(Piece::parse(piece), content);
                Ok(body.slice_ref(content))
            }
            ("open", pieces, _) => Ok(self.open(peer, pieces)?.to_string().into()),
            ("confirm", tag, _) => {
                let mut one_ways = self.one_ways.lock().unwrap();
                let seen = one_ways.entry(peer.id()).or_default();
                assert!(seen.remove(tag.as_bytes()), "one-way {tag} was lost");
                Ok(Bytes::new())
            }
            (verb, ..) => panic!("nobody sends {verb:?}"),
        }
    }

    async fn one_way(&self, peer: &Client, body: Bytes) {
        let (tag, piece, content) = parse(&body);
        self.data.check(Piece::parse(piece), content);
        let mut one_ways = self.one_ways.lock().unwrap();
        let seen = one_ways.entry(peer.id()).or_default();
        assert!(seen.insert(tag.to_owned().into()), "{tag} came twice");
    }

    async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        self.streams.chunk(peer, chunk).await
    }

    async fn stream(&self, _: &Client, name: &str) -> Result<Body, Failure> {
        match name.split_once('/').unwrap() {
            ("file", piece) => Ok(self.data.file(Piece::parse(piece))?),
            (_, piece) => Ok(self.data.bytes(Piece::parse(piece)).into()),
        }
    }

    async fn upload(&self, _: &Client, meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        let piece = Piece::parse(str::from_utf8(&meta).unwrap());
        self.data.check(piece, &data.read_all(usize::MAX).await?);
        Ok(meta)
    }

    fn disconnected(&self, peer: &Client, _: &ConnectionError) {
        self.one_ways.lock().unwrap().remove(&peer.id());
    }
}

/// The first word, the rest of the first line, and the content.
fn parse(body: &[u8]) -> (&str, &str, &[u8]) {
    let end = body.iter().position(|&byte| byte == b'\n').unwrap();
    let line = str::from_utf8(&body[..end]).unwrap();
    let (word, rest) = line.split_once(' ').unwrap();
    (word, rest, &body[end + 1..])
}

/// Replies with what it is asked.
pub(crate) struct Mirror;

impl Endpoint for Mirror {
    type Message = JavaValue;
    type Reply = JavaValue;

    async fn receive_and_reply(
        &mut self,
        message: JavaValue,
        _: &Peer,
        asker: Responder<JavaValue>,
    ) -> Result<(), BoxError> {
        asker.reply(message);
        Ok(())
    }
}
