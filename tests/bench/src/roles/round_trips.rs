//! A fixed number of round trips with both ends on one thread, to be counted and not timed.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use flintwire_tokio::rpc::{EndpointRef, RpcConfig, RpcEnv};
use flintwire_tokio::{Bytes, Client, Config, Failure, Handler};

use super::{LOOPBACK, Work, endpoint};

struct Echo;

impl Handler for Echo {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        Ok(body)
    }
}

pub(super) fn run(work: Work, in_flight: usize, count: usize) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(runtime.spawn(async move {
        let transport = flintwire_tokio::transport(Config::default());
        if work == Work::Ask {
            let server = RpcEnv::listen(&transport, LOOPBACK, RpcConfig::default()).await?;
            server.register("echo", endpoint::Echo)?;
            let address = server.local_addr().context("it does not listen")?;
            let client = RpcEnv::client(&transport, RpcConfig::default());
            let echo: EndpointRef = client.lookup(&format!("spark://echo@{address}")).await?;
            let text = "x".repeat(64);
            return repeat(in_flight, count, || echo.ask(text.as_str().into())).await;
        }
        let server = transport.listen(LOOPBACK, Echo).await?;
        let client = transport.connect(server.local_addr()).await?;
        let body = Bytes::from(vec![0; 64]);
        repeat(in_flight, count, || client.rpc(body.clone())).await
    }))?
}

async fn repeat<F, T, E>(in_flight: usize, count: usize, request: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<T, E>>,
    anyhow::Error: From<E>,
{
    let mut requests = VecDeque::from_iter((0..in_flight).map(|_| request()));
    for _ in 0..count {
        requests.pop_front().expect("one is added").await?;
        requests.push_back(request());
    }
    Ok(())
}
