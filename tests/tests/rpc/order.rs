//! One order for all messages to a peer, whichever way its references were come by.

use flintwire_runtime::Config;
use flintwire_runtime::rpc::{
    BoxError, Endpoint, EndpointRef, JavaValue, Payload, Peer, Responder, RpcConfig, RpcEnv,
};
use flintwire_tests::{Adapter, PATIENCE, on_each_adapter};
use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::try_join_all;

use crate::support::{ActorRef, Order, Watch, client, from, server, spawn};

on_each_adapter!(
    a_received_reference_keeps_its_order_with_one_that_is_dialled_later,
    a_received_reference_keeps_its_order_with_one_that_was_dialled_before,
    a_received_reference_outlives_a_failed_dial_and_keeps_its_order,
    a_received_reference_keeps_its_order_through_many_failed_dials,
    two_peers_that_flood_each_other_get_replies_whose_classes_must_be_tried_out,
    shutdown_waits_for_messages_that_a_failed_dial_hands_back,
    shutdown_waits_for_messages_whose_classes_are_being_tried_out,
    shutdown_waits_for_messages_that_are_changing_connections,
);

/// Hands what it is sent to the test.
struct Collector<M>(mpsc::UnboundedSender<M>);

impl<M: Payload> Endpoint for Collector<M> {
    type Message = M;
    type Reply = ();

    async fn receive(&mut self, message: M, _: &Peer) -> Result<(), BoxError> {
        (self.0.unbounded_send(message)).map_err(|_| "the test has ended".into())
    }
}

/// `actor`, as `env` gets it in a message from the actor's own environment.
async fn received_by<M: Payload, R: Payload>(
    env: &RpcEnv,
    actor: &EndpointRef<M, R>,
) -> EndpointRef<M, R> {
    let (sender, mut references) = mpsc::unbounded();
    let collector = env.register("collector", Collector(sender)).unwrap();
    let sent = from(actor.env(), &collector).send(actor.clone());
    sent.await.unwrap();
    references.next().await.unwrap()
}

async fn a_received_reference_keeps_its_order_with_one_that_is_dialled_later(adapter: Adapter) {
    check_order(adapter, false).await;
}

async fn a_received_reference_keeps_its_order_with_one_that_was_dialled_before(adapter: Adapter) {
    check_order(adapter, true).await;
}

async fn check_order(adapter: Adapter, dials_first: bool) {
    let env = server(adapter).await;
    let (actor, mut watch) = spawn(&server(adapter).await).await;
    if dials_first {
        let uri = actor.address().to_string();
        let _: ActorRef = env.lookup(&uri).await.unwrap();
    }
    let (received, dialled) = (received_by(&env, &actor).await, from(&env, &actor));

    // The first thousands go by the received reference alone, and are under way when the other dials.
    let sends = (0..6000).map(|n| match n >= 3000 && n % 2 == 0 {
        true => dialled.send(Order::Echo(n)),
        false => received.send(Order::Echo(n)),
    });
    try_join_all(Vec::from_iter(sends)).await.unwrap();
    for n in 0..6000 {
        watch.expect(&[format!("Echo({n})")]).await;
    }
    assert_eq!(env.connections().len(), 2);
}

/// A received and a dialled reference to an actor that cannot be dialled, and the actor's own.
async fn behind_a_firewall(adapter: Adapter) -> ([ActorRef; 3], Watch) {
    // It listens on IPv4 only, so nobody answers at the address that it advertises.
    let config = RpcConfig::default().advertised_host("::1");
    let transport = adapter.transport(Config::default());
    let hidden = RpcEnv::listen(&transport, "127.0.0.1:0", config);
    let (actor, watch) = spawn(&hidden.await.unwrap()).await;
    let env = server(adapter).await;
    let (received, dialled) = (received_by(&env, &actor).await, from(&env, &actor));
    ([received, dialled, actor], watch)
}

