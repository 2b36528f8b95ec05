//! Every kind of request, and what becomes of it.

use std::time::Duration;

use flintwire_runtime::protocol::connection::SendError;
use flintwire_runtime::{ChunkId, Config, Error, Failure, FrameLimits, MergedBlockId};
use flintwire_tests::{Adapter, Peer, assert_refused, exercise, on_each_adapter, on_each_pair};
use futures::future::try_join_all;

use crate::support::{Echo, Pair, connect, eventually, read, serve};

on_each_pair!(
    every_request_works_from_both_ends,
    answers_find_their_callers_in_any_order,
);

on_each_adapter!(
    requests_leave_in_call_order_before_the_connection_opens,
    tasks_share_one_connection,
    a_lone_request_that_its_caller_writes_still_times_out,
    streams_are_looked_up_in_turn_while_rpcs_pass,
    the_empty_handler_refuses_everything,
    a_panic_fails_only_its_own_request,
    what_is_too_large_fails_only_its_own_request,
    a_chunk_cannot_be_outstanding_twice,
    both_ends_count_alike,
);

const CHUNK: ChunkId = ChunkId::new(7, 0);

async fn every_request_works_from_both_ends(client: Adapter, server: Adapter) {
    let (near, far) = (Peer::new(), Peer::new());
    let server = serve(server, Config::default(), far.clone()).await;
    let transport = client.transport(Config::default());
    let client = transport.dial(server.local_addr(), near.clone());
    exercise(&client, far.files()).await;
    exercise(&server.connections()[0], near.files()).await;
}

async fn answers_find_their_callers_in_any_order(client: Adapter, server: Adapter) {
    let mut pair = Pair::new(client, server).await;
    let (first, second) = (pair.client.rpc("first"), pair.client.rpc("second"));
    let slow = pair.calls.rpc("first").await;
    pair.calls.rpc("second").await.ok("2");
    assert_eq!(second.await.unwrap(), "2");
    slow.ok("1");
    assert_eq!(first.await.unwrap(), "1");
}

async fn requests_leave_in_call_order_before_the_connection_opens(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let cramped = Config::default().connection(|c| c.send_buffer(64));
    let client = adapter
        .transport(cramped)
        .dial(pair.server.local_addr(), ());
    let queued: Vec<_> = (0..200)
        .map(|i| (client.send(i.to_string()), client.rpc(i.to_string())))
        .collect();

    pair.calls.connected().await;
    for i in 0..200 {
        pair.calls.one_way(&i.to_string()).await.ok(());
        pair.calls.rpc(&i.to_string()).await.ok(i.to_string());
    }
    for (i, (sent, answer)) in queued.into_iter().enumerate() {
        sent.await.unwrap();
        assert_eq!(answer.await.unwrap(), i.to_string());
    }
}

async fn tasks_share_one_connection(adapter: Adapter) {
    let server = serve(adapter, Config::default(), Echo).await;
    let client = connect(adapter, &server).await;
    let tasks = (0..16).map(|task| {
        let client = client.clone();
        async_std::task::spawn(async move {
            for i in 0..200 {
                let body = format!("{task} {i}");
                assert_eq!(client.rpc(body.clone()).await?, body);
            }
            Ok::<_, Error>(())
        })
    });
    try_join_all(tasks).await.unwrap();
}

async fn streams_are_looked_up_in_turn_while_rpcs_pass(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let [slow, missing, quick] = ["slow", "missing", "quick"].map(|n| pair.client.download(n));
    let lookup = pair.calls.stream("slow").await;
    pair.assert_usable().await;

    lookup.ok("1");
    let not_found = Failure::stream_not_found("missing");
    pair.calls.stream("missing").await.end(Err(not_found));
    pair.calls.stream("quick").await.ok("3");
    assert_eq!(read(quick.await.unwrap()).await, "3");
    assert_refused(missing.await, "Stream 'missing' was not found.");
    assert_eq!(read(slow.await.unwrap()).await, "1");
}

async fn the_empty_handler_refuses_everything(adapter: Adapter) {
    let pair = Pair::new(adapter, adapter).await;
    let back = &pair.accepted;
    let block = MergedBlockId {
        app_id: "app".into(),
        shuffle_id: 0,
        shuffle_merge_id: 0,
        reduce_id: 0,
    };
    back.send("ignored").await.unwrap();
    assert_refused(back.upload("", vec![3; 1 << 20]).await, "not supported");
    assert_refused(back.rpc("").await, "not supported");
    assert_refused(back.fetch_chunk(CHUNK).await, "not supported");
    assert_refused(back.fetch_merged_block_meta(block).await, "not supported");
    assert_refused(back.download("x").await, "Stream 'x' was not found.");
}

