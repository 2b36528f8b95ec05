//! Statuses and codecs against what Spark wrote, and the reader against a model cluster;
//! `ReduceScript::run` lists what always holds there.

use flintwire_protocol::blocks::FetchConfig;
use flintwire_protocol::blocks::reduce::*;
use flintwire_protocol::rpc::{Dialect, JavaObject, JavaValue, Payload};
use flintwire_sim::{ReduceScript, ReduceTally};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

const MAX: usize = 1 << 20;
const CODECS: [Codec; 4] = [Codec::Lz4, Codec::Lzf, Codec::Snappy, Codec::Zstd];

fn vector(name: &str) -> Vec<u8> {
    let mut lines = include_str!("../vectors/reduce.txt").lines();
    let line = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('\t'));
    hex::decode(line.unwrap()).unwrap()
}

fn settings(keys: &[(&str, &'static str)]) -> AppSettings {
    let keys = [
        keys,
        &[("spark.shuffle.mapStatus.compression.codec", "lzf")],
    ]
    .concat();
    AppSettings::new(|key| Some(keys.iter().find(|pair| pair.0 == key)?.1))
}

/// As one stored chunk of LZF.
fn pack(tag: u8, stream: &[u8]) -> Vec<u8> {
    [
        &[tag][..],
        b"ZV\0",
        &(stream.len() as u16).to_be_bytes(),
        stream,
    ]
    .concat()
}

fn statuses(stream: &[u8]) -> Result<Statuses, StatusError> {
    match Packed::decode(&pack(0, stream), &settings(&[]), MAX)? {
        Packed::Direct(statuses) => Ok(statuses),
        other => panic!("{other:?}"),
    }
}

fn run_scripts(prepare: fn(&mut ReduceScript)) -> Vec<ReduceTally> {
    let (mut runner, bytes) = (
        TestRunner::deterministic(),
        prop::collection::vec(any::<u8>(), 100..300),
    );
    let runs = (0..1000).map(|_| {
        let mut script = ReduceScript::from_bytes(&bytes.new_tree(&mut runner).unwrap().current());
        prepare(&mut script);
        script.run()
    });
    runs.collect()
}

#[test]
fn whatever_mergers_do_each_block_arrives_exactly_once() {
    let runs = run_scripts(|script| script.loses_originals = false);
    assert!(runs.iter().all(|run| !run.has_failed));
    assert!(
        runs.iter()
            .filter(|run| run.merged > 0 && run.fallen_back > 0)
            .count()
            > 300
    );
    assert!(runs.iter().any(|run| run.most_hosts == 5));
}

#[test]
fn nothing_falls_back_without_a_mishap() {
    let runs = run_scripts(|script| script.ops.iter_mut().for_each(|op| op.1 = u8::MAX));
    assert!(
        runs.iter()
            .all(|run| run.fallen_back == 0 && !run.has_failed)
    );
}

#[test]
fn a_lost_original_ends_the_read() {
    let runs = run_scripts(|script| script.loses_originals = true);
    assert!(runs.iter().any(|run| run.has_failed));
}

#[test]
fn codecs_read_streams_end_to_end_up_to_the_limit() {
    let plain = "flintwire ".repeat(8000).into_bytes();
    for codec in CODECS {
        let two = vector(&codec.to_string()).repeat(2);
        assert!(
            codec.decompress(&two, plain.len()).unwrap() == plain,
            "{codec}"
        );
        let limit = plain.len() - 1;
        assert_eq!(
            codec.decompress(&two, limit),
            Err(UnpackError::TooLarge(limit))
        );
        assert_eq!(codec.decompress(&[], 0), Ok(Vec::new()));
        assert!(
            codec.decompress(&two[..two.len() - 1], MAX).is_err(),
            "{codec}"
        );
        for other in CODECS.into_iter().filter(|&other| other != codec) {
            assert!(matches!(
                other.decompress(&two, MAX),
                Err(UnpackError::Corrupt(..))
            ));
        }
    }
}

#[test]
fn with_checksums_no_damage_gives_wrong_data() {
    for (codec, name) in [(Codec::Lz4, "lz4"), (Codec::Zstd, "zstd-checksum")] {
        let sound = vector(name);
        let plain = codec.decompress(&sound, MAX).unwrap();
        for at in 0..sound.len() {
            let mut damaged = sound.clone();
            damaged[at] ^= 0x11;
            assert!(
                codec
                    .decompress(&damaged, MAX)
                    .ok()
                    .is_none_or(|data| data == plain)
            );
            assert!(
                at == 0 || codec.decompress(&sound[..at], MAX).is_err(),
                "{name} {at}"
            );
        }
    }
}

#[test]
fn a_declared_length_is_not_allocated() {
    let mut block = vector("lz4");
    block[13..17].copy_from_slice(&(1_u32 << 30).to_le_bytes());
    let used = allocation_counter::measure(|| {
        assert!(Codec::Lz4.decompress(&block, usize::MAX).is_err());
    });
    assert!(used.bytes_max < 1024);
}

#[test]
fn statuses_of_both_releases_are_read() {
    for release in ["3.5", "4.3"] {
        let read = |kind| statuses(&vector(&format!("{kind}-{release}"))).unwrap();
        let (maps, merges) = (read("maps").into_maps(), read("merges").into_merges());
        let outputs = MapOutputs::new(0, maps.unwrap(), merges.unwrap());
        let ([Some(narrow), None, Some(wide)], [None, Some(merge)]) =
            (outputs.maps(), outputs.merges())
        else {
            panic!("{outputs:?}");
        };
        assert_eq!(narrow.location().to_string(), "node1:7337 (executor 7)");
        assert_eq!(
            narrow,
            &MapStatus::new(narrow.location().clone(), 40, [0, 1000, 1])
        );
        assert_eq!([0, 1, 2].map(|at| narrow.size(at)), [0, 1051, 1]);
        assert_eq!(
            (wide.map_id(), [0, 1, 2, 2499].map(|at| wide.size(at))),
            (42, [100, 0, 0, 100])
        );
        assert!((200 << 20..220 << 20).contains(&wide.size(3)));
        assert_eq!((merge.merge_id, merge.size), (1, 1100));
        assert!(merge.maps.iter().eq([0, 2]));

        let sizes = outputs.sizes(5);
        assert_eq!(sizes.by_partition, [100, 1051, 1, wide.size(3), 100]);
        assert_eq!(
            sizes.by_location[narrow.location()],
            (2, 1252 + wide.size(3))
        );
        let incomplete = PartitionReader::new(outputs.clone(), 0..1, &FetchConfig::default());
        assert_eq!(incomplete.unwrap_err(), PlanError::MissingOutput(1));
    }
}

#[test]
fn statuses_that_are_cut_repeated_or_too_large_are_refused() {
    let maps = vector("maps-4.3");
    assert!((0..maps.len()).all(|len| statuses(&maps[..len]).is_err()));
    assert!(statuses(&maps).unwrap().into_merges().is_err());
    assert!(statuses(&vector("repeated")).unwrap().into_maps().is_err());
    let error = Packed::decode(&pack(0, &maps), &settings(&[]), 100).unwrap_err();
    assert_eq!(error, UnpackError::TooLarge(100).into());
}

#[test]
fn missing_statuses_count_towards_the_limit() {
    let nulls = |count| {
        let array = JavaValue::array("java.lang.Object", vec![JavaValue::null(); count]);
        let mut stream = Vec::new();
        array.encode(&Dialect::default(), &mut stream).unwrap();
        statuses(&stream).unwrap()
    };
    assert_eq!(nulls(1000).into_maps().unwrap().len(), 1000);
    let too_large = StatusError::from(UnpackError::TooLarge(MAX));
    assert_eq!(
        nulls(20_000).into_maps().map(|maps| maps.len()),
        Err(too_large.clone())
    );
    assert_eq!(
        nulls(20_000).into_merges().map(|merges| merges.len()),
        Err(too_large)
    );
}

#[test]
fn an_empty_block_is_damaged() {
    let format = settings(&[]).block_format().unwrap();
    assert_eq!(format.decrypt("".into()), Err(UnpackError::Empty));
}

#[test]
fn a_piece_of_a_broadcast_must_match_its_checksum() {
    let id = JavaObject::new("BroadcastBlockId").field("broadcastId", 9_i64);
    let value = JavaObject::new("TorrentBroadcast")
        .field("broadcastId", id)
        .field("numBlocks", 1);
    let value = JavaValue::from(value.field("checksums", &[0x024d_0127][..]));
    let mut stream = Vec::new();
    value.encode(&Dialect::default(), &mut stream).unwrap();
    let Ok(Packed::Broadcast(mut broadcast)) =
        Packed::decode(&pack(1, &stream), &settings(&[]), MAX)
    else {
        panic!("no broadcast");
    };
    assert_eq!(
        broadcast.handle_piece(b"abd"),
        Err(StatusError::Checksum(0))
    );
    assert_eq!(broadcast.next_piece(), Some((9, 0)));
    assert_eq!(
        (broadcast.handle_piece(b"abc"), broadcast.next_piece()),
        (Ok(()), None)
    );
}

#[test]
fn what_cannot_be_unpacked_is_refused_by_name() {
    let format = settings(&[("spark.io.compression.codec", "com.example.Fast")]).block_format();
    let error = format.unwrap().decompress("x".into(), MAX).unwrap_err();
    assert_eq!(
        error.to_string(),
        "spark.io.compression.codec=com.example.Fast is not supported"
    );

    let keyless = settings(&[("spark.io.encryption.enabled", " TRUE ")]).block_format();
    assert!(
        keyless
            .unwrap_err()
            .to_string()
            .starts_with("spark.io.encryption.enabled=true")
    );

    let cipher = JavaValue::tuple(["spark.io.crypto.cipher.transformation", "AES/CBC/NoPadding"]);
    let reply = JavaObject::new("SparkAppConfig")
        .field("sparkProperties", JavaValue::seq([cipher]))
        .field(
            "ioEncryptionKey",
            JavaValue::option(Some(vec![7_u8; 16].into())),
        );
    let error = AppSettings::from_reply(&reply.into())
        .unwrap()
        .block_format()
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("transformation=AES/CBC/NoPadding")
    );
}
