//! When a connection stops reading, and when it must not.

use std::time::Duration;

use allocation_counter::measure;
use flintwire_protocol::connection::*;
use flintwire_protocol::wire::Message;
use flintwire_sim::{Pair, Side, Token, encode, pattern};

use crate::scripted::*;

const KIB: usize = 1024;

/// Offers `request` over and over, echoing each, and writes nothing. Gives the most memory held.
fn flood_without_reading(end: &mut Scripted, request: &[u8]) -> usize {
    let held = measure(|| {
        for _ in 0..100_000 {
            if !end.session.wants_read() {
                return;
            }
            end.push(request);
            while let Some(event) = end.session.poll_event() {
                if let Event::Request {
                    id,
                    request: Request::Rpc(body),
                } = event
                {
                    end.session.respond(id, body).unwrap();
                }
            }
        }
        panic!("it never stopped reading");
    });
    held.bytes_max as usize
}

#[test]
fn a_peer_that_never_reads_is_no_longer_read() {
    let mut end = Scripted::default();
    let request = rpc_request(1, pattern(0, 1003));
    assert!(flood_without_reading(&mut end, &request) < 1024 * KIB);
    assert_eq!(end.sent().len(), 256);
    let [_] = end.requests(b"");
    assert!(end.session.wants_read());
}

#[test]
fn an_end_that_awaits_answers_reads_on_but_only_up_to_its_cap() {
    for len in [0, 1000] {
        let mut end = Scripted::new(config().send_buffer(KIB).max_parked_bytes(256 * KIB));
        end.session.send_rpc("").unwrap();
        let held = flood_without_reading(&mut end, &rpc_request(1, pattern(0, len)));
        // Growing buffers may be twice the size of their content.
        assert!((512 * KIB..2048 * KIB).contains(&held), "{held}");
    }
}

#[test]
fn answers_pass_requests_that_wait_and_those_keep_their_order() {
    let (mut end, in_hand) = Scripted::busy(config());
    let id = end.call("");
    let input = [
        one_way("1"),
        upload_header(1, 1),
        vec![b'2'],
        rpc_response(1, ""),
        one_way("3"),
    ];
    assert_eq!(end.receive(&input.concat()), [answered(id, "")]);
    assert!(!end.session.wants_read() && !end.session.is_quiet());

    end.session.finish_one_way(in_hand);
    let events = end.events();
    let [
        Event::OneWay { .. },
        Event::Request { id, .. },
        ref upload @ ..,
        Event::OneWay { .. },
    ] = events[..]
    else {
        panic!("{events:?}");
    };
    let data = "2".into();
    assert_eq!(
        upload,
        [Event::UploadData { id, data }, Event::UploadEnd { id }]
    );
    assert_eq!(one_ways(&events), ["1", "3"]);
}

#[test]
fn an_end_reads_on_until_the_last_answer_has_come_even_an_unwanted_one() {
    type Ask = fn(&mut Session<(), Token>) -> Result<RequestId, SendError>;
    let chunk_failure = Message::ChunkFetchFailure {
        chunk: CHUNK,
        error: "".into(),
    };
    let meta = Message::MergedBlockMetaSuccess {
        request_id: 1,
        num_chunks: 0,
        body: "".into(),
    };
    let cancelled: [(Ask, _); 7] = [
        (|c| c.send_rpc(""), rpc_response(1, "")),
        (|c| c.send_rpc(""), rpc_failure(1, "")),
        (|c| c.fetch_chunk(CHUNK), chunk_success(CHUNK, "data")),
        (|c| c.fetch_chunk(CHUNK), encode(&chunk_failure)),
        (|c| c.fetch_merged_block_meta(block()), encode(&meta)),
        (|c| c.download("s"), stream_failure("s", "")),
        (|c| c.download("s"), stream_response("s", b"data")),
    ];
    for (ask, answer) in cancelled {
        let (mut end, _) = Scripted::busy(config());
        let id = ask(&mut end.session).unwrap();
        end.session.cancel(id);
        end.receive(&[upload_header(1, 0), one_way(""), answer].concat());
        assert!(end.session.wants_read());
        end.receive(&one_way(""));
        assert!(!end.session.wants_read());
    }
}