async fn a_panic_fails_only_its_own_request(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let bystander = pair.client.rpc("bystander");
    let survivor = pair.calls.rpc("bystander").await;

    let rpc = pair.client.rpc("");
    drop(pair.calls.rpc("").await);
    assert_refused(rpc.await, "panicked");
    let chunk = pair.client.fetch_chunk(CHUNK);
    drop(pair.calls.chunk(CHUNK).await);
    assert_refused(chunk.await, "panicked");
    let stream = pair.client.download("");
    drop(pair.calls.stream("").await);
    assert_refused(stream.await, "panicked");
    let upload = pair.client.upload("", vec![3; 1 << 20]);
    drop(pair.calls.upload().await);
    assert_refused(upload.await, "panicked");
    pair.client.send("").await.unwrap();
    drop(pair.calls.one_way("").await);

    survivor.ok("unharmed");
    assert_eq!(bystander.await.unwrap(), "unharmed");
    pair.assert_usable().await;
}

async fn what_is_too_large_fails_only_its_own_request(adapter: Adapter) {
    let limits = FrameLimits::default().max_rpc_size(100).max_chunk_size(100);
    let config = Config::default().connection(|c| c.frame_limits(limits));
    let mut pair = Pair::configured(adapter, adapter, config).await;
    let large = || vec![1; 200];

    let is_too_large = |error| matches!(error, Error::NotSent(SendError::TooLarge(_)));
    assert!(is_too_large(pair.client.rpc(large()).await.unwrap_err()));
    assert!(is_too_large(pair.client.send(large()).await.unwrap_err()));

    let answer = pair.client.rpc("");
    pair.calls.rpc("").await.ok(large());
    let skipped = answer.await.unwrap_err();
    assert!(matches!(skipped, Error::BadAnswer(_)), "{skipped}");
    assert!(skipped.to_string().contains("exceeds the limit of 100"));

    let whole = pair.client.fetch_chunk(CHUNK);
    pair.calls.chunk(CHUNK).await.ok(large());
    assert!(matches!(whole.await, Err(Error::BadAnswer(_))));

    let in_pieces = pair.client.download_chunk(CHUNK);
    pair.calls.chunk(CHUNK).await.ok(large());
    assert_eq!(read(in_pieces.await.unwrap()).await, large());

    let stream = pair.client.download("");
    pair.calls.stream("").await.ok(large());
    let refused = stream.await.unwrap().read_all(199).await;
    assert!(matches!(refused, Err(Error::DataTooLarge { len: 200, .. })));
    pair.assert_usable().await;
}

async fn a_chunk_cannot_be_outstanding_twice(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let first = pair.client.fetch_chunk(CHUNK);
    let duplicate = Error::NotSent(SendError::DuplicateChunk(CHUNK));
    assert_eq!(pair.client.fetch_chunk(CHUNK).await, Err(duplicate));
    pair.calls.chunk(CHUNK).await.ok("once");
    assert_eq!(first.await.unwrap(), "once");
}

async fn both_ends_count_alike(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let answer = pair.client.rpc("hi");
    let reply = pair.calls.rpc("hi").await;
    eventually(|| pair.client.stats().outstanding_requests == 1).await;
    eventually(|| pair.accepted.stats().pending_requests == 1).await;
    reply.ok("hello");
    answer.await.unwrap();

    pair.client.close();
    pair.client.closed().await;
    pair.accepted.closed().await;
    let (near, far) = (pair.client.stats(), pair.accepted.stats());
    assert_eq!((near.bytes_sent, far.bytes_received), (23, 23));
    assert_eq!((far.bytes_sent, near.bytes_received), (26, 26));
    for end in [near, far] {
        assert_eq!((end.messages_sent, end.messages_received), (1, 1));
        assert_eq!((end.outstanding_requests, end.pending_requests), (0, 0));
    }
}

/// The connection's task is asleep, with its timer set for a later deadline.
async fn a_lone_request_that_its_caller_writes_still_times_out(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    for _ in 0..20 {
        pair.assert_usable().await;
        let request = pair
            .client
            .with_timeout(Duration::from_millis(5))
            .rpc("slow");
        let _unanswered = pair.calls.rpc("slow").await;
        assert_eq!(request.await, Err(Error::TimedOut));
    }
}
