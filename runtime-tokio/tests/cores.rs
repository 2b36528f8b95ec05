//! A server with one runtime for each core.

use std::collections::HashSet;
use std::thread;

use flintwire_tokio::{Bytes, Client, Config, Failure, Handler, transport_per_core};

struct ThreadName;

impl Handler for ThreadName {
    async fn rpc(&self, _: &Client, _: Bytes) -> Result<Bytes, Failure> {
        Ok(format!("{:?}", thread::current().id()).into())
    }
}

#[tokio::test]
async fn each_core_gets_a_connection_which_stays_there() {
    let transport = transport_per_core(Config::default()).unwrap();
    let server = transport.listen("127.0.0.1:0", ThreadName).await.unwrap();
    let (mut clients, mut threads) = (Vec::new(), HashSet::new());
    threads.insert(format!("{:?}", thread::current().id()).into());
    for _ in 0..thread::available_parallelism().unwrap().get() {
        let client = transport.connect(server.local_addr()).await.unwrap();
        let thread = client.rpc("").await.unwrap();
        for _ in 0..100 {
            assert_eq!(client.rpc("").await.unwrap(), thread);
        }
        assert!(threads.insert(thread));
        clients.push(client);
    }
}
