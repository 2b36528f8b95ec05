//! Tokens, the waiting line, credit, paced lookups and idleness.

use std::time::{Duration, Instant};

use flintwire_protocol::connection::*;
use flintwire_protocol::wire::ChunkId;
use flintwire_sim::{SessionPair, Side, Token, pattern};

type Pair = SessionPair<u32>;

const SECOND: Duration = Duration::from_secs(1);

fn established(config: ConnectionConfig) -> Pair {
    let mut pair = Pair::new(config);
    pair.settle();
    for side in Side::BOTH {
        assert_eq!(
            pair[side].events.pop_front(),
            Some(SessionEvent::Established)
        );
    }
    pair
}

fn submit(pair: &mut Pair, call: Call<Token>, token: u32) -> RequestId {
    pair.client.session.submit(call, token).unwrap()
}

/// What the server has been handed since the last call.
fn handed_out(pair: &mut Pair) -> Vec<InboundId> {
    pair.settle();
    let ids = pair.server.events.drain(..).map(|event| match event {
        SessionEvent::Request { id, .. } | SessionEvent::OneWay { id, .. } => id,
        other => panic!("{other:?}"),
    });
    ids.collect()
}

/// The client's outcomes since the last call.
fn outcomes(pair: &mut Pair) -> Vec<(u32, Result<Response, RequestError>)> {
    pair.settle();
    let outcomes = pair.client.events.drain(..).map(|event| match event {
        SessionEvent::Completed { token, outcome, .. } => (token, outcome),
        other => panic!("{other:?}"),
    });
    outcomes.collect()
}

fn chunk(index: i32) -> Call<Token> {
    Call::Chunk(ChunkId::new(1, index))
}

#[test]
fn calls_wait_in_line_where_they_can_be_withdrawn_or_time_out() {
    let mut pair = established(ConnectionConfig::default().max_outstanding_requests(1));
    let ids = [0, 1, 2].map(|token| submit(&mut pair, Call::Rpc("rpc".into()), token));
    submit(&mut pair, Call::OneWay("last".into()), 3);
    let client = &mut pair.client.session;
    assert_eq!(client.try_send_one_way("".into()), Err(SendError::Full));
    assert_eq!(
        (
            client.stats().outstanding_requests,
            client.stats().waiting_calls
        ),
        (1, 3)
    );
    client.cancel(ids[1]);
    client.set_deadline(ids[2], pair.now + SECOND);
    let [first] = handed_out(&mut pair)[..] else {
        panic!()
    };
    pair.wait(SECOND);
    pair.server.session.respond(first, "").unwrap();
    let expected = [
        (1, Err(RequestError::Cancelled)),
        (2, Err(RequestError::TimedOut)),
        (0, Ok(Response::Rpc("".into()))),
        (3, Ok(Response::Sent)),
    ];
    assert_eq!(outcomes(&mut pair), expected);
    assert_eq!(pair.server.session.stats().messages_received, 2);
}

#[test]
fn an_answer_cannot_be_meant_for_a_call_that_is_still_in_line() {
    let mut pair = established(ConnectionConfig::default().max_outstanding_requests(1));
    let stale = submit(&mut pair, chunk(0), 0);
    let [asked] = handed_out(&mut pair)[..] else {
        panic!()
    };
    pair.client.session.cancel(stale);
    submit(&mut pair, Call::Rpc("".into()), 1);
    submit(&mut pair, chunk(0), 2);
    pair.server.session.respond(asked, "stale").unwrap();
    assert_eq!(outcomes(&mut pair), [(0, Err(RequestError::Cancelled))]);
}

#[test]
fn a_chunk_that_is_sent_or_in_line_cannot_be_asked_for_again() {
    let mut pair = established(ConnectionConfig::default().max_outstanding_requests(1));
    for index in 0..2 {
        submit(&mut pair, chunk(index), 0);
        let id = ChunkId::new(1, index);
        for again in [Call::Chunk(id), Call::ChunkInPieces(id)] {
            let refusal = pair.client.session.submit(again, 1);
            assert_eq!(refusal, Err(SendError::DuplicateChunk(id)));
        }
    }
}

#[test]
fn an_unconnected_session_runs_deadlines_and_no_other_timer() {
    let start = Instant::now();
    let mut session = Session::<u32>::unconnected(ConnectionConfig::default(), start);
    let [hasty, _patient] =
        [0, 1].map(|token| session.submit(Call::Rpc("".into()), token).unwrap());
    assert_eq!(session.poll_timeout(), None);
    session.set_deadline(hasty, start + SECOND);
    let later = start + 1000 * SECOND;
    session.handle_timeout(later);
    assert!(matches!(
        session.poll_event(),
        Some(SessionEvent::Completed { token: 0, .. })
    ));
    assert!(
        !session.has_event() && !session.wants_read() && session.poll_transmit(later).is_none()
    );

    session.handle_connected(Handshake::default(), later);
    assert!(session.poll_transmit(later).is_some());
    assert_eq!(session.poll_timeout(), Some(later + 120 * SECOND));
}

