//! A graceful shutdown: when it closes, and how long the socket then lingers.

use std::time::Duration;

use flintwire_protocol::connection::*;
use flintwire_sim::{Pair, pattern};

use crate::scripted::*;

const SECOND: Duration = Duration::from_secs(1);
const CLOSED: Event = Event::Closed(ConnectionError::LocallyClosed);

#[test]
fn a_shutdown_delivers_every_message_however_slow_the_peer() {
    let mut pair = Pair::new(config().max_pending_requests(1));
    let bodies = Vec::from_iter((0..20).map(|n| pattern(n, 100_000)));
    for body in &bodies {
        pair.client.session.send_one_way(body.clone()).unwrap();
    }
    pair.client.session.shutdown(None, pair.now);
    while pair.settle() {
        if let Some(&Event::OneWay { id, .. }) = pair.server.events.back() {
            pair.wait(60 * SECOND);
            pair.server.session.finish_one_way(id);
        }
    }
    assert!(one_ways(&pair.server.events) == bodies);
    assert_eq!(pair.client.events.back(), Some(&CLOSED));
}

#[test]
fn a_shutdown_serves_what_is_in_the_socket_and_waits_for_holds() {
    let mut end = Scripted::default();
    end.session.handle_empty_read();
    end.session.shutdown(None, end.now);
    assert!(end.session.is_ready_to_close());

    let [id] = end.requests(&rpc_request(1, "was in the socket"));
    end.session.handle_empty_read();
    end.session.respond(id, "served").unwrap();
    end.session.handle_empty_read();
    assert_eq!(end.written(), rpc_response(1, "served"));

    end.session.hold_open();
    end.session.hold_open();
    for expected in [vec![], vec![CLOSED]] {
        end.session.release_hold();
        end.session.handle_empty_read();
        assert_eq!(end.events(), expected);
    }
    assert!(!end.session.is_ready_to_close());
}

#[test]
fn the_earliest_deadline_ends_a_shutdown_whatever_is_under_way() {
    let mut end = Scripted::default();
    let id = end.call("never answered");
    end.written();
    for seconds in [Some(9), Some(5), None, Some(7)] {
        let deadline = seconds.map(|seconds| end.now + seconds * SECOND);
        end.session.shutdown(deadline, end.now);
    }
    assert_eq!(end.session.shutdown_deadline(), Some(end.now + 5 * SECOND));
    assert_eq!(end.wait(4), []);
    assert_eq!(end.wait(1), closed(&[id], ConnectionError::LocallyClosed));
    assert_eq!(end.session.linger(), None);

    let mut end = Scripted::default();
    end.session.shutdown(Some(end.now), end.now);
    assert_eq!(end.events(), [CLOSED]);
}

#[test]
fn a_socket_lingers_longest_for_one_way_messages() {
    type Traffic = fn(&mut Scripted);
    let cases: [(Traffic, _); 4] = [
        (|_| {}, None),
        (Scripted::assert_healthy, Some(SECOND)),
        (
            |end| end.session.try_send_one_way("".into()).unwrap(),
            Some(120 * SECOND),
        ),
        (
            |end| _ = end.session.submit(Call::OneWay("".into()), ()),
            Some(120 * SECOND),
        ),
    ];
    for (traffic, linger) in cases {
        let mut end = Scripted::default();
        traffic(&mut end);
        end.session.shutdown(None, end.now);
        end.written();
        end.events();
        assert_eq!(end.session.linger(), None, "it is still open");
        end.session.handle_empty_read();
        assert_eq!((end.events(), end.session.linger()), (vec![CLOSED], linger));
    }
}
