//! The rules of flow control, one at a time: who waits, and when waiting counts as a deadlock.

use std::time::Duration;

use flintwire_protocol::connection::*;
use flintwire_sim::pattern;

use crate::scripted::*;

const KIB: usize = 1024;

/// A session that awaits an answer, and so parks what it has no room for.
fn awaiting_an_answer(config: ConnectionConfig) -> Scripted {
    let mut end = Scripted::new(config);
    end.call("");
    end.written();
    end
}

/// Leaves a chunk of `len` bytes unsent, and the request for another behind it.
fn hold_up_a_lookup(end: &mut Scripted, len: usize) {
    let [id] = end.handed_out(&chunk_request().repeat(2));
    end.session.respond(id, pattern(0, len)).unwrap();
    assert_eq!(end.events(), []);
}

#[test]
fn calls_give_way_to_a_lookup_only_behind_a_backlog() {
    for (has_lookup, has_backlog) in [(false, true), (true, false), (true, true)] {
        let config = config().send_buffer(KIB).max_parked_bytes(40 * KIB);
        let mut end = awaiting_an_answer(config.max_pending_requests(2));
        if has_lookup {
            hold_up_a_lookup(&mut end, 2 * KIB);
        }
        if has_backlog {
            end.receive(&one_way(pattern(0, 11 * KIB)).repeat(3));
        }
        assert_eq!(end.session.has_room(), !(has_lookup && has_backlog));
    }
}

#[test]
fn an_end_sends_one_message_at_a_time_from_a_quarter_of_the_parking() {
    let (mut end, _) = Scripted::busy(config().max_parked_bytes(40 * KIB));
    end.call("");
    end.receive(&one_way(pattern(0, 9 * KIB)));
    assert!(end.session.has_room());
    end.receive(&one_way(pattern(0, KIB)));
    assert!(!end.session.has_room());
    end.written();
    assert!(end.session.has_room());

    let mut tiny = Scripted::new(config().max_parked_bytes(1));
    tiny.call("");
    assert!(tiny.session.has_room());
}

#[test]
fn one_request_may_follow_a_lone_one_that_is_larger_than_the_peers_parking() {
    let mut end = Scripted::new(config().max_parked_bytes(KIB));
    let [_] = end.handed_out(&rpc_request(1, ""));
    for _ in 0..3 {
        end.call(pattern(0, 2 * KIB));
    }
    assert_eq!(end.sent().len(), 2);
    end.receive(&rpc_response(1, ""));
    assert_eq!(end.sent().len(), 1);
}

#[test]
fn a_stream_name_counts_twice_against_the_peers_parking_and_a_one_way_message_is_no_request() {
    for (from_peer, sent) in [(rpc_request(1, ""), 5), (one_way(""), 20)] {
        let mut end = Scripted::new(config().max_parked_bytes(10 * KIB));
        let [_] = end.handed_out(&from_peer);
        for _ in 0..20 {
            let call = Call::Stream("n".repeat(KIB));
            end.session.submit(call, ()).unwrap();
        }
        assert_eq!(end.sent().len(), sent);
    }
}

#[test]
fn a_peer_that_fills_the_parking_has_its_answers_queued_up_to_the_same_amount() {
    let mut end = awaiting_an_answer(config().send_buffer(KIB).max_parked_bytes(40 * KIB));
    let request = rpc_request(1, pattern(0, 15 * KIB));
    let answer = pattern(0, 10 * KIB - rpc_response(1, "").len());
    let [id] = end.handed_out(&request);
    end.session.respond(id, answer.clone()).unwrap();
    let [] = end.handed_out(&request.repeat(2));
    for _ in 0..3 {
        let [id] = end.handed_out(&request);
        end.session.respond(id, answer.clone()).unwrap();
    }
    let [] = end.handed_out(&request);
}

#[test]
fn one_way_messages_hold_credit_by_their_size_too() {
    let mut end = Scripted::new(config().max_pending_bytes(20));
    let [first, _] = end.handed_out(&one_way(pattern(0, 10)).repeat(4));
    for _ in 0..2 {
        end.session.finish_one_way(first);
    }
    let [_] = end.handed_out(b"");
}

#[test]
fn a_one_way_message_that_needs_no_outcome_is_sent_at_once_or_refused() {
    let mut end = Scripted::new(config());
    assert_eq!(end.session.try_send_one_way("now".into()), Ok(()));
    assert_eq!((end.written(), end.events()), (one_way("now"), vec![]));
    end.session.close();
    assert_eq!(
        end.session.try_send_one_way("late".into()),
        Err(SendError::Closed(ConnectionError::LocallyClosed))
    );
    assert!(!end.session.has_room());
}

#[test]
fn a_batch_of_chunks_counts_until_all_of_it_has_gone_and_no_longer() {
    let mut end = Scripted::new(config().send_buffer(2 * KIB));
    let chunk = chunk_success(CHUNK, pattern(0, KIB));
    hold_up_a_lookup(&mut end, KIB);
    end.call("behind the chunk");
    end.session.poll_transmit(end.now);
    end.session.handle_written(chunk.len() - 1, end.now);
    let [] = end.handed_out(b"");
    end.session.handle_written(1, end.now);
    let [_] = end.handed_out(b"");
}

