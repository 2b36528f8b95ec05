//! Each limit, at its edge.

use allocation_counter::measure;
use bytes::Bytes;
use flintwire_protocol::connection::*;
use flintwire_protocol::wire::{FrameLimits, Message};
use flintwire_sim::{Pair, encode, pattern};

use crate::scripted::*;

fn with_limits(limits: FrameLimits) -> Scripted {
    Scripted::new(config().frame_limits(limits))
}

#[test]
fn a_request_beyond_the_frame_limit_is_refused_and_sends_nothing() {
    let config = config().frame_limits(FrameLimits::default().max_rpc_size(100));
    let mut end = Scripted::new(config);
    let error = end.session.send_rpc(pattern(0, 80)).unwrap_err();
    assert_eq!(
        error.to_string(),
        "RpcRequest of 101 bytes exceeds the limit of 100"
    );
    assert!(end.session.is_quiet());
    assert!(end.session.send_rpc(pattern(0, 79)).is_ok());
    assert!(end.session.send_one_way(pattern(0, 87)).is_ok());
    assert!(end.session.send_one_way(pattern(0, 88)).is_err());
}

#[test]
fn no_limit_on_requests_applies_to_answers() {
    let limits = FrameLimits::default()
        .max_rpc_size(8 << 20)
        .max_chunk_size(100);
    let mut end = with_limits(limits);
    let large = pattern(0, (8 << 20) + (100 << 10));
    let meta = MergedBlockMeta {
        num_chunks: 1,
        bitmaps: large.clone(),
    };
    for (request, answer) in [
        (rpc_request(1, ""), rpc_response(1, large.clone())),
        (chunk_request(), chunk_success(CHUNK, large.clone())),
        (stream_request("s"), stream_response("s", &large)),
    ] {
        let [id] = end.requests(&request);
        end.session.respond(id, large.clone()).unwrap();
        assert!(end.written() == answer);
    }
    let [id] = end.requests(&meta_request(2));
    end.session.respond_merged_block_meta(id, meta).unwrap();
    assert!(end.written() == meta_success(2, large));
    end.assert_healthy();
}

#[test]
fn an_answer_that_no_frame_can_carry_becomes_a_failure() {
    let mut end = Scripted::default();
    let ids: [_; 2] = end.requests(&[rpc_request(1, ""), chunk_request()].concat());
    for id in ids {
        let (token, len) = ([].into(), 1 << 32);
        let refused = end.session.respond(id, Body::Payload { token, len });
        assert!(matches!(refused, Err(AnswerError::TooLarge(_))));
    }
    let sent = end.sent();
    assert!(matches!(
        sent[..],
        [
            Message::RpcFailure { .. },
            Message::ChunkFetchFailure { .. }
        ]
    ));
    end.assert_healthy();
}

#[test]
fn an_answer_beyond_the_limit_fails_alone_however_it_is_split() {
    let smuggled = Bytes::from(rpc_response(3, "smuggled").repeat(4));
    let answers = [
        rpc_response(1, smuggled.clone()),
        meta_success(2, smuggled),
        rpc_response(3, "fits"),
    ];
    for piece_len in [1, 10, 1000] {
        let mut end = with_limits(FrameLimits::default().max_rpc_size(100));
        end.session.send_rpc("").unwrap();
        end.session.fetch_merged_block_meta(block()).unwrap();
        let id = end.session.send_rpc("").unwrap();
        let wire = answers.concat();
        let mut events =
            Vec::from_iter(wire.chunks(piece_len).flat_map(|piece| end.receive(piece)));
        assert_eq!(
            (events.pop(), events.len()),
            (Some(answered(id, "fits")), 2)
        );
        for event in events {
            let Event::Completed { outcome, .. } = event else {
                panic!("{event:?}");
            };
            assert_eq!(
                outcome.unwrap_err().to_string(),
                "an answer of 137 bytes exceeds the limit of 100 (spark.rpc.message.maxSize)"
            );
        }
        end.assert_healthy();
    }
}

#[test]
fn a_whole_chunk_beyond_its_limit_fails_alone_and_one_in_pieces_has_none() {
    let mut end = with_limits(FrameLimits::default().max_chunk_size(100));
    let id = end.session.fetch_chunk(CHUNK).unwrap();
    let fitting = Response::Chunk(pattern(0, 79));
    assert_eq!(
        end.receive(&chunk_success(CHUNK, pattern(0, 79))),
        [succeeded(id, fitting)]
    );

    let large = chunk_success(CHUNK, pattern(0, 80));
    end.session.fetch_chunk(CHUNK).unwrap();
    let events = end.receive(&large[..21]);
    assert!(matches!(
        events[..],
        [Event::Completed {
            outcome: Err(RequestError::ChunkTooLarge {
                size: 101,
                limit: 100,
                ..
            }),
            ..
        }]
    ));
    assert_eq!(end.receive(&large[21..]), []);

    let id = end.session.download_chunk(CHUNK).unwrap();
    assert_eq!(
        end.receive(&large).pop(),
        Some(succeeded(id, Response::Downloaded))
    );
    end.assert_healthy();
}

#[test]
fn a_whole_chunk_costs_what_has_arrived_and_is_not_copied_if_it_came_at_once() {
    let mut end = Scripted::default();
    end.session.fetch_chunk(CHUNK).unwrap();
    let start = [
        &crate::decoder::header(200 << 20, 1),
        &chunk_success(CHUNK, "abc")[9..],
    ]
    .concat();
    assert!(measure(|| assert_eq!(end.receive(&start), [])).bytes_max < 1024);

    let mut end = Scripted::default();
    end.session.fetch_chunk(CHUNK).unwrap();
    let read = bytes::BytesMut::from(&chunk_success(CHUNK, pattern(0, 1 << 16))[..]);
    let body = read[21..].as_ptr();
    end.session.handle_input(read, end.now);
    let events = end.events();
    assert!(
        matches!(&events[..], [Event::Completed { outcome: Ok(Response::Chunk(chunk)), .. }] if chunk.as_ptr() == body)
    );
}

