//! What the decoder refuses, what it tolerates, and how it says so.

use std::iter::repeat;

use bytes::Bytes;
use flintwire_protocol::wire::{
    ChunkId, DecodeError, Decoded, Decoder, Fault, ForeignProtocol, FrameLimits, Message,
};
use flintwire_sim::{Transcript, cut, encode};

use crate::vectors::vectors;

const MIB: i64 = 1 << 20;
const LARGEST_FRAME: i64 = 2_147_483_654;

#[test]
fn a_length_out_of_range_is_refused_from_its_eight_bytes() {
    for length in [i64::MIN, -1, 0, 7, 8, LARGEST_FRAME + 1, i64::MAX] {
        assert_eq!(refusal(&length.to_be_bytes()), Fault::InvalidLength(length));
    }
}

#[test]
fn an_unknown_type_is_refused_from_the_header() {
    for type_byte in 13..=255 {
        assert_eq!(
            refusal(&header(1000, type_byte)),
            Fault::UnknownType(type_byte)
        );
    }
}

#[test]
fn each_type_is_held_to_its_limit_from_the_header() {
    let custom = FrameLimits::default()
        .max_rpc_size(300)
        .max_chunk_size(200)
        .max_control_size(100);
    for (limits, [rpc, chunk, control]) in [
        (FrameLimits::default(), [129 * MIB, 256 * MIB, MIB]),
        (custom, [300, 200, 100]),
    ] {
        for type_byte in 0..=12 {
            let limit = match type_byte {
                3 | 4 | 9 | 12 => rpc,
                1 => chunk,
                _ => control,
            };
            let decode = |size| Decoder::new(limits).decode(&mut header(size, type_byte));
            assert_eq!(decode(limit), Ok(None));
            let error = decode(limit + 1).unwrap_err().to_string();
            let expected = format!("frame of {} bytes exceeds the limit of {limit} ", limit + 1);
            assert!(error.contains(&expected), "{error}");
        }
    }
}

#[test]
fn the_largest_frame_passes_without_limits_or_as_a_chunk_in_pieces() {
    let mut unlimited = Decoder::new(FrameLimits::MAX);
    assert_eq!(unlimited.decode(&mut header(LARGEST_FRAME, 3)), Ok(None));

    let mut input = [&header(LARGEST_FRAME, 1)[..], &[0; 12]].concat().into();
    let start = Decoder::default().chunks_in_pieces().decode(&mut input);
    let (chunk, len) = (ChunkId::new(0, 0), LARGEST_FRAME as u64 - 21);
    assert_eq!(start, Ok(Some(Decoded::ChunkStart { chunk, len })));
}

#[test]
fn other_protocols_are_named() {
    use ForeignProtocol::*;
    let methods = [
        "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH",
    ];
    for method in methods {
        let request = format!("{method} / HTTP/1.1");
        assert_eq!(refusal(&request.as_bytes()[..8]), Fault::Foreign(Http));
    }
    for (start, protocol, name) in [
        (b"HTTP/1.1", Http, "like HTTP,"),
        (b"PRI * HT", Http2, "HTTP/2"),
        (b"\0\0\x12\x04\0\0\0\0", Http2, "gRPC"),
        (b"\x16\x03\x01\x02\0\x01\0\x01", Tls, "TLS"),
        (b"SSH-2.0-", Ssh, "SSH"),
    ] {
        assert_eq!(refusal(start), Fault::Foreign(protocol));
        assert!(refusal(start).to_string().contains(name));
    }
}

#[test]
fn a_tls_alert_is_named_although_it_is_shorter_than_a_length() {
    let end = decode(b"\x15\x03\x03\0\x02\x02\x28").end;
    assert_eq!(end.unwrap_err().fault, Fault::Foreign(ForeignProtocol::Tls));
}

