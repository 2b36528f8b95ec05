//! What is copied, what is shared and what is held.

use allocation_counter::measure;
use bytes::Bytes;
use flintwire_protocol::wire::{Decoded, Decoder, FrameLimits, Message};
use flintwire_sim::{cut, encode};

use crate::decoder::{frame, header};
use crate::scripted::{Calls, Event, Scripted, one_way};

const KIB: usize = 1024;

/// Each way to carry `len` bytes, decoded from one buffer; and that buffer.
fn carried(len: usize) -> (Vec<Decoded>, Bytes) {
    let (id, body, count) = (
        &[0; 8][..],
        &vec![7; len][..],
        &(len as i32).to_be_bytes()[..],
    );
    let input = Bytes::from(
        [
            frame(1, &[id, count, body].concat()),
            frame(3, &[id, count, body].concat()),
            frame(4, &[id, count, body].concat()),
            frame(9, &[count, body].concat()),
            frame(12, &[id, count, body].concat()),
            frame(10, &[id, count, body, &[0; 4], count].concat()),
            body.to_vec(),
        ]
        .concat(),
    );
    let (mut decoder, mut rest) = (Decoder::default(), input.clone());
    let items: Vec<_> = std::iter::from_fn(|| decoder.decode(&mut rest).unwrap()).collect();
    assert_eq!(items.len(), 8);
    (items, input)
}

#[test]
fn small_bodies_do_not_pin_the_input() {
    let (_kept, input) = carried(16 * KIB - 1);
    assert!(input.is_unique());
}

#[test]
fn large_bodies_are_slices_of_the_input() {
    let (items, input) = carried(16 * KIB);
    for item in &items[..7] {
        let (Decoded::Data(body)
        | Decoded::Message(
            Message::ChunkFetchSuccess { body, .. }
            | Message::RpcRequest { body, .. }
            | Message::RpcResponse { body, .. }
            | Message::OneWayMessage { body }
            | Message::MergedBlockMetaSuccess { body, .. }
            | Message::UploadStream { meta: body, .. },
        )) = item
        else {
            panic!("{item:?} has no body");
        };
        assert!(input.as_ptr_range().contains(&body.as_ptr()));
    }
}

#[test]
fn memory_follows_the_bytes_received_not_the_length_declared() {
    for pieces in [0, 1, 10, 300] {
        let mut decoder = Decoder::new(FrameLimits::MAX);
        let (mut head, piece) = (header(i32::MAX.into(), 3), Bytes::from_static(&[0; KIB]));
        let held = measure(|| {
            assert_eq!(decoder.decode(&mut head), Ok(None));
            for _ in 0..pieces {
                assert_eq!(decoder.decode(&mut piece.clone()), Ok(None));
            }
        });
        assert!(
            held.bytes_current as usize <= 4 * (9 + pieces * KIB),
            "{held:?}"
        );
    }
}

#[test]
fn a_frame_that_came_in_pieces_costs_its_size_and_few_allocations() {
    let body = Bytes::from(vec![7; 1000 * KIB]);
    let wire = encode(&Message::OneWayMessage { body: body.clone() });
    let pieces = cut(&wire, [777, 1009].into_iter().cycle());
    let (mut decoder, mut last) = (Decoder::default(), None);
    let held = measure(|| {
        for piece in &pieces {
            last = decoder.decode(&mut piece.clone()).unwrap();
        }
    });
    assert_eq!(
        last,
        Some(Decoded::Message(Message::OneWayMessage { body }))
    );
    assert!(held.bytes_current as usize <= wire.len() + 64, "{held:?}");
    assert!(held.count_total <= 10, "{held:?}");
}

#[test]
fn messages_for_which_there_is_room_are_handed_out_with_no_allocation_each() {
    let mut end = Scripted::default();
    end.push(&one_way("").repeat(1000));
    let allocated = measure(|| {
        for _ in 0..1000 {
            let Some(Event::OneWay { id, .. }) = end.session.poll_event() else {
                panic!("a message is missing");
            };
            end.session.finish_one_way(id);
        }
    });
    assert!(allocated.count_total < 10, "{allocated:?}");
}

#[test]
fn deadlines_that_come_in_order_take_no_allocation_each() {
    let mut end = Scripted::default();
    let ids = [(); 1000].map(|()| end.session.send_rpc("").unwrap());
    let allocated = measure(|| {
        for id in ids {
            end.session.set_deadline(id, end.now);
        }
    });
    assert!(allocated.count_total < 20, "{allocated:?}");
}
