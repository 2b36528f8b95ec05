//! Clients and endpoint references as tower services, and a service as a handler.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use tower_service::Service;
use tracing::warn;

use crate::rpc::{BoxError, EndpointRef, Payload, RpcError};
use crate::{Client, Error, Failure, Handler, ResponseFuture};

/// Sends an [RPC](Client::rpc). It is ready until the connection ends, and then fails for good. Calls
/// that find the connection full wait in line, so bound them with a concurrency limit.
impl Service<Bytes> for Client {
    type Response = Bytes;
    type Error = Error;
    type Future = ResponseFuture<Bytes>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready((self.shared.closure()).map_or(Ok(()), |(cause, _)| Err(cause)))
    }

    fn call(&mut self, body: Bytes) -> Self::Future {
        self.rpc(body)
    }
}

/// [Asks](EndpointRef::ask). It is always ready, since the next ask after a failure reconnects.
impl<M: Payload, R: Payload> Service<M> for EndpointRef<M, R> {
    type Response = R;
    type Error = RpcError;
    type Future = BoxFuture<'static, Result<R, RpcError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), RpcError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, message: M) -> Self::Future {
        self.ask(message).boxed()
    }
}

/// A [`Handler`] that gives the body of each RPC and one-way message to a clone of a tower service.
///
/// The service's error fails the RPC with its text. The response to a one-way message is discarded.
/// While the service is not ready, requests count against the connection's limits, which slows the peer.
#[derive(Debug, Clone)]
pub struct ServiceHandler<S>(S);

impl<S> ServiceHandler<S> {
    /// A handler that calls `service`.
    pub fn new(service: S) -> Self {
        Self(service)
    }
}

impl<S> Handler for ServiceHandler<S>
where
    S: Service<Bytes, Response: Into<Bytes>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        let mut service = self.0.clone();
        poll_fn(|cx| service.poll_ready(cx)).await?;
        Ok(service.call(body).await?.into())
    }

    async fn one_way(&self, peer: &Client, body: Bytes) {
        if let Err(failure) = self.rpc(peer, body).await {
            warn!(%failure, "the service failed a one-way message");
        }
    }
}
