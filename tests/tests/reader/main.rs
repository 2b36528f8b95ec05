//! Whole partitions, read from real Spark applications and compared with what Spark's own reducers
//! found in them. `mock` has the cases that need no JVM.

mod job;
mod mock;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flintwire_runtime::{Config, Module, SparkConf};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, Spark, example, flintwire, on_each_spark};
use futures::TryStreamExt;
use job::{App, Job, Keys, Shuffle, Tally, ids};

on_each_spark!(
    partitions_come_from_executors,
    merged_chunks_come_first_and_fall_back,
    every_codec_and_serializer_is_read,
    encrypted_blocks_are_read,
    the_commands_read_a_running_job,
    time_beside_sparks_own_reader,
);

/// Makes a broadcast of several pieces out of all but the smallest statuses.
const BROADCASTING: [(&str, &str); 2] = [
    ("spark.shuffle.mapOutput.minSizeForBroadcast", "1k"),
    ("spark.broadcast.blockSize", "1k"),
];
const KRYO: (&str, &str) = (
    "spark.serializer",
    "org.apache.spark.serializer.KryoSerializer",
);
const LOCAL: (&str, &str) = ("spark.master", "local[1]");
const CODEC: &str = "spark.io.compression.codec";
const STATUS_CODEC: &str = "spark.shuffle.mapStatus.compression.codec";

fn partitions_come_from_executors(spark: Spark) {
    let mut job = Job::new(spark);
    let app = job.start(&BROADCASTING);
    let (narrow, wide) = (job.shuffle(50_000, 4, 8), job.shuffle(8_000, 4, 2_500));
    for adapter in Adapter::ALL {
        adapter.block_on(async {
            let reader = connect(adapter, &app, &[]).await;
            assert_eq!(read_all(&reader, &narrow).await.len(), 4 * 8);
            read_all(&reader, &wide).await;
        });
    }
    assert_broadcast_and_no_wrong_guess(&job);

    Adapter::Tokio.block_on(async {
        let reader = connect(Adapter::Tokio, &app, &[]).await;
        let outputs = reader.map_outputs(narrow.id).await.unwrap();
        assert_eq!(outputs.partitions(), Some(8));
        let error = reader.read(&outputs, 8..9).unwrap_err();
        assert!(error.to_string().contains("at most 8"), "{error}");

        // Nothing can stand in for an original block.
        let map = MapOutputId::new(narrow.id, outputs.maps()[0].as_ref().unwrap().map_id());
        flip_a_byte(&find(&app.dir, &map.data_file()), 100);
        let blocks = reader.read(&outputs, 0..1).unwrap();
        let error = blocks.try_collect::<Vec<_>>().await.unwrap_err();
        assert!(
            matches!(error, ReadError::Unpack(_, id, _) if id == map.block(0)),
            "{error}"
        );

        // A power cut can leave an index full of zeros, by which every block is empty.
        fs::write(find(&app.dir, &map.index_file()), [0; 9 * 8]).unwrap();
        for read in [ShuffleReader::read, ShuffleReader::read_compressed] {
            let blocks = read(&reader, &outputs, 1..2).unwrap();
            let error = blocks.try_collect::<Vec<_>>().await.unwrap_err();
            assert!(error.to_string().contains("the block is empty"), "{error}");
        }
    });
}

fn merged_chunks_come_first_and_fall_back(spark: Spark) {
    let mut job = Job::new(spark);
    let merging = [
        KRYO,
        ("spark.testing", "true"),
        ("spark.shuffle.service.enabled", "true"),
        ("spark.shuffle.push.enabled", "true"),
        ("spark.shuffle.push.minShuffleSizeToWait", "0"),
        ("spark.shuffle.push.finalize.timeout", "60s"),
        ("spark.shuffle.push.results.timeout", "60s"),
        ("spark.shuffle.mapOutput.minSizeForBroadcast", "1"),
    ];
    let app = job.start(&merging);
    let shuffle = job.shuffle(30_000, 8, 4);
    let is_chunk = |block: &&PartitionBlock| matches!(block.id(), BlockId::ShuffleChunk { .. });
    Adapter::Tokio.block_on(async {
        let reader = connect(Adapter::Tokio, &app, &[]).await;
        let sound = read_all(&reader, &shuffle).await;
        let chunks = |blocks: &[PartitionBlock], partition| {
            let chunks = blocks.iter().filter(is_chunk);
            chunks
                .filter(|block| block.partition() == partition)
                .count()
        };
        assert!((0..4).all(|partition| chunks(&sound, partition) > 1));

        let merged = |partition, file| {
            let merge = ShuffleMergeId::new(shuffle.id, 0);
            find(&app.dir, &merge.file_name(reader.app_id(), partition, file))
        };
        flip_a_byte(&merged(0, MergedFile::Data), 100);
        fs::remove_file(merged(1, MergedFile::Meta)).unwrap();
        fs::remove_file(merged(2, MergedFile::Data)).unwrap();
        let damaged = read_all(&reader, &shuffle).await;
        assert_eq!(
            [0, 1, 2, 3].map(|partition| chunks(&damaged, partition)),
            [chunks(&sound, 0) - 1, 0, 0, chunks(&sound, 3)]
        );

        // A chunk is checked even if it is to stay compressed.
        let outputs = reader.map_outputs(shuffle.id).await.unwrap();
        let blocks = reader.read_compressed(&outputs, 0..1).unwrap();
        let blocks: Vec<_> = blocks
            .map_ok(|block| block.data().clone())
            .try_collect()
            .await
            .unwrap();
        let data = Codec::Lz4.decompress(&blocks.concat(), usize::MAX).unwrap();
        assert_eq!(tally_of(&data), shuffle.expected[&0]);
    });
    assert_broadcast_and_no_wrong_guess(&job);
}

