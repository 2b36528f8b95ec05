//! Tower services, a reply type for each request, and bytes in typed messages.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flintwire_runtime::rpc::{
    BoxError, Dialect, Endpoint, JavaLimits, Payload, Peer, Request, Responder, RpcError,
};
use flintwire_runtime::{Bytes, Config, Error, ServiceHandler};
use flintwire_tests::{Adapter, noise, on_each_adapter};
use futures::channel::mpsc;
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tower::{ServiceBuilder, ServiceExt, service_fn};

use crate::support::{Order, SOON, client, from, server, spawn};

on_each_adapter!(
    a_service_answers_rpcs_and_takes_one_way_messages,
    a_handler_waits_until_its_service_is_ready,
    a_reference_is_a_service,
    each_request_has_a_reply_type_of_its_own,
);

async fn a_service_answers_rpcs_and_takes_one_way_messages(adapter: Adapter) {
    let (transport, (seen, mut bodies)) = (adapter.transport(Config::default()), mpsc::unbounded());
    let handler = ServiceHandler::new(service_fn(move |body: Bytes| {
        seen.unbounded_send(body.clone()).unwrap();
        async move { (body != "bad").then_some(body).ok_or("That is bad.") }
    }));
    let server = transport.listen("127.0.0.1:0", handler).await.unwrap();
    let mut client = transport.connect(server.local_addr()).await.unwrap();

    client.send("one way").await.unwrap();
    assert_eq!(bodies.next().await.unwrap(), "one way");
    assert_eq!((&mut client).oneshot("good".into()).await.unwrap(), "good");
    let refused = (&mut client).oneshot("bad".into()).await;
    assert!(matches!(refused, Err(Error::Remote(error)) if error.text() == "That is bad."));

    client.close();
    let cause = client.closed().await;
    assert_eq!(client.ready_oneshot().await.unwrap_err(), cause);
}

async fn a_handler_waits_until_its_service_is_ready(adapter: Adapter) {
    let transport = adapter.transport(Config::default());
    let (clock, running) = (transport.clone(), Arc::new(AtomicUsize::new(0)));
    let service = ServiceBuilder::new()
        .concurrency_limit(2)
        .service_fn(move |_: Bytes| {
            let (running, pause) = (running.clone(), clock.sleep(SOON));
            let count = running.fetch_add(1, Ordering::SeqCst) + 1;
            pause.map(move |()| {
                running.fetch_sub(1, Ordering::SeqCst);
                Ok::<_, BoxError>(vec![count as u8])
            })
        });
    let handler = ServiceHandler::new(service);
    let server = transport.listen("127.0.0.1:0", handler).await.unwrap();
    let client = transport.connect(server.local_addr()).await.unwrap();
    let counts = try_join_all((0..10).map(|_| client.rpc(""))).await.unwrap();
    assert!(counts.iter().all(|count| count[0] <= 2), "{counts:?}");
}

#[tokio::test]
async fn a_timeout_layer_fails_the_rpc() {
    let transport = flintwire_tokio::transport(Config::default());
    let never = service_fn(|_: Bytes| pending::<Result<Bytes, BoxError>>());
    let handler = ServiceHandler::new(ServiceBuilder::new().timeout(SOON).service(never));
    let server = transport.listen("127.0.0.1:0", handler).await.unwrap();
    let client = transport.connect(server.local_addr()).await.unwrap();
    let failure = client.rpc("").await;
    assert!(matches!(failure, Err(Error::Remote(error)) if error.text() == "request timed out"));
}

async fn a_reference_is_a_service(adapter: Adapter) {
    let (local, _watch) = spawn(&server(adapter).await).await;
    let actor = from(&client(adapter), &local);
    let mut limited = ServiceBuilder::new().concurrency_limit(1).service(actor);
    assert_eq!((&mut limited).oneshot(Order::Echo(5)).await, Ok(5));
    let failed = limited.oneshot(Order::Fail).await;
    assert!(matches!(failed, Err(RpcError::Failed(error)) if error.message() == "as ordered"));
}

#[derive(Serialize, Deserialize)]
struct Length(String);

#[derive(Serialize, Deserialize)]
struct Words(String);

#[derive(Serialize, Deserialize)]
enum Query {
    Length(Length),
    Words(Words),
}

impl Request for Length {
    type Reply = usize;
}

impl Request for Words {
    type Reply = Vec<String>;
}

impl From<Length> for Query {
    fn from(request: Length) -> Self {
        Self::Length(request)
    }
}

impl From<Words> for Query {
    fn from(request: Words) -> Self {
        Self::Words(request)
    }
}

struct Texts;

impl Endpoint for Texts {
    type Message = Query;
    type Reply = ();

    async fn receive_and_reply(
        &mut self,
        query: Query,
        _: &Peer,
        asker: Responder<()>,
    ) -> Result<(), BoxError> {
        match query {
            Query::Length(request) => asker.to(&request).reply(request.0.len()),
            Query::Words(request) => {
                let words = request.0.split(' ').map(str::to_owned).collect();
                asker.to(&request).reply(words);
            }
        }
        Ok(())
    }
}

async fn each_request_has_a_reply_type_of_its_own(adapter: Adapter) {
    let local = server(adapter).await.register("texts", Texts).unwrap();
    for texts in [from(&client(adapter), &local), local] {
        assert_eq!(texts.request(Length("a b".into())).await, Ok(3));
        let words = texts.request(Words("a b".into())).await;
        assert_eq!(words.unwrap(), ["a", "b"]);
        let untyped = texts.ask(Query::Length(Length("a b".into()))).await;
        assert!(matches!(untyped, Err(RpcError::Payload(_))), "{untyped:?}");
    }
}

#[test]
fn serde_bytes_costs_one_byte_for_each_and_agrees_with_a_plain_vector() {
    #[derive(Serialize, Deserialize)]
    struct Plain {
        data: Vec<u8>,
    }
    #[derive(Serialize, Deserialize)]
    struct Marked {
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    }
    fn encode(payload: impl Payload) -> Vec<u8> {
        let mut out = Vec::new();
        payload.encode(&Dialect::default(), &mut out).unwrap();
        out
    }

    let (data, limits) = (noise(1, 1 << 20).to_vec(), JavaLimits::default());
    let plain = encode(Plain { data: data.clone() });
    let marked = encode(Marked { data: data.clone() });
    assert!(marked.len() <= data.len() + 16 && plain.len() > data.len() * 14 / 10);
    assert!(Plain::decode(&marked, &limits).unwrap().data == data);
    assert!(Marked::decode(&plain, &limits).unwrap().data == data);

    // Serde buffers an untagged value, and a buffer of bytes is no sequence to it.
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged<T> {
        Only(T),
    }
    let [plain, marked] = [
        encode(Plain { data: vec![7] }),
        encode(Marked { data: vec![7] }),
    ];
    assert!(Untagged::<Marked>::decode(&plain, &limits).is_ok());
    assert!(Untagged::<Plain>::decode(&marked, &limits).is_err());
}
