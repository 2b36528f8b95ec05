//! The example `spark_worker`, and typed messages, against a real Master.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use flintwire_protocol::rpc::deploy::{DeployMessage, DriverState, RecoveryState};
use flintwire_runtime::rpc::{JavaValue, RpcConfig, RpcEnv};
use flintwire_tests::{Adapter, PATIENCE, Process, Spark, example, on_each_spark};

on_each_spark!(a_rust_worker_is_given_work);

fn a_rust_worker_is_given_work(spark: Spark) {
    let mut worker = example("spark_worker");
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, ui_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let options = [
        "-XX:TieredStopAtLevel=1",
        "-Dspark.master.rest.enabled=false",
    ];
    let mut master = spark.java_with(&options, "org.apache.spark.deploy.master.Master");
    master.args(format!("--host 127.0.0.1 --port {port} --webui-port {ui_port}").split(' '));
    let _master = Process::spawn_jvm(master.env("SPARK_HOME", spark.home()));
    until(|| status_page(ui_port).filter(|page| page["status"] == "ALIVE"));

    let mut worker = Process::spawn(worker.arg(format!("127.0.0.1:{port}")));
    let uri = format!("spark://Master@127.0.0.1:{port}");
    assert_eq!(worker.line_after("registered with "), uri);
    let last_heartbeat = || status_page(ui_port)?["workers"][0]["lastheartbeat"].as_i64();
    let first = until(last_heartbeat);
    until(|| last_heartbeat().filter(|&time| time > first));

    let _application = spark.start("IdleApplication", [format!("spark://127.0.0.1:{port}")]);
    let command = worker.line_after("launch ");
    let start =
        r#""org.apache.spark.executor.CoarseGrainedExecutorBackend" ["--driver-url", "spark://"#;
    assert!(command.starts_with(start) && command.contains(r#""--cores", "{{CORES}}""#));

    let adapter = Adapter::ALL[0];
    let env = RpcEnv::client(&adapter.transport(Default::default()), RpcConfig::default());
    let master = adapter
        .block_on(env.lookup::<JavaValue, JavaValue>(&uri))
        .unwrap();
    let ask = |message: DeployMessage| {
        adapter
            .block_on(master.ask(message.into()))
            .unwrap()
            .to_typed()
            .unwrap()
    };
    let DeployMessage::MasterStateResponse {
        workers,
        active_apps,
        status,
        ..
    } = ask(DeployMessage::RequestMasterState)
    else {
        panic!()
    };
    assert_eq!(
        (status, workers[0].cores, workers[0].memory),
        (RecoveryState::Alive, 2, 2048)
    );
    let command = &active_apps[0].desc.command;
    assert_eq!(command.environment["COLOR"], "red");
    assert!(command.java_opts.contains(&"-Db=2".into()), "{command:?}");

    let driver_description = crate::messages::driver();
    let submitted = format!("{driver_description:?}");
    let DeployMessage::SubmitDriverResponse {
        driver_id: Some(driver_id),
        ..
    } = ask(DeployMessage::RequestSubmitDriver { driver_description })
    else {
        panic!()
    };
    assert!(worker.line_after("LaunchDriver").contains(&submitted));
    let DeployMessage::DriverStatusResponse { state, .. } =
        ask(DeployMessage::RequestDriverStatus { driver_id })
    else {
        panic!()
    };
    assert_eq!(state, Some(DriverState::Running));
}

fn status_page(port: u16) -> Option<serde_json::Value> {
    let (mut socket, mut page) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    socket.write_all(b"GET /json/ HTTP/1.0\r\n\r\n").ok()?;
    socket.read_to_string(&mut page).ok()?;
    page.split_once("\r\n\r\n")?.1.parse().ok()
}

fn until<T>(attempt: impl Fn() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(began.elapsed() < PATIENCE, "it never happened"),
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}
