//! Which request an answer belongs to, and what happens to answers that belong to none.

use flintwire_protocol::connection::*;
use flintwire_protocol::wire::{ChunkId, Message, MessageType};
use flintwire_sim::encode;

use crate::scripted::*;

#[test]
fn rpcs_and_chunks_are_answered_in_any_order() {
    let mut end = Scripted::default();
    let other = ChunkId::new(7, 1);
    let rpcs = ["a", "b"].map(|body| end.session.send_rpc(body).unwrap());
    let chunks = [CHUNK, other].map(|chunk| end.session.fetch_chunk(chunk).unwrap());
    assert_eq!(end.session.stats().outstanding_requests, 4);

    let answers = [
        chunk_success(other, "1"),
        rpc_response(2, "B"),
        chunk_success(CHUNK, ""),
        rpc_response(1, "A"),
    ];
    let expected = [
        succeeded(chunks[1], Response::Chunk("1".into())),
        answered(rpcs[1], "B"),
        succeeded(chunks[0], Response::Chunk("".into())),
        answered(rpcs[0], "A"),
    ];
    assert_eq!(end.receive(&answers.concat()), expected);
    end.assert_healthy();
}

#[test]
fn a_second_answer_is_dropped() {
    let mut end = Scripted::default();
    let id = end.session.send_rpc("").unwrap();
    let answers = [
        rpc_response(1, "first"),
        rpc_response(1, "second"),
        rpc_failure(1, "third"),
    ];
    assert_eq!(end.receive(&answers.concat()), [answered(id, "first")]);
    end.assert_healthy();
}

#[test]
fn data_that_nobody_asked_for_is_skipped_and_not_taken_for_frames() {
    let mut end = Scripted::default();
    let smuggled = one_way("smuggled");
    let unasked = [
        stream_response("s", &smuggled),
        chunk_success(CHUNK, smuggled),
        stream_failure("s", "no"),
    ];
    assert_eq!(end.receive(&unasked.concat()), []);
    end.assert_healthy();
}

#[test]
fn an_rpc_answer_cannot_complete_a_chunk_or_a_stream() {
    let mut end = Scripted::default();
    end.session.fetch_chunk(CHUNK).unwrap();
    end.session.download("s").unwrap();
    assert_eq!(
        end.receive(&[rpc_response(1, ""), rpc_failure(2, "")].concat()),
        []
    );
    assert_eq!(end.session.stats().outstanding_requests, 2);
}

#[test]
fn a_success_of_the_wrong_kind_fails_only_its_request() {
    let mut end = Scripted::default();
    let rpc = end.session.send_rpc("").unwrap();
    let meta = end.session.fetch_merged_block_meta(block()).unwrap();
    let wrong = encode(&Message::MergedBlockMetaSuccess {
        request_id: 1,
        num_chunks: 0,
        body: "".into(),
    });
    let expected = [
        failed(
            rpc,
            RequestError::WrongResponse(MessageType::MergedBlockMetaSuccess),
        ),
        failed(meta, RequestError::WrongResponse(MessageType::RpcResponse)),
    ];
    assert_eq!(
        end.receive(&[wrong, rpc_response(2, "")].concat()),
        expected
    );
    end.assert_healthy();
}

#[test]
fn a_failure_shows_its_first_line_and_keeps_its_text() {
    let mut end = Scripted::default();
    end.session.send_rpc("").unwrap();
    let text = "Boom\x1b[2J\n\tat a.B.c(B.java:1)\n";
    let events = end.receive(&rpc_failure(1, text));
    let [
        Event::Completed {
            outcome: Err(RequestError::Remote(error)),
            ..
        },
    ] = &events[..]
    else {
        panic!("{events:?}");
    };
    assert_eq!(error.text(), text);
    assert_eq!(error.to_string(), r"the peer answered: Boom\u{1b}[2J");
}

