//! Real Spark on the other end.

use flintwire_tests::{JavaPeer, Peer, Spark, exercise, on_each_spark};

use super::*;

on_each_spark!(
    every_mode_in_both_roles,
    aes_falls_back_to_sasl_in_both_roles,
    sasl_encrypts_where_either_end_asks,
    spark_refuses_a_mismatch,
    spark_is_refused_on_a_mismatch,
);

const APP_ID: &str = "app-20250101000000-0001";

fn every_mode_in_both_roles(spark: Spark) {
    let mut java = JavaPeer::start(spark, &[]);
    let modes = [
        modes_with_a_secret(),
        if_it_has_tls(spark, modes_with_tls()),
    ]
    .concat();
    for (keys, adapter) in modes.into_iter().zip(Adapter::ALL.into_iter().cycle()) {
        let is_encrypted = keys != sasl();
        adapter.block_on(talk(&mut java, adapter, [keys.clone(), keys], is_encrypted));
    }
}

#[test]
#[ignore = "needs Java and Spark: run tests/spark/run"]
fn spark_loads_the_same_forms_of_key() {
    let (mut java, adapter) = (JavaPeer::start(Spark::V4, &[]), Adapter::Tokio);
    for line in include_str!(certificate!("forms/passwords.txt")).lines() {
        let [name, store, key] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let path: &str = format!("{}/{name}", certificate!("forms")).leak();
        let mut keys = match name.ends_with(".key") {
            true => vec![
                ("spark.ssl.rpc.openSslEnabled", "true"),
                ("spark.ssl.rpc.certChain", certificate!("stranger.pem")),
                ("spark.ssl.rpc.privateKey", path),
                ("spark.ssl.rpc.privateKeyPassword", key),
            ],
            false => vec![
                ("spark.ssl.rpc.keyStore", path),
                ("spark.ssl.rpc.keyStorePassword", store),
                ("spark.ssl.rpc.keyPassword", key),
            ],
        };
        keys.retain(|&(_, value)| value != "-");
        keys.push(("spark.ssl.rpc.enabled", "true"));
        java.configure(&keys);
        let client = transport(adapter, &keys).dial(java.listen(), ());
        assert_eq!(adapter.block_on(client.rpc(name)).unwrap(), name);
    }
}

fn aes_falls_back_to_sasl_in_both_roles(spark: Spark) {
    let (mut java, adapter) = (JavaPeer::start(spark, &[]), Adapter::Tokio);
    let lenient = with(
        aes(GCM, "2"),
        [("spark.network.crypto.saslFallback", "true")],
    );
    for keys in [[lenient, sasl()], [sasl(), aes(GCM, "2")]] {
        adapter.block_on(talk(&mut java, adapter, keys, false));
    }
}

fn sasl_encrypts_where_either_end_asks(spark: Spark) {
    let (mut java, adapter) = (JavaPeer::start(spark, &[]), Adapter::Tokio);
    let insistent = with(sasl(), [SASL_ENCRYPTION, ALWAYS_ENCRYPT]);
    let large_records = ("spark.network.sasl.maxEncryptedBlockSize", "1m");
    let keys = [sasl(), with(insistent, [large_records])];
    adapter.block_on(talk(&mut java, adapter, keys, true));

    let with_aes = transport(adapter, &with(aes(GCM, "2"), [SASL_ENCRYPTION]));
    java.configure(&with(sasl(), [SASL_ENCRYPTION]));
    let client = with_aes.dial(java.listen(), ());
    assert_eq!(adapter.block_on(client.rpc("there")).unwrap(), "there");
    let server = adapter
        .block_on(with_aes.listen("127.0.0.1:0", Peer::new()))
        .unwrap();
    java.connect(server.local_addr()).unwrap();
    assert_eq!(java.ok("rpc back"), "back");
    assert!(client.is_encrypted() && server.connections()[0].is_encrypted());
}

