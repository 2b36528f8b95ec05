//! Look-up, outboxes, timeouts, retries, and references inside messages.

use std::net::TcpListener;
use std::time::Duration;

use flintwire_runtime::rpc::{
    BoxError, Endpoint, EndpointRef, JavaValue, Peer, Responder, RpcConfig, RpcEnv, RpcError,
};
use flintwire_runtime::{Config, Error, SparkConf};
use flintwire_tests::{Adapter, Files, PATIENCE, on_each_adapter, on_each_pair};
use futures::future::{join_all, try_join_all};

use crate::support::{ActorRef, Order, SOON, client, client_with, from, server, server_at, spawn};

on_each_pair!(
    messages_keep_their_order_across_the_connect,
    a_client_is_called_back
);
on_each_adapter!(
    lookup_tells_a_missing_endpoint_from_a_missing_host,
    a_failed_connect_fails_each_message_and_the_next_reconnects,
    a_timeout_names_its_setting,
    retries_are_counted_and_only_for_transient_failures,
    a_reference_to_a_third_party_is_not_tied_to_the_messenger,
    messages_wait_in_order_behind_a_probe,
    ipv6_and_underscores_work,
    files_are_served_on_the_same_port,
);

async fn messages_keep_their_order_across_the_connect(ours: Adapter, theirs: Adapter) {
    let (env, remote) = (server(theirs).await, client(ours));
    let (local, mut watch) = spawn(&env).await;
    let queue = |n: u32| {
        (
            from(&remote, &local).send(Order::Echo(2 * n)),
            from(&remote, &local).ask(Order::Echo(2 * n + 1)),
        )
    };
    // More than the inbox and the connection hold, awaited last to first.
    let queued: Vec<_> = (0..5000).map(queue).collect();
    for (n, (sent, asked)) in queued.into_iter().enumerate().rev() {
        assert_eq!((asked.await, sent.await), (Ok(2 * n as u32 + 1), Ok(())));
    }
    for n in 0..10_000 {
        watch.expect(&[format!("Echo({n})")]).await;
    }
    assert_eq!(env.connections().len(), 1);
}

async fn a_client_is_called_back(ours: Adapter, theirs: Adapter) {
    let (local, mut watch) = spawn(&server(theirs).await).await;
    let (own, mut own_watch) = spawn(&client(ours)).await;
    watch.open_gate();
    assert_eq!(own.address().to_string(), "spark-client://actor");
    assert_eq!(from(own.env(), &local).ask(Order::Relay(own)).await, Ok(7));
    own_watch.expect(&["Echo(7)"]).await;
}

async fn lookup_tells_a_missing_endpoint_from_a_missing_host(adapter: Adapter) {
    let (env, remote) = (server(adapter).await, client(adapter));
    let uri = spawn(&env).await.0.address().to_string();
    let lookup = async |uri: &str| remote.lookup::<Order, u32>(uri).await.map(drop);
    assert_eq!(lookup(&uri).await, Ok(()));
    let missing = uri.replace("actor", "nobody");
    assert_eq!(
        lookup(&missing).await,
        Err(RpcError::NotFound(missing.parse().unwrap()))
    );
    assert!(matches!(
        lookup("spark://h:1").await,
        Err(RpcError::Address(_))
    ));
    env.shutdown(PATIENCE).await;
    assert!(matches!(lookup(&uri).await, Err(RpcError::Transport(_))));
}

async fn a_failed_connect_fails_each_message_and_the_next_reconnects(adapter: Adapter) {
    let env = server(adapter).await;
    let actor = from(&client(adapter), &spawn(&env).await.0);
    env.shutdown(PATIENCE).await;
    let (sent, asks) = (
        actor.send(Order::Fail),
        [1, 2].map(|n| actor.ask(Order::Echo(n))),
    );
    assert!(matches!(
        sent.await,
        Err(RpcError::Transport(Error::Connect(_)))
    ));
    for asked in join_all(asks).await {
        assert!(
            matches!(asked, Err(RpcError::Transport(Error::Connect(_)))),
            "{asked:?}"
        );
    }

    let env = server_at(adapter, env.local_addr().unwrap()).await;
    let (_, mut watch) = spawn(&env).await;
    let in_flight = actor.ask(Order::Later);
    watch.expect(&["Later"]).await;
    env.connections()[0].close();
    assert!(matches!(
        in_flight.await,
        Err(RpcError::Transport(Error::Closed(_)))
    ));
    assert_eq!(actor.ask(Order::Echo(3)).await, Ok(3));
    watch.expect(&["Echo(3)"]).await;
}

async fn a_timeout_names_its_setting(adapter: Adapter) {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("spark://actor@{}", silent.local_addr().unwrap());
    let conf = SparkConf::from_iter([
        ("spark.network.timeout", "10ms"),
        ("spark.rpc.lookupTimeout", "20ms"),
    ]);
    let env = client_with(adapter, RpcConfig::from_spark(&conf).unwrap());
    let expected =
        |time, key| format!("no answer from {uri} in {time}; this timeout is controlled by {key}");

    let error = env.lookup::<Order, u32>(&uri).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        expected("20ms", "spark.rpc.lookupTimeout")
    );
    let endpoint: EndpointRef = env.endpoint(uri.parse().unwrap());
    for message in ["plain".into(), JavaValue::case_object("needs.A$Probe")] {
        let error = endpoint.ask(message).await.unwrap_err();
        assert_eq!(error.to_string(), expected("10ms", "spark.network.timeout"));
    }
}

