//! Peers that are idle, stalled or dead do not keep a server's room from those that need it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use flintwire_runtime::protocol::wire::Message;
use flintwire_runtime::{ChunkId, Config, ConnectionError};
use flintwire_tests::{Adapter, on_each_adapter};
use futures::poll;
use socket2::SockRef;

use crate::support::{Echo, Pair, connect, eventually, plateau, relay, serve};

on_each_adapter!(
    a_full_server_closes_silent_connections_before_one_in_use,
    a_full_server_closes_the_longest_idle,
    a_server_full_of_busy_connections_leaves_new_ones_waiting,
    a_peer_that_goes_while_a_lookup_hangs_frees_its_slot,
);

async fn a_full_server_closes_silent_connections_before_one_in_use(adapter: Adapter) {
    let server = serve(adapter, Config::default().max_connections(8), Echo).await;
    let regular = connect(adapter, &server).await;
    regular.rpc("").await.unwrap();
    let silent = [(); 20].map(|()| TcpStream::connect(server.local_addr()).unwrap());

    let newcomer = connect(adapter, &server).await;
    assert_eq!(newcomer.rpc("served").await.unwrap(), "served");
    assert_eq!(regular.rpc("kept").await.unwrap(), "kept");
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0);
    assert!(server.evicted_connections() >= 14);
}

async fn a_full_server_closes_the_longest_idle(adapter: Adapter) {
    let server = serve(adapter, Config::default().max_connections(2), Echo).await;
    let (older, longest_idle) = (
        connect(adapter, &server).await,
        connect(adapter, &server).await,
    );
    longest_idle.rpc("").await.unwrap();
    older.rpc("").await.unwrap();

    connect(adapter, &server).await.rpc("").await.unwrap();
    assert_eq!(
        longest_idle.closed().await,
        ConnectionError::PeerClosed.into()
    );
    older.rpc("").await.unwrap();
}

async fn a_server_full_of_busy_connections_leaves_new_ones_waiting(adapter: Adapter) {
    let mut pair = Pair::configured(adapter, adapter, Config::default().max_connections(1)).await;
    let answer = pair.client.rpc("slow");
    let reply = pair.calls.rpc("slow").await;
    let second = connect(adapter, &pair.server).await;
    let mut waiting = second.rpc("my turn");
    assert_eq!(plateau(|| pair.server.connections().len()).await, 1);
    assert!(poll!(&mut waiting).is_pending());

    reply.ok("");
    answer.await.unwrap();
    assert_eq!(pair.calls.disconnected().await, ConnectionError::Idle);
    pair.calls.connected().await;
    pair.calls.rpc("my turn").await.ok("");
    waiting.await.unwrap();
}

async fn a_peer_that_goes_while_a_lookup_hangs_frees_its_slot(adapter: Adapter) {
    let config = Config::default().connection(|c| c.max_pending_requests(256));
    let (handler, mut calls) = relay();
    let server = serve(adapter, config, handler).await;
    let mut requests = Vec::new();
    for chunk in (0..1000).map(|index| ChunkId::new(1, index)) {
        Message::ChunkFetchRequest { chunk }
            .encode(&mut requests)
            .unwrap();
    }
    for linger in [Some(Duration::ZERO), None] {
        let mut peer = TcpStream::connect(server.local_addr()).unwrap();
        peer.write_all(&requests).unwrap();
        calls.connected().await;
        let hung = calls.chunk(ChunkId::new(1, 0)).await;
        // A reset, and then an orderly close.
        SockRef::from(&peer).set_linger(linger).unwrap();
        drop(peer);
        calls.disconnected().await;
        eventually(|| server.connections().is_empty()).await;
        hung.ok("too late");
    }
}
