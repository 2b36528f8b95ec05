//! One service takes over from another. `merging::upgrade` has the merges.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use flintwire_runtime::ChunkId;
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, on_each_adapter};
use futures::FutureExt;

use crate::applications::with_secret;
use crate::support::*;

on_each_adapter!(
    an_old_connection_finishes_its_stream_and_is_served_by_the_new_service,
    the_old_service_closes_only_idle_connections_and_then_ends,
    a_start_that_fails_leaves_the_old_service_as_it_was,
    a_successor_that_falls_silent_is_given_up,
    a_relayed_connection_is_held_to_its_application_and_its_secret,
    an_old_connection_ends_if_the_new_service_asks_for_more_security,
    a_peer_that_has_only_a_replaced_secret_is_not_relayed,
);

async fn an_old_connection_finishes_its_stream_and_is_served_by_the_new_service(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    write(&node.layout, "rdd_1_1", b"begun");
    node.read("rdd_1_1".parse().unwrap()).await.unwrap();
    let peer = node.connect().await;
    let stream = open(&peer, &["rdd_1_1"]).await.unwrap();
    let old = node.upgrade(node.config()).await.unwrap();

    let later = open(&peer, &["rdd_1_1"]).await.unwrap();
    for stream in [later, stream] {
        assert_eq!(
            peer.fetch_chunk(ChunkId::new(stream, 0)).await.unwrap(),
            "begun"
        );
    }
    assert_eq!(node.metric("blocks_total"), 1);
    exercise(&node.client, node.address(), &node.layout).await;
    node.client
        .register(node.address(), "late", &node.layout)
        .await
        .unwrap();
    old.admin()
        .add_application("added", AppConfig::default())
        .unwrap();
    assert!(old.metrics().contains("_active_connections 2\n"));

    // The old one is still there, and must have let go of the state directory.
    node.restart(node.config()).await;
    assert_eq!(node.metric("registered_executors"), 2);
    assert_eq!(node.applications(), ["added", APP]);
    peer.closed().await;
}

async fn the_old_service_closes_only_idle_connections_and_then_ends(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    node.restart(node.config().drain_idle_time(Duration::from_millis(1)))
        .await;
    let content = vec![7; 32 << 20];
    write(&node.layout, "rdd_1_1", &content);
    let (idle, slow) = (node.connect().await, node.connect().await);
    open(&idle, &["rdd_1_1"]).await.unwrap();
    let stream = open(&slow, &["rdd_1_1"]).await.unwrap();
    let unread = slow.download_chunk(ChunkId::new(stream, 0)).await.unwrap();

    let old = node.upgrade(node.config()).await.unwrap();
    let mut drained = Box::pin(old.drain().fuse());
    futures::select! {
        _ = idle.closed().fuse() => {}
        () = drained => panic!("the slow reader was cut off"),
    }
    assert!(unread.read_all(usize::MAX).await.unwrap() == content);
    drained.await;
    drop(old);
    assert_eq!(node.applications(), [APP]);
    assert_eq!(
        node.read("rdd_1_1".parse().unwrap()).await.unwrap().len(),
        content.len()
    );
}

async fn a_start_that_fails_leaves_the_old_service_as_it_was(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    // This is found only after the old service has paused and passed on its state.
    let config = node.config().extra_listener(taken.local_addr().unwrap());
    assert_fails(node.upgrade(config).await, "cannot listen on");

    node.client
        .register(node.address(), "late", &node.layout)
        .await
        .unwrap();
    exercise(&node.client, node.address(), &node.layout).await;
    assert!(!node.service().has_handed_over() && node.service().warnings().is_empty());
    node.restart(node.config()).await;
    assert_eq!(node.metric("registered_executors"), 2);
}

async fn a_successor_that_falls_silent_is_given_up(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let mut successor = UnixStream::connect(node.path("state/admin.sock")).unwrap();
    writeln!(successor, r#"{{"HandOver":{{"pid":1,"version":1}}}}"#).unwrap();
    let mut lines = BufReader::new(&successor).lines();
    assert!(lines.next().unwrap().unwrap().contains(APP));

    node.client
        .register(node.address(), "held", &node.layout)
        .await
        .unwrap();
    assert!(lines.next().is_none(), "it must not be told to go on");
    let _old = node.upgrade(node.config()).await.unwrap();
    assert_eq!(node.metric("registered_executors"), 2);
}

async fn a_relayed_connection_is_held_to_its_application_and_its_secret(adapter: Adapter) {
    let mut node = Node::start_on(with_secret(adapter, "shared", true)).await;
    let config = node.config().per_app_secrets(true);
    node.restart(config.clone()).await;
    let admin = Admin::new(node.path("state"));
    let add = |app_id, secret| {
        let config = AppConfig::default()
            .secret(secret)
            .persistent(app_id == APP);
        admin.add_application(app_id, config).unwrap();
    };
    let mut peers = Vec::new();
    for app_id in [APP, "unstored"] {
        add(app_id, "own");
        let transport = with_secret(adapter, "own", true).with_app_id(app_id);
        peers.push(transport.connect(node.address()).await.unwrap());
        drop(open(peers.last().unwrap(), &["rdd_1_1"]).await);
    }

    let _old = node.upgrade(config.clone()).await.unwrap();
    open(&peers[0], &["rdd_1_1"]).await.unwrap();
    let _relays_a_relay = node.upgrade(config.clone()).await.unwrap();
    open(&peers[0], &["rdd_1_1"]).await.unwrap();
    assert_fails(open(&peers[1], &["rdd_1_1"]).await, "not authorized");
    add(APP, "changed");
    peers[0].closed().await;
    assert_eq!(node.applications(), [APP, "unstored"]);
    node.restart(config).await;
    assert_eq!(node.applications(), [APP]);
}

async fn an_old_connection_ends_if_the_new_service_asks_for_more_security(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let peer = node.connect().await;
    open(&peer, &["rdd_1_1"]).await.unwrap();
    node.transport = with_secret(adapter, "new", false);
    let _old = node.upgrade(node.config()).await.unwrap();
    assert!(open(&peer, &["rdd_1_1"]).await.unwrap_err().is_transient());
}

/// With AES the server takes a peer for its application only at its first request, so changing the
/// secret does not close this one.
async fn a_peer_that_has_only_a_replaced_secret_is_not_relayed(adapter: Adapter) {
    let mut node = Node::start_on(with_secret(adapter, "shared", true)).await;
    let config = node.config().per_app_secrets(true);
    node.restart(config.clone()).await;
    let admin = Admin::new(node.path("state"));
    let add = |secret| admin.add_application(APP, AppConfig::default().secret(secret));
    add("leaked").unwrap();
    let transport = with_secret(adapter, "leaked", true).with_app_id(APP);
    let peer = transport.connect(node.address()).await.unwrap();
    add("new").unwrap();

    let _old = node.upgrade(config).await.unwrap();
    assert!(open(&peer, &["rdd_1_1"]).await.unwrap_err().is_transient());
}
