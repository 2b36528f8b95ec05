//! The peer's requests, each with its one answer, and payloads on their way out.

use std::io;

use flintwire_protocol::connection::*;
use flintwire_protocol::wire::Message;
use flintwire_sim::encode;

use crate::scripted::*;

#[test]
fn requests_that_share_an_id_are_each_answered_once() {
    let mut end = Scripted::default();
    let [first, second] = end.requests(&rpc_request(5, "").repeat(2));
    end.session.respond(second, "2").unwrap();
    end.session.fail(first, "1").unwrap();
    assert_eq!(end.session.respond(first, ""), Err(AnswerError::NotPending));
    assert_eq!(
        end.written(),
        [rpc_response(5, "2"), rpc_failure(5, "1")].concat()
    );
}

#[test]
fn stream_answers_leave_in_request_order_and_hold_up_nothing_else() {
    let mut end = Scripted::new(config().max_concurrent_chunks(3));
    let requests = [
        stream_request("a"),
        stream_request("b"),
        stream_request("c"),
        rpc_request(1, ""),
    ];
    let [a, b, c, rpc] = end.requests(&requests.concat());
    end.session.respond(c, "C").unwrap();
    end.session.fail(b, "no").unwrap();
    end.session.respond(rpc, "").unwrap();
    assert_eq!(end.written(), rpc_response(1, ""));
    assert_eq!(end.session.stats().pending_requests, 3);

    end.session.respond(a, "A").unwrap();
    let answers = [
        stream_response("a", b"A"),
        stream_failure("b", "no"),
        stream_response("c", b"C"),
    ];
    assert_eq!(end.written(), answers.concat());
    end.assert_healthy();
}

#[test]
fn pipelined_chunk_requests_are_handed_out_together_up_to_the_setting() {
    let mut end = Scripted::new(config().max_concurrent_chunks(3));
    let [first, second, third] = end.requests(&chunk_request().repeat(8));
    end.session.respond(third, "3").unwrap();
    end.session.fail(second, "2").unwrap();
    let [] = end.requests(b"");
    assert_eq!(end.written(), b"");
    end.session.respond(first, "1").unwrap();
    let [fourth, _, _] = end.requests(b"");

    // A peer that does not read still stops further lookups.
    end.session.respond(fourth, vec![4; 1 << 20]).unwrap();
    let [] = end.requests(b"");
    let bodies = end.sent().into_iter().map(|message| match message {
        Message::ChunkFetchSuccess { body, .. } => body[0],
        _ => b'!',
    });
    assert_eq!(Vec::from_iter(bodies), b"1!3\x04");
    let [_] = end.requests(b"");
}

#[test]
fn a_slow_store_gets_as_many_requests_at_once_as_their_answers_fit_in_memory() {
    let mut end = Scripted::new(config().max_pending_bytes(4100));
    end.session.allow_concurrent_chunks(6);
    let [first] = end.requests(&chunk_request().repeat(20));
    end.session.respond(first, vec![0; 1000]).unwrap();
    let four @ [_, _, _, _] = end.requests(b"");
    for id in four {
        end.session.respond(id, vec![0; 5000]).unwrap();
    }
    let [_] = end.requests(b"");

    let mut end = Scripted::default();
    end.session.allow_concurrent_chunks(3);
    let [first] = end.requests(&chunk_request().repeat(20));
    end.session.respond(first, "").unwrap();
    let [_, _, _] = end.requests(b"");
}

#[test]
fn deferred_requests_hold_up_no_others_until_they_fill_their_own_limit() {
    let mut end = Scripted::new(config().max_pending_requests(1));
    let request = rpc_request(1, vec![0; 8 << 20]);
    let held = [(); 9].map(|()| {
        let [id] = end.requests(&request);
        end.session.defer(id);
        id
    });
    let [] = end.requests(&rpc_request(2, ""));
    assert!(!end.session.is_quiet() && end.session.stats().pending_requests == 9);
    for id in held {
        end.session.respond(id, "").unwrap();
    }
    assert_eq!(end.written(), rpc_response(1, "").repeat(9));
    let [_] = end.requests(b"");
}

#[test]
fn a_refused_upload_is_skipped_and_fails_alone() {
    let mut end = Scripted::default();
    let smuggled = one_way("smuggled");
    let [upload, rpc] = [upload_header(1, smuggled.len()), rpc_request(2, "")];
    let [id] = end.requests(&upload);
    end.session.fail(id, "no").unwrap();
    let [id] = end.requests(&[smuggled, rpc].concat());
    end.session.respond(id, "").unwrap();
    assert_eq!(
        end.written(),
        [rpc_failure(1, "no"), rpc_response(2, "")].concat()
    );
    end.assert_healthy();
}

