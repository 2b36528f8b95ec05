//! What a connection reports of itself.

use flintwire_protocol::connection::*;
use flintwire_sim::pattern;

use crate::scripted::*;

#[test]
fn bytes_and_messages_are_counted_in_both_directions() {
    let mut end = Scripted::default();
    end.session.fetch_chunk(CHUNK).unwrap();
    end.session.send_one_way(pattern(0, 20_000)).unwrap();
    let unsent = end.session.stats().unsent_bytes;
    let sent = end.written().len() as u64;
    let input = [one_way("a"), chunk_success(CHUNK, "data"), one_way("b")].concat();
    for piece in input.chunks(10) {
        end.receive(piece);
    }
    let stats = end.session.stats();
    assert_eq!((stats.messages_sent, stats.messages_received), (2, 3));
    assert_eq!(
        (stats.bytes_sent, unsent, stats.unsent_bytes),
        (sent, sent, 0)
    );
    assert_eq!(stats.bytes_received, input.len() as u64);
}

#[test]
fn a_close_counts_the_requests_that_were_sent_as_failed() {
    let mut end = Scripted::new(config().max_outstanding_requests(3));
    for _ in 0..8 {
        end.call("");
    }
    end.receive(&[rpc_response(1, ""), rpc_failure(2, ""), rpc_failure(3, "")].concat());
    end.session.close();
    let stats = end.session.stats();
    assert_eq!((stats.completed_requests, stats.failed_requests), (6, 5));
    assert_eq!((stats.outstanding_requests, stats.waiting_calls), (0, 0));
}

#[test]
fn each_call_has_its_own_token_also_once_it_has_ended() {
    let mut session = Session::<u32>::new(config(), std::time::Instant::now());
    let submit = |token| session.submit(Call::Rpc("".into()), token).unwrap();
    let [first, second] = [1, 2].map(submit);
    session.close();
    assert_eq!(session.token_mut(second), Some(&mut 2));
    assert_eq!(session.token_mut(first), Some(&mut 1));
}

#[test]
fn a_connection_without_a_handshake_claims_no_identity_and_no_cipher() {
    let end = Scripted::default();
    assert_eq!(end.session.app_id(), None);
    assert!(!end.session.is_encrypted());
}

#[test]
fn debug_shows_why_a_connection_has_closed() {
    let mut end = Scripted::default();
    end.session.handle_eof();
    assert!(format!("{:?}", end.session).contains("PeerClosed"));
}
