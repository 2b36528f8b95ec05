//! How output is cut into writes, and what it costs in memory.

use allocation_counter::measure;
use flintwire_protocol::connection::*;
use flintwire_sim::pattern;

use crate::scripted::*;

const KIB: usize = 1024;

/// Writes all that is offered at once, and gives its length.
fn write_once(end: &mut Scripted) -> usize {
    let Some(Transmit::Bytes { segments, .. }) = end.session.poll_transmit(end.now) else {
        return 0;
    };
    let len = segments.iter().map(|segment| segment.len()).sum();
    end.session.handle_written(len, end.now);
    len
}

/// Queues this many small messages, and writes them.
fn send_burst(end: &mut Scripted, messages: usize) {
    for _ in 0..messages {
        end.session.send_one_way("a small message").unwrap();
    }
    while write_once(end) > 0 {}
}

#[test]
fn a_large_body_is_offered_a_quarter_of_a_mebibyte_at_a_time() {
    let mut end = Scripted::default();
    end.session.send_one_way(pattern(0, 768 * KIB)).unwrap();
    let head = one_way("").len();
    let writes = [(); 3].map(|()| write_once(&mut end));
    assert_eq!(writes, [head + 256 * KIB, 256 * KIB, 256 * KIB]);
    assert!(end.session.is_quiet());
}

#[test]
fn lone_messages_of_up_to_512_bytes_allocate_nothing() {
    for len in [32, 512] {
        let mut end = Scripted::default();
        let body = pattern(0, len - one_way("").len());
        let mut send = || {
            for _ in 0..100 {
                end.session.send_one_way(body.clone()).unwrap();
                assert_eq!(write_once(&mut end), len);
            }
        };
        send();
        assert_eq!(measure(send).count_total, 0, "{len}");
    }
}

#[test]
fn a_burst_takes_one_buffer_of_about_its_size_and_an_idle_connection_keeps_none() {
    let mut end = Scripted::default();
    let len = one_way("a small message").len() as u64;
    let first = measure(|| send_burst(&mut end, 1000));
    assert!(first.bytes_current < 1024, "{first:?}");

    // The buffer, and the count of its references.
    let next = measure(|| send_burst(&mut end, 1100));
    assert!(
        next.count_total <= 2 && next.bytes_max < 1200 * len,
        "{next:?}"
    );
}

#[test]
fn an_abort_drops_what_is_unsent() {
    let mut end = Scripted::new(config());
    end.session.try_send_one_way("unsent".into()).unwrap();
    end.session.abort(ConnectionError::Idle);
    assert_eq!(end.written(), b"");
    assert_eq!(end.events(), [SessionEvent::Closed(ConnectionError::Idle)]);
}