/// In local mode, where an application starts in a second.
fn every_codec_and_serializer_is_read(spark: Spark) {
    let mut job = Job::new(spark);
    let variants: [&Keys<'_>; 4] = [
        &[(CODEC, "snappy"), (STATUS_CODEC, "lzf"), KRYO],
        &[
            (CODEC, "org.apache.spark.io.LZFCompressionCodec"),
            (STATUS_CODEC, "LZ4"),
        ],
        &[
            (CODEC, "zstd"),
            (STATUS_CODEC, "snappy"),
            KRYO,
            ("spark.kryo.referenceTracking", "false"),
        ],
        &[
            ("spark.shuffle.compress", "false"),
            ("spark.broadcast.compress", "false"),
            ("spark.broadcast.checksum", "false"),
        ],
    ];
    for variant in variants {
        let keys = [variant, &BROADCASTING, &[LOCAL]].concat();
        let app = job.start(&keys);
        let shuffles = [job.shuffle(50_000, 2, 3), job.shuffle(8_000, 4, 2_500)];
        Adapter::Tokio.block_on(async {
            let reader = connect(Adapter::Tokio, &app, &keys).await;
            for shuffle in &shuffles {
                read_all(&reader, shuffle).await;
            }
        });
    }
    assert_broadcast_and_no_wrong_guess(&job);
}

fn encrypted_blocks_are_read(spark: Spark) {
    let secret = [
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", "test-only"),
        ("spark.network.crypto.enabled", "true"),
    ];
    let encrypted = [
        ("spark.master", "local-cluster[1,1,1024]"),
        ("spark.io.encryption.enabled", "true"),
        ("spark.io.encryption.keySizeBits", "192"),
        (CODEC, "zstd"),
    ];
    let mut job = Job::new(spark);
    let app = job.start(&[&secret[..], &encrypted, &BROADCASTING].concat());
    let shuffles = [job.shuffle(50_000, 2, 3), job.shuffle(8_000, 4, 2_500)];
    Adapter::Tokio.block_on(async {
        let reader = connect(Adapter::Tokio, &app, &secret).await;
        for shuffle in &shuffles {
            read_all(&reader, shuffle).await;
        }
    });
    assert_broadcast_and_no_wrong_guess(&job);
}

fn the_commands_read_a_running_job(spark: Spark) {
    let mut job = Job::new(spark);
    let app = job.start(&[LOCAL]);
    let (shuffle, dir) = (job.shuffle(50_000, 4, 8), tempfile::tempdir().unwrap());
    let run = |command: &str, args: &str| {
        let mut program = flintwire();
        program.current_dir(&dir).args([command, &app.url]);
        let output = program.args(args.split(' ')).output().unwrap();
        match output.status.success() {
            true => Ok(output.stdout),
            false => Err(String::from_utf8(output.stderr).unwrap()),
        }
    };
    let plain = run("read-partition", "0 3 --decompress -o -").unwrap();
    assert_eq!(tally_of(&plain), shuffle.expected[&3]);
    run("read-partition", "0 3 -o blocks").unwrap();
    let saved = fs::read(dir.path().join("blocks")).unwrap();
    assert!(Codec::Lz4.decompress(&saved, usize::MAX).unwrap() == plain);

    let report = run("map-outputs", "0 --json").unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    assert_eq!([&report["finished_maps"], &report["partitions"]], [4, 8]);
    assert_eq!(report["hosts"][0]["bytes"], report["bytes"]);
    let largest = report["largest_partitions"].as_array().unwrap();
    let third = largest.iter().find(|row| row["partition"] == 3).unwrap();
    assert!((1.0..1.11).contains(&(third["bytes"].as_f64().unwrap() / saved.len() as f64)));
    let table = String::from_utf8(run("map-outputs", "0").unwrap()).unwrap();
    println!("{table}");
    assert!(table.contains("4 of 4 maps finished, 8 partitions"));

    let counted = example("read_partition")
        .args([&app.url, "0", "3"])
        .output()
        .unwrap();
    let rows = format!("{} rows\n", shuffle.expected[&3].0);
    assert_eq!(String::from_utf8_lossy(&counted.stdout), rows);
    run("ping", "--timeout=60").unwrap();
    assert!(!job.log().contains("InvalidClassException"));

    for (args, cause) in [
        ("0 8", "the shuffle has at most 8"),
        (
            "0 3 --decompress --max-block-size=1k",
            "raise --max-block-size",
        ),
        ("7 0 --timeout=3", "does not seem to know shuffle 7"),
    ] {
        let error = run("read-partition", &format!("{args} -o blocks")).unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert!(fs::read(dir.path().join("blocks")).unwrap() == saved);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }
}

