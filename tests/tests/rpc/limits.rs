//! Stalled endpoints, and askers that give up.

use std::process::Command;
use std::time::Duration;

use flintwire_runtime::Config;
use flintwire_runtime::rpc::{
    BoxError, Endpoint, EndpointAddress, EndpointRef, InboxLimits, Peer, Responder, RpcConfig,
    RpcEnv, RpcError,
};
use flintwire_tests::{Adapter, PATIENCE, on_each_adapter};
use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::{join_all, try_join_all};
use tokio::runtime::{Builder, Runtime};

use crate::support::{
    ActorRef, Order, SOON, Watch, actor, client, eventually, from, server, spawn,
};

on_each_adapter!(
    a_stalled_endpoint_refuses_asks_and_spares_its_neighbours,
    a_stalled_endpoint_holds_back_sends_and_still_gets_its_replies,
    sends_outlive_a_connection_that_either_end_closes,
    clients_that_come_and_go_lose_nothing_at_a_slow_endpoint,
    parked_sends_outlive_their_connection,
    a_full_backlog_holds_back_new_connections_and_keeps_its_events,
    abandoned_asks_leave_the_tables_empty,
);

/// An actor that is busy with `first`, and has an inbox of four.
async fn busy(env: &RpcEnv, first: Order, limits: InboxLimits) -> (ActorRef, Watch) {
    let (actor, mut watch) = actor();
    let registration = env
        .registration("busy", actor)
        .inbox(limits.max_messages(4));
    let actor = registration.stalled_after(SOON).register().unwrap();
    actor.send(first.clone()).await.unwrap();
    watch.expect(&["start".into(), format!("{first:?}")]).await;
    (actor, watch)
}

async fn a_stalled_endpoint_refuses_asks_and_spares_its_neighbours(adapter: Adapter) {
    let (env, remote) = (server(adapter).await, client(adapter));
    let neighbour = from(&remote, &spawn(&env).await.0);
    // Connecting now keeps that event out of the small inbox.
    assert_eq!(neighbour.ask(Order::Echo(0)).await, Ok(0));
    let (local, mut watch) = busy(&env, Order::Stall, InboxLimits::default()).await;
    let actor = from(&remote, &local);
    let mut asks: Vec<_> = (0..6000).map(|n| actor.ask(Order::Echo(n))).collect();
    assert_eq!(neighbour.ask(Order::Echo(1)).await, Ok(1));

    let full = RpcError::Full(local.address().clone());
    for refused in join_all(asks.split_off(4)).await {
        assert_eq!(refused.as_ref(), Err(&full));
    }
    assert_eq!(local.send(Order::Fail).await, Err(full));
    watch.open_gate();
    assert_eq!(try_join_all(asks).await.unwrap(), [0, 1, 2, 3]);
    assert_eq!(actor.ask(Order::Echo(4)).await, Ok(4));
    watch
        .expect(&["Echo(0)", "Echo(1)", "Echo(2)", "Echo(3)", "Echo(4)"])
        .await;
}

async fn a_stalled_endpoint_holds_back_sends_and_still_gets_its_replies(adapter: Adapter) {
    let (env, remote) = (server(adapter).await, client(adapter));
    let (own, _own_watch) = spawn(&remote).await;
    let (actor, mut watch) = actor();
    let actor = from(&remote, &env.register("actor", actor).unwrap());

    // The relay's reply comes down the same connection, behind the sends that wait for the relay.
    let relayed = actor.ask(Order::Relay(own));
    for n in 0..5000 {
        actor.send(Order::Echo(n)).await.unwrap();
    }
    eventually(&env, || {
        env.connections()[0].stats().messages_received > 2000
    })
    .await;
    watch.open_gate();
    assert_eq!(relayed.await, Ok(7));
    watch
        .expect(&["start", "Relay(EndpointRef(spark-client://actor))"])
        .await;
    for n in 0..5000 {
        watch.expect(&[format!("Echo({n})")]).await;
    }
}

async fn sends_outlive_a_connection_that_either_end_closes(adapter: Adapter) {
    for receiver_closes in [false, true] {
        let (env, remote) = (server(adapter).await, client(adapter));
        let limits = InboxLimits::default().max_backlog(2000);
        let (local, mut watch) = busy(&env, Order::Stall, limits).await;
        let actor = from(&remote, &local);
        try_join_all((0..1000).map(|n| actor.send(Order::Echo(n))))
            .await
            .unwrap();
        eventually(&env, || env.endpoint_stats()["busy"].queued > 1001).await;
        match receiver_closes {
            true => env.connections()[0].close(),
            false => remote.shutdown(PATIENCE).await,
        }
        eventually(&env, || env.connections().is_empty()).await;
        env.stop("busy");

        watch.open_gate();
        for n in 0..1000 {
            watch.expect(&[format!("Echo({n})")]).await;
        }
        watch.expect(&["stop"]).await;
    }
}