#[test]
fn answering_another_request_does_not_disturb_an_upload() {
    let mut end = Scripted::default();
    let [rpc, id] = end.requests(&[rpc_request(1, ""), upload_header(2, 2)].concat());
    end.session.respond(rpc, "").unwrap();
    let data = "ab".into();
    assert_eq!(
        end.receive(b"ab"),
        [Event::UploadData { id, data }, Event::UploadEnd { id }]
    );
}

#[test]
fn an_answer_of_the_wrong_kind_becomes_a_failure() {
    let mut end = Scripted::default();
    let [id] = end.requests(&encode(&Message::MergedBlockMetaRequest {
        request_id: 1,
        block: block(),
    }));
    assert_eq!(end.session.respond(id, ""), Err(AnswerError::WrongKind));
    assert_eq!(
        end.written(),
        rpc_failure(1, &AnswerError::WrongKind.to_string())
    );
}

#[test]
fn nothing_comes_between_a_header_and_its_payload() {
    let mut end = Scripted::default();
    let [id] = end.requests(&stream_request("s"));
    end.session.respond(id, payload(b"abcde")).unwrap();
    let Some(Transmit::Bytes { next_payload, .. }) = end.session.poll_transmit(end.now) else {
        panic!("no header");
    };
    assert_eq!(next_payload.unwrap()[..], *b"abcde");
    assert_eq!(end.written(), stream_header("s", 5));

    end.session.send_one_way("next").unwrap();
    assert_eq!(end.session.stats().unsent_bytes, 5 + 17);
    end.session.handle_written(2, end.now);
    let due = end.session.poll_transmit(end.now);
    assert!(matches!(
        due,
        Some(Transmit::Payload {
            offset: 2,
            remaining: 3,
            direct: true,
            ..
        })
    ));
    end.session.feed_payload("cde");
    assert_eq!(end.written(), [b"cde".to_vec(), one_way("next")].concat());
    end.assert_healthy();
}

#[test]
fn a_payload_may_be_fed_several_times_between_polls() {
    let mut end = Scripted::default();
    end.session.upload("", payload(b"abcd")).unwrap();
    end.written();
    for piece in ["a", "", "bc", "d", ""] {
        end.session.feed_payload(piece);
    }
    assert_eq!(end.written(), b"abcd");
    assert_eq!(end.events(), []);
}

#[test]
fn a_payload_that_cannot_be_read_ends_the_connection_with_nothing_after_it() {
    let mut end = Scripted::default();
    let id = end.session.upload("", payload(b"abcd")).unwrap();
    end.session.send_one_way("next").unwrap();
    end.written();
    let error = io::Error::from(io::ErrorKind::UnexpectedEof);
    end.session.fail_payload(&error);
    assert_eq!(
        end.events(),
        closed(&[id], ConnectionError::Payload((&error).into()))
    );
    assert!(end.session.poll_transmit(end.now).is_none());
}

#[test]
fn more_bytes_than_were_due_end_the_connection() {
    let overruns: [fn(&mut Scripted); 4] = [
        |end| {
            end.session.feed_payload("ab");
            end.session.feed_payload("cde");
        },
        |end| end.session.feed_payload("abcde"),
        |end| end.session.handle_written(5, end.now),
        |end| {
            end.session.feed_payload("ab");
            end.session.poll_transmit(end.now);
            end.session.handle_written(3, end.now);
        },
    ];
    for overrun in overruns {
        let mut end = Scripted::default();
        let id = end.session.upload("", payload(b"abcd")).unwrap();
        end.written();
        overrun(&mut end);
        assert_eq!(end.events(), closed(&[id], ConnectionError::Overrun));
        assert!(end.session.poll_transmit(end.now).is_none());
    }
}

#[test]
fn small_messages_share_a_buffer_and_large_bodies_are_not_copied() {
    let mut end = Scripted::default();
    let large = flintwire_sim::pattern(0, 8 * 1024);
    for _ in 0..100 {
        end.session.send_rpc("small").unwrap();
    }
    end.session.send_rpc(large.clone()).unwrap();
    let Some(Transmit::Bytes {
        segments: [small, body],
        ..
    }) = end.session.poll_transmit(end.now)
    else {
        panic!("not two segments");
    };
    assert_eq!(
        (small.len(), body.as_ptr()),
        (100 * 26 + 21, large.as_ptr())
    );
}
