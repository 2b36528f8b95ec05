//! What an endpoint is called with, and in which order.

use std::io::Write;
use std::net::TcpStream;

use flintwire_runtime::rpc::{
    BoxError, Endpoint, EndpointRef, JavaValue, Peer, Responder, RouteError, RpcConfig, RpcEnv,
    RpcError,
};
use flintwire_runtime::security::Secret;
use flintwire_runtime::{Client, Config, Error, Security};
use flintwire_tests::{Adapter, PATIENCE, on_each_adapter};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::support::{Order, actor, client, from, server, server_at, spawn};

on_each_adapter!(
    stopping_frees_the_name_at_once_and_finishes_the_queue,
    an_error_or_a_panic_fails_one_ask,
    a_reply_can_come_later,
    events_name_the_socket_and_then_the_advertised_address,
    events_name_a_peer_as_it_was_dialled,
    an_endpoint_sees_who_has_authenticated,
    a_broken_connection_is_a_network_error,
    a_concurrent_endpoint_keeps_to_its_bound_and_stops_last,
    isolated_endpoints_may_block,
    local_messages_are_not_serialized,
    payloads_of_the_wrong_kind_are_named,
    shutdown_delivers_what_was_accepted,
    an_env_that_nothing_holds_stops,
);

async fn stopping_frees_the_name_at_once_and_finishes_the_queue(adapter: Adapter) {
    let env = server(adapter).await;
    let (first, mut watch) = spawn(&env).await;
    assert_eq!(
        env.register("actor", actor().0).unwrap_err(),
        RouteError::Taken("actor".into())
    );
    first.send(Order::Stall).await.unwrap();
    let queued = first.ask(Order::Echo(1));

    assert!(env.stop("actor") && !env.stop("actor"));
    let missing = Err(RpcError::NotFound(first.address().clone()));
    assert_eq!(first.ask(Order::Echo(2)).await, missing);
    assert_eq!(
        from(&client(adapter), &first).ask(Order::Echo(2)).await,
        missing
    );
    let (second, _) = spawn(&env).await;
    assert_eq!(second.ask(Order::Echo(3)).await, Ok(3));

    watch.open_gate();
    assert_eq!(queued.await, Ok(1));
    watch.expect(&["Stall", "Echo(1)", "stop"]).await;
}

async fn an_error_or_a_panic_fails_one_ask(adapter: Adapter) {
    let (local, mut watch) = spawn(&server(adapter).await).await;
    for actor in [from(&client(adapter), &local), local] {
        let failure = async |order| actor.ask(order).await.unwrap_err().to_string();
        assert_eq!(failure(Order::Fail).await, "as ordered");
        assert_eq!(
            failure(Order::Panic).await,
            "the endpoint panicked: as ordered"
        );
        assert!(failure(Order::Forget).await.contains("without answering"));
        actor.send(Order::Fail).await.unwrap();
        assert_eq!(actor.ask(Order::Echo(1)).await, Ok(1));
        let (failed, panicked) = (
            "error: as ordered",
            "error: the endpoint panicked: as ordered",
        );
        watch
            .expect(&[
                "Fail", failed, "Panic", panicked, "Forget", "Fail", failed, "Echo(1)",
            ])
            .await;
    }
}

async fn a_reply_can_come_later(adapter: Adapter) {
    let (local, _watch) = spawn(&server(adapter).await).await;
    let actor = from(&client(adapter), &local);
    let later = actor.ask(Order::Later);
    assert_eq!(actor.ask(Order::Echo(1)).await, Ok(1));
    actor.send(Order::Release(2)).await.unwrap();
    assert_eq!(later.await, Ok(2));
}

