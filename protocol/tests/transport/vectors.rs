//! Frames that Spark wrote.

use std::collections::{HashMap, HashSet};
use std::iter::repeat;

use bytes::Bytes;
use flintwire_protocol::wire::{ChunkId, Decoded, Decoder, MergedBlockId, Message};
use flintwire_sim::{Transcript, cut, encode};
use proptest::prelude::*;

#[test]
fn the_vectors_cover_all_13_messages() {
    let types: HashSet<_> = vectors().map(|v| v.message().message_type()).collect();
    assert_eq!(types.len(), 13);
}

#[test]
fn each_encodes_to_sparks_bytes() {
    for vector in vectors() {
        let mut wire = encode(&vector.message());
        wire.extend(vector.data().unwrap_or_default());
        assert_eq!(
            hex::encode(wire),
            hex::encode(&vector.wire),
            "{}",
            vector.name
        );
        assert_eq!(
            vector.message().message_type().to_string(),
            vector.fields["type"]
        );
    }
}

#[test]
fn each_decodes_wherever_it_is_cut() {
    for vector in vectors() {
        let halves = (0..=vector.wire.len()).map(|at| cut(&vector.wire, [at]));
        for pieces in halves.chain([cut(&vector.wire, repeat(1))]) {
            let transcript = Transcript::of(Decoder::default(), pieces);
            assert_eq!(transcript.decoded(), vector.decoded(), "{}", vector.name);
            assert_eq!(transcript.end, Ok(()), "{}", vector.name);
        }
    }
}

#[test]
fn none_may_end_early() {
    for vector in vectors() {
        for len in 1..vector.wire.len() {
            let transcript = Transcript::of(Decoder::default(), cut(&vector.wire[..len], []));
            assert!(!transcript.decoded().contains(&Decoded::End));
            let error = transcript.end.unwrap_err().to_string();
            assert!(
                error.starts_with("input is truncated"),
                "{}: {error}",
                vector.name
            );
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn any_sequence_decodes_however_it_is_cut(
        order in prop::collection::vec(any::<prop::sample::Index>(), 0..30),
        sizes in prop::collection::vec(0..80_usize, 0..60),
    ) {
        let all: Vec<_> = vectors().collect();
        let (mut wire, mut items) = (Vec::new(), Vec::new());
        for vector in order.iter().map(|index| index.get(&all)) {
            items.extend(repeat(wire.len() as u64).zip(vector.decoded()));
            wire.extend(&vector.wire);
        }
        let transcript = Transcript::of(Decoder::default(), cut(&wire, sizes));
        prop_assert_eq!(transcript, Transcript { items, end: Ok(()) });
    }
}

pub(crate) struct Vector {
    pub(crate) name: &'static str,
    fields: HashMap<&'static str, &'static str>,
    pub(crate) wire: Vec<u8>,
}

pub(crate) fn vectors() -> impl Iterator<Item = Vector> {
    let lines = include_str!("../vectors/transport.txt").lines();
    lines.filter(|line| !line.starts_with('#')).map(|line| {
        let [name, fields, wire] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("not three columns: {line}");
        };
        let fields = fields.split(' ').map(|f| f.split_once('=').unwrap());
        Vector {
            name,
            fields: fields.collect(),
            wire: hex::decode(wire).unwrap(),
        }
    })
}

impl Vector {
    pub(crate) fn message(&self) -> Message {
        let long = |key| self.fields[key].parse::<i64>().unwrap();
        let int = |key| self.fields[key].parse::<i32>().unwrap();
        let bytes = |key| Bytes::from(hex::decode(self.fields[key]).unwrap());
        let text = |key| String::from_utf8(bytes(key).into()).unwrap();
        let chunk = || ChunkId::new(long("stream_id"), int("chunk_index"));
        match self.fields["type"] {
            "ChunkFetchRequest" => Message::ChunkFetchRequest { chunk: chunk() },
            "ChunkFetchSuccess" => Message::ChunkFetchSuccess {
                chunk: chunk(),
                body: bytes("body"),
            },
            "ChunkFetchFailure" => Message::ChunkFetchFailure {
                chunk: chunk(),
                error: text("error"),
            },
            "RpcRequest" => Message::RpcRequest {
                request_id: long("request_id"),
                body: bytes("body"),
            },
            "RpcResponse" => Message::RpcResponse {
                request_id: long("request_id"),
                body: bytes("body"),
            },
            "RpcFailure" => Message::RpcFailure {
                request_id: long("request_id"),
                error: text("error"),
            },
            "StreamRequest" => Message::StreamRequest {
                stream_name: text("stream_name"),
            },
            "StreamResponse" => Message::StreamResponse {
                stream_name: text("stream_name"),
                byte_count: long("byte_count") as u64,
            },
            "StreamFailure" => Message::StreamFailure {
                stream_name: text("stream_name"),
                error: text("error"),
            },
            "OneWayMessage" => Message::OneWayMessage {
                body: bytes("body"),
            },
            "UploadStream" => Message::UploadStream {
                request_id: long("request_id"),
                meta: bytes("meta"),
                byte_count: long("byte_count") as u64,
            },
            "MergedBlockMetaRequest" => Message::MergedBlockMetaRequest {
                request_id: long("request_id"),
                block: MergedBlockId {
                    app_id: text("app_id"),
                    shuffle_id: int("shuffle_id"),
                    shuffle_merge_id: int("shuffle_merge_id"),
                    reduce_id: int("reduce_id"),
                },
            },
            "MergedBlockMetaSuccess" => Message::MergedBlockMetaSuccess {
                request_id: long("request_id"),
                num_chunks: int("num_chunks"),
                body: bytes("body"),
            },
            other => panic!("unknown type {other}"),
        }
    }

    fn data(&self) -> Option<Bytes> {
        Some(hex::decode(self.fields.get("data")?).unwrap().into())
    }

    fn decoded(&self) -> Vec<Decoded> {
        let mut items = vec![Decoded::Message(self.message())];
        if let Some(data) = self.data() {
            items.extend((!data.is_empty()).then_some(Decoded::Data(data)));
            items.push(Decoded::End);
        }
        items
    }
}
