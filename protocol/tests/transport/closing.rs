//! Each way for a connection to end has its own cause, and is final.

use std::io;

use flintwire_protocol::connection::*;
use flintwire_protocol::wire::{Decoder, Message};
use flintwire_sim::{Transcript, cut, encode};

use crate::decoder::{frame, header};
use crate::scripted::*;

#[test]
fn bad_input_fails_everything_and_nothing_after_it_is_dispatched() {
    let negative_upload = frame(10, &[&[0; 12][..], &[0xff; 8]].concat());
    for bad in [
        &7_i64.to_be_bytes()[..],
        &header(2 << 20, 6),
        &frame(13, b""),
        &frame(6, &i32::MAX.to_be_bytes()),
        &frame(9, b"\0\0\0\x05hi"),
        &negative_upload,
        b"GET / HTTP/1.1\r\n",
    ] {
        let mut end = Scripted::default();
        let id = end.session.send_rpc("").unwrap();
        let wire = [
            &one_way("before"),
            bad,
            &rpc_response(1, ""),
            &one_way("after"),
        ]
        .concat();
        let cause = Transcript::of(Decoder::default(), cut(&wire, [])).end;

        let events = end.receive(&wire);
        assert_eq!(one_ways(&events[..1]), ["before"]);
        assert_eq!(
            events[1..],
            closed(&[id], ConnectionError::Decode(cause.unwrap_err()))
        );
        assert_eq!(end.receive(&one_way("later")), []);
    }
}

#[test]
fn a_close_fails_every_kind_of_request_oldest_first_and_refuses_new_ones() {
    let mut end = Scripted::default();
    let [inbound] = end.requests(&rpc_request(1, ""));
    let session = &mut end.session;
    let ids = [
        session.download("s"),
        session.send_rpc(""),
        session.fetch_chunk(CHUNK),
        session.upload("", "data"),
        session.fetch_merged_block_meta(block()),
    ];
    session.close();
    session.handle_eof();

    let cause = ConnectionError::LocallyClosed;
    assert_eq!(
        session.fetch_chunk(CHUNK),
        Err(SendError::Closed(cause.clone()))
    );
    assert_eq!(session.respond(inbound, ""), Err(AnswerError::NotPending));
    assert!(!session.wants_read() && session.poll_timeout().is_none());
    assert_eq!(end.events(), closed(&ids.map(Result::unwrap), cause));
}

#[test]
fn what_was_queued_before_a_close_may_still_be_written() {
    let mut end = Scripted::default();
    end.session.send_one_way("goodbye").unwrap();
    end.session.close();
    assert_eq!(end.written(), one_way("goodbye"));
}

#[test]
fn what_came_before_the_end_of_input_is_delivered_whatever_the_limits() {
    let (mut end, _) = Scripted::busy(config().max_parked_bytes(1));
    let id = end.session.send_rpc("").unwrap();
    end.push(&[one_way("a"), one_way("b"), rpc_response(1, "c")].concat());
    end.session.handle_eof();
    let expected = [
        answered(id, "c"),
        Event::Closed(ConnectionError::PeerClosed),
    ];
    let events = end.events();
    assert_eq!(one_ways(&events), ["a", "b"]);
    assert_eq!(events[2..], expected);
}

#[test]
fn a_download_that_is_cut_short_never_completes() {
    let mut end = Scripted::default();
    let id = end.session.download("s").unwrap();
    end.receive(&[&stream_header("s", 4), &b"abc"[..]].concat());
    end.session.handle_eof();
    assert_eq!(end.events(), closed(&[id], ConnectionError::Truncated));
}

#[test]
fn an_upload_that_is_cut_short_never_ends() {
    let mut end = Scripted::default();
    end.receive(&[&upload_header(1, 4), &b"abc"[..]].concat());
    end.session.handle_eof();
    assert_eq!(end.events(), closed(&[], ConnectionError::Truncated));
}

#[test]
fn an_io_error_is_the_cause_unless_the_peer_spoke_another_protocol() {
    let cause_after = |input: &[u8]| {
        let mut end = Scripted::default();
        end.push(input);
        end.session
            .handle_io_error(&io::ErrorKind::ConnectionReset.into());
        match end.events().pop() {
            Some(Event::Closed(cause)) => cause,
            other => panic!("{other:?}"),
        }
    };
    let request = encode(&Message::ChunkFetchRequest { chunk: CHUNK });
    let reset = cause_after(&request[..12]);
    assert!(
        matches!(reset, ConnectionError::Io(io) if io.kind() == io::ErrorKind::ConnectionReset)
    );
    assert!(
        cause_after(b"\x15\x03\x03\0\x02\x02\x28")
            .to_string()
            .contains("TLS")
    );
}

#[test]
fn a_connection_is_quiet_only_when_closing_would_lose_nothing() {
    let busy: [fn(&mut Scripted); 5] = [
        |end| end.session.send_one_way("unsent").unwrap(),
        |end| _ = (end.session.send_rpc("unanswered"), end.written()),
        |end| _ = end.receive(&rpc_request(1, "pending")),
        |end| _ = end.receive(&one_way("half")[..10]),
        |end| end.push(&one_way("unpolled")),
    ];
    for (case, make_busy) in busy.iter().enumerate() {
        let mut end = Scripted::default();
        assert!(end.session.is_quiet());
        make_busy(&mut end);
        assert!(!end.session.is_quiet(), "case {case}");
    }
}
