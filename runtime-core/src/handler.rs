use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use tracing::warn;

use crate::{
    Body, ChunkId, Client, ConnectionError, Failure, Incoming, MergedBlockId, MergedBlockMeta,
};

/// Serves a peer's requests. Write the methods you need as `async fn`; the rest refuse.
///
/// `peer` calls back down the same connection, and may be cloned and kept.
///
/// Calls start in the order in which requests arrive, on the connection's own task, and then run
/// concurrently; a method must therefore not block. One that is ready at once costs no task. Those
/// that are not count against the connection's limits, which slows the peer down. They run to their
/// end even if the peer goes away. A panic fails that one request.
///
/// `()` is the handler that refuses everything.
///
/// ```
/// use flintwire_tokio::{Bytes, Client, Config, Error, Failure, Handler, Incoming};
///
/// struct Shouter;
///
/// impl Handler for Shouter {
///     async fn upload(&self, _: &Client, _meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
///         Ok(data.read_all(5).await?.to_ascii_uppercase().into())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let transport = flintwire_tokio::transport(Config::default());
/// let server = transport.listen("127.0.0.1:0", Shouter).await?;
/// let client = transport.connect(server.local_addr()).await?;
/// assert!(matches!(client.upload("meta", "too long").await, Err(Error::Remote(_))));
/// assert_eq!(client.upload("meta", "hello").await?, "HELLO");
/// # Ok(()) }
/// ```
#[expect(unused_variables, reason = "the names document the parameters")]
pub trait Handler: Send + Sync + 'static {
    /// Answers an RPC.
    fn rpc(
        &self,
        peer: &Client,
        body: Bytes,
    ) -> impl Future<Output = Result<Bytes, Failure>> + Send {
        unsupported("RPCs")
    }

    /// Takes a message that is never answered. The wire cannot refuse one, so the default logs it.
    fn one_way(&self, peer: &Client, body: Bytes) -> impl Future<Output = ()> + Send {
        warn!(
            len = body.len(),
            "discarding a one-way message: the handler takes none"
        );
        ready(())
    }

    /// Finds a chunk.
    ///
    /// A connection calls this and [`stream`](Self::stream) only when the answer is about to be sent,
    /// so a peer that asks for much and reads nothing holds little. It calls them one at a time, unless
    /// you raise [`max_concurrent_chunks`](crate::ConnectionConfig::max_concurrent_chunks) or call
    /// [`Client::allow_concurrent_chunks`]. Answers leave in the order of the requests.
    fn chunk(
        &self,
        peer: &Client,
        chunk: ChunkId,
    ) -> impl Future<Output = Result<Body, Failure>> + Send {
        unsupported("Chunk requests")
    }

    /// Finds a named stream.
    fn stream(
        &self,
        peer: &Client,
        name: &str,
    ) -> impl Future<Output = Result<Body, Failure>> + Send {
        ready(Err(Failure::stream_not_found(name)))
    }

    /// Takes an upload, and answers it. Data that is unread by then is discarded.
    fn upload(
        &self,
        peer: &Client,
        meta: Bytes,
        data: Incoming,
    ) -> impl Future<Output = Result<Bytes, Failure>> + Send {
        unsupported("Uploads")
    }

    /// Says which chunks a merged block has.
    fn merged_block_meta(
        &self,
        peer: &Client,
        block: MergedBlockId,
    ) -> impl Future<Output = Result<MergedBlockMeta, Failure>> + Send {
        unsupported("Merged blocks")
    }

    /// A connection is open, and authenticated if that is configured. It precedes every request.
    fn connected(&self, peer: &Client) {}

    /// A connection that was [`connected`](Self::connected) has ended. No call starts after this.
    fn disconnected(&self, peer: &Client, cause: &ConnectionError) {}
}

impl Handler for () {}

impl<H: Handler> Handler for Arc<H> {
    fn rpc(
        &self,
        peer: &Client,
        body: Bytes,
    ) -> impl Future<Output = Result<Bytes, Failure>> + Send {
        H::rpc(self, peer, body)
    }

    fn one_way(&self, peer: &Client, body: Bytes) -> impl Future<Output = ()> + Send {
        H::one_way(self, peer, body)
    }

    fn chunk(
        &self,
        peer: &Client,
        chunk: ChunkId,
    ) -> impl Future<Output = Result<Body, Failure>> + Send {
        H::chunk(self, peer, chunk)
    }

    fn stream(
        &self,
        peer: &Client,
        name: &str,
    ) -> impl Future<Output = Result<Body, Failure>> + Send {
        H::stream(self, peer, name)
    }

    fn upload(
        &self,
        peer: &Client,
        meta: Bytes,
        data: Incoming,
    ) -> impl Future<Output = Result<Bytes, Failure>> + Send {
        H::upload(self, peer, meta, data)
    }

    fn merged_block_meta(
        &self,
        peer: &Client,
        block: MergedBlockId,
    ) -> impl Future<Output = Result<MergedBlockMeta, Failure>> + Send {
        H::merged_block_meta(self, peer, block)
    }

    fn connected(&self, peer: &Client) {
        H::connected(self, peer);
    }

    fn disconnected(&self, peer: &Client, cause: &ConnectionError) {
        H::disconnected(self, peer, cause);
    }
}

fn unsupported<T: Send>(what: &str) -> impl Future<Output = Result<T, Failure>> + Send {
    ready(Err(Failure::new(format_args!(
        "{what} are not supported by this peer."
    ))))
}
