//! Small RPCs take a short way through the session, which must end where the general way does.

use allocation_counter::measure;
use bytes::{Bytes, BytesMut};
use flintwire_protocol::connection::*;
use flintwire_protocol::wire::{FrameLimits, Message};
use flintwire_sim::encode;
use proptest::prelude::*;

use crate::scripted::{Calls, Event, Scripted, answered, config, one_way, rpc_response};

fn request(request_id: i64, body: impl Into<Bytes>) -> Message {
    let body = body.into();
    Message::RpcRequest { request_id, body }
}

/// A request, a response or a one-way message, now and then with one byte of its head changed.
fn frame() -> impl Strategy<Value = Vec<u8>> {
    let len = prop_oneof![4 => 0..80_usize, 1 => 995..1010_usize];
    let damage = prop::option::weighted(0.03, (0..21_usize, any::<u8>()));
    (0..5, 0..12_i64, len, any::<u8>(), damage).prop_map(|(kind, id, len, byte, damage)| {
        let body = Vec::from_iter((0..len).map(|n| byte.wrapping_add(n as u8)));
        let mut frame = match kind {
            0 | 1 => encode(&request(id, body)).to_vec(),
            2 | 3 => rpc_response(id, body).to_vec(),
            _ => one_way(body).to_vec(),
        };
        if let Some((at, byte)) = damage.filter(|&(at, _)| at < frame.len()) {
            frame[at] = byte;
        }
        frame
    })
}

/// All that a session does with `pieces`, if it echoes each request once the input has ended.
fn observe<'a>(
    config: ConnectionConfig,
    pieces: impl Iterator<Item = &'a [u8]>,
) -> (Vec<Event>, Vec<u8>, Stats) {
    let mut end = Scripted::new(config);
    for _ in 0..8 {
        end.call("");
    }
    let mut events = Vec::from_iter(pieces.flat_map(|piece| end.receive(piece)));
    let mut next = 0;
    while let Some(event) = events.get(next) {
        match event {
            Event::Request {
                id,
                request: Request::Rpc(body),
            } => drop(end.session.respond(*id, body.clone())),
            Event::OneWay { id, .. } => end.session.finish_one_way(*id),
            _ => {}
        }
        events.extend(end.events());
        next += 1;
    }
    (events, end.written(), end.session.stats())
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    /// A frame that arrives byte by byte always takes the general way.
    #[test]
    fn whole_frames_do_what_single_bytes_do(
        frames in prop::collection::vec(frame(), 0..40),
        piece_len in 22..3000_usize,
        max_pending in 1..30_usize,
        max_rpc_size in prop_oneof![1 => 60..100_usize, 4 => 1020..1040_usize],
    ) {
        let config = config()
            .max_pending_requests(max_pending)
            .frame_limits(FrameLimits::default().max_rpc_size(max_rpc_size));
        let wire = frames.concat();
        let [general, whole, cut] = [1, usize::MAX, piece_len].map(|len| {
            let (events, written, mut stats) = observe(config.clone(), wire.chunks(len));
            // A closed session counts no further input.
            stats.bytes_received = 0;
            (events, written, stats)
        });
        prop_assert_eq!(&whole, &general);
        prop_assert_eq!(&cut, &general);
    }
}

#[test]
fn requests_and_responses_of_any_size_are_the_encoders_frames() {
    let mut end = Scripted::default();
    for (len, request_id) in [0, 1, 8191, 8192].into_iter().zip(1..) {
        let body = Bytes::from(vec![7; len]);
        end.call(body.clone());
        assert_eq!(end.written(), encode(&request(request_id, body.clone())));
        let [id] = end.requests(&encode(&request(-5, "")));
        end.session.respond(id, body.clone()).unwrap();
        assert_eq!(end.written(), rpc_response(-5, body));
    }
}

#[test]
fn a_small_request_heeds_the_frame_limit() {
    let limits = FrameLimits::default().max_rpc_size(21 + 10);
    let mut end = Scripted::new(config().frame_limits(limits));
    assert!(end.session.send_rpc(vec![0; 10]).is_ok());
    let refused = end.session.send_rpc(vec![0; 11]);
    assert!(matches!(refused, Err(SendError::TooLarge(_))));
}

#[test]
fn bodies_share_allocations_and_one_that_is_kept_holds_about_a_kibibyte() {
    let (mut end, mut kept) = (Scripted::default(), Vec::with_capacity(1));
    let mut echo = |end: &mut Scripted, count, keep| {
        let input = BytesMut::from(&encode(&request(1, vec![7; 64])).repeat(count)[..]);
        end.session.handle_input(input, end.now);
        for n in 0..count {
            let Some(Event::Request { id, request }) = end.session.poll_event() else {
                panic!("a request is missing");
            };
            end.session.respond(id, "").unwrap();
            kept.extend((Some(n) == keep).then_some(request));
        }
        end.written();
    };
    echo(&mut end, 1000, None);
    let allocated = measure(|| echo(&mut end, 1000, Some(500)));
    assert!(allocated.count_total < 200, "{allocated:?}");
    assert!(
        (64..1100).contains(&allocated.bytes_current),
        "{allocated:?}"
    );
}

fn next_body(end: &mut Scripted) -> Option<Bytes> {
    match end.session.poll_event()? {
        Event::Request {
            request: Request::Rpc(body),
            ..
        } => Some(body),
        other => panic!("{other:?} is no RPC"),
    }
}

#[test]
fn a_kept_body_holds_at_most_a_kibibyte_whatever_the_size_of_the_read() {
    for count in [1, 12, 13, 100, 1000] {
        let mut end = Scripted::default();
        end.push(&encode(&request(1, vec![7; 64])).repeat(count));
        let kept = next_body(&mut end).unwrap();
        drop(end);
        // The only owner of an allocation gets all of it.
        assert!(kept.is_unique() && Vec::from(kept).capacity() <= 1024);
    }
}

#[test]
fn the_read_buffer_is_let_go_with_its_last_request() {
    let mut end = Scripted::default();
    let mut buffer = BytesMut::from(&encode(&request(1, vec![7; 64])).repeat(100)[..]);
    end.session.handle_input(buffer.split(), end.now);
    let bodies = [(); 100].map(|()| next_body(&mut end).unwrap());
    assert!(buffer.try_reclaim(bodies.len()));
}

#[test]
fn a_short_read_does_not_pass_input_that_is_not_yet_decoded() {
    let (mut end, bodies) = (
        Scripted::default(),
        [0, 1, 2, 3].map(|byte| vec![byte; 1000]),
    );
    let frames = bodies.clone().map(|body| encode(&request(1, body)));
    end.push(&frames[..3].concat());
    end.push(&frames[3]);
    assert!(std::iter::from_fn(|| next_body(&mut end)).eq(bodies));
}

#[test]
fn an_end_whose_requests_are_answered_stops_reading_at_its_limit() {
    let mut end = Scripted::new(config().max_pending_requests(1));
    let id = end.call("");
    end.push(&rpc_response(1, ""));
    assert_eq!(end.events(), [answered(id, "")]);
    let [_first] = end.requests(&encode(&request(1, "")).repeat(3));
    assert!(!end.session.wants_read());
}

#[test]
fn a_response_does_not_end_a_call_that_still_waits_in_line() {
    let mut end = Scripted::new(config().max_outstanding_requests(1));
    let [_sent, _waiting] = [(); 2].map(|()| end.call(""));
    assert_eq!(end.receive(&rpc_response(2, "")), []);
    assert_eq!(end.session.stats().waiting_calls, 1);
}
