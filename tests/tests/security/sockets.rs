//! flintwire at both ends.

use std::collections::HashMap;
use std::io::Read;
use std::net::TcpStream;

use flintwire_runtime::security::{Aes, Secret};
use flintwire_runtime::{ChunkId, Security};
use flintwire_tests::{Peer, assert_refused, exercise, on_each_adapter};

use super::*;

on_each_adapter!(
    everything_works_in_every_mode,
    a_mismatch_is_named_at_once,
    a_server_that_refuses_the_first_tls_message_says_why,
    the_trust_store_decides_beside_pem_files,
    identities_are_kept_apart,
    a_silent_client_is_dropped_at_the_deadline,
    a_tls_server_needs_a_certificate_to_start,
);

async fn everything_works_in_every_mode(adapter: Adapter) {
    let peer = Peer::new();
    for keys in modes_with_a_secret().into_iter().chain(modes_with_tls()) {
        let transport = transport(adapter, &keys);
        let server = transport.listen("127.0.0.1:0", peer.clone()).await.unwrap();
        let client = transport.dial(server.local_addr(), peer.clone());
        exercise(&client, peer.files()).await;
        assert_eq!(client.is_encrypted(), keys != sasl());
    }
}

async fn a_mismatch_is_named_at_once(adapter: Adapter) {
    let unauthenticated = (vec![], sasl(), "spark.authenticate");
    let mismatches = [
        mismatches_of_secret_or_cipher(),
        mismatches_of_tls(),
        vec![
            unauthenticated,
            (sasl(), aes(CTR, "1"), "saslFallback=true"),
        ],
    ];
    for (client, server, setting) in mismatches.concat() {
        let server = transport(adapter, &server);
        let server = server.listen("127.0.0.1:0", ()).await.unwrap();
        assert_told(&transport(adapter, &client), server.local_addr(), setting).await;
    }
}

async fn a_server_that_refuses_the_first_tls_message_says_why(adapter: Adapter) {
    let [client, server] = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384"].map(|suite| {
        let keys = with(
            tls_from_stores(),
            [("spark.ssl.rpc.enabledAlgorithms", suite)],
        );
        transport(adapter, &keys)
    });
    let server = server.listen("127.0.0.1:0", ()).await.unwrap();
    assert_told(&client, server.local_addr(), "HandshakeFailure").await;
}

async fn the_trust_store_decides_beside_pem_files(adapter: Adapter) {
    // The stranger's certificate signs itself, and the trust store holds only the node's authority.
    let stranger = vec![
        ("spark.ssl.rpc.enabled", "true"),
        ("spark.ssl.rpc.certChain", certificate!("stranger.pem")),
        ("spark.ssl.rpc.privateKey", certificate!("stranger.key")),
    ];
    let own_store = vec![("spark.ssl.rpc.trustStore", certificate!("authority.jks"))];
    let inherited_store = vec![
        ("spark.ssl.enabled", "true"),
        ("spark.ssl.trustStore", certificate!("authority.jks")),
    ];
    let node = with(tls_from_stores(), [("spark.ssl.rpc.trustStore", "")]);
    let node = with(
        node,
        [("spark.ssl.rpc.certChain", certificate!("stranger.pem"))],
    );
    for store in [own_store.clone(), inherited_store] {
        let keys = with(stranger.clone(), [("spark.ssl.rpc.needClientAuth", "true")]);
        let server = transport(adapter, &with(keys, store));
        let server = server.listen("127.0.0.1:0", Peer::new()).await.unwrap();
        let client = transport(adapter, &node).dial(server.local_addr(), ());
        assert_eq!(client.rpc("hello").await.unwrap(), "hello");
        let client = transport(adapter, &stranger).dial(server.local_addr(), ());
        client.rpc("hello").await.unwrap_err();
    }

    // It decides for a client too.
    let server = transport(adapter, &stranger);
    let server = server.listen("127.0.0.1:0", Peer::new()).await.unwrap();
    let client = transport(adapter, &with(stranger, own_store));
    assert_told(&client, server.local_addr(), "trustStore").await;
}

async fn identities_are_kept_apart(adapter: Adapter) {
    let knowing = |apps: &[&str]| {
        let secrets = apps
            .iter()
            .map(|&app| (app.to_owned(), Secret::new(app.repeat(2))));
        let security = Security::aes(HashMap::<_, _>::from_iter(secrets), Aes::default());
        adapter.transport(Config::default().security(security))
    };
    let server = knowing(&["a", "b"])
        .listen("127.0.0.1:0", Peer::new())
        .await
        .unwrap();
    let (address, clients) = (server.local_addr(), knowing(&["a", "b", "c"]));
    let [a, b] = ["a", "b"].map(|app| clients.with_app_id(app).dial(address, ()));
    assert_eq!(a.rpc("app-id").await.unwrap(), "a");
    assert_eq!(b.rpc("app-id").await.unwrap(), "b");

    let stream = a.rpc("open small").await.unwrap();
    let chunk = ChunkId::new(str::from_utf8(&stream).unwrap().parse().unwrap(), 0);
    assert_refused(b.fetch_chunk(chunk).await, "");
    assert_eq!(a.fetch_chunk(chunk).await.unwrap().len(), 1001);

    assert_told(&clients.with_app_id("c"), address, "the server refused").await;
    assert_told(
        &clients.with_app_id("d"),
        address,
        "no secret for application d",
    )
    .await;
}

async fn a_silent_client_is_dropped_at_the_deadline(adapter: Adapter) {
    for keys in [sasl(), tls_from_pem()] {
        let transport = transport(
            adapter,
            &with(keys, [("spark.network.auth.rpcTimeout", "10ms")]),
        );
        let server = transport.listen("127.0.0.1:0", ()).await.unwrap();
        let mut socket = TcpStream::connect(server.local_addr()).unwrap();
        socket
            .set_read_timeout(Some(flintwire_tests::PATIENCE))
            .unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
}

async fn a_tls_server_needs_a_certificate_to_start(adapter: Adapter) {
    let transport = transport(
        adapter,
        &with(tls_from_pem(), [("spark.ssl.rpc.privateKey", "")]),
    );
    let error = transport.listen("127.0.0.1:0", ()).await.unwrap_err();
    assert!(
        error.to_string().contains("spark.ssl.rpc.privateKey"),
        "{error}"
    );
}
