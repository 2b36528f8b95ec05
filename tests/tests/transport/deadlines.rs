//! Timeouts and cancellation.

use std::time::Duration;

use flintwire_runtime::{ChunkId, Config, ConnectionError, Error};
use flintwire_tests::{Adapter, on_each_adapter};

use crate::support::{MIB, NEVER, Pair, SOON, eventually, fed_body, read};

on_each_adapter!(
    a_deadline_fails_only_its_own_request,
    a_deadline_covers_the_wait_for_room,
    a_deadline_covers_the_data,
    extreme_timeouts_are_harmless,
    a_dropped_future_discards_its_answer,
    a_dropped_future_withdraws_a_waiting_request,
    a_cancelled_stream_keeps_its_place,
    a_dropped_download_frees_the_connection,
    a_silent_peer_times_out,
    an_unused_connection_closes_if_so_configured,
);

async fn a_deadline_fails_only_its_own_request(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let patient = pair.client.with_timeout(NEVER).rpc("patient");
    let slow = pair.calls.rpc("patient").await;
    let hasty = pair.client.with_timeout(SOON).rpc("hasty");
    assert_eq!(hasty.await, Err(Error::TimedOut));

    pair.calls.rpc("hasty").await.ok("too late");
    slow.ok("in time");
    assert_eq!(patient.await.unwrap(), "in time");
}

async fn one_request_at_a_time(adapter: Adapter) -> Pair {
    let config = Config::default().connection(|c| c.max_outstanding_requests(1));
    Pair::configured(adapter, adapter, config).await
}

async fn a_deadline_covers_the_wait_for_room(adapter: Adapter) {
    let mut pair = one_request_at_a_time(adapter).await;
    let first = pair.client.rpc("first");
    let reply = pair.calls.rpc("first").await;
    let second = pair.client.with_timeout(SOON).rpc("never sent");
    assert_eq!(second.await, Err(Error::TimedOut));
    reply.ok("");
    first.await.unwrap();
    pair.assert_usable().await;
}

async fn a_deadline_covers_the_data(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let (source, body) = fed_body(4);
    let download = pair.client.with_timeout(5 * SOON).download("");
    pair.calls.stream("").await.ok(body);
    let whole = async { download.await?.read_all(4).await };
    assert_eq!(whole.await, Err(Error::TimedOut));
    source.unbounded_send("late").unwrap();
    pair.assert_usable().await;
}

async fn extreme_timeouts_are_harmless(adapter: Adapter) {
    // The second is too long for a timer, but not for the clock.
    for long in [Duration::MAX, Duration::from_secs(1 << 62)] {
        let config = Config::default().connect_timeout(Some(long));
        let config = config.connection(|c| c.idle_timeout(Some(long)));
        let mut pair = Pair::configured(adapter, adapter, config).await;
        pair.client = pair.client.with_timeout(long);
        pair.assert_usable().await;
        pair.server.shutdown(long).await;
    }
    let pair = Pair::new(adapter, adapter).await;
    let at_once = pair.client.with_timeout(Duration::ZERO).rpc("");
    assert_eq!(at_once.await, Err(Error::TimedOut));
}

async fn a_dropped_future_discards_its_answer(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let chunk = ChunkId::new(1, 0);
    let futures = (pair.client.rpc(""), pair.client.fetch_chunk(chunk));
    let replies = (pair.calls.rpc("").await, pair.calls.chunk(chunk).await);
    eventually(|| pair.client.stats().outstanding_requests == 2).await;
    drop(futures);
    eventually(|| pair.client.stats().outstanding_requests == 0).await;
    replies.0.ok("unwanted");
    replies.1.ok(vec![0; MIB]);
    pair.assert_usable().await;
}

async fn a_dropped_future_withdraws_a_waiting_request(adapter: Adapter) {
    let mut pair = one_request_at_a_time(adapter).await;
    let first = pair.client.rpc("first");
    let reply = pair.calls.rpc("first").await;
    drop(pair.client.rpc("never sent"));
    reply.ok("");
    first.await.unwrap();
    pair.assert_usable().await;
}

async fn a_cancelled_stream_keeps_its_place(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let [cancelled, wanted] = ["same", "same"].map(|name| pair.client.download(name));
    let lookup = pair.calls.stream("same").await;
    drop(cancelled);
    lookup.ok(vec![0; 2 * MIB]);
    pair.calls.stream("same").await.ok("the second");
    assert_eq!(read(wanted.await.unwrap()).await, "the second");
}

async fn a_dropped_download_frees_the_connection(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let download = pair.client.download("");
    pair.calls.stream("").await.ok(vec![0; 8 * MIB]);
    let data = download.await.unwrap();
    eventually(|| pair.client.stats().bytes_received > 400_000).await;
    drop(data);
    pair.assert_usable().await;
}

async fn a_silent_peer_times_out(adapter: Adapter) {
    let pair = Pair::new(adapter, adapter).await;
    let config = Config::default().connection(|c| c.idle_timeout(Some(SOON)));
    let client = adapter.transport(config).dial(pair.server.local_addr(), ());
    client.ready().await.unwrap();
    client.transport().sleep(2 * SOON).await;
    assert!(!client.is_closed(), "nothing was expected of the peer");

    let silence = Error::from(ConnectionError::TimedOut(SOON));
    assert_eq!(client.rpc("").await, Err(silence.clone()));
    assert_eq!(client.closed().await, silence);
}

async fn an_unused_connection_closes_if_so_configured(adapter: Adapter) {
    let config = Config::default().connection(|c| c.idle_timeout(Some(SOON)).close_when_idle(true));
    let pair = Pair::new(adapter, adapter).await;
    let client = adapter.transport(config).dial(pair.server.local_addr(), ());
    assert_eq!(client.closed().await, ConnectionError::Idle.into());
}
