//! When an ask is repeated.

use std::time::Duration;

use flintwire_protocol::connection::{
    Call, ConnectionConfig, ConnectionError, RequestError, Retries,
};
use flintwire_protocol::rpc::{LinkError, RouteError};
use flintwire_sim::{Calls, Event, Pair};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn an_ask_that_times_out_is_made_three_times_three_seconds_apart() {
    let mut pair = Pair::new(ConnectionConfig::default());
    let (start, mut asked_at) = (pair.now, Vec::new());
    let mut retries = Retries::for_attempts(3, 3 * SECOND);
    loop {
        asked_at.push((pair.now - start).as_secs());
        let id = pair.client.session.call(Call::Rpc("".into())).unwrap();
        pair.client.session.set_deadline(id, pair.now + 10 * SECOND);
        pair.settle();
        pair.wait(10 * SECOND);
        pair.settle();
        let Some(Event::Completed { outcome, .. }) = pair.client.events.pop_back() else {
            panic!("the ask has no outcome");
        };
        match retries.handle_failure(LinkError::from(outcome.unwrap_err()).is_transient()) {
            Some(wait) => pair.wait(wait),
            None => break,
        }
    }
    assert_eq!(asked_at, [0, 13, 26]);
    assert_eq!(pair.server.session.stats().messages_received, 3);
}

#[test]
fn only_a_timeout_a_lost_connection_or_a_full_inbox_is_retried() {
    for (error, wait) in [
        (
            RequestError::Closed(ConnectionError::PeerClosed).into(),
            Some(SECOND),
        ),
        (RouteError::Full("a".into()).into(), Some(SECOND)),
        (RouteError::NotFound("a".into()).into(), None),
        (RouteError::Stopped.into(), None),
        (
            LinkError::from_trace("java.lang.RuntimeException: no", "a"),
            None,
        ),
    ] {
        let mut retries = Retries::for_attempts(2, SECOND);
        assert_eq!(
            retries.handle_failure(error.is_transient()),
            wait,
            "{error}"
        );
    }
    assert_eq!(Retries::for_attempts(0, SECOND).handle_failure(true), None);
}
