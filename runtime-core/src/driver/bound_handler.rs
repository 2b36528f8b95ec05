//! A handler, bound to one connection, with its type erased and its panics contained.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use flintwire_protocol::connection::{Body as SessionBody, InboundId};
use futures::future::BoxFuture;
use tracing::error;

use crate::payload::PayloadToken;
use crate::{
    ChunkId, Client, ConnectionError, Failure, Handler, Incoming, MergedBlockId, MergedBlockMeta,
};

pub(crate) type HandlerFuture = BoxFuture<'static, Result<Reply, Failure>>;

pub(crate) enum Reply {
    /// The message takes no answer, or someone else answers it.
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

/// How far a call has got without waiting.
pub(crate) enum Started {
    Finished(Result<Reply, Failure>),
    Running(HandlerFuture),
    /// Another task has the message. If it is an RPC, that task answers it on the session.
    PassedOn,
}

/// A connection keeps the memory of an RPC's future for the next one, up to this size.
const MAX_KEPT_FUTURE: usize = 512;

/// Makes the handler of each connection.
pub(crate) trait Bind: Send + Sync + 'static {
    fn bind(&self, peer: Client) -> Box<dyn BoundHandler>;

    /// Resolves when a listener may serve one more connection.
    fn wait_for_room(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

pub(crate) trait BoundHandler: Send {
    fn rpc(&mut self, id: InboundId, body: Bytes) -> Started;
    fn one_way(&mut self, body: Bytes) -> Started;
    fn data(&mut self, request: DataRequest) -> Started;
    fn connected(&mut self);
    fn disconnected(&mut self, cause: &ConnectionError);
}

impl<H: Handler> Bind for Arc<H> {
    fn bind(&self, peer: Client) -> Box<dyn BoundHandler> {
        let handler = self.clone();
        Box::new(UserHandler {
            shared: Arc::new(HandlerAndPeer { handler, peer }),
            make_rpc: |it: Arc<HandlerAndPeer<H>>, body| async move {
                Ok(Reply::Body(
                    H::rpc(&it.handler, &it.peer, body).await?.into(),
                ))
            },
            finished_rpc: None,
        })
    }
}

/// `M` makes the future `F` of an RPC, whose type has no name.
struct UserHandler<H, M, F> {
    shared: Arc<HandlerAndPeer<H>>,
    make_rpc: M,
    finished_rpc: Option<Pin<Box<F>>>,
}

/// Each call clones this one `Arc`, which no other connection contends for.
struct HandlerAndPeer<H> {
    handler: Arc<H>,
    peer: Client,
}

impl<H, M, F> BoundHandler for UserHandler<H, M, F>
where
    H: Handler,
    M: Fn(Arc<HandlerAndPeer<H>>, Bytes) -> F + Send,
    F: Future<Output = Result<Reply, Failure>> + Send + 'static,
{
    fn rpc(&mut self, _: InboundId, body: Bytes) -> Started {
        let call = (self.make_rpc)(self.shared.clone(), body);
        let mut call = match self.finished_rpc.take() {
            Some(mut memory) => {
                memory.set(call);
                memory
            }
            None => Box::pin(call),
        };
        let Poll::Ready(result) = poll_first(call.as_mut()) else {
            return Started::Running(call);
        };
        self.finished_rpc = (size_of::<F>() <= MAX_KEPT_FUTURE).then_some(call);
        Started::Finished(result)
    }

    fn one_way(&mut self, body: Bytes) -> Started {
        let it = self.shared.clone();
        start(async move {
            H::one_way(&it.handler, &it.peer, body).await;
            Ok(Reply::Nothing)
        })
    }

    /// Each kind has a future of its own, so that a chunk does not pay for an upload's state.
    fn data(&mut self, request: DataRequest) -> Started {
        let it = self.shared.clone();
        match request {
            DataRequest::Chunk(chunk) => start(async move {
                let body = H::chunk(&it.handler, &it.peer, chunk).await?;
                Ok(Reply::Body(body.load(it.peer.transport()).await?))
            }),
            DataRequest::Stream(name) => start(async move {
                let body = H::stream(&it.handler, &it.peer, &name).await?;
                Ok(Reply::Body(body.load(it.peer.transport()).await?))
            }),
            DataRequest::Upload(meta, data) => start(async move {
                let answer = H::upload(&it.handler, &it.peer, meta, data).await?;
                Ok(Reply::Body(answer.into()))
            }),
            DataRequest::MergedBlockMeta(block) => start(async move {
                let meta = H::merged_block_meta(&it.handler, &it.peer, block).await?;
                Ok(Reply::MergedBlockMeta(meta))
            }),
        }
    }

    fn connected(&mut self) {
        let HandlerAndPeer { handler, peer } = &*self.shared;
        if catch_unwind(AssertUnwindSafe(|| H::connected(handler, peer))).is_err() {
            error!("the handler panicked at a new connection, which is closed");
            peer.close();
        }
    }

    fn disconnected(&mut self, cause: &ConnectionError) {
        let HandlerAndPeer { handler, peer } = &*self.shared;
        if catch_unwind(AssertUnwindSafe(|| H::disconnected(handler, peer, cause))).is_err() {
            error!("the handler panicked at the end of a connection");
        }
    }
}

fn start(call: impl Future<Output = Result<Reply, Failure>> + Send + 'static) -> Started {
    let mut call = Box::pin(call);
    match poll_first(call.as_mut()) {
        Poll::Ready(result) => Started::Finished(result),
        Poll::Pending => Started::Running(call),
    }
}

/// A call that is not ready is polled again, with a real waker, before the task sleeps.
#[inline(always)]
fn poll_first(
    call: Pin<&mut impl Future<Output = Result<Reply, Failure>>>,
) -> Poll<Result<Reply, Failure>> {
    poll_contained(call, &mut Context::from_waker(Waker::noop()))
}

/// Turns a panic into a failure.
#[inline(always)]
pub(super) fn poll_contained(
    call: Pin<&mut (impl Future<Output = Result<Reply, Failure>> + ?Sized)>,
    cx: &mut Context<'_>,
) -> Poll<Result<Reply, Failure>> {
    catch_unwind(AssertUnwindSafe(|| call.poll(cx))).unwrap_or_else(|_| {
        error!("the handler panicked");
        Poll::Ready(Err(Failure::new("The handler panicked.")))
    })
}
