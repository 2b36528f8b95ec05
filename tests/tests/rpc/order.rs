//! One order for all messages to a peer, whichever way its references were come by.

use flintwire_runtime::rpc::{BoxError, Endpoint, Peer, RpcEnv};
use flintwire_tests::{Adapter, on_each_adapter};
use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::try_join_all;

use crate::support::{ActorRef, Order, from, server, spawn};

on_each_adapter!(
    a_received_reference_keeps_its_order_with_one_that_is_dialled_later,
    a_received_reference_keeps_its_order_with_one_that_was_dialled_before,
);

/// Hands the references that it is sent to the test.
struct Collector(mpsc::UnboundedSender<ActorRef>);

impl Endpoint for Collector {
    type Message = ActorRef;
    type Reply = ();

    async fn receive(&mut self, reference: ActorRef, _: &Peer) -> Result<(), BoxError> {
        Ok(self.0.unbounded_send(reference)?)
    }
}

/// `actor`, as `env` gets it in a message from the actor's own environment.
async fn received_by(env: &RpcEnv, actor: &ActorRef) -> ActorRef {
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