#[test]
fn other_answers_neither_start_a_lookup_nor_delay_one() {
    let mut end = Scripted::new(config().send_buffer(4 * KIB));
    let [chunk, rpc] =
        end.handed_out(&[chunk_request(), chunk_request(), rpc_request(1, "")].concat());
    end.session.respond(rpc, pattern(0, 3 * KIB)).unwrap();
    let [] = end.handed_out(b"");
    end.session.respond(chunk, "small").unwrap();
    let [_] = end.handed_out(b"");
}

/// How many seconds of silence end the connection.
fn seconds_until_closed(mut end: Scripted) -> Option<u64> {
    (1..1000).find(|_| !end.wait(1).is_empty())
}

#[test]
fn a_full_parking_is_a_deadlock_only_if_it_takes_the_peer_to_empty_it() {
    type Obstacle = fn(&mut Scripted);
    let slow_handler: Obstacle = |_| {};
    let slow_lookup: Obstacle = |end| _ = end.handed_out::<1>(&chunk_request());
    let unread_chunk: Obstacle = |end| hold_up_a_lookup(end, 3 * KIB);
    let unread_last_chunk: Obstacle = |end| {
        let [id] = end.handed_out(&chunk_request());
        end.session.respond(id, pattern(0, 3 * KIB)).unwrap();
    };
    let unread_answer: Obstacle = |end| {
        let [id] = end.handed_out(&rpc_request(1, ""));
        end.session.respond(id, pattern(0, 1024 * KIB)).unwrap();
    };
    for (obstacle, seconds) in [
        (slow_handler, 120),
        (slow_lookup, 120),
        (unread_last_chunk, 120),
        (unread_chunk, 1),
        (unread_answer, 1),
    ] {
        let config = config().send_buffer(4 * KIB).max_parked_bytes(8 * KIB);
        let mut end = awaiting_an_answer(config.max_pending_requests(2));
        obstacle(&mut end);
        assert_eq!(end.wait(119), []);
        end.receive(&one_way(pattern(0, 8 * KIB)).repeat(5));
        assert!(!end.session.wants_read());
        assert_eq!(seconds_until_closed(end), Some(seconds));
    }
}

#[test]
fn a_deadlock_ends_at_the_earlier_of_its_timeout_and_the_idle_timeout() {
    let after = |seconds| Some(Duration::from_secs(seconds));
    let timed_out = ConnectionError::TimedOut(Duration::from_secs(5));
    for (deadlock_timeout, seconds, cause) in [
        (after(2), 2, ConnectionError::Deadlock),
        (after(9), 5, ConnectionError::Deadlock),
        (None, 5, timed_out),
    ] {
        let config = config().send_buffer(KIB).max_parked_bytes(KIB);
        let config = config.idle_timeout(after(5));
        let mut end = awaiting_an_answer(config.deadlock_timeout(deadlock_timeout));
        hold_up_a_lookup(&mut end, 1024 * KIB);
        end.receive(&one_way(pattern(0, KIB)).repeat(3));
        assert_eq!(end.wait(seconds - 1), []);
        assert_eq!(end.wait(1).pop(), Some(SessionEvent::Closed(cause)));
    }
}

#[test]
fn answers_queue_up_from_the_very_byte_at_which_the_parking_is_full() {
    let mut outcomes = Vec::from_iter((KIB / 2..=KIB).map(|len| {
        let limits = config().send_buffer(1).max_parked_bytes(KIB);
        let message = one_way(pattern(0, len));

        let mut slow = awaiting_an_answer(limits.clone().max_pending_requests(1));
        let [_] = slow.handed_out(&[one_way(""), message.clone()].concat());
        let [] = slow.handed_out(&one_way("").repeat(2));
        let is_full = !slow.session.wants_read();

        let mut unread = awaiting_an_answer(limits);
        let [id] = unread.handed_out(&rpc_request(1, ""));
        unread.session.respond(id, "").unwrap();
        (is_full, unread.receive(&message).len())
    }));
    outcomes.dedup();
    assert_eq!(outcomes, [(false, 0), (true, 1)]);
}

#[test]
fn a_batch_of_chunks_ends_at_half_the_send_buffer() {
    for (len, lookups) in [(KIB - 1, 1), (KIB, 0)] {
        let mut end = Scripted::new(config().send_buffer(2 * KIB));
        let [id] = end.handed_out(&chunk_request().repeat(2));
        let chunk = pattern(0, len - chunk_success(CHUNK, "").len());
        end.session.respond(id, chunk).unwrap();
        assert_eq!(end.events().len(), lookups, "{len}");
    }
}

#[test]
fn an_urgent_rpc_passes_the_line_and_the_parked_requests_but_only_one_at_a_time() {
    let mut asker = awaiting_an_answer(config().max_outstanding_requests(1));
    asker.call("waits in line");
    let [first, second] = ["first", "second"].map(|body| {
        (asker.session.submit(Call::UrgentRpc(body.into()), ())).unwrap();
        asker.written()
    });
    assert!(first.ends_with(b"first") && first.len() == rpc_request(0, "first").len());

    let mut end = awaiting_an_answer(config().max_pending_requests(1));
    let [_pending] = end.handed_out(&[rpc_request(1, ""), rpc_request(-2, "parked")].concat());
    let [urgent] = end.handed_out(&first);
    assert_eq!(end.receive(&second), []);
    end.session.respond(urgent, "").unwrap();
    let [SessionEvent::Request { request, .. }] = &end.events()[..] else {
        panic!("one request is due");
    };
    assert_eq!(*request, Request::Rpc("second".into()));
}