/// Takes 50 ms for each message, and reports the number that it starts with.
struct Slow(mpsc::UnboundedSender<usize>);

impl Endpoint for Slow {
    type Message = (usize, String);
    type Reply = ();

    async fn receive(&mut self, (n, _): Self::Message, from: &Peer) -> Result<(), BoxError> {
        from.env().transport().sleep(5 * SOON).await;
        Ok(self.0.unbounded_send(n)?)
    }
}

async fn clients_that_come_and_go_lose_nothing_at_a_slow_endpoint(adapter: Adapter) {
    let (env, (sender, arrivals)) = (server(adapter).await, mpsc::unbounded());
    let slow = env.register("slow", Slow(sender)).unwrap();
    let mebibyte = "x".repeat(1 << 20);
    for first in (0..200).step_by(5) {
        let remote = client(adapter);
        for n in first..first + 5 {
            let sent = from(&remote, &slow).send((n, mebibyte.clone()));
            sent.await.unwrap();
        }
        remote.shutdown(PATIENCE).await;
    }
    let mut arrived: Vec<_> = arrivals.take(200).collect().await;
    arrived.sort_unstable();
    assert_eq!(arrived, Vec::from_iter(0..200));
}

async fn parked_sends_outlive_their_connection(adapter: Adapter) {
    let config = Config::default().connection(|c| c.max_pending_requests(16));
    let transport = adapter.transport(config);
    let env = RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default());
    let (env, remote) = (env.await.unwrap(), client(adapter));
    let (local, mut watch) = busy(&env, Order::Stall, InboxLimits::default()).await;
    let actor = from(&remote, &local);
    // More than the connection hands to its handler at once, and few enough to fit the socket's
    // buffer: the shutdown would otherwise wait for the endpoint.
    for n in 0..50 {
        actor.send(Order::Echo(n)).await.unwrap();
    }
    remote.shutdown(PATIENCE).await;
    watch.open_gate();
    for n in 0..50 {
        watch.expect(&[format!("Echo({n})")]).await;
    }
}

async fn a_full_backlog_holds_back_new_connections_and_keeps_its_events(adapter: Adapter) {
    let env = server(adapter).await;
    let (actor, mut watch) = actor();
    let limits = InboxLimits::default().max_messages(1).max_backlog(10_000);
    let registration = env.registration("busy", actor.with_events()).inbox(limits);
    let busy = registration.register().unwrap();
    busy.send(Order::Stall).await.unwrap();
    watch.expect(&["start", "Stall"]).await;
    let (neighbour, _watch) = spawn(&env).await;

    // The event that names this host fills the backlog.
    let config = RpcConfig::default().advertised_host("h".repeat(20_000));
    let first = RpcEnv::listen(env.transport(), "127.0.0.1:0", config).await;
    let first = from(&first.unwrap(), &neighbour);
    assert_eq!(first.ask(Order::Echo(1)).await, Ok(1));

    let newcomer = from(&client(adapter), &neighbour);
    let patient = newcomer.ask(Order::Echo(2));
    let hasty = newcomer.with_timeout(10 * SOON).ask(Order::Echo(3)).await;
    assert!(matches!(hasty, Err(RpcError::TimedOut { .. })), "{hasty:?}");
    assert_eq!(first.ask(Order::Echo(4)).await, Ok(4));

    watch.open_gate();
    assert_eq!(patient.await, Ok(2));
    for host in ["127.0.0.1", "hhh", "127.0.0.1"] {
        assert!(watch.next().await.starts_with(&format!("connected {host}")));
    }
}

/// Makes `count` asks that are not answered in time. Half time out, and half are dropped.
async fn abandon(actor: &ActorRef, count: usize) {
    let hasty = actor.with_timeout(Duration::from_millis(1));
    for _ in 0..count / 1000 {
        let dropped: Vec<_> = (0..500).map(|_| actor.ask(Order::Later)).collect();
        for outcome in join_all((0..500).map(|_| hasty.ask(Order::Later))).await {
            assert!(
                matches!(outcome, Err(RpcError::TimedOut { .. })),
                "{outcome:?}"
            );
        }
        drop(dropped);
        assert_eq!(actor.ask(Order::Release(1)).await, Ok(0));
    }
}

