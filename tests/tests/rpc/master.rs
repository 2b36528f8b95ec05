//! Against a real standalone Master with one Worker.

use std::net::TcpListener;

use flintwire_runtime::rpc::{
    Dialect, EndpointAddress, EndpointRef, JavaObject, RpcConfig, RpcEnv,
};
use flintwire_tests::{Adapter, PATIENCE, Process, Spark, example, on_each_spark};
use serde_json::{Value, json};

use crate::live::output_of;
use crate::support::{SOON, client, client_with};

on_each_spark!(a_master_is_pinged_and_read);

fn a_master_is_pinged_and_read(spark: Spark) {
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let daemon = |class: &str, args: &[&str]| {
        let mut java = spark.java_with(
            &[
                "-XX:TieredStopAtLevel=1",
                "-Dspark.master.rest.enabled=false",
            ],
            class,
        );
        java.args(["--host", "127.0.0.1", "--webui-port", "0"])
            .args(args);
        Process::spawn_jvm(java.env("SPARK_HOME", spark.home()))
    };
    let (master_url, work) = (
        format!("spark://127.0.0.1:{port}"),
        tempfile::tempdir().unwrap(),
    );
    let master = daemon(
        "org.apache.spark.deploy.master.Master",
        &["--port", &port.to_string()],
    );
    let uri = &format!("spark://Master@127.0.0.1:{port}");
    retry(|| output_of(&["ping", uri]).ok());
    let missing = output_of(&["ping", &uri.replace("Master", "Nobody")]).unwrap_err();
    assert!(missing.contains("cannot find endpoint"), "{missing}");

    let work_dir = work.path().to_str().unwrap();
    let _worker = daemon(
        "org.apache.spark.deploy.worker.Worker",
        &["--cores", "3", "--work-dir", work_dir, &master_url],
    );
    let state = retry(|| {
        let request = "org.apache.spark.deploy.DeployMessages$RequestMasterState";
        let state: Value = output_of(&["ask", uri, "--object", request])
            .unwrap()
            .parse()
            .unwrap();
        state["workers"][0].is_object().then_some(state)
    });
    assert_eq!(
        (&state["port"], &state["status"]["i"]),
        (&json!(port), &json!(1))
    );
    assert_eq!(state["workers"][0]["cores"], 3);
    assert!(
        state["workers"][0]["endpoint"]
            .as_str()
            .unwrap()
            .starts_with("spark://Worker@")
    );
    let unsupported = output_of(&["ask", uri, "hello"]).unwrap_err();
    assert!(
        unsupported.contains("SparkException: Unsupported message"),
        "{unsupported}"
    );

    the_example_prints_the_state(uri, &state["workers"][0]);
    Adapter::Tokio.block_on(classes_are_learned_once(uri, &master));
}

fn the_example_prints_the_state(uri: &str, worker: &Value) {
    let output = example("master_state").arg(uri).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let (id, port, memory) = (&worker["id"], &worker["port"], &worker["memory"]);
    let id = id.as_str().unwrap();
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        format!("status: ALIVE\nworkers: 1\n{id} at 127.0.0.1:{port}, 3 cores, {memory} MiB\n")
    );

    let nobody = uri.replace("Master", "Nobody");
    let output = example("master_state").arg(nobody).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(
        output.stderr,
        b"master_state: there is no endpoint 'Nobody'\n"
    );
}

/// Spark logs a refused class before it answers, so the log is complete when an ask has returned.
async fn classes_are_learned_once(uri: &str, master: &Process) {
    let refusals = || master.log().matches("InvalidClassException").count();
    let refusals_caused_by = async |env: &RpcEnv| {
        let before = refusals();
        let reference: EndpointRef = env.lookup(uri).await.unwrap();
        let message = JavaObject::new("org.apache.spark.deploy.DeployMessages$RequestDriverStatus");
        let reply = reference
            .ask(message.field("driverId", "none").into())
            .await;
        assert_eq!(
            reply.unwrap().field("found").unwrap().as_bool(),
            Some(false)
        );
        let connection = &env.connections()[0];
        connection.shutdown(PATIENCE).await;
        refusals() - before
    };

    let env = client(Adapter::Tokio);
    assert!(refusals_caused_by(&env).await > 0);
    assert_eq!(refusals_caused_by(&env).await, 0);

    let address: EndpointAddress = uri.parse().unwrap();
    let saved = Dialect::from_iter(env.dialect(address.address().unwrap()).uids());
    let preloaded = client_with(Adapter::Tokio, RpcConfig::default().dialect(saved));
    assert_eq!(refusals_caused_by(&preloaded).await, 0);
}

/// The daemons do not say when they are ready.
fn retry<T>(attempt: impl Fn() -> Option<T>) -> T {
    let began = std::time::Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(50 * SOON);
    }
}
