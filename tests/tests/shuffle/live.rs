use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use flintwire_runtime::Config;
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, Process, Spark, example, flintwire, noise, on_each_spark};

use crate::support::*;

on_each_spark!(
    job_plain,
    job_fetching_to_disk,
    job_with_the_old_protocol,
    job_under_gcm,
    job_across_a_restart,
    job_with_host_local_reads,
    job_on_a_standalone_cluster,
    client_of_sparks_service,
    client_of_an_executor,
);

fn job_plain(spark: Spark) {
    job(spark, "plain");
}

fn job_fetching_to_disk(spark: Spark) {
    job(spark, "fetch-to-disk");
}

fn job_with_the_old_protocol(spark: Spark) {
    job(spark, "old-protocol");
}

fn job_under_gcm(spark: Spark) {
    job(spark, "gcm");
}

fn job_across_a_restart(spark: Spark) {
    job(spark, "restart");
}

fn job_with_host_local_reads(spark: Spark) {
    job(spark, "host-local");
}

fn job_on_a_standalone_cluster(spark: Spark) {
    job(spark, "standalone");
}

#[test]
#[ignore = "needs Java and Spark: run tests/spark/run"]
fn job_with_a_dead_root_a_full_state_disk_and_tls_from_a_jks_store() {
    job(Spark::V4, "bad-day");
}

fn job(spark: Spark, variant: &str) {
    let mut job = python("shuffle_job.py");
    job.args(["--spark", spark.version(), "--variant", variant]);
    job.arg("--flintwire").arg(flintwire().get_program());
    let (status, lines) = Process::spawn_jvm(&mut job).finish();
    assert!(status.success() && lines.last().unwrap().starts_with("PASSED"));
}

fn python(script: &str) -> Command {
    let mut python = Command::new("python3");
    python
        .arg("-B")
        .arg(format!("{}/spark/{script}", env!("CARGO_MANIFEST_DIR")));
    python
}

fn client_of_sparks_service(spark: Spark) {
    let root = tempfile::tempdir().unwrap();
    let mut service = spark.start("SparkShuffleService", [root.path()]);
    let port: u16 = service.line_after("port ").parse().unwrap();
    let address = SocketAddr::from(([127, 0, 0, 1], port));
    for adapter in Adapter::ALL {
        let client = BlockClient::new(&adapter.transport(Config::default()), APP, no_retries());
        let layout = layout_in(root.path(), &format!("{adapter:?}"));
        adapter.block_on(async {
            client.register(address, EXEC, &layout).await.unwrap();
            exercise(&client, address, &layout).await;
            read_output_without_data(&client, address, &layout).await;
        });
    }

    let blocks = [
        "shuffle_1_2_4",
        "shuffle_1_2_1",
        "shuffle_2_0_0_3",
        "shuffle_1_9_0",
    ];
    let (lines, errors) = fetch_blocks(&[&address.to_string(), APP, EXEC], &blocks);
    assert_eq!(
        lines,
        [
            "shuffle_1_2_4 1048576",
            "shuffle_1_2_1 0",
            "shuffle_2_0_0_3 4106"
        ]
    );
    assert!(
        errors.starts_with("fetch_blocks: cannot fetch shuffle_1_9_0: "),
        "{errors}"
    );
}

/// Runs the example, and gives its lines and its errors.
fn fetch_blocks(source: &[&str], blocks: &[&str]) -> (Vec<String>, String) {
    let mut process = Process::spawn(example("fetch_blocks").args(source).args(blocks));
    let ((status, lines), errors) = (process.finish(), process.log());
    assert_eq!(status.success(), errors.is_empty(), "{errors}");
    (lines, errors)
}

fn client_of_an_executor(spark: Spark) {
    let mut process = Process::spawn_jvm(python("executor_blocks.py").arg(spark.version()));
    let executor: serde_json::Value = process.line_after("executor:").parse().unwrap();
    let address = format!("127.0.0.1:{}", executor["port"]);
    let metadata: Vec<u8> = serde_json::from_value(executor["metadata"].clone()).unwrap();
    let layout = DirLayout::new(executor["dir"].as_str(), 64).unwrap();
    let map = MapOutputId::new(0, 1);
    let piece = BlockId::BroadcastPiece {
        broadcast_id: executor["broadcast_id"].as_i64().unwrap(),
        piece: 0,
    };
    let data = fs::read(layout.path(&map.data_file())).unwrap();

    for (split, adapter) in (0..).zip(Adapter::ALL) {
        let transport = adapter.transport(Config::default());
        let client = BlockClient::new(
            &transport,
            executor["app_id"].as_str().unwrap(),
            no_retries(),
        );
        let (rdd, content) = (BlockId::Rdd { rdd_id: 99, split }, noise(1, 3 << 20));
        let wanted = [
            map.block(0),
            map.block(1),
            map.block(2),
            map.batch(0, 3),
            rdd,
        ];
        adapter.block_on(async {
            client
                .upload(&address, rdd, metadata.clone(), content.clone())
                .await
                .unwrap();
            let blocks = contents(client.fetch(&address, "0", wanted.map(|id| (id, 1))))
                .await
                .unwrap();
            assert!(blocks[..3].concat() == data && blocks[3] == data && blocks[4] == content);

            let dir = tempfile::tempdir().unwrap();
            let mut saved = client.fetch_to_dir(&address, "0", [(rdd, 1)], dir.path());
            let saved = saved.next_block().await.unwrap().unwrap();
            assert!(fs::read(saved.path()).unwrap() == content);

            // A driver deletes a task's result as soon as it has it, so this one is stored here.
            let result = BlockId::TaskResult {
                task_id: (1 << 40) + i64::from(split),
            };
            let stored = client.upload(&address, result, metadata.clone(), "a result");
            stored.await.unwrap();
            let blocks = contents(client.fetch(&address, "0", [(piece, 1), (result, 1)]));
            let blocks = blocks.await.unwrap();
            assert!(String::from_utf8_lossy(&blocks[0]).contains("a broadcast value"));
            assert_eq!(blocks[1], b"a result");
        });
    }

    let source = [&address, executor["app_id"].as_str().unwrap(), "0"];
    let (lines, _) = fetch_blocks(&source, &["shuffle_0_1_0_3", "rdd_99_0"]);
    assert_eq!(
        lines,
        [
            format!("shuffle_0_1_0_3 {}", data.len()),
            "rdd_99_0 3145728".into()
        ]
    );
    assert!(process.finish().0.success());
}
