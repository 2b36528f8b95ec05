//! An echoing RPC endpoint. Its messages are Java-serialized strings, the same bytes as Spark's.

use anyhow::{Context, Result};
use flintwire_tokio::Transport;
use flintwire_tokio::rpc::{
    BoxError, Endpoint, EndpointRef, JavaValue, Peer, Responder, RpcConfig, RpcEnv,
};

use super::Load;

pub(super) struct Echo;

impl Endpoint for Echo {
    type Message = JavaValue;
    type Reply = JavaValue;

    async fn receive_and_reply(
        &mut self,
        message: JavaValue,
        _: &Peer,
        asker: Responder<JavaValue>,
    ) -> Result<(), BoxError> {
        asker.reply(message);
        Ok(())
    }
}

pub(super) async fn echo(transport: Transport) -> Result<()> {
    let env = RpcEnv::listen(&transport, super::LOOPBACK, RpcConfig::default()).await?;
    env.register("echo", Echo)?;
    super::announce(env.local_addr().context("it does not listen")?);
    std::future::pending().await
}

pub(super) async fn ask(transport: Transport, load: Load) -> Result<()> {
    let env = RpcEnv::client(&transport, RpcConfig::default());
    let echo: EndpointRef = env.lookup(&format!("spark://echo@{}", load.server)).await?;
    let text = "x".repeat(load.size);
    load.keep_in_flight(|| echo.ask(text.as_str().into())).await
}
