//! A driver in Rust, which has the statuses that Spark wrote for the protocol's tests.

use std::time::Duration;

use flintwire_runtime::rpc::{BoxError, Endpoint, JavaValue, Peer, Responder, RpcConfig, RpcEnv};
use flintwire_runtime::{Config, Module, SparkConf};
use flintwire_shuffle::{PlanError, ReadError, ReaderConfig, ShuffleReader};
use flintwire_tests::{Adapter, flintwire, on_each_adapter};

on_each_adapter!(each_failure_names_its_cause);

/// Knows shuffle 0 alone. Like Spark's, it never answers for another.
#[derive(Default)]
struct Tracker(Vec<Responder<JavaValue>>);

impl Endpoint for Tracker {
    type Message = JavaValue;
    type Reply = JavaValue;

    async fn receive_and_reply(
        &mut self,
        request: JavaValue,
        _: &Peer,
        asker: Responder<JavaValue>,
    ) -> Result<(), BoxError> {
        let vectors = include_str!("../../../protocol/tests/vectors/reduce.txt");
        let line = vectors
            .lines()
            .find_map(|line| line.strip_prefix("maps-4.3\t"));
        let stream = hex::decode(line.unwrap())?;
        // A Zstandard frame with one block that is not compressed.
        let header = ((stream.len() as u32) << 3 | 1).to_le_bytes();
        let packed = [&b"\0\x28\xb5\x2f\xfd\0\x58"[..], &header[..3], &stream].concat();
        match request.field("shuffleId").unwrap().as_i64() {
            Some(0) => asker.reply(packed.into()),
            _ => self.0.push(asker),
        }
        Ok(())
    }
}

async fn listen(adapter: Adapter) -> (RpcEnv, String) {
    let transport = adapter.transport(Default::default());
    let env = RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default());
    let env = env.await.unwrap();
    let address = env.address().unwrap().to_string();
    (env, address)
}

async fn each_failure_names_its_cause(adapter: Adapter) {
    let (env, address) = listen(adapter).await;
    let connect = |config| ShuffleReader::connect(env.transport(), &address, config);
    let error = connect(ReaderConfig::default()).await.unwrap_err();
    assert!(matches!(error, ReadError::NotADriver(_)), "{error}");

    env.register("MapOutputTracker", Tracker::default())
        .unwrap();
    let reader = connect(ReaderConfig::default()).await.unwrap();
    let outputs = reader.map_outputs(0).await.unwrap();
    let error = reader.read(&outputs, 0..1).unwrap_err();
    assert_eq!(error, PlanError::MissingOutput(1).into());

    let reader = connect(ReaderConfig::default().statuses_timeout(Duration::from_millis(1)));
    let error = reader.await.unwrap().map_outputs(7).await.unwrap_err();
    assert!(
        matches!(error, ReadError::UnknownShuffle { shuffle_id: 7, .. }),
        "{error}"
    );

    let conf = SparkConf::from_iter([("spark.network.timeout", "2s")]);
    let impatient = adapter.transport(Config::from_spark(&conf, Module::Rpc).unwrap());
    let config = ReaderConfig::default().statuses_timeout(flintwire_tests::PATIENCE);
    let reader = ShuffleReader::connect(&impatient, &address, config).await;
    let error = reader.unwrap().map_outputs(7).await.unwrap_err();
    assert!(error.to_string().contains("know shuffle 7"), "{error}");

    let reader = connect(ReaderConfig::default().max_statuses_len(100));
    let error = reader.await.unwrap().map_outputs(0).await.unwrap_err();
    assert!(error.to_string().contains("limit of 100 bytes"), "{error}");
}

#[test]
fn map_outputs_shows_a_stage_that_is_still_running() {
    let (env, address) = Adapter::Tokio.block_on(listen(Adapter::Tokio));
    env.register("MapOutputTracker", Tracker::default())
        .unwrap();
    for url in [
        address.clone(),
        format!(" SPARK://CoarseGrainedScheduler@{address}/\r"),
    ] {
        let output = flintwire()
            .args(["map-outputs", &url, "0", "--top=2"])
            .output();
        assert_eq!(
            String::from_utf8(output.unwrap().stdout).unwrap(),
            "shuffle 0 of local: 2 of 3 maps finished, 3 partitions, about 1.12 KiB

HOST   EXECUTORS     MAPS        BYTES
node1          1        2     1.12 KiB

PARTITION        BYTES  TIMES MEDIAN
        1     1.03 KiB          10.5
        0        100 B           1.0
"
        );
    }
}

#[test]
fn a_port_that_never_answers_is_named_as_the_likely_mistake() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let output = flintwire()
        .args(["map-outputs", &address, "0", "--timeout=0.01"])
        .output();
    assert_eq!(
        String::from_utf8(output.unwrap().stderr).unwrap(),
        format!(
            "flintwire: no answer from {address} in 10ms: check that the port is \
             spark.driver.port; if it is only slow, raise --timeout\n"
        )
    );
}

#[test]
fn the_guide_shows_the_example() {
    let example = include_str!("../../../shuffle/examples/read_partition.rs");
    assert!(include_str!("../../../docs/reading.md").contains(example));
}
