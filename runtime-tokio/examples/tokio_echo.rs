//! An echo server on tokio, and a client with many RPCs in flight on one connection.

use flintwire_tokio::{Bytes, Client, Config, Failure, Handler};

struct Echo;

impl Handler for Echo {
    async fn rpc(&self, _peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
        Ok(body)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let transport = flintwire_tokio::transport(Config::default());
    let server = transport.listen("127.0.0.1:0", Echo).await?;
    let client = transport.connect(server.local_addr()).await?;

    // The call queues the request, so these share a few writes and need no task each.
    let echoes: Vec<_> = (0..1000).map(|n| client.rpc(n.to_string())).collect();
    for (n, echo) in echoes.into_iter().enumerate() {
        assert_eq!(echo.await?, n.to_string());
    }
    println!("1000 echoes from {}", server.local_addr());
    Ok(())
}
