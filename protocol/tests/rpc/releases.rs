//! How a link tells Spark's releases apart before it sends a class.

use std::time::Instant;

use flintwire_protocol::connection::{
    Call, RequestError, Response, Session, SessionEvent, Transmit,
};
use flintwire_protocol::rpc::{Envelope, Link, LinkAction, RpcAddress, VERIFIER};

#[test]
fn the_first_look_up_is_written_for_the_release_that_refuses_an_ask() {
    let (scala_2_12, scala_2_13) = (0x6c19_1eae_8e40_c01f_u64, 0x4aa5_1e9e_e4c1_9ac4);
    for (line, uid) in [(178, scala_2_12), (181, scala_2_13)] {
        let mut link = Link::new(None, RpcAddress::new("driver", 7078));
        link.look_up("MapOutputTracker", ());
        let Some(LinkAction::Rpc { body, token }) = link.poll_action() else {
            panic!("no ask");
        };
        let name = Envelope::decode(&body).unwrap().name().to_owned();
        assert_ne!(name, VERIFIER);
        let trace = format!(
            "org.apache.spark.SparkException: Could not find {name}.\n\
                 \tat org.apache.spark.rpc.netty.Dispatcher.postMessage(Dispatcher.scala:{line})"
        );
        link.handle_outcome(token, failure(trace));
        let Some(LinkAction::Rpc { body, .. }) = link.poll_action() else {
            panic!("no look-up");
        };
        assert!(body.windows(8).any(|bytes| bytes == uid.to_be_bytes()));
    }
}

/// The outcome of an RPC that the peer fails with `text`.
fn failure(text: String) -> Result<Response, RequestError> {
    let now = Instant::now();
    let [mut from, mut to] = [(); 2].map(|()| Session::<()>::new(Default::default(), now));
    from.submit(Call::Rpc("".into()), ()).unwrap();
    loop {
        while let Some(Transmit::Bytes { segments, .. }) = from.poll_transmit(now) {
            let written = segments[0].len();
            to.handle_input(&segments[0][..], now);
            from.handle_written(written, now);
        }
        while let Some(event) = to.poll_event() {
            match event {
                SessionEvent::Request { id, .. } => to.fail(id, &text).unwrap(),
                SessionEvent::Completed { outcome, .. } => return outcome,
                _ => {}
            }
        }
        (from, to) = (to, from);
    }
}
