//! Against real Spark: its RpcEnv, and a driver.

use std::fs;

use flintwire_runtime::rpc::{
    BoxError, Endpoint, EndpointRef, JavaObject, JavaValue, PayloadError, Peer, Responder,
    RpcConfig, RpcEnv, RpcError,
};
use flintwire_runtime::{Config, Module, SparkConf};
use flintwire_tests::{Adapter, Files, Process, Spark, flintwire, noise, on_each_spark};
use futures::StreamExt;
use futures::channel::mpsc;
use serde_json::json;

use crate::support::{SOON, client, server, spawn};

on_each_spark!(
    rust_calls_spark,
    spark_calls_rust,
    endpoints_authenticate_and_encrypt,
    files_go_both_ways_with_a_driver
);

/// `tests/spark/java/RpcPeer.java`.
struct RpcPeer {
    process: Process,
    port: String,
}

impl RpcPeer {
    fn start(spark: Spark, mode: &str) -> Self {
        Self::start_with(spark, mode, &[])
    }

    fn start_with(spark: Spark, mode: &str, keys: &[(&str, &str)]) -> Self {
        let keys = keys.iter().map(|(key, value)| format!("{key}={value}"));
        let mut process = spark.start("RpcPeer", [mode.to_owned()].into_iter().chain(keys));
        let port = process.line_after("ready ");
        Self { process, port }
    }

    fn uri(&self, name: &str) -> String {
        format!("spark://{name}@127.0.0.1:{}", self.port)
    }

    fn run(&mut self, words: &[&str]) -> String {
        self.process.send(&words.join("\t"));
        self.process.line()
    }

    #[track_caller]
    fn fails(&mut self, words: &[&str], cause: &str) {
        let outcome = self.run(words);
        assert!(
            outcome.starts_with("error") && outcome.contains(cause),
            "{outcome}"
        );
    }
}

/// The counterpart of `RpcEcho.java`.
struct Echo {
    this: Option<EndpointRef>,
    sent: mpsc::UnboundedSender<JavaValue>,
}

fn echo(env: &RpcEnv) -> (EndpointRef, mpsc::UnboundedReceiver<JavaValue>) {
    let (sent, received) = mpsc::unbounded();
    (
        env.register("echo", Echo { this: None, sent }).unwrap(),
        received,
    )
}

impl Endpoint for Echo {
    type Message = JavaValue;
    type Reply = JavaValue;

    async fn on_start(&mut self, this: EndpointRef) -> Result<(), BoxError> {
        self.this = Some(this);
        Ok(())
    }

    async fn receive(&mut self, message: JavaValue, _: &Peer) -> Result<(), BoxError> {
        Ok(self.sent.unbounded_send(message)?)
    }

    async fn receive_and_reply(
        &mut self,
        message: JavaValue,
        from: &Peer,
        asker: Responder<JavaValue>,
    ) -> Result<(), BoxError> {
        let reply = match (message.as_str(), message.root().as_endpoint()) {
            (Some("fail"), _) => return Err("as ordered".into()),
            (Some("self"), _) => self.this.as_ref().unwrap().to_java().unwrap(),
            (Some("job"), _) => job(None),
            (_, Some(caller)) => {
                from.endpoint::<JavaValue, JavaValue>(caller)
                    .ask("hello".into())
                    .await?
            }
            _ => message,
        };
        asker.reply(reply);
        Ok(())
    }
}

fn job(limit: Option<JavaValue>) -> JavaValue {
    let job = JavaObject::new("RpcEcho$Job")
        .field("id", 7)
        .field("user", "ann");
    job.field("limit", JavaValue::option(limit)).into()
}