async fn events_name_the_socket_and_then_the_advertised_address(adapter: Adapter) {
    let (env, peer) = (server(adapter).await, server(adapter).await);
    let ((ours, mut watch), (theirs, mut their_watch)) = (actor(), actor());
    let local = env.register("actor", ours.with_events()).unwrap();
    peer.register("actor", theirs.with_events()).unwrap();

    from(&peer, &local).ask(Order::Echo(1)).await.unwrap();
    let (socket, advertised) = (
        env.connections()[0].peer_addr().unwrap(),
        peer.address().unwrap(),
    );
    their_watch
        .expect(&[
            "start".into(),
            format!("connected {}", env.address().unwrap()),
        ])
        .await;
    peer.shutdown(PATIENCE).await;
    watch
        .expect(&[
            "start".into(),
            format!("connected {socket}"),
            format!("connected {advertised}"),
            "Echo(1)".into(),
            format!("disconnected {socket}"),
            format!("disconnected {advertised}"),
        ])
        .await;
}

async fn events_name_a_peer_as_it_was_dialled(adapter: Adapter) {
    let env = server_at(adapter, "localhost:0").await;
    let (remote, (own, mut watch)) = (client(adapter), actor());
    remote.register("actor", own.with_events()).unwrap();
    let address = format!("localhost:{}", env.local_addr().unwrap().port());
    let uri = format!("spark://endpoint-verifier@{address}");
    remote.lookup::<Order, u32>(&uri).await.unwrap();
    env.shutdown(PATIENCE).await;
    watch.expect(&["start"]).await;
    let events = ["connected", "disconnected"].map(|event| format!("{event} {address}"));
    watch.expect(&events).await;
}

async fn an_endpoint_sees_who_has_authenticated(adapter: Adapter) {
    struct WhoAmI;
    impl Endpoint for WhoAmI {
        type Message = ();
        type Reply = Option<String>;

        async fn receive_and_reply(
            &mut self,
            (): (),
            from: &Peer,
            asker: Responder<Self::Reply>,
        ) -> Result<(), BoxError> {
            asker.reply(from.connection().and_then(Client::app_id).map(String::from));
            Ok(())
        }
    }

    let transport = adapter.transport(Config::default().security(Security::sasl(Secret::new("s"))));
    let env = RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default()).await;
    let local = env.unwrap().register("who", WhoAmI).unwrap();
    let remote = RpcEnv::client(&transport.with_app_id("ann"), RpcConfig::default());
    assert_eq!(from(&remote, &local).ask(()).await, Ok(Some("ann".into())));
    assert_eq!(local.ask(()).await, Ok(None));
}

async fn a_broken_connection_is_a_network_error(adapter: Adapter) {
    let (env, (actor, mut watch)) = (server(adapter).await, actor());
    env.register("actor", actor.with_events()).unwrap();
    let mut stream = TcpStream::connect(env.local_addr().unwrap()).unwrap();
    stream.write_all(&[0xff; 16]).unwrap();
    let socket = stream.local_addr().unwrap();
    watch.expect(&["start"]).await;
    watch
        .expect(
            &["connected", "network error", "disconnected"]
                .map(|event| format!("{event} {socket}")),
        )
        .await;
}

async fn a_concurrent_endpoint_keeps_to_its_bound_and_stops_last(adapter: Adapter) {
    let (env, (actor, mut watch)) = (client(adapter), actor());
    let actor = env
        .registration("actor", actor)
        .concurrent(3)
        .register()
        .unwrap();
    let mut asks = vec![actor.ask(Order::Stall), actor.ask(Order::Stall)];
    watch.expect(&["start", "Stall", "Stall"]).await;
    assert_eq!(actor.ask(Order::Echo(1)).await, Ok(1));
    asks.push(actor.ask(Order::Stall));
    watch.expect(&["Echo(1)", "Stall"]).await;

    let fourth = actor
        .with_timeout(crate::support::SOON)
        .ask(Order::Echo(2))
        .await;
    assert!(
        matches!(fourth, Err(RpcError::TimedOut { .. })),
        "{fourth:?}"
    );
    actor.send(Order::Echo(3)).await.unwrap();
    env.stop("actor");
    watch.open_gate();
    try_join_all(asks).await.unwrap();
    watch.expect(&["Echo(3)", "stop"]).await;
}