/// Prints the times, and asserts only that the rows are right.
fn time_beside_sparks_own_reader(spark: Spark) {
    let mut job = Job::new(spark);
    // The other tests' executors are tuned to start quickly, not to run fast.
    let app = job.start(&[("spark.executor.extraJavaOptions", "")]);
    let shuffle = job.shuffle(4_000_000, 16, 64);
    Adapter::Tokio.block_on(async {
        let reader = connect(Adapter::Tokio, &app, &[]).await;
        for _ in 0..5 {
            let (began, mut len) = (Instant::now(), 0);
            let outputs = reader.map_outputs(shuffle.id).await.unwrap();
            let mut blocks = reader.read(&outputs, 0..shuffle.partitions).unwrap();
            while let Some(block) = blocks.next_block().await.unwrap() {
                len += block.data().len();
            }
            let ours = began.elapsed();
            assert_eq!(len, shuffle.rows * 28);
            let sparks = Duration::from_millis(job.time());
            println!(
                "{len} bytes: flintwire {ours:.2?}, Spark {} {sparks:.2?}",
                spark.version()
            );
        }
    });
}

async fn connect(adapter: Adapter, app: &App, keys: &Keys<'_>) -> ShuffleReader {
    let conf = SparkConf::from_iter(keys.iter().copied());
    let transport = adapter.transport(Config::from_spark(&conf, Module::Shuffle).unwrap());
    let config = ReaderConfig::from_spark(&conf).unwrap();
    let config = config.statuses_timeout(flintwire_tests::PATIENCE);
    ShuffleReader::connect(&transport, &app.url, config)
        .await
        .unwrap()
}

/// Reads every partition, and checks that each row comes once, in the partition where Spark has it.
async fn read_all(reader: &ShuffleReader, shuffle: &Shuffle) -> Vec<PartitionBlock> {
    let outputs = reader.map_outputs(shuffle.id).await.unwrap();
    let blocks = reader.read(&outputs, 0..shuffle.partitions).unwrap();
    let blocks: Vec<_> = blocks.try_collect().await.unwrap();
    let (mut tally, mut all) = (Tally::new(), Vec::new());
    for block in &blocks {
        for id in ids(block.data()) {
            let map = id as usize * outputs.maps().len() / shuffle.rows;
            assert!(block.maps().contains(&(map as u32)));
            let (count, sum) = tally.entry(block.partition()).or_default();
            (*count, *sum) = (*count + 1, *sum + id);
            all.push(id);
        }
    }
    all.sort_unstable();
    assert!(all.into_iter().eq(0..shuffle.rows as u64));
    assert!(tally == shuffle.expected);

    let sizes = outputs.sizes(shuffle.partitions as usize).by_partition;
    for (partition, size) in (0..).zip(sizes) {
        let maps = outputs.maps().iter().flatten();
        assert_eq!(size, maps.map(|map| map.size(partition)).sum::<u64>());
    }
    blocks
}

fn tally_of(data: &[u8]) -> (u64, u64) {
    (ids(data).count() as u64, ids(data).sum())
}

fn assert_broadcast_and_no_wrong_guess(job: &Job) {
    let log = job.log();
    assert!(log.contains("Broadcast outputstatuses size"));
    assert!(!log.contains("InvalidClassException"));
}

fn flip_a_byte(file: &Path, at: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[at] ^= 0x55;
    fs::write(file, bytes).unwrap();
}

fn find(dir: &Path, name: &str) -> PathBuf {
    let mut paths = vec![dir.to_owned()];
    while let Some(path) = paths.pop() {
        if path.ends_with(name) {
            return path;
        }
        let entries = fs::read_dir(path).into_iter().flatten();
        paths.extend(entries.map(|entry| entry.unwrap().path()));
    }
    panic!("there is no {name}");
}