#[test]
fn a_full_send_buffer_does_not_hold_back_the_peers_requests() {
    let mut end = Scripted::default();
    end.session.send_one_way(pattern(0, 1024 * KIB)).unwrap();
    let [_] = end.requests(&rpc_request(1, ""));
}

#[test]
fn a_download_that_is_not_polled_is_not_read_however_often_timers_fire() {
    let mut end = Scripted::default();
    end.session.download("s").unwrap();
    end.receive(&stream_header("s", 1000));
    for _ in 0..100 {
        if end.session.wants_read() {
            end.push(b"x");
        }
        end.session.handle_timeout(end.now);
    }
    assert_eq!(end.events().len(), 2);
}

/// Both ends send requests as fast as there is room, and answer each at once.
struct Flood {
    requests: usize,
    request_len: usize,
    answer_len: usize,
    cancel: bool,
}

impl Flood {
    /// Runs until nothing moves, and gives the number of requests answered at each end.
    fn run(&self, pair: &mut Pair) -> [usize; 2] {
        pair.link_size = 4 * KIB;
        let (request, answer) = (pattern(0, self.request_len), pattern(1, self.answer_len));
        let (mut sent, mut served) = ([0; 2], [0; 2]);
        let mut step = |side: Side| {
            let (before, session) = (served, &mut pair[side].session);
            while sent[side as usize] < self.requests && session.has_room() {
                let id = session.send_rpc(request.clone()).unwrap();
                if self.cancel {
                    session.cancel(id);
                }
                sent[side as usize] += 1;
            }
            while let Some(event) = session.poll_event() {
                match event {
                    Event::Request { id, .. } => {
                        session.respond(id, answer.clone()).unwrap();
                        served[side as usize] += 1;
                    }
                    Event::Completed { outcome, .. } if !self.cancel => {
                        assert_eq!(outcome, Ok(Response::Rpc(answer.clone())))
                    }
                    _ => {}
                }
            }
            pair.write(side, usize::MAX, true) | pair.read(side, usize::MAX) | (served != before)
        };
        while step(Side::Client) | step(Side::Server) {}
        served
    }

    #[track_caller]
    fn assert_finishes(&self, config: ConnectionConfig) {
        let mut pair = Pair::new(config);
        assert_eq!(self.run(&mut pair), [self.requests; 2]);
        assert!(pair.client.session.is_quiet() && pair.server.session.is_quiet());
    }
}

#[test]
fn two_flooding_peers_do_not_deadlock() {
    for (requests, request_len, answer_len) in
        [(20_000, 64, 64), (300, 0, 64 * KIB), (300, 64 * KIB, 0)]
    {
        Flood {
            requests,
            request_len,
            answer_len,
            cancel: false,
        }
        .assert_finishes(config());
    }
}

#[test]
fn nor_when_they_have_given_up_on_their_requests() {
    Flood {
        requests: 300,
        request_len: 4 * KIB,
        answer_len: 64 * KIB,
        cancel: true,
    }
    .assert_finishes(config());
}

#[test]
fn nor_when_their_requests_add_up_to_many_times_the_cap() {
    let config = config().send_buffer(64 * KIB).max_parked_bytes(2048 * KIB);
    Flood {
        requests: 2000,
        request_len: 4 * KIB,
        answer_len: 256 * KIB,
        cancel: false,
    }
    .assert_finishes(config);
}

#[test]
fn nor_when_each_has_two_requests_larger_than_the_cap() {
    let config = config().max_parked_bytes(KIB).max_outstanding_requests(2);
    Flood {
        requests: 6,
        request_len: 512 * KIB,
        answer_len: 1024 * KIB,
        cancel: false,
    }
    .assert_finishes(config);
}

#[test]
fn two_peers_that_are_both_beyond_the_cap_fail_with_the_cause() {
    let mut pair = Pair::new(config().send_buffer(4096 * KIB).max_parked_bytes(1));
    let flood = Flood {
        requests: 10,
        request_len: 512 * KIB,
        answer_len: 8192 * KIB,
        cancel: false,
    };
    assert!(flood.run(&mut pair) < [10; 2]);
    pair.wait(Duration::from_secs(1));
    pair.settle();
    for side in Side::BOTH {
        assert_eq!(
            pair[side].events.back(),
            Some(&Event::Closed(ConnectionError::Deadlock))
        );
    }
}