#[test]
fn a_chunk_that_is_outstanding_cannot_be_asked_for_again() {
    let mut end = Scripted::default();
    let id = end.session.fetch_chunk(CHUNK).unwrap();
    let duplicate = Err(SendError::DuplicateChunk(CHUNK));
    assert_eq!(end.session.fetch_chunk(CHUNK), duplicate);
    assert_eq!(end.session.download_chunk(CHUNK), duplicate);
    assert_eq!(end.sent().len(), 1);

    end.session.cancel(id);
    assert_eq!(end.events(), [failed(id, RequestError::Cancelled)]);
    assert!(end.session.fetch_chunk(CHUNK).is_ok());
}

#[test]
fn a_chunk_may_be_asked_for_again_while_it_arrives() {
    let mut end = Scripted::default();
    let answer = chunk_success(CHUNK, "old");
    let (start, rest) = answer.split_at(answer.len() - 1);
    let first = end.session.fetch_chunk(CHUNK).unwrap();
    assert_eq!(end.receive(start), []);
    let second = end.session.fetch_chunk(CHUNK).unwrap();

    let chunk = |id, body: &'static str| [succeeded(id, Response::Chunk(body.into()))];
    assert_eq!(end.receive(rest), chunk(first, "old"));
    assert_eq!(
        end.receive(&chunk_success(CHUNK, "new")),
        chunk(second, "new")
    );
    end.assert_healthy();
}

#[test]
fn a_cancelled_request_leaves_the_table_and_has_no_other_outcome() {
    let mut end = Scripted::default();
    let id = end.session.send_rpc("").unwrap();
    end.session.cancel(id);
    end.session.cancel(id);
    assert_eq!(end.session.stats().outstanding_requests, 0);
    assert_eq!(
        end.receive(&rpc_response(1, "late")),
        [failed(id, RequestError::Cancelled)]
    );
    end.assert_healthy();
}

#[test]
fn a_cancelled_stream_keeps_its_place() {
    let mut end = Scripted::default();
    let [first, id] = [(); 2].map(|()| end.session.download("s").unwrap());
    end.session.cancel(first);
    let answers = [
        stream_response("s", b"first"),
        stream_response("s", b"second"),
    ];
    let expected = [
        failed(first, RequestError::Cancelled),
        Event::DownloadStart { id, len: 6 },
        Event::DownloadData {
            id,
            data: "second".into(),
        },
        succeeded(id, Response::Downloaded),
    ];
    assert_eq!(end.receive(&answers.concat()), expected);
    end.assert_healthy();
}

#[test]
fn a_download_cancelled_midway_has_the_rest_discarded() {
    let mut end = Scripted::default();
    let id = end.session.download("s").unwrap();
    let other = end.session.send_rpc("").unwrap();
    assert_eq!(
        end.receive(&stream_header("s", 4)),
        [Event::DownloadStart { id, len: 4 }]
    );

    end.session.cancel(other);
    let data = Event::DownloadData {
        id,
        data: "ab".into(),
    };
    assert_eq!(
        end.receive(b"ab"),
        [failed(other, RequestError::Cancelled), data]
    );
    end.session.cancel(id);
    assert_eq!(end.receive(b"cd"), [failed(id, RequestError::Cancelled)]);
    end.assert_healthy();
}

#[test]
fn an_answer_for_the_wrong_stream_ends_the_connection() {
    for answer in [stream_response("b\n", b"data"), stream_failure("b\n", "no")] {
        let mut end = Scripted::default();
        let ids = ["a", "b\n"].map(|name| end.session.download(name).unwrap());
        let events = end.receive(&answer);
        let Some(Event::Closed(cause)) = events.last() else {
            panic!("{events:?}");
        };
        assert_eq!(
            cause.to_string(),
            r"the peer answered stream 'b\n' when 'a' was next"
        );
        assert_eq!(events, closed(&ids, cause.clone()));
    }
}

#[test]
fn an_upload_that_is_answered_early_is_still_sent_whole() {
    let mut end = Scripted::default();
    let id = end.session.upload("", payload(b"data")).unwrap();
    end.session.send_one_way("next").unwrap();
    assert_eq!(end.written(), upload_header(1, 4));
    assert_eq!(
        end.receive(&rpc_response(1, "early")),
        [answered(id, "early")]
    );
    end.session.feed_payload("data");
    assert_eq!(end.written(), [b"data".to_vec(), one_way("next")].concat());
}
