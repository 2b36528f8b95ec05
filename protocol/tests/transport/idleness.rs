//! What a listener asks before it closes a connection to make room, and a driver before shutdown.

use std::time::{Duration, Instant};

use flintwire_protocol::connection::*;
use flintwire_sim::pattern;

use crate::scripted::*;

type Situation = fn(&mut Scripted);

fn is_idle_after(situation: Situation) -> bool {
    let mut end = Scripted::new(config().max_pending_requests(3));
    situation(&mut end);
    // An event loop offers the output to the socket, which here takes none of it.
    end.session.poll_transmit(end.now);
    end.session.idleness().is_some()
}

#[test]
fn a_connection_on_which_this_end_has_work_is_not_offered_for_closing() {
    let busy: [Situation; 7] = [
        |end| _ = end.receive(&one_way("unfinished")),
        |end| _ = end.receive(&chunk_request().repeat(3)),
        |end| _ = end.receive(&upload_header(1, 0)),
        |end| _ = end.receive(&[rpc_request(1, ""), upload_header(2, 1)].concat()),
        |end| _ = (end.call("unanswered"), end.written()),
        |end| {
            end.call("its outcome is not polled");
            end.written();
            end.push(&rpc_response(1, ""));
        },
        |end| {
            let ids: [_; 3] = end.handed_out(&one_way("the fourth is not decoded").repeat(4));
            for id in ids {
                end.session.finish_one_way(id);
            }
        },
    ];
    for (case, situation) in busy.into_iter().enumerate() {
        assert!(!is_idle_after(situation), "case {case}");
    }
    assert!(!is_idle_after(|end| _ = (end.session.close(), end.events())));
}

#[test]
fn a_peer_that_stalls_cannot_keep_its_connection_from_being_closed() {
    let stalled: [Situation; 4] = [
        |end| end.push(&one_way("half")[..10]),
        |end| _ = end.receive(&upload_header(1, 1)),
        |end| {
            let [id] = end.handed_out(&chunk_request().repeat(3));
            end.session.respond(id, pattern(0, 1 << 20)).unwrap();
            end.events();
        },
        |end| {
            let [id] = end.handed_out(&rpc_request(1, ""));
            end.session.respond(id, pattern(0, 1 << 20)).unwrap();
            let [] = end.handed_out(&rpc_request(2, ""));
        },
    ];
    for (case, situation) in stalled.into_iter().enumerate() {
        assert!(is_idle_after(situation), "case {case}");
    }
}

#[test]
fn a_half_sent_frame_is_reported_with_its_size_and_its_last_byte() {
    let mut end = Scripted::new(config());
    let frame = rpc_request(1, pattern(0, 1000));
    assert_eq!(end.session.partial_frame_len(), 0);
    end.wait(5);
    end.push(&frame[..500]);
    let heard = end.now;
    end.wait(5);
    assert!((450..=500).contains(&end.session.partial_frame_len()));
    assert_eq!(end.session.last_heard(), heard);
    let [_] = end.handed_out(&frame[500..]);
    assert_eq!(end.session.partial_frame_len(), 0);
}

#[test]
fn a_call_in_line_keeps_a_session_from_being_quiet() {
    let mut session = Session::<()>::unconnected(config(), Instant::now());
    assert!(session.is_quiet());
    session.submit(Call::OneWay("".into()), ()).unwrap();
    assert!(!session.is_quiet());
}

#[test]
fn connecting_again_or_after_a_close_changes_nothing() {
    let mut end = Scripted::new(config());
    end.session.handle_connected(Handshake::default(), end.now);
    assert_eq!(end.events(), []);

    end.session = Session::unconnected(config(), end.now);
    end.session.close();
    end.session.handle_connected(Handshake::default(), end.now);
    let closed = SessionEvent::Closed(ConnectionError::LocallyClosed);
    assert_eq!(end.events(), [closed]);
}

#[test]
fn a_lone_slow_lookup_or_one_way_message_does_not_make_a_connection_unused() {
    let mut end = Scripted::new(config().close_when_idle(true));
    let [_] = end.handed_out(&chunk_request());
    assert_eq!(end.wait(1000), []);

    let (mut end, in_hand) = Scripted::busy(config().close_when_idle(true));
    assert_eq!(end.wait(1000), []);
    end.session.finish_one_way(in_hand);
    end.session.poll_transmit(end.now);
    let due = end.now + Duration::from_secs(120);
    assert_eq!(end.session.poll_timeout(), Some(due));
}
