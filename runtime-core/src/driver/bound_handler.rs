//! A handler, bound to one connection, with its type erased and its panics contained.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use flintwire_protocol::connection::Body as SessionBody;
use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::error;

use crate::payload::PayloadToken;
use crate::{
    ChunkId, Client, ConnectionError, Failure, Handler, Incoming, MergedBlockId, MergedBlockMeta,
};

pub(super) type HandlerFuture = BoxFuture<'static, Result<Reply, Failure>>;

pub(super) enum Reply {
    Nothing,
    Body(SessionBody<PayloadToken>),
    MergedBlockMeta(MergedBlockMeta),
}

/// A request for data.
pub(super) enum Lookup {
    Chunk(ChunkId),
    Stream(String),
}

pub(super) trait BoundHandler: Send + Sync {
    fn rpc(self: Arc<Self>, body: Bytes) -> HandlerFuture;
    fn one_way(self: Arc<Self>, body: Bytes) -> HandlerFuture;
    fn look_up(self: Arc<Self>, lookup: Lookup) -> HandlerFuture;
    fn upload(self: Arc<Self>, meta: Bytes, data: Incoming) -> HandlerFuture;
    fn merged_block_meta(self: Arc<Self>, block: MergedBlockId) -> HandlerFuture;
    fn connected(&self);
    fn disconnected(&self, cause: &ConnectionError);
}

/// Each call clones this one `Arc`, which no other connection contends for.
pub(super) struct HandlerAndPeer<H> {
    pub(super) handler: Arc<H>,
    pub(super) peer: Client,
}

impl<H: Handler> BoundHandler for HandlerAndPeer<H> {
    fn rpc(self: Arc<Self>, body: Bytes) -> HandlerFuture {
        contain(async move {
            Ok(Reply::Body(
                H::rpc(&self.handler, &self.peer, body).await?.into(),
            ))
        })
    }

    fn one_way(self: Arc<Self>, body: Bytes) -> HandlerFuture {
        contain(async move {
            H::one_way(&self.handler, &self.peer, body).await;
            Ok(Reply::Nothing)
        })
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
