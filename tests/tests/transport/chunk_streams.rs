//! The stock registry of chunk streams.

use std::sync::{Arc, Mutex};

use flintwire_runtime::{ChunkId, ChunkStreams, Client, Config, Error, Failure, Server};
use flintwire_tests::{Adapter, assert_refused, on_each_adapter};

use crate::support::{connect, eventually, read, serve};

on_each_adapter!(
    chunks_are_opened_lazily_and_once_in_order,
    only_the_owner_can_fetch_either_way,
    a_failed_chunk_does_not_affect_the_next,
    streams_end_with_their_connection,
    a_connection_holds_only_so_much,
);

struct Registry {
    streams: ChunkStreams,
    server: Server,
    client: Client,
    owner: Client,
    opened: Arc<Mutex<Vec<u32>>>,
}

/// The one chunk that cannot be opened.
const BROKEN: u32 = 3;

impl Registry {
    async fn new(adapter: Adapter, streams: ChunkStreams) -> Self {
        let server = serve(adapter, Config::default(), streams.clone()).await;
        let client = connect(adapter, &server).await;
        eventually(|| !server.connections().is_empty()).await;
        Self {
            owner: server.connections().remove(0),
            opened: Arc::default(),
            streams,
            server,
            client,
        }
    }

    /// Each chunk holds its index.
    fn register(&self, len: u32) -> Result<i64, Failure> {
        let opened = self.opened.clone();
        self.streams.register(&self.owner, len, move |index| {
            opened.lock().unwrap().push(index);
            std::future::ready(match index {
                BROKEN => Err(Failure::new("broken")),
                _ => Ok(index.to_string().into()),
            })
        })
    }

    async fn fetch(&self, stream: i64, index: i32) -> Result<String, Error> {
        let chunk = self.client.fetch_chunk(ChunkId::new(stream, index)).await?;
        Ok(String::from_utf8(chunk.into()).unwrap())
    }
}

async fn chunks_are_opened_lazily_and_once_in_order(adapter: Adapter) {
    let registry = Registry::new(adapter, ChunkStreams::new()).await;
    let stream = registry.register(3).unwrap();
    assert_eq!(registry.fetch(stream, 0).await.unwrap(), "0");
    for wrong in [0, 2, -1] {
        assert_refused(registry.fetch(stream, wrong).await, "(expected 1)");
    }
    assert_eq!(*registry.opened.lock().unwrap(), [0]);

    let as_stream = registry.client.download(format!("{stream}_1")).await;
    assert_eq!(read(as_stream.unwrap()).await, "1");
    assert_eq!(registry.fetch(stream, 2).await.unwrap(), "2");
    assert_refused(registry.fetch(stream, 3).await, "Unknown stream ID.");
    assert_eq!(registry.streams.open_streams(), 0);

    let empty = registry.register(0).unwrap();
    assert_refused(registry.fetch(empty, 0).await, "beyond end");
    assert_refused(registry.client.download("1_x").await, "was not found");
}

async fn only_the_owner_can_fetch_either_way(adapter: Adapter) {
    let registry = Registry::new(adapter, ChunkStreams::new()).await;
    let stream = registry.register(1).unwrap();
    let stranger = connect(adapter, &registry.server).await;
    let chunk = stranger.fetch_chunk(ChunkId::new(stream, 0));
    assert_refused(chunk.await, "not authorized");
    let as_stream = stranger.download(format!("{stream}_0"));
    assert_refused(as_stream.await, "not authorized");
    assert_eq!(registry.fetch(stream, 0).await.unwrap(), "0");
}

async fn a_failed_chunk_does_not_affect_the_next(adapter: Adapter) {
    let registry = Registry::new(adapter, ChunkStreams::new()).await;
    let stream = registry.register(5).unwrap();
    for index in 0..5 {
        let chunk = registry.fetch(stream, index as i32).await;
        match index {
            BROKEN => assert_refused(chunk, "broken"),
            _ => assert_eq!(chunk.unwrap(), index.to_string()),
        }
    }
}

async fn streams_end_with_their_connection(adapter: Adapter) {
    let registry = Registry::new(adapter, ChunkStreams::new()).await;
    registry.register(1).unwrap();
    registry.register(0).unwrap();
    assert_eq!(registry.streams.open_streams(), 2);

    registry.client.close();
    registry.owner.closed().await;
    assert!(registry.register(1).is_err());
    assert_eq!(registry.streams.open_streams(), 0);
    assert_eq!(Arc::strong_count(&registry.opened), 1, "a source is held");
}

async fn a_connection_holds_only_so_much(adapter: Adapter) {
    let streams = ChunkStreams::new()
        .max_streams_per_connection(2)
        .max_chunks_per_connection(10);
    let registry = Registry::new(adapter, streams).await;
    let first = registry.register(1).unwrap();
    assert!(registry.register(10).unwrap_err().is_overload());
    registry.register(1).unwrap();
    assert!(registry.register(1).unwrap_err().is_overload());

    registry.fetch(first, 0).await.unwrap();
    registry.register(9).unwrap();

    let registry = Registry::new(adapter, ChunkStreams::new().max_memory(1)).await;
    let alone = registry.register(1).unwrap();
    assert!(registry.register(1).unwrap_err().is_overload());
    registry.fetch(alone, 0).await.unwrap();
    registry.register(1).unwrap();
}
