//! The `flintwire` program against real Spark.

use std::process::Command;

use flintwire_tests::{JavaPeer, Process, Spark, flintwire, on_each_spark};

on_each_spark!(
    commands_on_a_captured_job,
    ping_knows_sparks_shuffle_service,
    ping_says_when_credentials_are_missing_or_wrong,
);

fn commands_on_a_captured_job(spark: Spark) {
    let mut job = Command::new("python3");
    job.args([
        "-B",
        concat!(env!("CARGO_MANIFEST_DIR"), "/spark/program_job.py"),
    ]);
    job.arg(spark.version()).arg(flintwire().get_program());
    let (status, lines) = Process::spawn_jvm(&mut job).finish();
    assert!(status.success() && lines.last().unwrap() == "PASSED");
}

fn ping_knows_sparks_shuffle_service(spark: Spark) {
    let root = tempfile::tempdir().unwrap();
    let mut service = spark.start("SparkShuffleService", [root.path()]);
    let address = format!("127.0.0.1:{}", service.line_after("port "));
    for scheme in ["", "spark://", "spark://Master@"] {
        let said = ping(&format!("{scheme}{address}"), &[]);
        assert!(said.contains("is a block service (an external"), "{said}");
    }
}

fn ping_says_when_credentials_are_missing_or_wrong(spark: Spark) {
    let mut java = JavaPeer::start(spark, &[]);
    for aes in ["false", "true"] {
        let keys = |secret| {
            [
                ("spark.authenticate", "true"),
                ("spark.authenticate.secret", secret),
                ("spark.network.crypto.enabled", aes),
            ]
        };
        java.configure(&keys("right"));
        let address = java.listen().to_string();
        for scheme in ["", "spark://"] {
            let said = ping(&format!("{scheme}{address}"), &[]);
            assert!(said.contains("spark.authenticate"), "{said}");
        }
        let said = ping(&address, &keys("wrong"));
        assert!(said.contains("spark.authenticate.secret"), "{said}");
        let said = ping(&address, &keys("right"));
        assert!(said.contains("credentials accepted"), "{said}");
    }
}

/// What it prints, whether it succeeds or not.
fn ping(target: &str, keys: &[(&str, &str)]) -> String {
    let keys = keys
        .iter()
        .map(|(key, value)| format!("--conf={key}={value}"));
    let output = flintwire()
        .args(["ping", target])
        .args(keys)
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}
