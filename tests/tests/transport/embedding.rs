//! The `mio_loop` example, which is a server of its own over the sans-IO core.

use std::fs::{self, File};
use std::net::SocketAddr;

use flintwire_runtime::{Config, Module, SparkConf};
use flintwire_tests::{
    Adapter, Files, JavaPeer, Process, Spark, assert_refused, example, noise, on_each_spark,
};
use futures::TryStreamExt;
use futures::future::join_all;

on_each_spark!(spark_uses_the_mio_server);

type Keys = Vec<(&'static str, &'static str)>;

fn keys(secret: Option<&'static str>) -> Keys {
    let with = |secret| {
        vec![
            ("spark.authenticate", "true"),
            ("spark.authenticate.secret", secret),
            ("spark.network.crypto.enabled", "true"),
            ("spark.network.crypto.cipher", "AES/GCM/NoPadding"),
            ("spark.network.crypto.authEngineVersion", "2"),
            ("spark.network.crypto.saslFallback", "false"),
        ]
    };
    secret.map(with).unwrap_or_default()
}

fn start(files: &Files, secret: Option<&str>) -> (Process, SocketAddr) {
    let mut command = example("mio_loop");
    command.arg(files.path()).arg("127.0.0.1:0");
    command
        .env_remove("SPARK_SECRET")
        .envs(secret.map(|secret| ("SPARK_SECRET", secret)));
    let mut server = Process::spawn(&mut command);
    let address = server.line_after("listening on").parse().unwrap();
    (server, address)
}

fn spark_uses_the_mio_server(spark: Spark) {
    let (files, mut java) = (Files::samples(), JavaPeer::start(spark, &[]));
    let huge = noise(1, 1_000_003).repeat(200);
    fs::write(files.join("huge"), &huge).unwrap();
    for secret in [None, Some("right")] {
        let (_server, address) = start(&files, secret);
        if secret.is_some() {
            java.configure(&keys(Some("wrong")));
            java.connect(address).unwrap_err();
        }
        java.configure(&keys(secret));
        for _ in 0..20 {
            java.connect(address).unwrap();
            java.ok("echoes 200");
        }
        java.fails("download /files/missing copy", "was not found");
        java.ok("download /files/huge copy");
        assert!(fs::read(java.files().join("copy")).unwrap() == huge);
    }
}

#[test]
fn the_mio_server_serves_many_beside_a_stalled_download_whose_file_then_shrinks() {
    let files = Files::samples();
    for secret in [None, Some("right")] {
        let endless = File::create(files.join("endless")).unwrap();
        endless.set_len(1 << 40).unwrap();
        let (mut server, address) = start(&files, secret);
        let conf = SparkConf::from_iter(keys(secret));
        let transport = Adapter::Tokio.transport(Config::from_spark(&conf, Module::Rpc).unwrap());
        Adapter::Tokio.block_on(async {
            let slow = transport.connect(address).await.unwrap();
            let mut stalled = slow.download("/files/endless").await.unwrap();
            let clients = join_all((0..50).map(async |n| {
                let client = transport.connect(address).await.unwrap();
                assert_eq!(client.rpc(n.to_string()).await.unwrap(), n.to_string());
                assert_refused(client.download("/files/..").await, "was not found");
                client
            }));
            let clients = clients.await;
            let large = clients[0].download("/files/large").await.unwrap();
            let pieces: Vec<_> = large.try_collect().await.unwrap();
            assert!(pieces.concat() == fs::read(files.join("large")).unwrap());

            endless.set_len(0).unwrap();
            while let Ok(piece) = stalled.next_piece().await {
                piece.expect("a short file must not pass for a whole one");
            }
            assert!(server.line_after("closed:").contains("the data being sent"));
            assert_eq!(clients[1].rpc("still there").await.unwrap(), "still there");
        });
    }
}
