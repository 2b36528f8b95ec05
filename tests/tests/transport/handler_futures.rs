//! A connection gives the memory of a finished RPC's future to the next RPC. No call may notice.

use std::sync::Arc;

use flintwire_runtime::{Bytes, Client, Config, Failure, Handler};
use flintwire_tests::{Adapter, assert_refused, on_each_adapter};
use futures::future::join_all;

use crate::support::{connect, eventually, quiet_panic, serve};

on_each_adapter!(
    an_rpc_is_answered_however_the_one_before_it_ended,
    a_call_that_has_ended_holds_nothing,
);

/// What [`Obedient`] can be told to do.
const ORDERS: [&str; 6] = [
    "answer now",
    "answer later",
    "refuse now",
    "refuse later",
    "panic now",
    "panic later",
];

/// Each call holds a clone of the `Arc` until it ends.
struct Obedient(Arc<()>);

impl Handler for Obedient {
    async fn rpc(&self, _: &Client, order: Bytes) -> Result<Bytes, Failure> {
        let _held = self.0.clone();
        if order.ends_with(b"later") {
            tokio::task::yield_now().await;
        }
        match &order[..] {
            b"panic now" | b"panic later" => quiet_panic(),
            b"refuse now" | b"refuse later" => Err(Failure::new("refused")),
            _ => Ok(order),
        }
    }
}

async fn an_rpc_is_answered_however_the_one_before_it_ended(adapter: Adapter) {
    let server = serve(adapter, Config::default(), Obedient(Arc::default())).await;
    let client = connect(adapter, &server).await;
    let pairs = ORDERS.map(|first| ORDERS.map(|second| [first, second]));
    let orders = pairs.as_flattened().as_flattened();
    for in_flight in [1, orders.len()] {
        for batch in orders.chunks(in_flight) {
            let answers = join_all(batch.iter().map(|&order| client.rpc(order))).await;
            for (&order, answer) in batch.iter().zip(answers) {
                match order {
                    "panic now" | "panic later" => assert_refused(answer, "panicked"),
                    "refuse now" | "refuse later" => assert_refused(answer, "refused"),
                    _ => assert_eq!(answer.unwrap(), order),
                }
            }
        }
    }
}

async fn a_call_that_has_ended_holds_nothing(adapter: Adapter) {
    for order in ORDERS {
        let state = Arc::new(());
        let server = serve(adapter, Config::default(), Obedient(state.clone())).await;
        let client = connect(adapter, &server).await;
        drop(client.rpc(order).await);
        assert_eq!(Arc::strong_count(&state), 2, "after {order:?}");

        drop((client, server));
        eventually(|| Arc::strong_count(&state) == 1).await;
    }
}
