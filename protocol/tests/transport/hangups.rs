//! A session that does not read still notices a peer that has gone.

use std::time::Duration;

use flintwire_protocol::connection::*;
use flintwire_sim::{Pair, Side};

use crate::scripted::*;

const HALF_A_SECOND: Duration = Duration::from_millis(500);

#[test]
fn a_session_with_4096_unanswered_rpcs_notices_a_dead_peer_and_loses_nothing() {
    let mut pair = Pair::new(config());
    pair.link_size = usize::MAX;
    for _ in 0..5000 {
        pair.client.session.send_rpc("").unwrap();
    }
    pair.settle();
    pair.client.session.send_one_way("last").unwrap();
    pair.settle();
    assert_eq!(pair.server.session.stats().pending_requests, 4096);
    assert!(!pair.server.session.wants_read());

    pair.wait(10 * HALF_A_SECOND);
    assert!(!pair.settle(), "a live peer is left alone");
    pair.client.session.close();
    pair.settle();
    assert_eq!(pair.server.events.len(), 1 + 4096);

    pair.wait(HALF_A_SECOND);
    pair.settle();
    let events = &pair[Side::Server].events;
    assert_eq!(events.len(), 1 + 5000 + 2);
    assert_eq!(one_ways(events), ["last"]);
    assert_eq!(
        events.back(),
        Some(&Event::Closed(ConnectionError::PeerClosed))
    );
}

#[test]
fn checks_come_twice_a_second_and_only_while_nothing_is_read() {
    let mut end = Scripted::default();
    end.session.pause_reading(true);
    assert!(!end.session.wants_read());
    for _ in 0..3 {
        let due = end.now + HALF_A_SECOND;
        assert_eq!(end.session.poll_timeout(), Some(due));
        end.session.handle_timeout(due - Duration::from_nanos(1));
        assert!(!end.session.poll_hangup_check());
        end.session.handle_timeout(due);
        assert!(end.session.poll_hangup_check() && !end.session.poll_hangup_check());
        end.now = due;
    }
    end.session.pause_reading(false);
    assert!(end.session.wants_read());
    assert_eq!(end.session.poll_timeout(), None);
}
