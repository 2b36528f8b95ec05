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

/// A request for data.
pub(crate) enum Lookup {
    Chunk(ChunkId),
    Stream(String),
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
    fn look_up(self: Arc<Self>, lookup: Lookup) -> HandlerFuture;
    fn upload(self: Arc<Self>, meta: Bytes, data: Incoming) -> HandlerFuture;
    fn merged_block_meta(self: Arc<Self>, block: MergedBlockId) -> HandlerFuture;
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

    fn look_up(self: Arc<Self>, lookup: Lookup) -> HandlerFuture {
        contain(async move {
            let body = match lookup {
                Lookup::Chunk(chunk) => H::chunk(&self.handler, &self.peer, chunk).await?,
                Lookup::Stream(name) => H::stream(&self.handler, &self.peer, &name).await?,
            };
            Ok(Reply::Body(body.load(self.peer.transport()).await?))
        })
    }

    fn upload(self: Arc<Self>, meta: Bytes, data: Incoming) -> HandlerFuture {
        contain(async move {
            Ok(Reply::Body(
                H::upload(&self.handler, &self.peer, meta, data)
                    .await?
                    .into(),
            ))
        })
    }

    fn merged_block_meta(self: Arc<Self>, block: MergedBlockId) -> HandlerFuture {
        contain(async move {
            H::merged_block_meta(&self.handler, &self.peer, block)
                .await
                .map(Reply::MergedBlockMeta)
        })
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