#[test]
fn unfinished_one_way_messages_slow_their_sender_and_none_is_lost() {
    let mut pair = established(ConnectionConfig::default().max_pending_requests(2));
    for token in 0..100 {
        submit(&mut pair, Call::OneWay(pattern(0, 50_000)), token);
    }
    let mut held = handed_out(&mut pair);
    assert!(outcomes(&mut pair).len() < 20);
    for _ in 0..50 {
        assert_eq!(held.len(), 2);
        held.iter()
            .for_each(|&id| pair.server.session.finish_one_way(id));
        held = handed_out(&mut pair);
    }
    assert!(pair.server.session.is_quiet() && pair.client.session.is_quiet());
}

#[test]
fn chunks_are_looked_up_one_at_a_time_and_only_as_they_are_sent() {
    let mut pair = established(ConnectionConfig::default());
    for index in 0..100 {
        submit(&mut pair, chunk(index), 0);
    }
    let [mut lookup] = handed_out(&mut pair)[..] else {
        panic!()
    };
    let mut lookups = 1;
    let server = &mut pair.server.session;
    loop {
        server.respond(lookup, pattern(0, 32 * 1024)).unwrap();
        let Some(SessionEvent::Request { id, .. }) = server.poll_event() else {
            break;
        };
        (lookup, lookups) = (id, lookups + 1);
    }
    assert_eq!(lookups, 4);
    assert_eq!(handed_out(&mut pair).len(), 1);
}

#[test]
fn a_lookup_that_holds_up_others_ends_the_connection_at_the_idle_timeout() {
    let configs =
        [None, Some(120 * SECOND)].map(|idle| ConnectionConfig::default().idle_timeout(idle));
    let mut pair = Pair::secured(configs, Default::default());
    submit(&mut pair, chunk(0), 0);
    pair.settle();
    assert_eq!(pair.server.session.poll_timeout(), None);
    submit(&mut pair, chunk(1), 1);
    pair.settle();
    pair.wait(120 * SECOND);
    pair.settle();
    let stalled = ConnectionError::Stalled(120 * SECOND);
    assert_eq!(
        pair.server.events.pop_back(),
        Some(SessionEvent::Closed(stalled))
    );
}

#[test]
fn an_end_that_is_asked_too_keeps_its_requests_within_the_peers_parking() {
    for (is_asked, sent) in [(false, 10), (true, 4)] {
        let mut pair = established(ConnectionConfig::default().max_parked_bytes(4000));
        if is_asked {
            pair.server.session.submit(Call::Rpc("".into()), 0).unwrap();
            pair.settle();
        }
        for token in 0..10 {
            submit(&mut pair, Call::Rpc(pattern(0, 1000)), token);
        }
        assert_eq!(handed_out(&mut pair).len(), sent);
    }
}

#[test]
fn the_token_of_a_download_can_be_reached_until_its_outcome_is_polled() {
    let mut pair = established(ConnectionConfig::default());
    let id = submit(&mut pair, Call::Stream("s".into()), 7);
    let client = &mut pair.client.session;
    assert_eq!(client.token_mut(id), Some(&mut 7));
    client.close();
    assert_eq!(client.token_mut(id), Some(&mut 7));
    client.poll_event().unwrap();
    assert_eq!(client.token_mut(id), None);
}

#[test]
fn a_connection_is_idle_unless_this_end_has_work_on_it() {
    let mut pair = established(ConnectionConfig::default());
    let unused = pair.server.session.idleness().unwrap();
    assert_eq!(
        (unused.has_been_used(), unused.closable_at()),
        (false, pair.now + SECOND / 5)
    );

    submit(&mut pair, Call::Rpc("".into()), 0);
    let [id] = handed_out(&mut pair)[..] else {
        panic!()
    };
    assert_eq!(
        Side::BOTH.map(|side| pair[side].session.idleness()),
        [None; 2]
    );

    // The peer does not read the answer.
    pair.server
        .session
        .respond(id, pattern(0, 1 << 20))
        .unwrap();
    pair.write(Side::Server, usize::MAX, true);
    let used = pair.server.session.idleness().unwrap();
    assert_eq!(
        (used.has_been_used(), used.closable_at()),
        (true, pair.now + SECOND)
    );
    assert!(unused < used);
}

#[test]
fn outcomes_and_latency_are_counted() {
    let mut pair = established(ConnectionConfig::default());
    for token in 0..2 {
        submit(&mut pair, Call::Rpc("".into()), token);
    }
    let ids = handed_out(&mut pair);
    pair.wait(SECOND);
    pair.server.session.respond(ids[0], "").unwrap();
    pair.settle();
    pair.wait(2 * SECOND);
    pair.server.session.fail(ids[1], "").unwrap();
    pair.settle();
    pair.wait(10 * SECOND);
    pair.settle();
    let stats = pair.client.session.stats();
    assert_eq!((stats.completed_requests, stats.failed_requests), (2, 1));
    assert_eq!(stats.total_latency, 4 * SECOND);
}