/// The fields of each type and their sizes when empty.
const FIELDS: [&[(&str, usize)]; 13] = [
    &[("stream_id", 8), ("chunk_index", 4)],
    &[("stream_id", 8), ("chunk_index", 4)],
    &[("stream_id", 8), ("chunk_index", 4), ("error", 4)],
    &[("request_id", 8), ("body_size", 4)],
    &[("request_id", 8), ("body_size", 4)],
    &[("request_id", 8), ("error", 4)],
    &[("stream_name", 4)],
    &[("stream_name", 4), ("byte_count", 8)],
    &[("stream_name", 4), ("error", 4)],
    &[("body_size", 4)],
    &[("request_id", 8), ("meta", 4), ("byte_count", 8)],
    &[
        ("request_id", 8),
        ("app_id", 4),
        ("shuffle_id", 4),
        ("shuffle_merge_id", 4),
        ("reduce_id", 4),
    ],
    &[("request_id", 8), ("num_chunks", 4)],
];

/// Each field of each type: the type, the field's name, where it starts and how long it is.
fn fields() -> impl Iterator<Item = (u8, &'static str, usize, usize)> {
    (0..).zip(FIELDS).flat_map(|(type_byte, fields)| {
        fields.iter().scan(0, move |end, &(name, len)| {
            *end += len;
            Some((type_byte, name, *end - len, len))
        })
    })
}

/// A frame whose fields are all zero but for `value` at `start`, and how many bytes follow that.
fn frame_with(type_byte: u8, start: usize, value: &[u8]) -> (Vec<u8>, usize) {
    let mut fields = vec![0; FIELDS[usize::from(type_byte)].iter().map(|f| f.1).sum()];
    fields[start..][..value.len()].copy_from_slice(value);
    (
        frame(type_byte, &fields),
        fields.len() - start - value.len(),
    )
}

#[test]
fn a_field_cut_short_is_named() {
    for (type_byte, name, start, len) in fields() {
        for present in start..start + len {
            let wire = frame(type_byte, &vec![0; present]);
            assert_eq!(malformed(&wire), format!("{name} is cut short"));
            let in_pieces = Transcript::of(Decoder::default().chunks_in_pieces(), cut(&wire, []));
            assert_eq!(in_pieces, decode(&wire));
        }
    }
}

#[test]
fn a_count_that_is_negative_or_runs_past_the_frame_is_refused() {
    let counted = ["error", "stream_name", "meta", "app_id", "body_size"];
    for (type_byte, name, start, _) in fields().filter(|field| counted.contains(&field.1)) {
        let (_, left) = frame_with(type_byte, start, &[0; 4]);
        for count in [i32::MIN, -1, left as i32 + 1, i32::MAX] {
            let (wire, _) = frame_with(type_byte, start, &count.to_be_bytes());
            let expected = format!("{name} has a count of {count}, but {left} bytes follow");
            assert_eq!(malformed(&wire), expected);
        }
    }
}

#[test]
fn a_body_size_below_the_body_is_refused() {
    let expected = "body_size has a count of 1, but 2 bytes follow";
    assert_eq!(malformed(&frame(9, b"\0\0\0\x01hi")), expected);
}

#[test]
fn a_negative_byte_count_is_refused() {
    for (type_byte, _, start, _) in fields().filter(|field| field.1 == "byte_count") {
        for count in [i64::MIN, -1] {
            let (wire, _) = frame_with(type_byte, start, &count.to_be_bytes());
            assert_eq!(malformed(&wire), format!("byte_count cannot be {count}"));
        }
    }
}

#[test]
fn a_byte_count_beyond_i64_is_not_encoded() {
    let message = |byte_count| Message::StreamResponse {
        stream_name: "s".into(),
        byte_count,
    };
    let mut out = Vec::new();
    let error = message(1 << 63).encode(&mut out).unwrap_err();
    assert_eq!(
        (error.size, error.limit, out.len()),
        (1 << 63, i64::MAX as u64, 0)
    );

    let end = decode(&encode(&message(i64::MAX as u64))).end;
    assert_eq!(
        end.unwrap_err().fault,
        Fault::TruncatedData(i64::MAX as u64)
    );
}

#[test]
fn bytes_after_the_last_field_are_ignored() {
    for vector in vectors().filter(|v| ![1, 3, 4, 9, 12].contains(&v.wire[8])) {
        let (head, data) = vector.wire.split_at(encode(&vector.message()).len());
        let padded = frame(head[8], &[&head[9..], b"extra"].concat());
        assert_eq!(decode(&[&padded, data].concat()), decode(&vector.wire));
    }
}