/// The messages are small, since Spark loses bytes in this mode once its socket is full.
#[test]
#[ignore = "needs Java and Spark: run tests/spark/run"]
fn sasl_encryption_runs_beneath_tls() {
    let (mut java, adapter) = (JavaPeer::start(Spark::V4, &[]), Adapter::Tokio);
    let keys = with(tls_from_stores(), sasl());
    java.configure(&with(keys.clone(), [SASL_ENCRYPTION, ALWAYS_ENCRYPT]));
    let transport = transport(adapter, &keys);
    let client = transport.dial(java.listen(), ());
    assert_eq!(adapter.block_on(client.rpc("there")).unwrap(), "there");

    let server = adapter
        .block_on(transport.listen("127.0.0.1:0", Peer::new()))
        .unwrap();
    java.connect(server.local_addr()).unwrap();
    assert_eq!(java.ok("rpc back"), "back");
}

fn spark_refuses_a_mismatch(spark: Spark) {
    let (mut java, adapter) = (JavaPeer::start(spark, &[]), Adapter::Tokio);
    for (client, server, setting) in mismatches(spark) {
        java.configure(&server);
        adapter.block_on(assert_told(
            &transport(adapter, &client),
            java.listen(),
            setting,
        ));
    }
}

fn spark_is_refused_on_a_mismatch(spark: Spark) {
    let (mut java, adapter) = (JavaPeer::start(spark, &[]), Adapter::Tokio);
    for (client, server) in [
        (vec![], sasl()),
        (sasl(), with(sasl(), [ALWAYS_ENCRYPT])),
        (
            with(sasl(), [SASL_ENCRYPTION]),
            with(aes(GCM, "2"), [NO_FALLBACK]),
        ),
        (sasl(), aes(GCM, "2")),
        (with(sasl(), [WRONG_SECRET]), sasl()),
        (with(aes(CTR, "1"), [WRONG_SECRET]), aes(CTR, "1")),
        (aes(CTR, "1"), aes(GCM, "1")),
        (aes(GCM, "1"), aes(GCM, "2")),
        (vec![], tls_from_pem()),
    ] {
        let transport = transport(adapter, &server);
        let server = adapter
            .block_on(transport.listen("127.0.0.1:0", Peer::new()))
            .unwrap();
        java.configure(&client);
        let outcome = (java.connect(server.local_addr())).and_then(|()| java.ask("rpc hello"));
        let failure = outcome.unwrap_err();
        assert!(!failure.contains("Timeout"), "{failure}");
    }
}

/// Sends every kind of request from flintwire to Spark's server, then from Spark's client back.
async fn talk(
    java: &mut JavaPeer,
    adapter: Adapter,
    [ours, sparks]: [Keys; 2],
    is_encrypted: bool,
) {
    let authenticates = sparks.contains(&("spark.authenticate", "true"));
    let app_id = if authenticates { APP_ID } else { "" };
    let (transport, peer) = (transport(adapter, &ours).with_app_id(APP_ID), Peer::new());
    java.configure(&with(sparks, [("spark.app.id", APP_ID)]));

    let client = transport.dial(java.listen(), peer.clone());
    exercise(&client, java.files()).await;
    assert_eq!(client.rpc("app-id").await.unwrap(), app_id);
    assert_eq!(client.is_encrypted(), is_encrypted);

    let server = transport.listen("127.0.0.1:0", peer.clone()).await.unwrap();
    java.connect(server.local_addr()).unwrap();
    java.exercise(peer.files());
    assert_eq!(java.ok("rpc app-id"), app_id);
    assert_eq!(server.connections()[0].is_encrypted(), is_encrypted);
}

fn mismatches(spark: Spark) -> Vec<(Keys, Keys, &'static str)> {
    [
        mismatches_of_secret_or_cipher(),
        if_it_has_tls(spark, mismatches_of_tls()),
    ]
    .concat()
}

fn if_it_has_tls<T>(spark: Spark, cases: Vec<T>) -> Vec<T> {
    match spark {
        Spark::V4 => cases,
        Spark::V3 => Vec::new(),
    }
}
