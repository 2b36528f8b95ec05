//! What holds without security holds with it, however the bytes are cut.

use flintwire_protocol::connection::Transmit;
use flintwire_sim::{Mishap, Script, pattern};
use proptest::collection::vec;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

fn modes() -> Vec<Security> {
    let mut modes = authenticated_modes();
    modes.push(tls(tls_as("node").version(TlsVersion::V1_2)));
    modes
}

/// Runs seeded scripts in every mode, and gives how many requests succeeded.
fn run_scripts(keep: fn(&Mishap) -> bool) -> usize {
    let succeeded = std::cell::Cell::new(0);
    for mode in modes() {
        let config = Config {
            cases: 48,
            rng_seed: RngSeed::Fixed(0),
            failure_persistence: None,
            ..Config::default()
        };
        let mut runner = TestRunner::new(config);
        let outcome = runner.run(&vec(any::<u8>(), 0..600), |bytes| {
            let [client, server] = handshakes(&mode, &mode);
            let tally = Script::from_bytes(&bytes)
                .with_mishaps(keep)
                .run_secured(client, server);
            succeeded.set(succeeded.get() + tally.succeeded);
            Ok(())
        });
        assert_eq!(outcome, Ok(()), "{mode:?}");
    }
    succeeded.get()
}

#[test]
fn split_reads_and_partial_writes_lose_nothing() {
    assert!(run_scripts(|_| false) > 1000);
}

#[test]
fn every_request_has_one_outcome_whatever_goes_wrong() {
    assert!(run_scripts(|_| true) > 0);
}

#[test]
fn one_byte_at_a_time_is_enough() {
    for mode in modes() {
        let mut pair = pair(&mode, &mode);
        pair.link_size = 1;
        assert!(echoes(&mut pair), "{mode:?}");
    }
}

#[test]
fn bodies_arrive_whole_at_the_edges_of_segments_and_records() {
    for mode in modes() {
        let mut pair = pair(&mode, &mode);
        pair.link_size = 10_007;
        for edge in [8192, 16_384, 32_752, 32_752 + 8192, 2 * 32_752, 256 * 1024] {
            for body in (edge - 1..=edge + 1).map(|len| pattern(len, len)) {
                pair.client.session.send_one_way(body.clone()).unwrap();
                pair.settle();
                assert!(one_ways(&pair.server.events.pop_back()) == [body]);
            }
        }
    }
}

#[test]
fn aes_encrypts_a_body_where_it_lies_unless_the_caller_still_has_it() {
    for mode in aes_settings().map(aes) {
        let mut pair = pair(&mode, &mode);
        assert!(echoes(&mut pair));
        let kept = pattern(0, 100_000);
        for (body, in_place) in [(kept.to_vec().into(), true), (kept.clone(), false)] {
            let address = body.as_ptr();
            pair.client.session.send_one_way(body).unwrap();
            let transmit = pair.client.session.poll_transmit(pair.now);
            let Some(Transmit::Bytes { segments, .. }) = transmit else {
                panic!("there is nothing to write");
            };
            let mut addresses = segments.iter().map(|segment| segment.as_ptr());
            assert_eq!(addresses.any(|start| start == address), in_place);
            pair.settle();
            assert!(one_ways(&pair.server.events.pop_back()) == [&kept]);
        }
        assert!(kept == pattern(0, 100_000));
    }
}

#[test]
fn a_small_message_takes_one_write() {
    for mode in modes() {
        let mut pair = pair(&mode, &mode);
        assert!(echoes(&mut pair));
        pair.client.session.send_one_way("small").unwrap();
        let transmit = pair.client.session.poll_transmit(pair.now);
        assert!(matches!(
            transmit,
            Some(Transmit::Bytes { segments: [_], .. })
        ));
    }
}

#[test]
fn a_connection_holds_no_large_buffer_once_it_is_idle() {
    let body = pattern(0, 1 << 20);
    for mode in modes() {
        let mut pair = pair(&mode, &mode);
        assert!(echoes(&mut pair));
        let held = allocation_counter::measure(|| {
            pair.client.session.send_one_way(body.clone()).unwrap();
            pair.settle();
            assert!(matches!(
                pair.server.events.pop_back(),
                Some(Event::OneWay { .. })
            ));
            pair.client.wire = Default::default();
        });
        // rustls keeps room for a record.
        assert!(held.bytes_current < 32 * 1024, "{mode:?} holds {held:?}");
    }
}
