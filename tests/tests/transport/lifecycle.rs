//! How connections and servers begin and end.

use std::time::Duration;

use flintwire_runtime::ConnectionError::{LocallyClosed, PeerClosed};
use flintwire_runtime::{Client, Config, ConnectionError, Error, Failure, Handler};
use flintwire_tests::{Adapter, noise, on_each_adapter, on_each_pair};
use futures::future::join;
use futures::poll;

use crate::support::{
    MIB, NEVER, Pair, SOON, connect, eventually, quiet_panic, read, relay, serve,
};

on_each_pair!(
    a_close_fails_what_is_outstanding_at_both_ends,
    shutdown_lets_requests_finish,
    shutdown_delivers_every_queued_message,
);

on_each_adapter!(
    shutdown_lets_a_download_finish,
    shutdown_gives_up_after_its_grace,
    shutdown_waits_for_a_handler_whose_peer_has_gone,
    dropping_a_server_closes_its_connections,
    the_last_client_closes_the_connection_once_it_is_quiet,
    an_overloaded_handler_closes_the_connection,
    a_panic_at_a_new_connection_closes_only_that_one,
);

async fn a_close_fails_what_is_outstanding_at_both_ends(client: Adapter, server: Adapter) {
    let mut pair = Pair::new(client, server).await;
    pair.assert_usable().await;
    assert_eq!(pair.client.peer_addr(), Some(pair.server.local_addr()));
    let (rpc, download) = (pair.client.rpc(""), pair.client.download(""));
    let mut running = (pair.calls.rpc("").await, pair.calls.stream("").await);

    pair.accepted.close();
    assert_eq!(pair.calls.disconnected().await, LocallyClosed);
    running.0.0.cancellation().await;
    assert_eq!(rpc.await, Err(PeerClosed.into()));
    assert_eq!(download.await.unwrap_err(), PeerClosed.into());
    assert_eq!(pair.client.closed().await, PeerClosed.into());
    assert_eq!(pair.client.send("").await, Err(PeerClosed.into()));
    assert_eq!(pair.accepted.rpc("").await, Err(LocallyClosed.into()));
    eventually(|| pair.server.connections().is_empty()).await;
}

async fn shutdown_lets_requests_finish(client: Adapter, server: Adapter) {
    let mut pair = Pair::new(client, server).await;
    let idle = connect(client, &pair.server).await;
    pair.calls.connected().await;
    let answer = pair.client.rpc("slow");
    let reply = pair.calls.rpc("slow").await;

    let meanwhile = async {
        assert_eq!(idle.closed().await, PeerClosed.into());
        reply.ok("finished");
    };
    join(pair.server.shutdown(NEVER), meanwhile).await;
    assert_eq!(answer.await.unwrap(), "finished");
    assert!(pair.server.connections().is_empty());
}

async fn shutdown_delivers_every_queued_message(client: Adapter, server: Adapter) {
    let mut pair = Pair::new(client, server).await;
    let message = |i| format!("{i:4000}");
    let _queued: Vec<_> = (0..1000).map(|i| pair.client.send(message(i))).collect();
    pair.client.shutdown(NEVER).await;
    for i in 0..1000 {
        pair.calls.one_way(&message(i)).await.ok(());
    }
    assert_eq!(pair.calls.disconnected().await, PeerClosed);
}

async fn shutdown_lets_a_download_finish(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let content = noise(1, 12 * MIB);
    let download = pair.client.download("");
    pair.calls.stream("").await.ok(content.clone());
    let data = download.await.unwrap();
    let ((), copy) = join(pair.server.shutdown(NEVER), read(data)).await;
    assert!(copy == content);
}

async fn shutdown_gives_up_after_its_grace(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    pair.assert_usable().await;
    let answer = pair.client.rpc("stuck");
    let reply = pair.calls.rpc("stuck").await;
    pair.server.shutdown(SOON).await;
    assert!(reply.0.is_canceled(), "the handler must have been dropped");
    assert_eq!(answer.await, Err(PeerClosed.into()));
}

async fn shutdown_waits_for_a_handler_whose_peer_has_gone(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    pair.client.send("work").await.unwrap();
    let work = pair.calls.one_way("work").await;
    pair.client.close();
    assert_eq!(pair.calls.disconnected().await, PeerClosed);

    let mut shutdown = Box::pin(pair.server.shutdown(NEVER));
    assert!(poll!(&mut shutdown).is_pending());
    work.ok(());
    shutdown.await;
}

async fn dropping_a_server_closes_its_connections(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    pair.assert_usable().await;
    let answer = pair.client.rpc("");
    let _reply = pair.calls.rpc("").await;
    drop(pair.server);
    assert_eq!(answer.await, Err(PeerClosed.into()));
    assert_eq!(pair.calls.disconnected().await, LocallyClosed);
}

async fn the_last_client_closes_the_connection_once_it_is_quiet(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let clone = pair.client.with_timeout(NEVER);
    drop(pair.client);
    let answer = clone.rpc("last");
    drop(clone);
    pair.calls.rpc("last").await.ok("still answered");
    assert_eq!(answer.await.unwrap(), "still answered");
    assert_eq!(pair.calls.disconnected().await, PeerClosed);
}

async fn an_overloaded_handler_closes_the_connection(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    pair.assert_usable().await;
    let answer = pair.client.rpc("");
    let overloaded = Failure::overloaded("too busy");
    pair.calls.rpc("").await.end(Err(overloaded));
    assert_eq!(answer.await, Err(PeerClosed.into()));
}

async fn a_panic_at_a_new_connection_closes_only_that_one(adapter: Adapter) {
    struct Touchy;

    impl Handler for Touchy {
        fn connected(&self, _: &Client) {
            quiet_panic();
        }

        fn disconnected(&self, _: &Client, _: &ConnectionError) {
            quiet_panic();
        }
    }

    let server = serve(adapter, Config::default(), Touchy).await;
    for _ in 0..2 {
        let cause = connect(adapter, &server).await.closed().await;
        assert!(matches!(cause, Error::Closed(_)), "{cause}");
    }
    server.shutdown(NEVER).await;
}

#[test]
fn a_runtime_that_ends_fails_its_requests() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let doomed = flintwire_tokio::transport_on(runtime.handle().clone(), Config::default());
    Adapter::AsyncStd.block_on(async {
        let (handler, mut calls) = relay();
        let server = serve(Adapter::AsyncStd, Config::default(), handler).await;
        let client = doomed.dial(server.local_addr(), ());
        let answer = client.rpc("");
        calls.connected().await;
        let _reply = calls.rpc("").await;

        runtime.shutdown_timeout(Duration::ZERO);
        assert!(matches!(answer.await, Err(Error::Closed(_))));
        client.closed().await;
        assert!(doomed.connect(server.local_addr()).await.is_err());
    });
}

#[test]
fn a_blocking_job_still_runs_once_its_runtime_has_ended() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let transport = flintwire_tokio::transport_on(runtime.handle().clone(), Config::default());
    drop(runtime);
    assert_eq!(Adapter::AsyncStd.block_on(transport.blocking(|| 7)), 7);
}
