//! Any bytes as one direction of a connection.

use std::iter::repeat;

use bytes::Bytes;
use flintwire_protocol::wire::{Decoded, Decoder, Fault, FrameLimits, Message};
use flintwire_sim::{Transcript, cut, encode};

/// Checks that splitting changes nothing, that every byte is accounted for, and that limits and
/// chunks in pieces change only what they should.
pub fn run(wire: &[u8]) {
    let whole = decode(wire, || Decoder::new(FrameLimits::MAX));
    accounts_for_every_byte(wire, &whole);
    agrees_with_chunks_in_pieces(wire, &whole);
    agrees_under_a_limit(wire, &whole);
}

fn decode(wire: &[u8], decoder: impl Fn() -> Decoder) -> Transcript {
    let whole = Transcript::of(decoder(), cut(wire, []));
    let uneven = wire.iter().rev().map(|&byte| usize::from(byte % 64));
    assert_eq!(Transcript::of(decoder(), cut(wire, uneven)), whole);
    assert_eq!(Transcript::of(decoder(), cut(wire, repeat(1))), whole);
    whole
}

/// Walks the input by its length fields alone.
fn accounts_for_every_byte(wire: &[u8], transcript: &Transcript) {
    let (mut rest, mut owed) = (wire, None);
    for (offset, item) in &transcript.items {
        match item {
            Decoded::Message(message) => {
                assert_eq!((*offset as usize, owed), (wire.len() - rest.len(), None));
                let frame = rest.split_off(..frame_len(rest)).unwrap();
                encodes_back(message, frame);
                if let Message::StreamResponse { byte_count, .. }
                | Message::UploadStream { byte_count, .. } = message
                {
                    owed = Some(*byte_count);
                }
            }
            Decoded::Data(data) => {
                assert_eq!(rest.split_off(..data.len()).unwrap(), data);
                owed = Some(owed.unwrap().checked_sub(data.len() as u64).unwrap());
            }
            Decoded::End => assert_eq!(owed.take(), Some(0)),
            _ => panic!("chunks were to come whole"),
        }
    }
    match (&transcript.end, owed) {
        (Ok(()), _) => assert_eq!((rest, owed), (&[][..], None)),
        (Err(error), Some(owed)) => assert_eq!(error.fault, Fault::TruncatedData(owed)),
        (Err(error), None) => {
            assert!(!rest.is_empty());
            assert_eq!(error.offset as usize, wire.len() - rest.len());
        }
    }
}

fn encodes_back(message: &Message, frame: &[u8]) {
    let encoded = encode(message);
    let again = Decoder::default().decode(&mut Bytes::from(encoded.clone()));
    assert_eq!(again, Ok(Some(Decoded::Message(message.clone()))));

    // Only invalid UTF-8 and bytes after the last field are lost.
    let replaced = encoded.windows(3).any(|w| w == "\u{fffd}".as_bytes());
    assert!(replaced || frame[8..].starts_with(&encoded[8..]));
}

fn agrees_with_chunks_in_pieces(wire: &[u8], whole: &Transcript) {
    let mut expected = Vec::new();
    for item in whole.decoded() {
        let Decoded::Message(Message::ChunkFetchSuccess { chunk, body }) = item else {
            expected.push(item);
            continue;
        };
        let len = body.len() as u64;
        expected.push(Decoded::ChunkStart { chunk, len });
        expected.extend((len > 0).then_some(Decoded::Data(body)));
        expected.push(Decoded::End);
    }
    let pieces = decode(wire, || Decoder::new(FrameLimits::MAX).chunks_in_pieces());
    if matches!(&whole.end, Err(error) if error.fault == Fault::TruncatedFrame) {
        assert!(pieces.decoded().starts_with(&expected) && pieces.end.is_err());
    } else {
        assert_eq!((pieces.decoded(), &pieces.end), (expected, &whole.end));
    }
}

fn agrees_under_a_limit(wire: &[u8], whole: &Transcript) {
    const LIMIT: usize = 40;
    let limits = FrameLimits::default()
        .max_rpc_size(LIMIT)
        .max_chunk_size(LIMIT)
        .max_control_size(LIMIT);
    let limited = decode(wire, || Decoder::new(limits));
    let size_at = |offset: u64| frame_len(&wire[offset as usize..]);
    let fitting = whole
        .items
        .iter()
        .take_while(|(at, _)| size_at(*at) <= LIMIT);
    assert!(fitting.eq(&limited.items));
    match &limited.end {
        Err(error) if matches!(error.fault, Fault::TooLarge { .. }) => {
            assert!(size_at(error.offset) > LIMIT)
        }
        _ => assert_eq!(&limited, whole),
    }
}

fn frame_len(frame: &[u8]) -> usize {
    u64::from_be_bytes(*frame.first_chunk().unwrap()) as usize
}

#[test]
fn seeds() {
    crate::replay_seeds("frame_decoder", run);
}
