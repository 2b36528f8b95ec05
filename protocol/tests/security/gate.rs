//! Nothing but the handshake passes before authentication, and the cipher starts right after it.

use std::time::Duration;

use bytes::Bytes;
use flintwire_protocol::connection::{SecurityErrorKind, Session};
use flintwire_protocol::wire::{ChunkId, MergedBlockId, Message};
use flintwire_sim::{Token, encode};

use super::*;

/// Each authenticating server, with a client that gets as far as its gate.
fn intruders() -> [(Security, Security); 3] {
    let tls = tls_as("node").build().unwrap();
    [
        (Security::default(), sasl()),
        (
            Security::default(),
            aes(Aes::default().require_encryption(false)),
        ),
        (
            Security::tls(tls.clone()),
            Security::tls_with_sasl(tls, Secret::new(SECRET)),
        ),
    ]
}

#[test]
fn every_kind_of_request_is_refused_before_authentication() {
    type MakeRequest = fn(&mut Session<(), Token>) -> bool;
    let requests: [MakeRequest; 6] = [
        |client| client.send_rpc("one").is_ok() && client.send_rpc("two").is_ok(),
        |client| client.send_one_way("note").is_ok(),
        |client| client.fetch_chunk(ChunkId::new(1, 0)).is_ok(),
        |client| client.download("/files/a").is_ok(),
        |client| client.upload("meta", "data").is_ok(),
        |client| {
            let block = MergedBlockId {
                app_id: "app".into(),
                shuffle_id: 0,
                shuffle_merge_id: 0,
                reduce_id: 0,
            };
            client.fetch_merged_block_meta(block).is_ok()
        },
    ];
    for (client, server) in intruders() {
        for request in requests {
            let mut pair = pair(&client, &server);
            assert!(request(&mut pair.client.session));
            pair.settle();
            assert_eq!(pair.server.events.len(), 1, "{:?}", pair.server.events);
            assert_closed_with(&pair, Side::Server, "spark.authenticate");
            for event in &pair.client.events {
                if let Event::Completed { outcome, .. } = event
                    && *outcome != Ok(Response::Sent)
                {
                    let refusal = outcome.as_ref().unwrap_err().to_string();
                    assert!(refusal.contains("spark.authenticate"), "{refusal}");
                }
            }
        }
    }
}

#[test]
fn a_client_serves_nothing_to_a_server_that_has_not_authenticated() {
    let mut pair = pair(&sasl(), &Security::default());
    pair.server.session.download("/files/a").unwrap();
    pair.settle();
    assert_eq!(pair.client.events.len(), 1);
    assert_closed_with(&pair, Side::Client, "before authenticating");
}

#[test]
fn a_large_frame_is_refused_at_its_header() {
    let mut pair = pair(&Security::default(), &sasl());
    pair.client.session.send_rpc(vec![0xea; 9 * 1024]).unwrap();
    pair.write(Side::Client, 9, true);
    pair.read(Side::Server, usize::MAX);
    pair.poll(Side::Server, usize::MAX);
    assert_closed_with(&pair, Side::Server, "before authenticating");
}

#[test]
fn a_handshake_has_a_deadline_however_it_drips() {
    for mode in authenticated_modes() {
        let mut pair = pair(&mode, &mode);
        for _ in 0..30 {
            assert!(pair.write(Side::Client, 1, true) && pair.read(Side::Server, 1));
            pair.wait(Duration::from_secs(1));
        }
        for side in Side::BOTH {
            pair.poll(side, usize::MAX);
            assert_eq!(
                security_error(&pair, side).kind(),
                SecurityErrorKind::TimedOut
            );
        }
    }
}

#[test]
fn plaintext_that_arrives_with_the_challenge_is_not_served() {
    for mode in aes_settings().map(aes) {
        let mut pair = pair(&mode, &mode);
        pair.write(Side::Client, usize::MAX, true);
        let body = Bytes::from("smuggled");
        (pair.client.wire).extend(encode(&Message::OneWayMessage { body }));
        pair.settle();
        assert_eq!(pair.server.events.len(), 1);
        assert_closed_with(&pair, Side::Server, "does not decode");
    }
}

#[test]
fn ciphertext_that_arrives_with_the_challenge_is_served() {
    for mode in aes_settings().map(aes) {
        // With the same seeds, a second server agrees on the same key.
        let mut rehearsal = pair(&mode, &mode);
        rehearsal.settle();
        rehearsal.client.session.send_one_way("early").unwrap();
        rehearsal.write(Side::Client, usize::MAX, true);

        let mut pair = pair(&mode, &mode);
        pair.write(Side::Client, usize::MAX, true);
        pair.client.wire.extend(rehearsal.client.wire);
        pair.settle();
        assert_eq!(pair.server.events[0], Event::Established);
        assert_eq!(one_ways(&pair.server.events), ["early"]);
    }
}

#[test]
fn a_challenge_alone_earns_no_identity_and_no_data() {
    for mode in aes_settings().map(aes) {
        let mut pair = pair(&mode, &mode);
        pair.server.session.send_one_way("news").unwrap();
        pair.settle();
        assert_eq!(pair.server.events, []);
        assert_eq!(pair.server.session.app_id(), None);
        assert_eq!(pair.client.events, [Event::Established]);

        assert!(echoes(&mut pair));
        assert_eq!(one_ways(&pair.client.events), ["news"]);
    }
}

#[test]
fn a_recorded_session_is_useless_against_a_fresh_server() {
    for mode in aes_settings().map(aes).into_iter().chain([sasl()]) {
        let mut recorded = pair(&mode, &mode);
        recorded.client.session.send_one_way("pay").unwrap();
        let mut recording = Vec::new();
        while recorded.step(Side::Client) {
            recording.extend_from_slice(&recorded.client.wire);
            while recorded.step(Side::Server) {}
        }
        assert_eq!(one_ways(&recorded.server.events), ["pay"]);

        let handshakes = [Handshake::default(), mode.server([3; 32]).unwrap()];
        let mut pair = Pair::secured(Default::default(), handshakes);
        pair.client.wire.extend(recording);
        while pair.step(Side::Server) {}
        assert!(matches!(
            pair.server.events.make_contiguous(),
            [Event::Closed(_)]
        ));
    }
}
