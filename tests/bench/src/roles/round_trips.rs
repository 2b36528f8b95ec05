//! A fixed number of round trips with both ends on one thread, to be counted and not timed.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use flintwire_tokio::protocol::connection::{Call, Request, Session, SessionEvent, Transmit};
use flintwire_tokio::rpc::{EndpointRef, RpcConfig, RpcEnv};
use flintwire_tokio::{Bytes, Client, Config, Failure, Handler};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{LOOPBACK, Work, endpoint};
use crate::contender::Contender;

struct Echo;

impl Handler for Echo {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        Ok(body)
    }
}

pub(super) fn run(contender: Contender, work: Work, in_flight: usize, count: usize) -> Result<()> {
    if contender == Contender::Core {
        return in_memory(in_flight, count);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(runtime.spawn(async move {
        if contender == Contender::BareTokio {
            return bare(count).await;
        }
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

/// One request at a time, with no framing.
async fn bare(count: usize) -> Result<()> {
    let listener = TcpListener::bind(LOOPBACK).await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let (mut server, _) = listener.accept().await?;
    tokio::spawn(async move {
        let mut buffer = [0; 1024];
        while let Ok(len @ 1..) = server.read(&mut buffer).await
            && server.write_all(&buffer[..len]).await.is_ok()
        {}
    });
    let mut buffer = [0; 1024];
    for _ in 0..count {
        client.write_all(&[0; 64]).await?;
        let _len = client.read(&mut buffer).await?;
    }
    Ok(())
}

/// Two sessions with no socket, runtime or handler between them.
fn in_memory(in_flight: usize, count: usize) -> Result<()> {
    let (now, body) = (Instant::now(), Bytes::from(vec![0; 64]));
    let deliver = |from: &mut Session<()>, to: &mut Session<()>| {
        while let Some(Transmit::Bytes { segments, .. }) = from.poll_transmit(now) {
            let len = segments[0].len();
            to.handle_input(&segments[0][..], now);
            from.handle_written(len, now);
        }
    };
    let [mut client, mut server] = [(); 2].map(|()| Session::new(Default::default(), now));
    for _ in 0..count / in_flight {
        for _ in 0..in_flight {
            client.submit(Call::Rpc(body.clone()), ())?;
        }
        deliver(&mut client, &mut server);
        while let Some(event) = server.poll_event() {
            if let SessionEvent::Request {
                id,
                request: Request::Rpc(body),
            } = event
            {
                server.respond(id, body)?;
            }
        }
        deliver(&mut server, &mut client);
        while client.poll_event().is_some() {}
    }
    ensure!(
        client.stats().completed_requests == count as u64,
        "answers are missing"
    );
    Ok(())
}