async fn abandoned_asks_leave_the_tables_empty(adapter: Adapter) {
    let (env, remote) = (server(adapter).await, client(adapter));
    let (local, mut watch) = spawn(&env).await;
    watch.mute();
    abandon(&from(&remote, &local), 100_000).await;
    let (ours, theirs) = (&remote.connections()[0], &env.connections()[0]);
    eventually(&env, || {
        ours.stats().outstanding_requests + theirs.stats().pending_requests == 0
    })
    .await;
}

/// An actor, from afar and from its own environment. Both run on this thread, where allocations are
/// counted.
fn on_this_thread() -> (Runtime, [ActorRef; 2], Watch) {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let (actors, watch) = runtime.block_on(async {
        let transport = flintwire_tokio::transport(Config::default());
        let env = RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default());
        let (local, mut watch) = spawn(&env.await.unwrap()).await;
        watch.mute();
        let remote = RpcEnv::client(&transport, RpcConfig::default());
        ([from(&remote, &local), local], watch)
    });
    (runtime, actors, watch)
}

#[test]
fn small_messages_in_a_long_queue_do_not_hold_their_read_buffers() {
    let (runtime, [actor, _local], _closed_gate) = on_this_thread();
    let nobody = EndpointAddress::new("nobody", actor.address().address().cloned());
    let nobody: EndpointRef = actor.env().endpoint(nobody);
    let queue_beside_large_ones = async |count| {
        for _ in 0..count {
            let (small, large) = (
                actor.send(Order::Stall),
                nobody.ask(vec![0; 100_000].into()),
            );
            assert!(matches!(large.await, Err(RpcError::NotFound(_))));
            small.await.unwrap();
        }
    };
    runtime.block_on(queue_beside_large_ones(300));
    let growth = allocation_counter::measure(|| runtime.block_on(queue_beside_large_ones(300)));
    assert!(growth.bytes_current < 1 << 20, "{growth:?}");
}

#[test]
fn abandoned_asks_leave_memory_flat() {
    let (runtime, [remote, local], _watch) = on_this_thread();
    for (actor, count) in [(remote, 100_000), (local, 20_000)] {
        runtime.block_on(abandon(&actor, 10_000));
        let growth = allocation_counter::measure(|| runtime.block_on(abandon(&actor, count)));
        // Buffers may still find their size, but eight bytes for each ask would show.
        assert!(
            growth.bytes_current < 4 * count as i64 + 65_536,
            "{growth:?}"
        );
    }
}

/// async-std cannot be kept to one thread, so this weighs a whole process that runs nothing else.
#[test]
fn abandoned_asks_leave_memory_flat_on_async_std() {
    const IS_ALONE: &str = "FLINTWIRE_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_none() {
        let mut alone = Command::new(std::env::current_exe().unwrap());
        alone.args(["--exact", std::thread::current().name().unwrap()]);
        let output = alone.env(IS_ALONE, "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let adapter = Adapter::AsyncStd;
    let (local, mut watch) = adapter.block_on(async { spawn(&server(adapter).await).await });
    watch.mute();
    for actor in [from(&client(adapter), &local), local] {
        adapter.block_on(abandon(&actor, 20_000));
        let before = resident_bytes();
        adapter.block_on(abandon(&actor, 100_000));
        // The smallest allocation for each ask would show.
        let growth = resident_bytes().saturating_sub(before);
        assert!(growth < 32 * 100_000, "it grew by {growth} bytes");
    }
}

fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "RssAnon:");
    words.nth(1).unwrap().parse::<u64>().unwrap() << 10
}

#[test]
fn an_isolated_endpoint_leaves_the_blocking_pool_to_others() {
    struct Sleeper;
    impl Endpoint for Sleeper {
        type Message = ();
        type Reply = ();

        async fn receive_and_reply(
            &mut self,
            (): (),
            _: &Peer,
            asker: Responder<()>,
        ) -> Result<(), BoxError> {
            // This panics on a thread that does not know the runtime.
            tokio::time::sleep(Duration::ZERO).await;
            asker.reply(());
            Ok(())
        }
    }

    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.max_blocking_threads(1).enable_all().build();
    runtime.unwrap().block_on(async {
        let transport = flintwire_tokio::transport(Config::default());
        let env = RpcEnv::client(&transport, RpcConfig::default().ask_timeout(PATIENCE));
        for name in ["first", "second"] {
            let sleeper = env.registration(name, Sleeper).isolated().register();
            assert_eq!(sleeper.unwrap().ask(()).await, Ok(()));
        }
        let job = transport.timeout(PATIENCE, transport.blocking(|| 7));
        assert_eq!(job.await, Some(7));
    });
}