async fn isolated_endpoints_may_block(adapter: Adapter) {
    // More than the runtime has threads.
    let count = std::thread::available_parallelism().unwrap().get() + 1;
    let (env, remote, (actor, mut watch)) = (server(adapter).await, client(adapter), actor());
    let blocking = env
        .registration("blocking", actor)
        .concurrent(count)
        .isolated()
        .register()
        .unwrap();
    let blocked: Vec<_> = (0..count)
        .map(|_| from(&remote, &blocking).ask(Order::Block))
        .collect();
    watch.expect(&["start"]).await;
    watch.expect(&vec!["Block"; count]).await;

    let (other, _) = spawn(&env).await;
    assert_eq!(from(&remote, &other).ask(Order::Echo(1)).await, Ok(1));
    watch.open_gate();
    try_join_all(blocked).await.unwrap();
    env.shutdown(PATIENCE).await;
    watch.expect(&["stop"]).await;
}

async fn local_messages_are_not_serialized(adapter: Adapter) {
    #[derive(Serialize, Deserialize)]
    struct Secret(#[serde(skip)] u32, u8);
    struct Mirror;
    impl Endpoint for Mirror {
        type Message = Secret;
        type Reply = Secret;

        async fn receive_and_reply(
            &mut self,
            secret: Secret,
            _: &Peer,
            asker: Responder<Secret>,
        ) -> Result<(), BoxError> {
            asker.reply(secret);
            Ok(())
        }
    }

    let env = server(adapter).await;
    let uri = env
        .register("mirror", Mirror)
        .unwrap()
        .address()
        .to_string();
    let local: EndpointRef<Secret, Secret> = env.lookup(&uri).await.unwrap();
    assert_eq!(local.ask(Secret(7, 1)).await.unwrap().0, 7);
    let lookalike: EndpointRef<(u8,), (u8,)> = env.lookup(&uri).await.unwrap();
    assert_eq!(lookalike.ask((1,)).await, Ok((1,)));
    assert!(env.connections().is_empty());
    assert_eq!(
        from(&client(adapter), &local)
            .ask(Secret(7, 1))
            .await
            .unwrap()
            .0,
        0
    );
}

async fn payloads_of_the_wrong_kind_are_named(adapter: Adapter) {
    let (env, remote) = (server(adapter).await, client(adapter));
    let (actor, _watch) = spawn(&env).await;
    let java: EndpointRef = remote.endpoint(actor.address().clone());
    let error = java.ask("hi".into()).await.unwrap_err().to_string();
    assert!(
        error.contains("Order, but got a Java-serialized value"),
        "{error}"
    );
    let half: EndpointRef<Order, JavaValue> = remote.endpoint(actor.address().clone());
    assert!(matches!(
        half.ask(Order::Echo(1)).await,
        Err(RpcError::Payload(_))
    ));

    let raw = adapter
        .transport(Config::default())
        .connect(env.address().unwrap())
        .await
        .unwrap();
    for _ in 0..2 {
        let Err(Error::Remote(failure)) = raw.rpc("\x01").await else {
            panic!()
        };
        assert!(failure.text().starts_with("invalid RPC envelope"));
    }
}

async fn shutdown_delivers_what_was_accepted(adapter: Adapter) {
    let (env, remote) = (server(adapter).await, client(adapter));
    let (local, mut watch) = spawn(&env).await;
    let actor = from(&remote, &local);
    for n in 0..5000 {
        actor.send(Order::Echo(n)).await.unwrap();
    }
    remote.shutdown(PATIENCE).await;
    assert_eq!(actor.send(Order::Fail).await, Err(RpcError::Stopped));
    for n in 0..5000 {
        watch.expect(&[format!("Echo({n})")]).await;
    }
    env.shutdown(PATIENCE).await;
    watch.expect(&["stop"]).await;
    assert_eq!(local.ask(Order::Fail).await, Err(RpcError::Stopped));
    assert_eq!(
        env.register("late", crate::support::actor().0).unwrap_err(),
        RouteError::Stopped
    );
}

async fn an_env_that_nothing_holds_stops(adapter: Adapter) {
    let (local, mut watch) = spawn(&server(adapter).await).await;
    let actor = from(&client(adapter), &local);
    assert_eq!(actor.ask(Order::Echo(1)).await, Ok(1));
    drop(local);
    watch.expect(&["Echo(1)", "stop"]).await;
}
