//! Stock Spark on more than one host, and the YARN plug-in. The scripts make the checks.

use std::process::Command;

use flintwire_tests::{Process, Spark, flintwire, on_each_spark};

on_each_spark!(job_on_several_hosts, jobs_on_yarn, yarn_plugin_alone);

fn job_on_several_hosts(spark: Spark) {
    passes("several_hosts_job.py", spark);
}

fn jobs_on_yarn(spark: Spark) {
    passes("yarn_job.py", spark);
}

fn yarn_plugin_alone(spark: Spark) {
    passes("yarn_plugin.py", spark);
}

fn passes(script: &str, spark: Spark) {
    let mut python = Command::new("python3");
    let script = format!("{}/spark/{script}", env!("CARGO_MANIFEST_DIR"));
    python.args(["-B", &script, "--spark", spark.version()]);
    python.arg("--flintwire").arg(flintwire().get_program());
    let (status, lines) = Process::spawn_jvm(&mut python).finish();
    assert!(status.success() && lines.last().unwrap().starts_with("PASSED"));
}