fn rust_calls_spark(spark: Spark) {
    let mut peer = RpcPeer::start(spark, "server");
    for adapter in Adapter::ALL {
        adapter.block_on(async {
            let env = client(adapter);
            let missing = env
                .lookup::<JavaValue, JavaValue>(&peer.uri("nobody"))
                .await;
            assert!(matches!(missing, Err(RpcError::NotFound(_))), "{missing:?}");
            let remote: EndpointRef = env.lookup(&peer.uri("echo")).await.unwrap();
            values_arrive_as_meant(&remote, &mut peer.process).await;
            failures_are_understood(&remote, &peer).await;

            let reply = remote.ask("self".into()).await.unwrap();
            let same: EndpointRef = remote.resolve(reply.root().as_endpoint().unwrap());
            assert_eq!(same.address(), remote.address());
            let called_back = same.ask(echo(&env).0.to_java().unwrap()).await.unwrap();
            assert_eq!(called_back.as_str(), Some("called back: hello"));
        });
    }
}

async fn values_arrive_as_meant(remote: &EndpointRef, peer: &mut Process) {
    let long = "é".repeat(40_000);
    let values: [(JavaValue, &str); _] = [
        (job(None), "Job Job(7, ann, None)"),
        (JavaValue::null(), "null"),
        (job(Some(3_i64.into())), "Job Job(7, ann, Some(3))"),
        ("a\0€😀".into(), "String a\0€😀"),
        (long.as_str().into(), &format!("String {long}")),
        (true.into(), "Boolean true"),
        ((-1_i8).into(), "Byte -1"),
        ((-2_i16).into(), "Short -2"),
        ((-3_i32).into(), "Integer -3"),
        ((-4_i64).into(), "Long -4"),
        (0.5_f32.into(), "Float 0.5"),
        (1.5_f64.into(), "Double 1.5"),
        (65_u16.into(), "Character A"),
        (vec![0, 255].into(), "byte[] [0, -1]"),
        (().into(), "BoxedUnit ()"),
        (
            JavaValue::array("java.lang.String", ["x", "y"]),
            "String[] [x, y]",
        ),
        (
            JavaValue::enum_constant("java.time.DayOfWeek", "MONDAY"),
            "DayOfWeek MONDAY",
        ),
    ];
    // All at once, so that plain values queue up behind those that take a probe.
    let sends = values.iter().map(|(value, _)| remote.send(value.clone()));
    futures::future::try_join_all(sends.collect::<Vec<_>>())
        .await
        .unwrap();
    for (value, description) in values {
        assert_eq!(peer.line(), format!("received {description}"));
        assert_eq!(
            json!(remote.ask(value.clone()).await.unwrap()),
            json!(value)
        );
    }
}

async fn failures_are_understood(remote: &EndpointRef, peer: &RpcPeer) {
    let Err(RpcError::Failed(error)) = remote.ask("fail".into()).await else {
        panic!()
    };
    assert_eq!(error.to_string(), "java.lang.IllegalStateException: outer");
    assert!(error.frames()[0].starts_with("RpcEcho.answer(RpcEcho.java:"));
    let causes: Vec<_> = error.causes().map(ToString::to_string).collect();
    assert_eq!(causes, ["java.io.IOException: inner"]);

    let unknown = remote
        .ask(JavaValue::case_object("no.Such"))
        .await
        .unwrap_err();
    assert_eq!(
        unknown.to_string(),
        "java.lang.ClassNotFoundException: no.Such$"
    );
    let never = remote.with_timeout(SOON).ask("never".into()).await;
    assert!(matches!(never, Err(RpcError::TimedOut { .. })));
    let nobody: EndpointRef = remote.env().endpoint(peer.uri("nobody").parse().unwrap());
    assert!(matches!(
        nobody.ask("hi".into()).await,
        Err(RpcError::NotFound(_))
    ));
    let typed: EndpointRef<u32, u32> = remote.env().endpoint(remote.address().clone());
    assert_eq!(typed.ask(1).await, Err(PayloadError::ExpectedJava.into()));
}