async fn retries_are_counted_and_only_for_transient_failures(adapter: Adapter) {
    // On an open connection an ask arrives even if it times out first. A local one would be skipped.
    let (local, mut watch) = spawn(&server(adapter).await).await;
    let uri = local.address().to_string();
    let env = client_with(adapter, RpcConfig::default().retry_wait(SOON));
    let actor: ActorRef = env.lookup(&uri).await.unwrap();
    let timed_out = actor
        .with_timeout(SOON)
        .ask_with_retries(Order::Later)
        .await;
    assert!(matches!(timed_out, Err(RpcError::TimedOut { .. })));
    assert!(matches!(
        actor.ask_with_retries(Order::Fail).await,
        Err(RpcError::Failed(_))
    ));
    assert_eq!(actor.ask_with_retries(Order::Echo(1)).await, Ok(1));
    watch
        .expect(&[
            "Later",
            "Later",
            "Later",
            "Fail",
            "error: as ordered",
            "Echo(1)",
        ])
        .await;
}

async fn a_reference_to_a_third_party_is_not_tied_to_the_messenger(adapter: Adapter) {
    let (relay, mut relay_watch) = spawn(&server(adapter).await).await;
    let (third, mut third_watch) = spawn(&server(adapter).await).await;
    let (namesake, _watch) = spawn(&server(adapter).await).await;
    let messenger = namesake.env();
    relay_watch.open_gate();
    assert_eq!(
        from(messenger, &relay)
            .ask(Order::Relay(from(messenger, &third)))
            .await,
        Ok(7)
    );
    third_watch.expect(&["Echo(7)"]).await;

    let unreachable: ActorRef = from(messenger, &spawn(&client(adapter)).await.0);
    assert!(matches!(
        unreachable.ask(Order::Fail).await,
        Err(RpcError::NotFound(_))
    ));
    let error = from(messenger, &relay)
        .ask(Order::Relay(unreachable))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("cannot be passed on"), "{error}");
}

async fn messages_wait_in_order_behind_a_probe(adapter: Adapter) {
    struct Counter(i32);
    impl Endpoint for Counter {
        type Message = JavaValue;
        type Reply = JavaValue;

        async fn receive_and_reply(
            &mut self,
            _: JavaValue,
            _: &Peer,
            asker: Responder<JavaValue>,
        ) -> Result<(), BoxError> {
            self.0 += 1;
            asker.reply(JavaValue::case_object(&format!("a.N{}", self.0)));
            Ok(())
        }
    }

    let local = server(adapter)
        .await
        .register("counter", Counter(0))
        .unwrap();
    let counter = from(&client(adapter), &local);
    let messages = [
        JavaValue::case_object("a.A"),
        "b".into(),
        JavaValue::case_object("a.C"),
        "d".into(),
    ];
    let replies = try_join_all(messages.map(|message| counter.ask(message)))
        .await
        .unwrap();
    assert_eq!(format!("{replies:?}"), "[a.N1, a.N2, a.N3, a.N4]");
}

async fn ipv6_and_underscores_work(adapter: Adapter) {
    let (local, _watch) = spawn(&server_at(adapter, "[::1]:0").await).await;
    let uri = local.address().to_string();
    assert!(uri.starts_with("spark://actor@[::1]:"));
    let actor: ActorRef = client(adapter).lookup(&uri).await.unwrap();
    assert_eq!(actor.ask(Order::Echo(6)).await, Ok(6));

    let config = RpcConfig::default()
        .advertised_host("spark_master")
        .ask_timeout(Duration::MAX);
    let env = RpcEnv::listen(&adapter.transport(Config::default()), "127.0.0.1:0", config)
        .await
        .unwrap();
    let uri = spawn(&env).await.0.address().to_string();
    assert!(uri.starts_with("spark://actor@spark_master:"));
    let actor: ActorRef = env.lookup(&uri).await.unwrap();
    assert_eq!(actor.ask(Order::Echo(1)).await, Ok(1));
}

async fn files_are_served_on_the_same_port(adapter: Adapter) {
    let (env, remote, files) = (server(adapter).await, client(adapter), Files::samples());
    let content = flintwire_tests::noise(1, 3 << 20);
    std::fs::write(files.join("a b#.jar"), &content).unwrap();
    let uri = env
        .file_uri(&env.file_server().add_jar(files.join("a b#.jar")).unwrap())
        .unwrap();
    assert!(uri.to_string().ends_with("/jars/a%20b%23.jar"));

    // An unread download does not hold up messages.
    let download = remote.download(&uri).await.unwrap();
    assert_eq!(
        from(&remote, &spawn(&env).await.0)
            .ask(Order::Echo(1))
            .await,
        Ok(1)
    );
    assert!(download.read_all(usize::MAX).await.unwrap() == content);
    let missing = remote
        .download_file(&env.file_uri("/jars/none").unwrap(), files.join("none"))
        .await;
    assert!(missing.unwrap_err().to_string().contains("was not found"));
}
