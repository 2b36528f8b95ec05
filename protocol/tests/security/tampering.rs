//! Under GCM, TLS and SASL encryption, altered or cut ciphertext never becomes plaintext.

use bytes::BytesMut;
use flintwire_sim::pattern;

use super::*;

/// Downloads `len` bytes, with `tamper` applied to all that the server sends for them. Gives how
/// many arrived, having checked that they are the right ones and that the download failed.
fn download_fails(mode: &Security, len: usize, tamper: impl FnOnce(&mut BytesMut)) -> usize {
    let mut pair = pair(mode, mode);
    pair.link_size = usize::MAX;
    pair.client.session.download("/files/a").unwrap();
    pair.settle();
    let Some(Event::Request { id, .. }) = pair.server.events.pop_back() else {
        panic!("the request is lost");
    };
    let content = pattern(1, len);
    pair.server.session.respond(id, content.clone()).unwrap();
    while pair.write(Side::Server, usize::MAX, true) {}
    tamper(&mut pair.server.wire);

    pair.read(Side::Client, usize::MAX);
    pair.client.session.handle_eof();
    pair.poll(Side::Client, usize::MAX);
    let mut received = Vec::new();
    for event in &pair.client.events {
        match event {
            Event::DownloadData { data, .. } => received.extend_from_slice(data),
            Event::Completed { outcome, .. } => assert!(outcome.is_err()),
            _ => {}
        }
    }
    cause_of_close(&pair, Side::Client);
    assert!(content.starts_with(&received) && received.len() < len);
    received.len()
}

#[test]
fn no_byte_of_a_record_can_be_changed_or_cut() {
    for mode in tamper_evident_modes() {
        let mut record = BytesMut::new();
        download_fails(&mode, 10, |wire| record = wire.split());
        // In TLS 1.3 a record's outer type and version are fixed values that mean nothing.
        let first = if record[0] == 0x17 { 3 } else { 0 };
        for at in first..record.len() {
            assert_eq!(
                download_fails(&mode, 10, |wire| wire[at] ^= 1 << (at % 8)),
                0
            );
            assert_eq!(download_fails(&mode, 10, |wire| wire.truncate(at)), 0);
        }
    }
}

#[test]
fn an_end_inside_a_record_is_told_from_a_clean_one() {
    for mode in tamper_evident_modes().into_iter().chain(tls_with_aes()) {
        let cause = |cut: fn(usize) -> usize| {
            let mut pair = pair(&mode, &mode);
            assert!(echoes(&mut pair));
            pair.server.session.send_one_way("news").unwrap();
            while pair.write(Side::Server, usize::MAX, true) {}
            pair.server.wire.truncate(cut(pair.server.wire.len()));
            pair.read(Side::Client, usize::MAX);
            pair.client.session.handle_eof();
            pair.poll(Side::Client, usize::MAX);
            cause_of_close(&pair, Side::Client).clone()
        };
        for clean in [|_| 0, |len| len] {
            assert_eq!(cause(clean), ConnectionError::PeerClosed);
        }
        for inside in [|_| 1, |_| 5, |len| len - 1] {
            assert_eq!(cause(inside), ConnectionError::Truncated, "{mode:?}");
        }
    }
}

#[test]
fn a_large_body_stops_at_the_damage() {
    for mode in tamper_evident_modes() {
        for at in (40_000..300_000).step_by(32_749) {
            let changed = download_fails(&mode, 300_000, |wire| wire[at] ^= 1);
            let cut = download_fails(&mode, 300_000, |wire| wire.truncate(at));
            assert_eq!(changed, cut);
            assert!(
                (at - 34_000..at).contains(&cut),
                "{cut} bytes came before {at}"
            );
        }
    }
}

#[test]
fn segments_cannot_change_places() {
    for mode in tamper_evident_modes() {
        // The last segment is short, so these are the two before it.
        let swap = |wire: &mut BytesMut| {
            let end = wire.len() - (100_000 % 32_752 + 16);
            wire[end - 2 * 32_768..end].rotate_left(32_768);
        };
        assert!(download_fails(&mode, 100_000, swap) <= 32_768);
    }
}

#[test]
fn records_cannot_be_dropped_repeated_moved_or_sent_back() {
    for mode in tamper_evident_modes() {
        let [first, second, echo] = [0, 1, 2];
        for (order, delivered) in [
            ([first, second], 2),
            ([second, first], 0),
            ([first, first], 1),
            ([echo, first], 0),
        ] {
            let mut pair = pair(&mode, &mode);
            assert!(echoes(&mut pair));
            pair.server.events.clear();
            let records = [Side::Client, Side::Client, Side::Server].map(|side| {
                pair[side].session.send_one_way("pay").unwrap();
                pair.write(side, usize::MAX, true);
                pair[side].wire.split()
            });
            pair.client
                .wire
                .extend(order.map(|i| records[i].clone()).concat());
            pair.settle();
            assert_eq!(one_ways(&pair.server.events).len(), delivered);
            assert_eq!(pair.server.session.wants_read(), delivered == 2);
        }
    }
}

/// The client's verdict on a GCM header, in the middle of a session with a 128-bit key.
fn verdict_on_header(length: u64, header_size: u8) -> Option<String> {
    let mode = aes(Aes::new(AesMode::Gcm, EngineVersion::V2));
    let mut pair = pair(&mode, &mode);
    assert!(echoes(&mut pair));
    let header = [&length.to_be_bytes()[..], &[header_size], &[0; 23]].concat();
    let held = allocation_counter::measure(|| {
        pair.client.session.handle_input(&header[..], pair.now);
    });
    assert!(
        held.bytes_max < 4096,
        "memory must not follow a declared length"
    );
    pair.client
        .session
        .poll_event()
        .map(|event| format!("{event:?}"))
}

#[test]
fn impossible_gcm_headers_are_refused_at_once() {
    for length in [0, 31, 33, 48, 32 + 32_768 + 16, 1 << 48, u64::MAX] {
        assert!(
            verdict_on_header(length, 24).unwrap().contains("length"),
            "{length}"
        );
    }
    assert!(verdict_on_header(100, 40).unwrap().contains("header"));
    for length in [32, 49, 32 + 32_768, 32 + 32_768 + 17, 1 << 40] {
        assert_eq!(verdict_on_header(length, 24), None);
    }
}

#[test]
fn a_sasl_record_is_judged_by_its_length_and_held_only_as_it_comes() {
    const LONGEST: u64 = (16 << 20) + 30;
    for (length, verdict) in [
        (0, Some("impossible")),
        (22, Some("impossible")),
        (31, Some("impossible")),
        (LONGEST + 8, Some("maxEncryptedBlockSize")),
        (u64::MAX, Some("maxEncryptedBlockSize")),
        (30, None),
        (LONGEST, None),
    ] {
        let mut pair = pair(&triple_des(), &triple_des());
        pair.settle();
        let held = allocation_counter::measure(|| {
            (pair.client.session).handle_input(&length.to_be_bytes()[..], pair.now);
        });
        assert!(held.bytes_max < 4096);
        pair.poll(Side::Client, usize::MAX);
        match verdict {
            Some(words) => assert_closed_with(&pair, Side::Client, words),
            None => assert_eq!(pair.client.session.partial_frame_len(), 8),
        }
    }
}
