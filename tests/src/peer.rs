use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use flintwire_runtime::{
    Body, Bytes, ChunkId, ChunkStreams, Client, Error, Failure, Handler, Incoming, MergedBlockId,
    MergedBlockMeta,
};
use futures::future::try_join_all;

use crate::Files;

/// Answers every kind of request from the sample files, exactly as `PeerHandler.java` does.
///
/// | Request | Answer |
/// |---|---|
/// | RPC `fail TEXT` | a failure with that text |
/// | RPC `call TEXT` | the caller's own answer to the RPC `TEXT` |
/// | RPC `open FILE...` | the id of a new stream with those files as chunks |
/// | RPC `last-one-way` | the latest one-way message |
/// | RPC `app-id` | the id that the connection authenticated as |
/// | any other RPC | an echo |
/// | stream `/files/FILE` | that file |
/// | upload with meta `FILE` | its length, once it is saved as that file |
/// | merged-block meta | as many chunks as the reduce id, with `APP SHUFFLE MERGE` as the body |
#[derive(Debug, Clone)]
pub struct Peer {
    files: Arc<Files>,
    streams: ChunkStreams,
    last_one_way: Arc<Mutex<Bytes>>,
}

impl Peer {
    /// A peer with a directory of its own, which its clones share.
    pub fn new() -> Self {
        Self {
            files: Arc::new(Files::samples()),
            streams: ChunkStreams::new(),
            last_one_way: Arc::default(),
        }
    }

    /// The directory that it serves from and saves to.
    pub fn files(&self) -> &Files {
        &self.files
    }

    fn register(&self, owner: &Client, names: &str) -> Result<i64, Failure> {
        let paths: Vec<_> = names.split(' ').map(|name| self.files.join(name)).collect();
        self.streams.register(owner, paths.len() as u32, move |i| {
            std::future::ready(open(&paths[i as usize]).map_err(Failure::from))
        })
    }
}

impl Default for Peer {
    fn default() -> Self {
        Self::new()
    }
}

impl Handler for Peer {
    async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        let text = str::from_utf8(&body).unwrap_or_default();
        Ok(match text.split_once(' ').unwrap_or((text, "")) {
            ("fail", text) => return Err(Failure::new(text)),
            ("call", text) => peer.rpc(text.to_owned()).await?,
            ("open", names) => self.register(peer, names)?.to_string().into(),
            ("last-one-way", _) => self.last_one_way.lock().unwrap().clone(),
            ("app-id", _) => peer.app_id().unwrap_or_default().to_owned().into(),
            _ => body,
        })
    }

    async fn one_way(&self, _: &Client, body: Bytes) {
        *self.last_one_way.lock().unwrap() = body;
    }

    async fn chunk(&self, peer: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        self.streams.chunk(peer, chunk).await
    }

    async fn stream(&self, peer: &Client, name: &str) -> Result<Body, Failure> {
        match name.strip_prefix("/files/") {
            Some(file) => open(&self.files.join(file)).map_err(|_| Failure::stream_not_found(name)),
            None => self.streams.stream(peer, name).await,
        }
    }

    async fn upload(&self, _: &Client, meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        let data = data.read_all(usize::MAX).await?;
        fs::write(self.files.join(str::from_utf8(&meta)?), &data)?;
        Ok(data.len().to_string().into())
    }

    async fn merged_block_meta(
        &self,
        _: &Client,
        block: MergedBlockId,
    ) -> Result<MergedBlockMeta, Failure> {
        if block.reduce_id < 0 {
            return Err(Failure::new("no such partition"));
        }
        let (shuffle, merge) = (block.shuffle_id, block.shuffle_merge_id);
        Ok(MergedBlockMeta {
            num_chunks: block.reduce_id,
            bitmaps: format!("{} {shuffle} {merge}", block.app_id).into(),
        })
    }
}

/// Sends every kind of request, and checks the answers.
///
/// The other end must be a [`Peer`] or a [`JavaPeer`](crate::JavaPeer) that serves `remote`, and
/// this end's handler a [`Peer`], since it is called back.
pub async fn exercise(client: &Client, remote: &Files) {
    let rpc = async |body: &str| client.rpc(body.to_owned()).await;
    assert_eq!(rpc("").await.unwrap(), "");
    assert_eq!(rpc("grüße 🔥").await.unwrap(), "grüße 🔥");
    assert_eq!(rpc("call call and back").await.unwrap(), "and back");
    assert_refused(rpc("fail on purpose").await, "on purpose");
    assert_refused(rpc("call fail down here").await, "down here");
    let bodies: Vec<_> = (0..500).map(|i| format!("echo {i}")).collect();
    let echoes = try_join_all(bodies.iter().map(|body| client.rpc(body.clone())));
    assert_eq!(echoes.await.unwrap(), bodies);
    client.send("a note").await.unwrap();
    assert_eq!(rpc("last-one-way").await.unwrap(), "a note");

    let meta = |reduce_id| {
        client.fetch_merged_block_meta(MergedBlockId {
            app_id: "app".into(),
            shuffle_id: 1,
            shuffle_merge_id: 2,
            reduce_id,
        })
    };
    let found = meta(3).await.unwrap();
    assert_eq!((found.num_chunks, found.bitmaps), (3, "app 1 2".into()));
    assert_refused(meta(-1).await, "no such partition");
    let unknown = client.fetch_chunk(ChunkId::new(404, 0)).await;
    assert_refused(unknown, "Unknown stream ID.");
    let missing = client.download("/files/missing").await;
    assert_refused(missing, "Stream '/files/missing' was not found.");

    for (name, len) in Files::SAMPLES {
        let sample = Bytes::from(Files::sample(len));
        assert!(client.rpc(sample.clone()).await.unwrap() == sample);

        let stream = rpc(&format!("open {name} {name} {name}")).await.unwrap();
        let stream = str::from_utf8(&stream).unwrap().parse().unwrap();
        let whole = client.fetch_chunk(ChunkId::new(stream, 0));
        let downloads = [
            client.download_chunk(ChunkId::new(stream, 1)),
            client.download(format!("{stream}_2")),
            client.download(format!("/files/{name}")),
        ];
        assert!(whole.await.unwrap() == sample, "the chunk of {name}");
        let read = downloads.map(async |data| data.await?.read_all(len).await);
        let copies = try_join_all(read).await.unwrap();
        assert!(copies.iter().all(|copy| *copy == sample), "{name}");

        let reply = client.upload("upload", open(&remote.join(name)).unwrap());
        assert_eq!(reply.await.unwrap(), len.to_string());
        remote.assert_sample("upload", len);
    }
}

/// Checks that the peer answered with a failure that contains `text`.
#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, text: &str) {
    let refused = matches!(&outcome, Err(Error::Remote(error)) if error.text().contains(text));
    assert!(refused, "expected a failure with `{text}`: {outcome:?}");
}

fn open(path: &Path) -> io::Result<Body> {
    Body::file(File::open(path)?)
}
