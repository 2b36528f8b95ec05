//! Certificates are replaced while a server runs.

use std::fs;
use std::time::{Duration, Instant};

use flintwire_tests::{PATIENCE, Peer, on_each_adapter};

use super::*;

on_each_adapter!(new_connections_get_a_replaced_certificate_and_open_ones_go_on);

async fn new_connections_get_a_replaced_certificate_and_open_ones_go_on(adapter: Adapter) {
    let directory = tempfile::tempdir().unwrap();
    let store = directory.path().join("store");
    fs::copy(certificate!("node.jks"), &store).unwrap();
    let mut conf = SparkConf::from_iter(tls_from_stores());
    conf.set("spark.ssl.rpc.keyStore", store.to_str().unwrap())
        .set("spark.ssl.rpc.trustStoreReloadIntervalMs", "10");
    let serving = adapter.transport(Config::from_spark(&conf, Module::Rpc).unwrap());
    let server = serving.listen("127.0.0.1:0", Peer::new()).await.unwrap();
    let address = server.local_addr();

    let trusting_the_new = vec![
        ("spark.ssl.rpc.enabled", "true"),
        ("spark.ssl.rpc.certChain", certificate!("stranger.pem")),
    ];
    let trusting_the_new = transport(adapter, &trusting_the_new);
    let open = serving.connect(address).await.unwrap();
    assert_told(&trusting_the_new, address, "trustStore").await;

    fs::copy(certificate!("forms/java-8.p12"), &store).unwrap();
    let deadline = Instant::now() + PATIENCE;
    while trusting_the_new.connect(address).await.is_err() {
        assert!(Instant::now() < deadline);
        serving.sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(open.rpc("still here").await.unwrap(), "still here");
}
