//! Any bytes as a driver's statuses, as a compressed block, or as a read of a partition, by the first
//! byte. Decoding never panics and keeps to its limit, and statuses that are accepted can be read.

use flintwire_protocol::blocks::FetchConfig;
use flintwire_protocol::blocks::reduce::{
    AppSettings, Broadcast, Codec, Location, MapOutputs, Packed, PartitionReader,
};
use flintwire_protocol::rpc::{JavaLimits, JavaValue, Payload};
use flintwire_sim::ReduceScript;

const MAX_LEN: usize = 1 << 20;

/// The target's body.
pub fn run(input: &[u8]) {
    let Some((&kind, input)) = input.split_first() else {
        return;
    };
    match kind % 8 {
        codec @ 0..4 => {
            let codec = [Codec::Lz4, Codec::Lzf, Codec::Snappy, Codec::Zstd][usize::from(codec)];
            if let Ok(plain) = codec.decompress(input, MAX_LEN) {
                assert!(plain.len() <= MAX_LEN);
                let twice = codec.decompress(&input.repeat(2), 2 * MAX_LEN);
                assert_eq!(twice, Ok(plain.repeat(2)));
            }
        }
        4 => statuses(input),
        5 | 6 => broadcast(input, kind % 8 == 6),
        _ => _ = ReduceScript::from_bytes(input).run(),
    }
}

fn statuses(stream: &[u8]) {
    let decode = || match Packed::decode(&pack(0, stream), &settings(false), MAX_LEN) {
        Ok(Packed::Direct(statuses)) => Some(statuses),
        _ => None,
    };
    let maps = decode().and_then(|statuses| statuses.into_maps().ok());
    let merges = decode().and_then(|statuses| statuses.into_merges().ok());
    let outputs = MapOutputs::new(0, maps.unwrap_or_default(), merges.unwrap_or_default());
    for (partition, size) in (0..).zip(outputs.sizes(16).by_partition) {
        let blocks = outputs
            .maps()
            .iter()
            .flatten()
            .map(|map| map.size(partition));
        assert_eq!(size, blocks.fold(0, u64::saturating_add));
    }
    if let Ok(mut reader) = PartitionReader::new(outputs, 0..2, &FetchConfig::default()) {
        assert_eq!(reader.poll_step().is_none(), reader.is_finished());
    }
    drop(Packed::decode(&pack(1, stream), &settings(false), MAX_LEN));
    if let Ok(reply) = JavaValue::decode(stream, &JavaLimits::default()) {
        drop(AppSettings::from_reply(&reply).map(|settings| settings.block_format()));
        drop(Location::all_from_reply(&reply));
    }
}

fn broadcast(piece: &[u8], is_kryo: bool) {
    let mut broadcast = broadcast_of_one_piece();
    if broadcast.handle_piece(piece).is_ok() {
        drop(
            broadcast
                .finish(&settings(is_kryo))
                .map(|statuses| statuses.into_maps()),
        );
    }
}

fn broadcast_of_one_piece() -> Broadcast {
    let value = serde_json::json!({
        "@class": "TorrentBroadcast",
        "broadcastId": { "@class": "BroadcastBlockId", "broadcastId": 0 },
        "checksums": null,
        "numBlocks": 1,
    });
    let (value, mut stream) = (JavaValue::from_json(value).unwrap(), Vec::new());
    value.encode(&Default::default(), &mut stream).unwrap();
    match Packed::decode(&pack(1, &stream), &settings(false), MAX_LEN) {
        Ok(Packed::Broadcast(broadcast)) => broadcast,
        other => panic!("{other:?}"),
    }
}

/// As LZF's stored chunks, which have no checksum to stop a mutation from reaching the decoder.
fn pack(tag: u8, stream: &[u8]) -> Vec<u8> {
    let chunks = stream.chunks(u16::MAX.into());
    let chunks =
        chunks.flat_map(|data| [b"ZV\0", &(data.len() as u16).to_be_bytes()[..], data].concat());
    [tag].into_iter().chain(chunks).collect()
}

fn settings(is_kryo: bool) -> AppSettings {
    AppSettings::new(|key| match key {
        "spark.shuffle.mapStatus.compression.codec" => Some("lzf"),
        "spark.broadcast.compress" => Some("false"),
        "spark.serializer" if is_kryo => Some("org.apache.spark.serializer.KryoSerializer"),
        _ => None,
    })
}

#[test]
fn seeds() {
    crate::replay_seeds("reduce", run);
}