fn spark_calls_rust(spark: Spark) {
    let mut peer = RpcPeer::start(spark, "client");
    for adapter in Adapter::ALL {
        adapter.block_on(async {
            let env = server(adapter).await;
            let (local, mut received) = echo(&env);
            let uri = &local.address().to_string();
            assert_eq!(peer.run(&["ask", uri, "é😀"]), "ok é😀");
            assert_eq!(peer.run(&["send", uri, "one way"]), "ok sent");
            assert_eq!(received.next().await.unwrap().as_str(), Some("one way"));
            assert_eq!(peer.run(&["ask", uri, "job"]), "ok Job(7, ann, None)");
            assert_eq!(peer.run(&["introduce", uri]), "ok hello");
            assert_eq!(peer.run(&["follow", uri, "self", "again"]), "ok again");

            peer.fails(&["ask", uri, "fail"], "RuntimeException: as ordered");
            peer.fails(
                &["ask", &uri.replace("echo", "nobody"), "hi"],
                "RpcEndpointNotFoundException",
            );
            let typed = spawn(&env).await.0.address().to_string();
            peer.fails(&["ask", &typed, "hi"], "but got a Java-serialized value");

            assert_eq!(peer.run(&["flood", uri, "hi", "2000"]), "ok 2000");
        });
    }
}

fn endpoints_authenticate_and_encrypt(spark: Spark) {
    let keys = [
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", "open sesame"),
        ("spark.network.crypto.enabled", "true"),
    ];
    let mut peer = RpcPeer::start_with(spark, "server", &keys);
    let config = Config::from_spark(&SparkConf::from_iter(keys), Module::Rpc).unwrap();
    Adapter::Tokio.block_on(async {
        let transport = Adapter::Tokio.transport(config);
        let env = RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default())
            .await
            .unwrap();
        let remote: EndpointRef = env.lookup(&peer.uri("echo")).await.unwrap();
        assert_eq!(remote.ask("hi".into()).await.unwrap().as_str(), Some("hi"));
        assert_eq!(
            peer.run(&["ask", &echo(&env).0.address().to_string(), "ho"]),
            "ok ho"
        );
        let connections = env.connections();
        let sessions: Vec<_> = connections
            .iter()
            .map(|c| (c.app_id(), c.is_encrypted()))
            .collect();
        assert_eq!(sessions, [(Some("sparkSaslUser"), true); 2]);
    });
}

pub(crate) fn output_of(args: &[&str]) -> Result<String, String> {
    let output = flintwire().args(args).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn files_go_both_ways_with_a_driver(spark: Spark) {
    let (mut driver, files) = (RpcPeer::start(spark, "driver"), Files::samples());
    let path = |name| files.join(name).to_str().unwrap().to_owned();
    let (theirs, ours, content) = (
        "their file+.bin",
        "a b+c%d#e?f[g]&=@;.bin",
        noise(3, 3 << 20),
    );
    for name in [theirs, ours] {
        fs::write(path(name), &content).unwrap();
    }

    let added = driver.run(&["add", &path(theirs)]);
    let (uri, jar) = added.strip_prefix("ok ").unwrap().split_once(' ').unwrap();
    for (uri, copy) in [(uri, "got"), (jar, "got.jar")] {
        output_of(&["get", uri, "--output", &path(copy)]).unwrap();
        assert!(fs::read(path(copy)).unwrap() == content);
    }

    Adapter::Tokio.block_on(async {
        let env = server(Adapter::Tokio).await;
        env.download_file(&uri.parse().unwrap(), path("downloaded"))
            .await
            .unwrap();
        assert!(fs::read(path("downloaded")).unwrap() == content);

        let server = env.file_server();
        let file = env.file_uri(&server.add_file(path(ours)).unwrap()).unwrap();
        let directory = env
            .file_uri(&server.add_directory("classes", files.path()).unwrap())
            .unwrap();
        for (uri, copy) in [(file, "file"), (directory.join(ours), "below")] {
            assert_eq!(
                driver.run(&["download", &uri.to_string(), &path(copy)]),
                format!("ok {}", content.len())
            );
            assert!(fs::read(path(copy)).unwrap() == content);
        }
        driver.fails(
            &[
                "download",
                &directory.join("none").to_string(),
                &path("unwritten"),
            ],
            "was not found",
        );
    });
}
