//! On async-std, a server that answers by first calling back down the same connection.

use flintwire_async_std::{Bytes, Client, Config, Failure, Handler};

struct Greeter;

impl Handler for Greeter {
    async fn rpc(&self, peer: &Client, greeting: Bytes) -> Result<Bytes, Failure> {
        let name = peer.rpc("who are you?").await?;
        Ok([greeting, name].join(&b' ').into())
    }
}

struct Named(&'static str);

impl Handler for Named {
    async fn rpc(&self, _peer: &Client, _question: Bytes) -> Result<Bytes, Failure> {
        Ok(self.0.into())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    async_std::task::block_on(async {
        let transport = flintwire_async_std::transport(Config::default());
        let server = transport.listen("127.0.0.1:0", Greeter).await?;
        let client = transport.dial(server.local_addr(), Named("executor 7"));

        let answer = client.rpc("hello,").await?;
        assert_eq!(answer, "hello, executor 7");
        println!(
            "{} says {:?}",
            server.local_addr(),
            str::from_utf8(&answer)?
        );
        Ok(())
    })
}