async fn a_received_reference_outlives_a_failed_dial_and_keeps_its_order(adapter: Adapter) {
    let ([received, dialled, _actor], mut watch) = behind_a_firewall(adapter).await;
    let send = |n| received.send(Order::Echo(n));
    let mut sends = Vec::from_iter((0..100).map(send));
    let doomed = dialled.ask(Order::Echo(u32::MAX));
    sends.extend((100..200).map(send));
    doomed.await.unwrap_err();
    sends.extend((200..300).map(send));
    try_join_all(sends).await.unwrap();
    for n in 0..300 {
        watch.expect(&[format!("Echo({n})")]).await;
    }
}

async fn a_received_reference_keeps_its_order_through_many_failed_dials(adapter: Adapter) {
    let ([received, dialled, _actor], mut watch) = behind_a_firewall(adapter).await;
    let sends = (0..10_000).map(|n| {
        drop(dialled.send(Order::Echo(u32::MAX)));
        received.send(Order::Echo(n))
    });
    try_join_all(Vec::from_iter(sends)).await.unwrap();
    for n in 0..10_000 {
        watch.expect(&[format!("Echo({n})")]).await;
    }
}

async fn shutdown_waits_for_messages_that_a_failed_dial_hands_back(adapter: Adapter) {
    let ([received, dialled, _actor], mut watch) = behind_a_firewall(adapter).await;
    let _doomed = dialled.send(Order::Echo(u32::MAX));
    let sent = received.send(Order::Echo(0));
    received.env().shutdown(PATIENCE).await;
    sent.await.unwrap();
    watch.expect(&["Echo(0)"]).await;
}

/// Replies with a value of a class that the asker has yet to read.
struct Acknowledger;

impl Endpoint for Acknowledger {
    type Message = JavaValue;
    type Reply = JavaValue;

    async fn receive_and_reply(
        &mut self,
        _: JavaValue,
        _: &Peer,
        asker: Responder<JavaValue>,
    ) -> Result<(), BoxError> {
        asker.reply(JavaValue::case_object("com.example.Done"));
        Ok(())
    }
}

async fn two_peers_that_flood_each_other_get_replies_whose_classes_must_be_tried_out(
    adapter: Adapter,
) {
    for (count, len) in [(5000, 1), (1, 17 << 20)] {
        let (near, far) = (client(adapter), server(adapter).await);
        let [at_near, at_far] = [&near, &far].map(|env| env.register("ack", Acknowledger).unwrap());
        let (to_far, to_near) = (from(&near, &at_far), received_by(&far, &at_near).await);
        let message = JavaValue::from("x".repeat(len));
        let asks = (0..count).flat_map(|_| [&to_far, &to_near].map(|to| to.ask(message.clone())));
        let replies = try_join_all(Vec::from_iter(asks)).await.unwrap();
        assert_eq!(replies.len(), 2 * count);
    }
}

async fn shutdown_waits_for_messages_whose_classes_are_being_tried_out(adapter: Adapter) {
    let (env, remote) = (client(adapter), server(adapter).await);
    let (sender, mut messages) = mpsc::unbounded::<JavaValue>();
    let collector = remote.register("collector", Collector(sender)).unwrap();
    let collector = from(&env, &collector);

    let classes = ["com.example.First", "com.example.Second"];
    let sends = classes.map(|class| collector.send(JavaValue::case_object(class)));
    env.shutdown(PATIENCE).await;
    try_join_all(sends).await.unwrap();
    for class in classes {
        let message = messages.next().await.unwrap();
        assert_eq!(message.root().as_case_object(), Some(class));
    }
}

async fn shutdown_waits_for_messages_that_are_changing_connections(adapter: Adapter) {
    let env = server(adapter).await;
    let (actor, mut watch) = spawn(&server(adapter).await).await;
    let (received, dialled) = (received_by(&env, &actor).await, from(&env, &actor));

    let sends = [received.send(Order::Echo(0)), dialled.send(Order::Echo(1))];
    env.shutdown(PATIENCE).await;
    try_join_all(sends).await.unwrap();
    watch.expect(&["Echo(0)", "Echo(1)"]).await;
}