#[test]
fn an_error_text_is_cut_between_characters() {
    let mut end = Scripted::default();
    let [id] = end.requests(&rpc_request(1, ""));
    end.session.fail(id, &"€".repeat(10_000)).unwrap();
    assert_eq!(end.written(), rpc_failure(1, &"€".repeat(16 * 1024 / 3)));
}

#[test]
fn no_name_or_error_text_makes_an_answer_that_a_like_minded_peer_would_refuse() {
    let limits = FrameLimits::default().max_control_size(100);
    let mut pair = Pair::new(config().frame_limits(limits).max_concurrent_chunks(2));
    let name = |len| "n".repeat(len);
    let too_long = pair.client.session.download(name(80));
    assert!(matches!(too_long, Err(SendError::TooLarge(_))));

    pair.client.session.download(name(79)).unwrap();
    pair.client.session.download(name(79)).unwrap();
    pair.client.session.send_rpc("").unwrap();
    pair.settle();
    for (index, event) in pair.server.events.drain(1..).enumerate() {
        let Event::Request { id, .. } = event else {
            panic!("{event:?}");
        };
        match index {
            0 => pair.server.session.respond(id, "").unwrap(),
            _ => pair.server.session.fail(id, &name(1000)).unwrap(),
        }
    }
    pair.settle();
    let refusals = pair.client.events.iter().filter_map(|event| match event {
        Event::Completed {
            outcome: Err(RequestError::Remote(error)),
            ..
        } => Some(error.text().len()),
        _ => None,
    });
    assert_eq!(refusals.collect::<Vec<_>>(), [4, 79]);
}

#[test]
fn the_send_buffer_holds_back_messages_until_some_are_written() {
    let mut end = Scripted::new(config().send_buffer(26));
    let sends = [(); 3].map(|()| end.session.try_send_one_way("".into()));
    assert_eq!(sends, [Ok(()), Ok(()), Err(SendError::Full)]);
    end.session.download("s").unwrap();
    assert_eq!(end.session.stats().waiting_calls, 1);
    assert_eq!(end.sent().len(), 3);
    assert_eq!(end.session.try_send_one_way(pattern(0, 1 << 20)), Ok(()));
}

#[test]
fn payloads_count_against_the_send_buffer() {
    let mut end = Scripted::default();
    for _ in 0..100 {
        end.session.upload("", payload(b"x")).unwrap();
    }
    assert_eq!(end.session.stats().outstanding_requests, 16);
}

#[test]
fn outstanding_requests_are_limited_and_cancelled_streams_count_until_answered() {
    let mut end = Scripted::new(config().max_outstanding_requests(2));
    for _ in 0..2 {
        let id = end.session.download("s").unwrap();
        end.session.cancel(id);
    }
    assert!(!end.session.has_room());
    end.receive(&stream_failure("s", "").repeat(2));

    end.session.send_rpc("").unwrap();
    end.session.fetch_chunk(CHUNK).unwrap();
    assert!(!end.session.has_room());
    end.receive(&chunk_success(CHUNK, ""));
    assert!(end.session.has_room());
}

#[test]
fn the_peers_requests_wait_at_either_pending_limit() {
    let meta = encode(&Message::MergedBlockMetaRequest {
        request_id: 1,
        block: block(),
    });
    for (config, request) in [
        (config().max_pending_requests(2), rpc_request(1, "")),
        (
            config().max_pending_bytes(20),
            rpc_request(1, pattern(0, 10)),
        ),
        (
            config().max_pending_bytes(20).max_concurrent_chunks(4),
            stream_request("12345"),
        ),
        (config().max_pending_bytes(6), meta),
    ] {
        let mut end = Scripted::new(config);
        let [first, _] = end.requests(&request.repeat(4));
        assert!(!end.session.wants_read());
        end.session.fail(first, "").unwrap();
        let [_] = end.requests(b"");
    }
}

#[test]
fn an_upload_counts_as_at_most_a_mebibyte_and_its_data_flows_at_the_limit() {
    let mut end = Scripted::new(config().max_pending_bytes(2 << 20));
    let upload = [&upload_header(1, 3 << 20), &pattern(0, 3 << 20)[..]].concat();
    let events = end.receive(&upload.repeat(3));
    let ends = events
        .iter()
        .filter(|event| matches!(event, Event::UploadEnd { .. }));
    assert_eq!((events.len(), ends.count()), (6, 2));
}

#[test]
fn stream_answers_that_are_given_early_count_as_pending() {
    let mut end = Scripted::new(config().max_pending_bytes(1000).max_concurrent_chunks(2));
    let [first, second] = end.requests(&stream_request("").repeat(2));
    end.session.respond(second, pattern(0, 979)).unwrap();
    assert_eq!(end.receive(&one_way("")), []);
    end.session.respond(first, "").unwrap();
    let [_] = end.handed_out(b"");

    let [_, second] = end.requests(&stream_request("").repeat(2));
    end.session.respond(second, pattern(0, 978)).unwrap();
    let [_] = end.handed_out(&one_way(""));
}

#[test]
fn a_limit_of_zero_acts_as_one() {
    let config = config()
        .send_buffer(0)
        .max_outstanding_requests(0)
        .max_pending_requests(0)
        .max_pending_bytes(0)
        .max_parked_bytes(0);
    let mut end = Scripted::new(config);
    let [id] = end.requests(&rpc_request(1, "body"));
    end.session.respond(id, "").unwrap();
    end.assert_healthy();
}
