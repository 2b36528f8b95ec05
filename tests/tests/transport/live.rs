//! Real Spark on the other end.

use flintwire_tests::{JavaPeer, Spark, on_each_spark};

on_each_spark!(the_java_peer_agrees_with_itself);

/// Shows that what the other tests expect of flintwire is what Spark does.
fn the_java_peer_agrees_with_itself(spark: Spark) {
    let mut server = JavaPeer::start(spark, &[]);
    let mut client = JavaPeer::start(spark, &[]);
    let encrypted = [
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", "a secret"),
        ("spark.network.crypto.enabled", "true"),
    ];
    for settings in [&[][..], &encrypted] {
        server.configure(settings);
        client.configure(settings);
        client.connect(server.listen()).unwrap();
        client.exercise(server.files());
        server.exercise(client.files());
    }
}
