//! Streams of the user's own, what reaches the socket, and peers that are not Spark.

use std::io::{self, IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use async_io::Async;
use flintwire_runtime::protocol::wire::Message;
use flintwire_runtime::runtime::{AsyncIo, Socket, WriteFd};
use flintwire_runtime::{Client, Config, ConnectionError, Error};
use flintwire_tests::{Adapter, Files, Peer, exercise, on_each_adapter};
use futures::future::try_join_all;

use crate::support::{ANY_PORT, Pair, eventually, read};

on_each_adapter!(
    any_stream_will_do_even_one_that_buffers,
    pipelined_requests_share_writes,
    a_foreign_client_is_named_and_dropped,
    a_foreign_server_is_named,
    messages_before_a_close_are_delivered,
);

#[cfg(target_os = "linux")]
on_each_adapter!(large_files_go_by_sendfile_unless_it_is_off);

async fn any_stream_will_do_even_one_that_buffers(adapter: Adapter) {
    let (near, far) = tokio::io::duplex(10_000);
    let [near, far] =
        [near, far].map(|end| flintwire_tokio::socket(tokio::io::BufStream::new(end)));
    let transport = adapter.transport(Config::default());
    let peer = Peer::new();
    let accepted = transport.accept_over(far, peer.clone());
    let client = transport.dial_over(near, "in-memory:0", Peer::new());
    exercise(&client, peer.files()).await;
    drop(client);
    assert_eq!(accepted.closed().await, ConnectionError::PeerClosed.into());
}

#[derive(Debug, Default)]
struct Writes {
    calls: usize,
    /// Those that did not pass through memory, and the headers in front of them.
    direct_bytes: usize,
}

/// Records how it is written to.
struct Watched(AsyncIo<Async<TcpStream>>, Arc<Mutex<Writes>>);

impl Socket for Watched {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<()>> {
        self.0.poll_read(cx, buffer)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        let written = ready!(self.0.poll_write(cx, data));
        self.1.lock().unwrap().calls += 1;
        Poll::Ready(written)
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_shutdown(cx)
    }

    fn poll_write_fd(
        &mut self,
        cx: &mut Context<'_>,
        write: &mut WriteFd<'_>,
    ) -> Option<Poll<io::Result<usize>>> {
        let mut writes = self.1.lock().unwrap();
        let mut attempt = || loop {
            match write(self.0.get_ref().as_fd()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ready!(self.0.get_ref().poll_writable(cx))?;
                }
                written => {
                    writes.calls += 1;
                    writes.direct_bytes += *written.as_ref().unwrap_or(&0);
                    return Poll::Ready(written);
                }
            }
        };
        Some(attempt())
    }
}

/// A client, and a way to start serving it later through a watched socket.
async fn watched(
    adapter: Adapter,
    config: Config,
) -> (Client, impl FnOnce() -> Arc<Mutex<Writes>>) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let transport = adapter.transport(config);
    let client = transport.connect(listener.local_addr().unwrap()).await;
    let serve = move || {
        let stream = Async::new(listener.accept().unwrap().0).unwrap();
        let writes = Arc::<Mutex<Writes>>::default();
        transport.accept_over(Watched(AsyncIo::new(stream), writes.clone()), Peer::new());
        writes
    };
    (client.unwrap(), serve)
}

async fn pipelined_requests_share_writes(adapter: Adapter) {
    let (client, serve) = watched(adapter, Config::default()).await;
    let echoes = try_join_all((0..500).map(|_| client.rpc("small")));
    let files = try_join_all((0..50).map(|_| client.download("/files/small")));
    let all_sent = || client.stats().messages_sent == 550 && client.stats().unsent_bytes == 0;
    eventually(all_sent).await;

    let writes = serve();
    echoes.await.unwrap();
    for file in files.await.unwrap() {
        assert!(read(file).await == Files::sample(1001));
    }
    let writes = writes.lock().unwrap();
    assert!(writes.calls < 20 && writes.direct_bytes == 0, "{writes:?}");
}

#[cfg(target_os = "linux")]
async fn large_files_go_by_sendfile_unless_it_is_off(adapter: Adapter) {
    let (name, len) = Files::SAMPLES[2];
    for sendfile in [true, false] {
        let (client, serve) = watched(adapter, Config::default().sendfile(sendfile)).await;
        let writes = serve();
        let data = client.download(format!("/files/{name}")).await.unwrap();
        assert!(read(data).await == Files::sample(len));
        let direct = writes.lock().unwrap().direct_bytes;
        assert!(
            if sendfile { direct >= len } else { direct == 0 },
            "{direct}"
        );
    }
}

async fn a_foreign_client_is_named_and_dropped(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    for (greeting, name) in [
        (&b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"[..], "HTTP"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "HTTP/2"),
        (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", "TLS"),
    ] {
        let mut stranger = TcpStream::connect(pair.server.local_addr()).unwrap();
        stranger.write_all(greeting).unwrap();
        pair.calls.connected().await;
        let cause = pair.calls.disconnected().await.to_string();
        assert!(cause.contains(name), "{cause}");
        assert_eq!(stranger.read(&mut [0]).unwrap_or(0), 0);
    }
    pair.assert_usable().await;
}

async fn a_foreign_server_is_named(adapter: Adapter) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let transport = adapter.transport(Config::default());
    let client = transport.dial(listener.local_addr().unwrap(), ());
    let answer = client.rpc("hello");
    let mut web_server = listener.accept().unwrap().0;
    let refusal = b"HTTP/1.1 400 Bad Request\r\n\r\n";
    web_server.write_all(refusal).unwrap();
    let error = answer.await.unwrap_err();
    assert!(matches!(error, Error::Closed(ConnectionError::Decode(_))));
    assert!(error.to_string().contains("HTTP"), "{error}");
}

async fn messages_before_a_close_are_delivered(adapter: Adapter) {
    let mut pair = Pair::new(adapter, adapter).await;
    let mut frames = Vec::new();
    for i in 0..100 {
        let body = i.to_string().into();
        Message::OneWayMessage { body }.encode(&mut frames).unwrap();
    }
    let mut sender = TcpStream::connect(pair.server.local_addr()).unwrap();
    sender.write_all(&frames[..frames.len() - 1]).unwrap();
    drop(sender);

    pair.calls.connected().await;
    for i in 0..99 {
        pair.calls.one_way(&i.to_string()).await.ok(());
    }
    assert_eq!(pair.calls.disconnected().await, ConnectionError::Truncated);
}
