//! The block layer against bytes that Spark wrote, and against input that it never would.

mod fetching;
mod read_ahead;
mod reducing;
mod serving;

use std::collections::HashSet;

use flintwire_protocol::blocks::*;
use percent_encoding::percent_decode_str;
use serde_json::Value;

struct Vector {
    name: &'static str,
    fields: &'static str,
    bytes: Vec<u8>,
}

impl Vector {
    fn all() -> impl Iterator<Item = Self> {
        let lines = include_str!("../vectors/shuffle.txt").lines();
        lines.filter(|line| !line.starts_with('#')).map(|line| {
            let [name, fields, bytes] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!("not a vector: {line}");
            };
            Self {
                name,
                fields,
                bytes: hex::decode(bytes).unwrap(),
            }
        })
    }

    fn messages() -> impl Iterator<Item = Self> {
        Self::all().filter(|vector| vector.name.starts_with(char::is_uppercase))
    }

    fn named(name: &str) -> Self {
        Self::all().find(|vector| vector.name == name).unwrap()
    }

    fn get(&self, key: &str) -> String {
        let mut fields = self.fields.split(' ');
        let value = fields.find_map(|field| field.strip_prefix(key)?.strip_prefix('='));
        percent_decode_str(value.expect(key))
            .decode_utf8()
            .unwrap()
            .into()
    }
}

/// A value as the vectors spell it.
fn spell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            let nested = items.iter().any(Value::is_array);
            let items: Vec<_> = items.iter().map(spell).collect();
            items.join(if nested { ";" } else { "," })
        }
        other => other.to_string(),
    }
}

#[test]
fn every_message_decodes_to_its_fields_and_encodes_to_the_same_bytes() {
    let mut kinds = HashSet::new();
    for vector in Vector::messages() {
        let message = BlockMessage::decode(&vector.bytes).expect(vector.name);
        assert_eq!(message.to_bytes(), vector.bytes, "{}", vector.name);
        assert_eq!(Some(message.name()), vector.name.split('.').next());
        kinds.insert(message.name());

        let mut json = serde_json::to_value(&message).unwrap();
        if let BlockMessage::MergeStatuses { bitmaps, .. } = &message {
            json["bitmaps"] = bitmaps.iter().map(|b| Value::from_iter(b.iter())).collect();
        }
        let fields = json.as_object_mut().unwrap();
        assert_eq!(fields.remove("type").unwrap(), message.name());
        assert_eq!(fields.len(), vector.fields.split(' ').count());
        for (key, value) in fields {
            assert_eq!(spell(value), vector.get(key), "{key} of {}", vector.name);
        }
    }
    assert_eq!(kinds.len(), 18);
}

#[test]
fn a_message_cut_anywhere_is_refused_and_trailing_bytes_are_ignored() {
    for Vector { name, bytes, .. } in Vector::messages() {
        for len in 0..bytes.len() {
            assert!(
                BlockMessage::decode(&bytes[..len]).is_err(),
                "{name} cut to {len}"
            );
        }
        let padded = [&bytes[..], b"more"].concat();
        assert_eq!(BlockMessage::decode(&padded), BlockMessage::decode(&bytes));
    }
}

#[test]
fn a_bad_message_says_what_is_wrong() {
    for (body, text) in [
        ("", "the block message is empty"),
        ("04", "Unknown message type: 4"),
        ("1105", "malformed CorruptionCause: cause cannot be 5"),
        (
            "0a000000007fffffff00",
            "malformed GetLocalDirsForExecutors: exec_ids has a count of 2147483647, but 1 bytes follow",
        ),
        (
            "0e000000000000000000000001ffffffffffffffff",
            "malformed MergeStatuses: bitmaps is not a valid RoaringBitmap",
        ),
    ] {
        let error = BlockMessage::decode(&hex::decode(body).unwrap()).unwrap_err();
        assert_eq!(error.to_string(), text);
    }
}

#[test]
fn files_are_placed_where_spark_puts_them() {
    let vectors: Vec<_> = Vector::all().filter(|v| v.name == "path").collect();
    assert_eq!(vectors.len(), 20);
    for vector in vectors {
        let sub_dirs = vector.get("subDirsPerLocalDir").parse().unwrap();
        let layout = DirLayout::new(vector.get("localDirs").split(','), sub_dirs).unwrap();
        let path = layout.path(&vector.get("file"));
        assert_eq!(path.to_str().unwrap().as_bytes(), vector.bytes);
    }
    assert_eq!(DirLayout::new([""; 0], 64), Err(LayoutError::NoDirs));
    assert_eq!(DirLayout::new(["/d"], 0), Err(LayoutError::SubDirs(0)));
}

#[test]
fn a_map_output_names_its_files() {
    let map = MapOutputId::new(0, 0);
    assert_eq!(map.index_file(), Vector::named("file.index").get("file"));
    assert_eq!(map.data_file(), Vector::named("file.data").get("file"));
    assert_eq!(
        map.checksum_file("ADLER32"),
        Vector::named("file.checksum").get("file")
    );
}

#[test]
fn an_index_gives_the_bytes_of_its_partitions_and_no_others() {
    let file = Vector::named("file.index").bytes;
    let index = ShuffleIndex::decode(&file).unwrap();
    assert_eq!(index, ShuffleIndex::from_lengths([20, 40, 0, 20]));
    assert_eq!(index.to_bytes(), file);
    assert_eq!(index.bytes_of(2..3), Ok(60..60));
    assert_eq!(index.bytes_of(1..4), Ok(20..80));
    for (start, end) in [(-1, 0), (4, 5), (3, 2), (0, i64::MAX)] {
        let bytes = index.bytes_of(start..end);
        assert!(
            matches!(bytes, Err(IndexError::OutOfBounds { .. })),
            "{bytes:?}"
        );
    }
}

#[test]
fn a_corrupt_index_is_refused() {
    let decode = |offsets: [i64; 3]| ShuffleIndex::decode(&offsets.map(i64::to_be_bytes).concat());
    assert_eq!(decode([0, 9, 8]), Err(IndexError::Unordered(2)));
    assert_eq!(decode([0, -2, -1]), Err(IndexError::Unordered(1)));
    assert_eq!(ShuffleIndex::decode(&[]), Err(IndexError::Length(0)));
    assert_eq!(ShuffleIndex::decode(&[0; 17]), Err(IndexError::Length(17)));
}

#[test]
fn block_names_round_trip_or_are_refused() {
    for name in [
        "shuffle_1_4294967297_3",
        "shuffle_1_2_3_4",
        "rdd_9_0",
        "shuffleChunk_1_2_3_4",
    ] {
        assert_eq!(name.parse::<BlockId>().unwrap().to_string(), name);
    }
    for name in [
        "",
        "rdd_9",
        "rdd_9_0_",
        "rdd_9_x",
        "shuffle_1_2_4294967297",
        "shuffle_1_2_3_4_5_6",
    ] {
        let error = name.parse::<BlockId>().unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("Unexpected block id format: {name}")
        );
    }
}
