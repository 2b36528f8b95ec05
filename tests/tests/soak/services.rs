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
use flintwire_shuffle::{MergeConfig, ServiceConfig};

use crate::data::{Data, Piece};
use crate::keys::{Keys, RELOAD_INTERVAL};

pub(crate) const APP: &str = "app-soak";
pub(crate) const EXECUTOR: &str = "1";
pub(crate) const ENDPOINT: &str = "mirror";

/// Short, so that a stall can outlast it.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// A node listens three times for each of these: for [`Pieces`], for [`Mirror`] and for blocks.
pub(crate) const MODES: [&str; 4] = ["plain", "GCM", "CTR", "TLS"];
pub(crate) const PORTS_PER_MODE: usize = 3;
pub(crate) const PORTS_PER_NODE: usize = MODES.len() * PORTS_PER_MODE;

/// The shuffle services of these modes have a secret for each application.
pub(crate) const AES_MODES: [&str; 2] = ["GCM", "CTR"];

/// Of the nodes, and of [`APP`].
pub(crate) const SHARED_SECRET: &str = "test-only";

pub(crate) fn config(mode: &str, keys: &Keys) -> Config {
    let interval = RELOAD_INTERVAL.as_millis().to_string();
    match mode {
        "plain" => config_from(&[]),
        "TLS" => config_from(&[
            ("spark.ssl.rpc.enabled", "true"),
            ("spark.ssl.rpc.openSslEnabled", "true"),
            ("spark.ssl.rpc.certChain", keys.chain().to_str().unwrap()),
            ("spark.ssl.rpc.privateKey", keys.key().to_str().unwrap()),
            ("spark.ssl.rpc.trustStoreReloadIntervalMs", &interval),
        ]),
        _ => aes_config(mode, SHARED_SECRET),
    }
}

pub(crate) fn aes_config(mode: &str, secret: &str) -> Config {
    let cipher = format!("AES/{mode}/NoPadding");
    config_from(&[
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", secret),
        ("spark.network.crypto.enabled", "true"),
        ("spark.network.crypto.authEngineVersion", "2"),
        ("spark.network.crypto.cipher", &cipher),
    ])
}

pub(crate) fn shuffle_config(node: usize, mode: &str, data: &Data) -> ServiceConfig {
    // Small enough that a stage has several writes and chunks.
    let merging = MergeConfig::default()
        .min_chunk_size(32 << 10)
        .max_buffered_bytes(2 << 20)
        // The error at this threshold would not say which fault had caused it.
        .io_error_threshold(u32::MAX);
    let roots = [data.shuffle_root(), data.tenant_root()];
    ServiceConfig::new(data.state_dir(node).join(mode), roots)
        .sweep_interval(Duration::from_secs(1))
        .per_app_secrets(AES_MODES.contains(&mode))
        .merging(Some(merging))
        // Each restored index is a new entry, and a growing cache would pass for a leak.
        .index_cache_size(16 << 10)
}

fn config_from(keys: &[(&str, &str)]) -> Config {
    let timeout = Some(IDLE_TIMEOUT);
    Config::from_spark(&SparkConf::from_iter(keys.iter().copied()), Module::Rpc)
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
