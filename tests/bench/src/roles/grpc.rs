//! A unary gRPC echo over tonic, on one connection. The body is raw bytes, to spare it protobuf.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use bytes::{Buf, BufMut, Bytes};
use futures::future::try_join_all;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};
use tower::service_fn;

use super::Load;
use crate::meter::Meter;

pub(super) async fn echo() -> Result<()> {
    let incoming = TcpIncoming::bind(super::LOOPBACK.parse()?)?.with_nodelay(Some(true));
    super::announce(incoming.local_addr()?);
    let service = service_fn(|request| async {
        let echo =
            service_fn(|request: Request<Bytes>| async { Ok(Response::new(request.into_inner())) });
        Ok::<_, Infallible>(tonic::server::Grpc::new(Raw).unary(echo, request).await)
    });
    Ok(Server::builder()
        .serve_with_incoming(service, incoming)
        .await?)
}

pub(super) async fn rpc(load: Load) -> Result<()> {
    let channel = Endpoint::try_from(format!("http://{}", load.server))?
        .connect()
        .await?;
    let body = Bytes::from(vec![0; load.size]);
    let meter = Arc::new(Mutex::new(Meter::new(load.seconds)));
    // A call does nothing until it is polled, so each in flight has a task.
    let callers = (0..load.in_flight)
        .map(|_| tokio::spawn(call(channel.clone(), body.clone(), meter.clone())));
    try_join_all(callers)
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    meter.lock().unwrap().report()
}

async fn call(channel: Channel, body: Bytes, meter: Arc<Mutex<Meter>>) -> Result<()> {
    let mut client = tonic::client::Grpc::new(channel);
    let mut next = Some(Instant::now());
    while let Some(sent) = next {
        client.ready().await?;
        let path = PathAndQuery::from_static("/bench/Echo");
        client.unary(Request::new(body.clone()), path, Raw).await?;
        next = meter.lock().unwrap().finished(sent, 1);
    }
    Ok(())
}

struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, body: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put(body);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(input.copy_to_bytes(input.remaining())))
    }
}
