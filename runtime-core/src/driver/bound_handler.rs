//! A handler, bound to one connection, with its type erased and its panics contained.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use flintwire_protocol::connection::{Body as SessionBody, InboundId};
use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::error;

use crate::payload::PayloadToken;
use crate::{
    ChunkId, Client, ConnectionError, Failure, Handler, Incoming, MergedBlockId, MergedBlockMeta,
};

pub(crate) type HandlerFuture = BoxFuture<'static, Result<Reply, Failure>>;

pub(crate) enum Reply {
    /// The message takes no answer, or has been left to someone else to answer.
    Nothing,
    Body(SessionBody<PayloadToken>),
    MergedBlockMeta(MergedBlockMeta),
}

/// A request that is not an RPC.
pub(crate) enum DataRequest {
    Chunk(ChunkId),
    Stream(String),
    Upload(Bytes, Incoming),
    MergedBlockMeta(MergedBlockId),
}

/// Makes the handler of each connection.
pub(crate) trait Bind: Send + Sync + 'static {
    fn bind(&self, peer: Client) -> Arc<dyn BoundHandler>;

    /// Resolves when a listener may serve one more connection.
    fn wait_for_room(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

pub(crate) trait BoundHandler: Send + Sync {
    /// `None` if the RPC has been passed on, to someone who will answer `id` on the session.
    fn rpc(self: Arc<Self>, id: InboundId, body: Bytes) -> Option<HandlerFuture>;
    /// `None` if the message has been dealt with.
    fn one_way(self: Arc<Self>, body: Bytes) -> Option<HandlerFuture>;
    fn data(self: Arc<Self>, request: DataRequest) -> HandlerFuture;
    fn connected(&self);
    fn disconnected(&self, cause: &ConnectionError);
}

impl<H: Handler> Bind for Arc<H> {
    fn bind(&self, peer: Client) -> Arc<dyn BoundHandler> {
        let handler = self.clone();
        Arc::new(HandlerAndPeer { handler, peer })
    }
}

/// Each call clones this one `Arc`, which no other connection contends for.
struct HandlerAndPeer<H> {
    handler: Arc<H>,
    peer: Client,
}

impl<H: Handler> BoundHandler for HandlerAndPeer<H> {
    fn rpc(self: Arc<Self>, _: InboundId, body: Bytes) -> Option<HandlerFuture> {
        Some(contain(async move {
            Ok(Reply::Body(
                H::rpc(&self.handler, &self.peer, body).await?.into(),
            ))
        }))
    }

    fn one_way(self: Arc<Self>, body: Bytes) -> Option<HandlerFuture> {
        Some(contain(async move {
            H::one_way(&self.handler, &self.peer, body).await;
            Ok(Reply::Nothing)
        }))
    }

    /// Each kind has a future of its own, so that a chunk does not pay for an upload's state.
    fn data(self: Arc<Self>, request: DataRequest) -> HandlerFuture {
        match request {
            DataRequest::Chunk(chunk) => contain(async move {
                let body = H::chunk(&self.handler, &self.peer, chunk).await?;
                Ok(Reply::Body(body.load(self.peer.transport()).await?))
            }),
            DataRequest::Stream(name) => contain(async move {
                let body = H::stream(&self.handler, &self.peer, &name).await?;
                Ok(Reply::Body(body.load(self.peer.transport()).await?))
            }),
            DataRequest::Upload(meta, data) => contain(async move {
                let answer = H::upload(&self.handler, &self.peer, meta, data).await?;
                Ok(Reply::Body(answer.into()))
            }),
            DataRequest::MergedBlockMeta(block) => contain(async move {
                let meta = H::merged_block_meta(&self.handler, &self.peer, block).await?;
                Ok(Reply::MergedBlockMeta(meta))
            }),
        }
    }

    fn connected(&self) {
        if catch_unwind(AssertUnwindSafe(|| H::connected(&self.handler, &self.peer))).is_err() {
            error!("the handler panicked at a new connection, which is closed");
            self.peer.close();
        }
    }

    fn disconnected(&self, cause: &ConnectionError) {
        if catch_unwind(AssertUnwindSafe(|| {
            H::disconnected(&self.handler, &self.peer, cause)
        }))
        .is_err()
        {
            error!("the handler panicked at the end of a connection");
        }
    }
}

fn contain(call: impl Future<Output = Result<Reply, Failure>> + Send + 'static) -> HandlerFuture {
    let refuse = |_| {
        error!("the handler panicked");
        Err(Failure::new("The handler panicked."))
    };
    AssertUnwindSafe(call)
        .catch_unwind()
        .map(move |result| result.unwrap_or_else(refuse))
        .boxed()
}
