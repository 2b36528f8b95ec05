//! The idle timer and request deadlines, on a virtual clock.

use std::time::Duration;

use flintwire_protocol::connection::*;

use crate::scripted::*;

const TIMED_OUT: ConnectionError = ConnectionError::TimedOut(Duration::from_secs(120));

#[test]
fn a_silent_peer_times_out_a_full_timeout_after_the_request() {
    let mut end = Scripted::default();
    assert_eq!(end.session.poll_timeout(), None);
    assert_eq!(end.wait(1000), []);
    let id = end.session.send_rpc("").unwrap();
    assert_eq!(end.wait(119), []);
    assert_eq!(end.wait(1), closed(&[id], TIMED_OUT));
}

#[test]
fn a_peer_that_stops_reading_or_stops_mid_message_times_out() {
    let stalls: [fn(&mut Scripted); 3] = [
        |end| end.session.send_one_way("").unwrap(),
        |end| end.push(&one_way("")[..3]),
        |end| _ = end.receive(&upload_header(1, 1)),
    ];
    for stall in stalls {
        let mut end = Scripted::default();
        stall(&mut end);
        assert_eq!(end.wait(119), []);
        assert_eq!(end.wait(1), closed(&[], TIMED_OUT));
    }
}

#[test]
#[cfg(feature = "auth")]
fn half_an_encrypted_record_is_half_a_message() {
    use flintwire_protocol::security::{Aes, AesMode, EngineVersion, Secret, Security};
    use flintwire_sim::{Pair, Side};

    let gcm = Security::aes(Secret::new("s"), Aes::new(AesMode::Gcm, EngineVersion::V2));
    let handshakes = [gcm.client("", [1; 32]), gcm.server([2; 32])];
    let mut pair = Pair::secured([config(), config()], handshakes.map(Result::unwrap));
    pair.client.session.send_one_way("whole").unwrap();
    pair.settle();
    let Some(Event::OneWay { id, .. }) = pair.server.events.pop_back() else {
        panic!("the message is lost");
    };
    pair.server.session.finish_one_way(id);
    assert!(pair.server.session.is_quiet());

    pair.client.session.send_one_way("half").unwrap();
    pair.write(Side::Client, 10, true);
    pair.read(Side::Server, 10);
    assert!(!pair.server.session.is_quiet());
    let due = pair.now + Duration::from_secs(120);
    assert_eq!(pair.server.session.poll_timeout(), Some(due));
}

#[test]
fn a_slow_download_lives_as_long_as_bytes_arrive() {
    let mut end = Scripted::default();
    let id = end.session.fetch_chunk(CHUNK).unwrap();
    let mut events = Vec::new();
    for byte in chunk_success(CHUNK, "slow") {
        events.extend(end.wait(119));
        events.extend(end.receive(&[byte]));
    }
    assert_eq!(events, [succeeded(id, Response::Chunk("slow".into()))]);
}

#[test]
fn a_slow_upload_lives_as_long_as_bytes_leave() {
    let mut end = Scripted::default();
    end.session.upload("", payload(b"slow")).unwrap();
    while end.session.stats().unsent_bytes > 0 {
        assert_eq!(end.wait(119), []);
        end.session.handle_written(1, end.now);
    }
}

#[test]
fn a_read_or_a_write_of_nothing_is_not_activity() {
    let mut end = Scripted::default();
    let id = end.session.send_rpc("").unwrap();
    end.wait(119);
    end.push(b"");
    end.session.handle_written(0, end.now);
    assert_eq!(end.wait(1), closed(&[id], TIMED_OUT));
}

#[test]
fn an_unused_connection_is_closed_on_request_but_not_while_it_owes_an_answer() {
    let mut end = Scripted::new(config().close_when_idle(true));
    let [id] = end.requests(&rpc_request(1, ""));
    assert_eq!(end.wait(1000), []);
    end.session.respond(id, "").unwrap();
    end.written();
    assert_eq!(end.wait(119), []);
    assert_eq!(end.wait(1), closed(&[], ConnectionError::Idle));
}

#[test]
fn the_peer_is_not_blamed_for_what_this_end_holds_back() {
    for input in [
        one_way("").repeat(2),
        upload_header(1, 0),
        [upload_header(1, 1), vec![0]].concat(),
    ] {
        for (split, awaits_answer) in (0..input.len()).flat_map(|at| [(at, false), (at, true)]) {
            let (mut end, _) = Scripted::busy(config().close_when_idle(true));
            if awaits_answer {
                let id = end.call("");
                end.written();
                end.session.cancel(id);
            }
            end.receive(&input[..split]);
            end.receive(&input[split..]);
            assert_eq!(end.wait(1000), [], "{input:?} split at {split}");
        }
    }
}

#[test]
fn timeouts_are_real_durations() {
    for timeout in [Duration::from_millis(1), Duration::from_secs(100 * 86_400)] {
        let mut end = Scripted::new(config().idle_timeout(Some(timeout)));
        let id = end.session.send_rpc("").unwrap();
        end.written();
        let due = end.now + timeout;
        assert_eq!(end.session.poll_timeout(), Some(due));
        end.session.handle_timeout(due - Duration::from_nanos(1));
        assert_eq!(end.events(), []);
        end.session.handle_timeout(due);
        assert_eq!(
            end.events(),
            closed(&[id], ConnectionError::TimedOut(timeout))
        );
    }
    for never in [None, Some(Duration::MAX)] {
        let mut end = Scripted::new(config().idle_timeout(never).handshake_timeout(never));
        end.session.send_rpc("").unwrap();
        assert_eq!(end.session.poll_timeout(), None);
    }
}

#[test]
fn a_deadline_fails_one_request_however_busy_the_connection() {
    let mut end = Scripted::default();
    let [id, other] = [(); 2].map(|()| end.session.send_rpc("").unwrap());
    end.session
        .set_deadline(id, end.now + Duration::from_secs(300));
    for _ in 0..2 {
        assert_eq!(end.wait(100), []);
        let [busy] = end.handed_out(&one_way("busy"));
        end.session.finish_one_way(busy);
    }
    assert_eq!(end.wait(100), [failed(id, RequestError::TimedOut)]);
    let answers = [rpc_response(1, "late"), rpc_response(2, "")];
    assert_eq!(end.receive(&answers.concat()), [answered(other, "")]);
    end.assert_healthy();
}

#[test]
fn a_deadline_can_be_moved_and_goes_with_its_request() {
    let mut end = Scripted::new(config().idle_timeout(None));
    let id = end.session.send_rpc("").unwrap();
    for seconds in [5, 9, 1] {
        let deadline = end.now + Duration::from_secs(seconds);
        end.session.set_deadline(id, deadline);
        assert_eq!(end.session.poll_timeout(), Some(deadline));
    }
    assert_eq!(end.receive(&rpc_response(1, "")), [answered(id, "")]);
    end.session.set_deadline(id, end.now);
    assert_eq!(end.session.poll_timeout(), None);
}

#[test]
fn an_answer_that_came_in_time_wins_although_it_was_not_polled() {
    let mut end = Scripted::default();
    let id = end.session.send_rpc("").unwrap();
    end.session
        .set_deadline(id, end.now + Duration::from_secs(1));
    end.push(&[one_way(""), rpc_response(1, "")].concat());
    assert_eq!(end.wait(5)[1..], [answered(id, "")]);
}
