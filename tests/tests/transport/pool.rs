//! Making connections, alone and through the pool.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::time::Duration;

use flintwire_runtime::{Client, Config, ConnectError, Error};
use flintwire_tests::{Adapter, on_each_adapter};
use futures::future::try_join_all;

use crate::support::{ClosedPort, Echo, NEVER, SOON, eventually, serve};

on_each_adapter!(
    callers_share_connections_and_attempts,
    a_closed_connection_is_replaced,
    a_caller_that_gives_up_does_not_spoil_the_attempt,
    fast_fail_is_opt_in_and_success_clears_it,
    fast_fail_lasts_only_for_its_window,
    dropping_the_pool_closes_its_connections,
    a_failure_to_connect_fails_each_queued_request,
    a_host_can_be_named,
);

#[cfg(target_os = "linux")]
on_each_adapter!(connecting_can_time_out_or_be_abandoned);

async fn callers_share_connections_and_attempts(adapter: Adapter) {
    for count in [1, 3] {
        let server = serve(adapter, Config::default(), Echo).await;
        let config = Config::default().connections_per_peer(count);
        let pool = adapter.transport(config).pool();
        let clients = try_join_all((0..20).map(|_| pool.get(server.local_addr())));
        let clients = clients.await.unwrap();
        let echoes = clients.iter().map(|client| client.rpc(""));
        try_join_all(echoes).await.unwrap();

        let distinct: HashSet<_> = clients.iter().map(Client::id).collect();
        assert_eq!((distinct.len(), server.connections().len()), (count, count));
    }
}

async fn a_closed_connection_is_replaced(adapter: Adapter) {
    let server = serve(adapter, Config::default(), Echo).await;
    let pool = adapter.transport(Config::default()).pool();
    let first = pool.get(server.local_addr()).await.unwrap();
    first.rpc("").await.unwrap();
    server.connections()[0].close();
    first.closed().await;

    let second = pool.get_or_fail_fast(server.local_addr()).await.unwrap();
    assert_eq!(second.rpc("again").await.unwrap(), "again");
    assert!(
        first.rpc("").await.is_err(),
        "a client keeps its connection"
    );
}

async fn a_caller_that_gives_up_does_not_spoil_the_attempt(adapter: Adapter) {
    let server = serve(adapter, Config::default(), Echo).await;
    let pool = adapter.transport(Config::default()).pool();
    drop(futures::poll!(Box::pin(pool.get(server.local_addr()))));
    let client = pool.get(server.local_addr()).await.unwrap();
    client.rpc("").await.unwrap();
    assert_eq!(server.connections().len(), 1);
}

#[track_caller]
fn assert_connection_refused<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    let Err(Error::Connect(ConnectError::Failed { cause, .. })) = outcome else {
        panic!("expected a refused connection: {outcome:?}");
    };
    assert_eq!(cause.kind(), ErrorKind::ConnectionRefused);
}

async fn fast_fail_is_opt_in_and_success_clears_it(adapter: Adapter) {
    let port = ClosedPort::new();
    let address = port.address();
    let transport = adapter.transport(Config::default().fast_fail_window(NEVER));
    let pool = transport.pool();
    assert_connection_refused(pool.get_or_fail_fast(address).await);

    let _server = transport.listen_on(port.open(8), Echo).unwrap();
    let untried = pool.get_or_fail_fast(address).await;
    assert!(matches!(
        untried,
        Err(Error::Connect(ConnectError::FailedRecently { .. }))
    ));
    pool.get(address).await.unwrap().shutdown(NEVER).await;
    pool.get_or_fail_fast(address).await.unwrap();
}

async fn fast_fail_lasts_only_for_its_window(adapter: Adapter) {
    let port = ClosedPort::new();
    let transport = adapter.transport(Config::default().fast_fail_window(SOON));
    let pool = transport.pool();
    assert_connection_refused(pool.get_or_fail_fast(port.address()).await);
    transport.sleep(SOON).await;
    assert_connection_refused(pool.get_or_fail_fast(port.address()).await);
}

async fn dropping_the_pool_closes_its_connections(adapter: Adapter) {
    let server = serve(adapter, Config::default(), Echo).await;
    let pool = adapter.transport(Config::default()).pool();
    let answer = pool.get(server.local_addr()).await.unwrap().rpc("");
    answer.await.unwrap();
    assert_eq!(server.connections().len(), 1);
    drop(pool);
    eventually(|| server.connections().is_empty()).await;
}

async fn a_failure_to_connect_fails_each_queued_request(adapter: Adapter) {
    let port = ClosedPort::new();
    let transport = adapter.transport(Config::default());
    let client = transport.dial(port.address(), ());
    let queued = (client.send(""), client.rpc(""), client.download(""));
    assert_connection_refused(queued.0.await);
    assert_connection_refused(queued.1.await);
    assert_connection_refused(queued.2.await);
    let message = client.closed().await.to_string();
    assert!(message.contains(&port.address().to_string()), "{message}");

    let no_port = transport.connect("127.0.0.1").await.unwrap_err();
    assert!(no_port.to_string().contains("127.0.0.1"), "{no_port}");
}

async fn a_host_can_be_named(adapter: Adapter) {
    let transport = adapter.transport(Config::default());
    let server = transport.listen("localhost:0", Echo).await.unwrap();
    let address = format!("localhost:{}", server.local_addr().port());
    let client = transport.connect(address).await.unwrap();
    assert_eq!(client.rpc("by name").await.unwrap(), "by name");
}

/// Linux ignores a connection for which a listener's backlog has no room.
#[cfg(target_os = "linux")]
async fn connecting_can_time_out_or_be_abandoned(adapter: Adapter) {
    let listener = ClosedPort::new().open(0);
    let address = listener.local_addr().unwrap();
    let _fills_the_backlog = std::net::TcpStream::connect(address).unwrap();

    let hasty = adapter.transport(Config::default().connect_timeout(Some(SOON)));
    let timed_out = hasty.pool().get(address).await;
    assert!(matches!(
        timed_out,
        Err(Error::Connect(ConnectError::TimedOut { .. }))
    ));

    let patient = adapter.transport(Config::default().connect_timeout(None));
    let client = patient.dial(address, ());
    let request = client.with_timeout(SOON).rpc("");
    assert_eq!(request.await, Err(Error::TimedOut));
    let queued = client.rpc("");
    client.shutdown(Duration::ZERO).await;
    assert!(matches!(queued.await, Err(Error::Closed(_))));

    // A graceful stop waits for queued requests only while somebody wants them.
    let client = patient.dial(address, ());
    let request = client.with_timeout(SOON).rpc("");
    let (outcome, ()) = futures::join!(request, client.shutdown(NEVER));
    assert_eq!(outcome, Err(Error::TimedOut));
}
