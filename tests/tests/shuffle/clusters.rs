//! Stock Spark as it is deployed: on several hosts, on YARN, and from a pod template.

use std::process::Command;

use flintwire_tests::{Process, Spark, flintwire, on_each_spark};

on_each_spark!(
    executor_pod_template,
    job_on_several_hosts,
    jobs_on_yarn,
    second_attempt_on_yarn,
    switching_services_on_yarn,
    yarn_plugin_alone
);

fn executor_pod_template(spark: Spark) {
    let deploy = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
    let template = format!("{deploy}/kubernetes/executor-template.yaml");
    let mut java = spark.start("ExecutorTemplate", [template]);
    assert_eq!(java.line_after("SPARK_LOCAL_DIRS="), "/mnt/spark");
}

fn job_on_several_hosts(spark: Spark) {
    passes("several_hosts_job.py", spark);
}

fn jobs_on_yarn(spark: Spark) {
    passes("yarn_job.py", spark);
}

fn second_attempt_on_yarn(spark: Spark) {
    passes("yarn_attempts_job.py", spark);
}

fn switching_services_on_yarn(spark: Spark) {
    passes("yarn_takeover.py", spark);
}

fn yarn_plugin_alone(spark: Spark) {
    passes("yarn_plugin.py", spark);
}

pub(crate) fn passes(script: &str, spark: Spark) {
    let mut python = Command::new("python3");
    let script = format!("{}/spark/{script}", env!("CARGO_MANIFEST_DIR"));
    python.args(["-B", &script, "--spark", spark.version()]);
    python.arg("--flintwire").arg(flintwire().get_program());
    // It shows its log if it is dropped by a panic.
    let mut process = Process::spawn_jvm(&mut python);
    let (status, lines) = process.finish();
    assert!(status.success() && lines.last().unwrap().starts_with("PASSED"));
}
