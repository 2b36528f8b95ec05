//! Real Spark on the other end.

use flintwire_runtime::{Config, ConnectionError, Error, Transport};
use flintwire_tests::{Adapter, JavaPeer, Peer, Spark, assert_refused, exercise, on_each_spark};

on_each_spark!(
    spark_as_the_server,
    spark_as_the_client,
    the_java_peer_agrees_with_itself,
);

fn spark_as_the_server(spark: Spark) {
    let mut java = JavaPeer::start(spark, &[]);
    let address = java.listen();
    on_each_file_path(async |transport| {
        let peer = Peer::new();
        let client = transport.dial(address, peer.clone());
        exercise(&client, java.files()).await;
        java.exercise(peer.files());

        // Spark closes the connection on an upload that it refuses.
        assert_refused(client.upload("no/such/directory", "").await, "NoSuchFile");
        let cause = client.closed().await;
        assert_eq!(cause, Error::Closed(ConnectionError::PeerClosed));
    });
}

fn spark_as_the_client(spark: Spark) {
    let mut java = JavaPeer::start(spark, &[]);
    on_each_file_path(async |transport| {
        let peer = Peer::new();
        let server = transport.listen("127.0.0.1:0", peer.clone()).await.unwrap();
        java.connect(server.local_addr()).unwrap();
        java.exercise(peer.files());
        java.fails("upload no/such/directory large", "No such file");
        let accepted = server.connections().remove(0);
        exercise(&accepted, java.files()).await;

        java.ok("close");
        let cause = accepted.closed().await;
        assert_eq!(cause, Error::Closed(ConnectionError::PeerClosed));
    });
}

/// Shows that what the other tests expect of flintwire is what Spark does.
fn the_java_peer_agrees_with_itself(spark: Spark) {
    let mut server = JavaPeer::start(spark, &[]);
    let mut client = JavaPeer::start(spark, &[]);
    client.connect(server.listen()).unwrap();
    client.exercise(server.files());
    server.exercise(client.files());
}

/// Runs `test` on each adapter, with `sendfile` and without.
fn on_each_file_path(mut test: impl AsyncFnMut(Transport)) {
    for adapter in Adapter::ALL {
        for sendfile in [true, false] {
            println!("{adapter:?}, sendfile: {sendfile}");
            adapter.block_on(test(
                adapter.transport(Config::default().sendfile(sendfile)),
            ));
        }
    }
}
