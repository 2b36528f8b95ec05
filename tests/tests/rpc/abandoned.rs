//! Asks whose caller has gone, and what the counters say.

use std::time::Duration;

use flintwire_runtime::rpc::{BoxError, Endpoint, EndpointRef, Peer, Responder, RpcEnv};
use flintwire_tests::{Adapter, on_each_adapter};
use futures::channel::mpsc;
use futures::future::join;
use futures::{FutureExt, StreamExt};

use crate::support::{Order, SOON, client, eventually, from, server, spawn};

on_each_adapter!(
    a_responder_tells_when_its_connection_has_closed,
    a_responder_tells_when_a_local_asker_has_gone,
    queued_local_asks_that_were_dropped_are_skipped,
    endpoints_and_connections_are_counted,
);

/// Hands each responder to the test.
struct Keeper(mpsc::UnboundedSender<Responder<()>>);

impl Endpoint for Keeper {
    type Message = ();
    type Reply = ();

    async fn receive_and_reply(
        &mut self,
        (): (),
        _: &Peer,
        asker: Responder<()>,
    ) -> Result<(), BoxError> {
        Ok(self.0.unbounded_send(asker)?)
    }
}

fn keeper(env: &RpcEnv) -> (EndpointRef<(), ()>, mpsc::UnboundedReceiver<Responder<()>>) {
    let (sender, responders) = mpsc::unbounded();
    (env.register("keeper", Keeper(sender)).unwrap(), responders)
}

async fn a_responder_tells_when_its_connection_has_closed(adapter: Adapter) {
    let ((local, mut responders), remote) = (keeper(&server(adapter).await), client(adapter));
    let _asked = from(&remote, &local).ask(());
    let mut asker = responders.next().await.unwrap();
    assert!(!asker.is_closed() && asker.closed().now_or_never().is_none());

    join(asker.closed(), async { remote.connections()[0].close() }).await;
    assert!(asker.is_closed());
}

async fn a_responder_tells_when_a_local_asker_has_gone(adapter: Adapter) {
    let (local, mut responders) = keeper(&client(adapter));
    let asked = local.ask(());
    let mut asker = responders.next().await.unwrap();
    assert!(!asker.is_closed() && asker.closed().now_or_never().is_none());

    join(asker.closed(), async { drop(asked) }).await;
    assert!(asker.is_closed());
}

async fn queued_local_asks_that_were_dropped_are_skipped(adapter: Adapter) {
    let env = client(adapter);
    let (actor, mut watch) = spawn(&env).await;
    actor.send(Order::Stall).await.unwrap();
    drop(actor.ask(Order::Echo(1)));
    let timed_out = actor.with_timeout(SOON).ask(Order::Echo(2)).await;
    assert!(timed_out.unwrap_err().is_transient());
    drop(actor.send(Order::Echo(3)));

    watch.open_gate();
    assert_eq!(actor.ask(Order::Echo(4)).await, Ok(4));
    watch.expect(&["Stall", "Echo(3)", "Echo(4)"]).await;
    assert_eq!(env.endpoint_stats()["actor"].skipped, 2);
}

async fn endpoints_and_connections_are_counted(adapter: Adapter) {
    let (env, remote) = (server(adapter).await, client(adapter));
    let (local, mut watch) = spawn(&env).await;
    let (actor, stats) = (from(&remote, &local), || env.endpoint_stats()["actor"]);
    let orders = [Order::Stall, Order::Echo(1), Order::Fail];
    let [stalled, echoed, failed] = orders.map(|order| actor.ask(order));
    watch.expect(&["Stall"]).await;
    eventually(&env, || stats().queued == 3).await;
    assert_eq!((stats().handled, stats().events), (0, 1));
    assert_eq!(env.connections()[0].stats().pending_requests, 3);
    assert_eq!(remote.connections()[0].stats().outstanding_requests, 3);

    env.transport().sleep(SOON).await;
    watch.open_gate();
    assert_eq!((stalled.await, echoed.await), (Ok(0), Ok(1)));
    failed.await.unwrap_err();
    eventually(&env, || stats().queued == 0).await;
    let stats = stats();
    assert_eq!((stats.handled, stats.failed), (3, 1));
    assert!(stats.max_handling >= SOON && stats.total_handling >= stats.max_handling);
    assert!(stats.max_wait >= SOON && stats.total_wait >= 2 * SOON);

    let stats = remote.connections()[0].stats();
    assert_eq!((stats.completed_requests, stats.failed_requests), (3, 1));
    assert!(stats.total_latency > Duration::ZERO);
}
