//! Small RPCs in a loop of one's own, which need not take the events after each read.

use std::iter::from_fn;
use std::time::Instant;

use flintwire_runtime::Bytes;
use flintwire_runtime::protocol::connection::{
    Call, ConnectionConfig, Request, Session, SessionEvent,
};

const REQUEST: u8 = 3;
const RESPONSE: u8 = 4;

fn frame(message_type: u8, request_id: i64, body: &[u8]) -> Vec<u8> {
    let (frame_len, body_len) = (21 + body.len() as u64, body.len() as u32);
    [
        &frame_len.to_be_bytes()[..],
        &[message_type],
        &request_id.to_be_bytes(),
        &body_len.to_be_bytes(),
        body,
    ]
    .concat()
}

fn established(config: ConnectionConfig) -> Session<()> {
    let mut session = Session::new(config, Instant::now());
    let event = session.poll_event();
    assert!(matches!(event, Some(SessionEvent::Established)));
    session
}

fn next_request(session: &mut Session<()>) -> Option<Bytes> {
    match session.poll_event()? {
        SessionEvent::Request {
            request: Request::Rpc(body),
            ..
        } => Some(body),
        other => panic!("{other:?} is no RPC"),
    }
}

#[test]
fn a_short_read_does_not_pass_input_that_is_not_yet_decoded() {
    let mut session = established(ConnectionConfig::default());
    let bodies = [0, 1, 2, 3].map(|byte| vec![byte; 1000]);
    let frames = bodies.each_ref().map(|body| frame(REQUEST, 1, body));
    session.handle_input(&frames[..3].concat()[..], Instant::now());
    session.handle_input(&frames[3][..], Instant::now());
    assert!(from_fn(|| next_request(&mut session)).eq(bodies));
}

#[test]
fn an_end_whose_requests_are_answered_stops_reading_at_its_limit() {
    let mut session = established(ConnectionConfig::default().max_pending_requests(1));
    session.submit(Call::Rpc(Bytes::new()), ()).unwrap();
    session.handle_input(&frame(RESPONSE, 1, b"")[..], Instant::now());
    let event = session.poll_event();
    assert!(matches!(event, Some(SessionEvent::Completed { .. })));

    session.handle_input(&frame(REQUEST, 1, b"").repeat(3)[..], Instant::now());
    assert_eq!(from_fn(|| next_request(&mut session)).count(), 1);
    assert!(!session.wants_read());
}

#[test]
fn a_response_does_not_end_a_call_that_still_waits_in_line() {
    let mut session = established(ConnectionConfig::default().max_outstanding_requests(1));
    for _sent_and_then_waiting in 0..2 {
        session.submit(Call::Rpc(Bytes::new()), ()).unwrap();
    }
    session.handle_input(&frame(RESPONSE, 2, b"")[..], Instant::now());
    assert!(session.poll_event().is_none());
    assert_eq!(session.stats().waiting_calls, 1);
}

#[test]
fn the_read_buffer_is_let_go_with_its_last_request() {
    let mut session = established(ConnectionConfig::default());
    let input = Bytes::from(frame(REQUEST, 1, &[7; 64]).repeat(100));
    let mut buffer = input.try_into_mut().unwrap();
    session.handle_input(buffer.split_to(buffer.len()), Instant::now());
    let bodies = [(); 100].map(|()| next_request(&mut session).unwrap());
    assert!(buffer.try_reclaim(bodies.len()));
}

#[test]
fn a_kept_body_holds_at_most_a_kibibyte_whatever_the_size_of_the_read() {
    for count in [1, 12, 13, 100, 1000] {
        let mut session = established(ConnectionConfig::default());
        let input = frame(REQUEST, 1, &[7; 64]).repeat(count);
        session.handle_input(&input[..], Instant::now());
        let kept = next_request(&mut session).unwrap();
        drop(session);
        // The only owner of an allocation gets all of it.
        assert!(kept.is_unique() && Vec::from(kept).capacity() <= 1024);
    }
}
