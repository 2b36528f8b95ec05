//! Stock tower layers around a server, a client and an endpoint reference.
//!
//! ```sh
//! cargo run -p flintwire-tokio --features tower --example tower_layers
//! ```

use std::future::{Ready, ready};
use std::time::Duration;

use flintwire_tokio::rpc::{BoxError, Endpoint, EndpointRef, Peer, Responder, RpcConfig, RpcEnv};
use flintwire_tokio::{Bytes, Config, ServiceHandler, Transport};
use tower::retry::Policy;
use tower::timeout::error::Elapsed;
use tower::{ServiceBuilder, ServiceExt};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let transport = flintwire_tokio::transport(Config::default());
    call_a_service(&transport).await?;
    ask_an_endpoint(&transport).await
}

async fn call_a_service(transport: &Transport) -> Result<(), BoxError> {
    let shout = ServiceBuilder::new()
        .concurrency_limit(64)
        .timeout(Duration::from_secs(30))
        .service_fn(async |body: Bytes| Ok::<_, BoxError>(body.to_ascii_uppercase()));
    let handler = ServiceHandler::new(shout);
    let server = transport.listen("127.0.0.1:0", handler).await?;

    let client = ServiceBuilder::new()
        .concurrency_limit(16)
        .timeout(Duration::from_secs(30))
        .service(transport.connect(server.local_addr()).await?);
    let reply = client.oneshot(Bytes::from("hello")).await?;
    println!("the service answered {reply:?}");
    assert_eq!(reply, "HELLO");
    Ok(())
}

async fn ask_an_endpoint(transport: &Transport) -> Result<(), BoxError> {
    let server = RpcEnv::listen(transport, "127.0.0.1:0", RpcConfig::default()).await?;
    let local = server.register("doubler", Doubler { ignored: None })?;

    let env = RpcEnv::client(transport, RpcConfig::default());
    let doubler: EndpointRef<u32, u32> = env.lookup(&local.address().to_string()).await?;
    let doubler = ServiceBuilder::new()
        .concurrency_limit(16)
        .retry(RetryTimeouts { retries_left: 20 })
        .timeout(Duration::from_millis(250))
        .service(doubler);
    let reply = doubler.oneshot(21).await?;
    println!("the endpoint answered {reply}");
    assert_eq!(reply, 42);
    Ok(())
}

/// Leaves its first ask unanswered, so that the caller has to retry.
struct Doubler {
    ignored: Option<Responder<u32>>,
}

impl Endpoint for Doubler {
    type Message = u32;
    type Reply = u32;

    async fn receive_and_reply(
        &mut self,
        number: u32,
        _: &Peer,
        asker: Responder<u32>,
    ) -> Result<(), BoxError> {
        match self.ignored {
            None => self.ignored = Some(asker),
            Some(_) => asker.reply(number.checked_mul(2).ok_or("too large")?),
        }
        Ok(())
    }
}

#[derive(Clone)]
struct RetryTimeouts {
    retries_left: u32,
}

impl<M: Clone, R> Policy<M, R, BoxError> for RetryTimeouts {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut M, outcome: &mut Result<R, BoxError>) -> Option<Ready<()>> {
        let error = outcome.as_ref().err().filter(|e| e.is::<Elapsed>())?;
        self.retries_left = self.retries_left.checked_sub(1)?;
        println!("{error}: asking again");
        Some(ready(()))
    }

    fn clone_request(&mut self, message: &M) -> Option<M> {
        Some(message.clone())
    }
}