#[test]
fn invalid_utf8_becomes_the_replacement_character() {
    let wire = frame(5, b"\0\0\0\0\0\0\0\x01\0\0\0\x03a\xffb");
    let (request_id, error) = (1, "a\u{fffd}b".into());
    let expected = Decoded::Message(Message::RpcFailure { request_id, error });
    assert_eq!(decode(&wire).decoded(), [expected]);
}

#[test]
fn an_error_gives_its_frames_offset_and_nothing_after_it_is_decoded() {
    let good: Vec<u8> = vectors().flat_map(|vector| vector.wire).collect();
    let transcript = decode(&[&good[..], &frame(13, b""), &good].concat());
    assert_eq!(transcript.items, decode(&good).items);
    assert_eq!(
        transcript.end.unwrap_err().to_string(),
        format!(
            "unknown message type 13 (frame at byte offset {})",
            good.len()
        )
    );
}

#[test]
fn missing_data_is_counted_and_blamed_on_its_frame() {
    let first = frame(9, &[0; 4]);
    let (stream, _) = frame_with(7, 4, &10_i64.to_be_bytes());
    let DecodeError { offset, fault, .. } = decode(&[&first, &stream, &b"abc"[..]].concat())
        .end
        .unwrap_err();
    assert_eq!(
        (offset, fault),
        (first.len() as u64, Fault::TruncatedData(7))
    );
}

#[test]
fn data_is_delivered_as_it_arrives() {
    let mut decoder = Decoder::default().chunks_in_pieces();
    let mut wire = Bytes::from(frame(1, b"\0\0\0\0\0\0\0\x07\0\0\0\x02abcde"));
    let mut next = |len| decoder.decode(&mut wire.split_to(len)).unwrap();
    let (chunk, len) = (ChunkId::new(7, 2), 5);
    assert_eq!(next(20), None);
    assert_eq!(next(1), Some(Decoded::ChunkStart { chunk, len }));
    assert_eq!(next(0), None);
    assert_eq!(next(2), Some(Decoded::Data("ab".into())));
    assert_eq!(next(3), Some(Decoded::Data("cde".into())));
    assert_eq!(decoder.finish(), Ok(()));
    assert_eq!(decoder.decode(&mut wire), Ok(Some(Decoded::End)));
}

#[test]
fn a_chunk_has_a_stream_name() {
    let chunk = ChunkId::new(-5, 3);
    assert_eq!(chunk.to_string(), "-5_3");
    assert_eq!(ChunkId::from_stream_name("-5_3"), Some(chunk));
    for name in ["", "5", "5_", "_3", "5_3_1", "a_3", "5_2147483648"] {
        assert_eq!(ChunkId::from_stream_name(name), None, "{name}");
    }
}

pub(crate) fn header(length: i64, type_byte: u8) -> Bytes {
    [&length.to_be_bytes()[..], &[type_byte]].concat().into()
}

pub(crate) fn frame(type_byte: u8, fields: &[u8]) -> Vec<u8> {
    [&header(9 + fields.len() as i64, type_byte), fields].concat()
}

/// Decodes `wire` whole and byte by byte, which must agree.
fn decode(wire: &[u8]) -> Transcript {
    let whole = Transcript::of(Decoder::default(), cut(wire, []));
    assert_eq!(
        Transcript::of(Decoder::default(), cut(wire, repeat(1))),
        whole
    );
    whole
}

/// The fault that `wire` shows without waiting for more input.
fn refusal(wire: &[u8]) -> Fault {
    let at_once = Decoder::default().decode(&mut Bytes::copy_from_slice(wire));
    let error = at_once.unwrap_err();
    assert_eq!(decode(wire).end.as_ref(), Err(&error));
    error.fault
}

fn malformed(frame: &[u8]) -> String {
    let Fault::Malformed(message_type, error) = refusal(frame) else {
        panic!("some other fault");
    };
    assert_eq!(message_type as u8, frame[8]);
    error.to_string()
}
