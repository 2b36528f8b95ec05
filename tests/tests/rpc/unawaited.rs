//! Sends that nobody waits for, and asks that nobody answers yet.

use flintwire_runtime::rpc::{BoxError, Endpoint, JavaValue, Peer};
use flintwire_tests::{Adapter, on_each_adapter};
use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::try_join_all;

use crate::support::{Order, actor, client, from, server, spawn};

on_each_adapter!(
    dropped_sends_arrive_whether_the_connection_is_open_or_not,
    dropped_sends_arrive_after_their_classes_are_tried_out,
    a_dropped_send_arrives_behind_any_number_of_asks,
    forgotten_sends_arrive_beyond_the_send_buffer,
    kept_responders_hold_up_no_other_endpoint,
);

async fn dropped_sends_arrive_whether_the_connection_is_open_or_not(adapter: Adapter) {
    let (local, mut watch) = spawn(&server(adapter).await).await;
    let actor = from(&client(adapter), &local);
    for _connecting_and_then_open in 0..2 {
        (0..100).for_each(|n| drop(actor.send(Order::Echo(n))));
        watch
            .expect(&Vec::from_iter((0..100).map(|n| format!("Echo({n})"))))
            .await;
    }
}

struct Collector(mpsc::UnboundedSender<JavaValue>);

impl Endpoint for Collector {
    type Message = JavaValue;
    type Reply = JavaValue;

    async fn receive(&mut self, message: JavaValue, _: &Peer) -> Result<(), BoxError> {
        Ok(self.0.unbounded_send(message)?)
    }
}

async fn dropped_sends_arrive_after_their_classes_are_tried_out(adapter: Adapter) {
    let ((sender, mut messages), remote) = (mpsc::unbounded(), server(adapter).await);
    let collector = from(
        &client(adapter),
        &remote.register("c", Collector(sender)).unwrap(),
    );
    let classes = Vec::from_iter((0..100).map(|n| format!("com.example.Class{n}")));
    for class in &classes {
        drop(collector.send(JavaValue::case_object(class)));
    }
    for class in &classes {
        let message = messages.next().await.unwrap();
        assert_eq!(message.root().as_case_object(), Some(class.as_str()));
    }
}

async fn a_dropped_send_arrives_behind_any_number_of_asks(adapter: Adapter) {
    let ((sender, mut messages), remote) = (mpsc::unbounded(), server(adapter).await);
    let collector = from(
        &client(adapter),
        &remote.register("c", Collector(sender)).unwrap(),
    );
    let _asks = Vec::from_iter((0..1100).map(|_| collector.ask(JavaValue::case_object("A"))));
    drop(collector.send("dropped".into()));
    collector.send("awaited".into()).await.unwrap();
    assert_eq!(messages.next().await.unwrap().as_str(), Some("dropped"));
}

async fn forgotten_sends_arrive_beyond_the_send_buffer(adapter: Adapter) {
    let ((sender, mut messages), remote) = (mpsc::unbounded(), server(adapter).await);
    let collector = from(
        &client(adapter),
        &remote.register("c", Collector(sender)).unwrap(),
    );
    let texts = (0..100).map(|n| format!("{n:50000}"));
    (texts.clone()).for_each(|text| collector.send_and_forget(text.into()));
    drop(collector);
    for text in texts {
        assert!(messages.next().await.unwrap().as_str() == Some(&text));
    }
}

async fn kept_responders_hold_up_no_other_endpoint(adapter: Adapter) {
    let (env, remote) = (server(adapter).await, client(adapter));
    let (keeper, mut watch) = spawn(&env).await;
    let other = env.register("other", actor().0).unwrap();
    let [keeper, other] = [&keeper, &other].map(|local| from(&remote, local));
    let kept = Vec::from_iter((0..5000).map(|_| keeper.ask(Order::Later)));
    watch.expect(&["Later"; 5000]).await;

    assert_eq!(other.ask(Order::Echo(1)).await, Ok(1));
    keeper.send(Order::Release(2)).await.unwrap();
    assert_eq!(try_join_all(kept).await.unwrap(), [2; 5000]);
}
