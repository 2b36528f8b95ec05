//! A handler that the test answers for, and ways to wait for things.

use std::net::{SocketAddr, TcpListener};
use std::panic::resume_unwind;
use std::time::Duration;

use flintwire_runtime::{
    Body, Bytes, ChunkId, Client, Config, ConnectionError, Failure, Handler, Incoming, Server,
};
use flintwire_tests::Adapter;
use futures::channel::{mpsc, oneshot};
use futures::{Stream, StreamExt, TryStreamExt};
use socket2::{Domain, Socket, Type};

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";
pub(crate) const MIB: usize = 1 << 20;

/// For a timeout that the test waits out.
pub(crate) const SOON: Duration = Duration::from_millis(30);

/// For a timeout that must not pass.
pub(crate) const NEVER: Duration = Duration::from_secs(3600);

/// A client connected to a server whose handler is the test.
pub(crate) struct Pair {
    pub(crate) client: Client,
    pub(crate) server: Server,
    /// The server's end of the connection.
    pub(crate) accepted: Client,
    pub(crate) calls: Calls,
}

impl Pair {
    pub(crate) async fn new(client: Adapter, server: Adapter) -> Self {
        Self::configured(client, server, Config::default()).await
    }

    pub(crate) async fn configured(client: Adapter, server: Adapter, config: Config) -> Self {
        let (handler, mut calls) = relay();
        let server = serve(server, config.clone(), handler).await;
        let client = client.transport(config).connect(server.local_addr()).await;
        Self {
            client: client.unwrap(),
            accepted: calls.connected().await,
            server,
            calls,
        }
    }

    /// Checks that the connection works, and that no other call was waiting.
    pub(crate) async fn assert_usable(&mut self) {
        let answer = self.client.rpc("ping");
        self.calls.rpc("ping").await.ok("pong");
        assert_eq!(answer.await.unwrap(), "pong");
    }
}

pub(crate) async fn serve(adapter: Adapter, config: Config, handler: impl Handler) -> Server {
    let transport = adapter.transport(config);
    transport.listen(ANY_PORT, handler).await.unwrap()
}

pub(crate) async fn connect(adapter: Adapter, server: &Server) -> Client {
    let transport = adapter.transport(Config::default());
    transport.connect(server.local_addr()).await.unwrap()
}

pub(crate) struct Echo;

impl Handler for Echo {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        Ok(body)
    }
}

/// A handler that passes each call to the test.
pub(crate) struct Relay(mpsc::UnboundedSender<Call>);

/// The calls of a [`Relay`], in the order in which they started.
pub(crate) struct Calls(mpsc::UnboundedReceiver<Call>);

#[derive(Debug)]
enum Call {
    Connected(Client),
    Rpc(Bytes, Reply<Bytes>),
    OneWay(Bytes, Reply<()>),
    Chunk(ChunkId, Reply<Body>),
    Stream(String, Reply<Body>),
    Upload(Incoming, Reply<Bytes>),
    Disconnected(ConnectionError),
}

/// Ends a call. Dropping it makes the handler panic.
#[derive(Debug)]
pub(crate) struct Reply<T>(pub(crate) oneshot::Sender<Result<T, Failure>>);

pub(crate) fn relay() -> (Relay, Calls) {
    let (sender, receiver) = mpsc::unbounded();
    (Relay(sender), Calls(receiver))
}

impl Relay {
    fn tell(&self, call: Call) {
        // The test may be over.
        let _ = self.0.unbounded_send(call);
    }

    async fn ask<T>(&self, call: impl FnOnce(Reply<T>) -> Call) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        self.tell(call(Reply(reply)));
        answer.await.unwrap_or_else(|_| quiet_panic())
    }
}

impl Handler for Relay {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        self.ask(|reply| Call::Rpc(body, reply)).await
    }

    async fn one_way(&self, _: &Client, body: Bytes) {
        self.ask(|reply| Call::OneWay(body, reply)).await.unwrap();
    }

    async fn chunk(&self, _: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        self.ask(|reply| Call::Chunk(chunk, reply)).await
    }

    async fn stream(&self, _: &Client, name: &str) -> Result<Body, Failure> {
        self.ask(|reply| Call::Stream(name.into(), reply)).await
    }

    async fn upload(&self, _: &Client, _: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        self.ask(|reply| Call::Upload(data, reply)).await
    }

    fn connected(&self, peer: &Client) {
        self.tell(Call::Connected(peer.clone()));
    }

    fn disconnected(&self, _: &Client, cause: &ConnectionError) {
        self.tell(Call::Disconnected(cause.clone()));
    }
}

macro_rules! next_call {
    ($calls:ident, $call:pat $(if $guard:expr)? => $output:expr) => {
        match $calls.0.next().await {
            Some($call) $(if $guard)? => $output,
            other => panic!("expected {}, got {other:?}", stringify!($call)),
        }
    };
}

/// Each method waits for the next call, which must be the one that it names.
impl Calls {
    pub(crate) async fn connected(&mut self) -> Client {
        next_call!(self, Call::Connected(peer) => peer)
    }

    pub(crate) async fn rpc(&mut self, expected: &str) -> Reply<Bytes> {
        next_call!(self, Call::Rpc(body, reply) if body == expected => reply)
    }

    pub(crate) async fn one_way(&mut self, expected: &str) -> Reply<()> {
        next_call!(self, Call::OneWay(body, reply) if body == expected => reply)
    }

    pub(crate) async fn chunk(&mut self, expected: ChunkId) -> Reply<Body> {
        next_call!(self, Call::Chunk(chunk, reply) if chunk == expected => reply)
    }

    pub(crate) async fn stream(&mut self, expected: &str) -> Reply<Body> {
        next_call!(self, Call::Stream(name, reply) if name == expected => reply)
    }

    pub(crate) async fn upload(&mut self) -> (Incoming, Reply<Bytes>) {
        next_call!(self, Call::Upload(data, reply) => (data, reply))
    }

    pub(crate) async fn disconnected(&mut self) -> ConnectionError {
        next_call!(self, Call::Disconnected(cause) => cause)
    }
}

impl<T> Reply<T> {
    pub(crate) fn ok(self, answer: impl Into<T>) {
        self.end(Ok(answer.into()));
    }

    #[track_caller]
    pub(crate) fn end(self, outcome: Result<T, Failure>) {
        assert!(self.0.send(outcome).is_ok(), "the call was dropped");
    }
}

/// Panics without a message among the test results.
pub(crate) fn quiet_panic() -> ! {
    resume_unwind(Box::new("on purpose"))
}

/// A body of `len` bytes that the test supplies as it goes.
pub(crate) fn fed_body(len: u64) -> (mpsc::UnboundedSender<&'static str>, Body) {
    let (sender, pieces) = mpsc::unbounded();
    (sender, body_of(pieces.map(Ok), len))
}

pub(crate) fn body_of(
    pieces: impl Stream<Item = std::io::Result<&'static str>> + Send + 'static,
    len: u64,
) -> Body {
    Body::reader(pieces.boxed().into_async_read(), len)
}

/// Reads all of a download or an upload.
pub(crate) async fn read(data: Incoming) -> Bytes {
    data.read_all(usize::MAX).await.unwrap()
}

/// A port that refuses connections until it is [opened](Self::open), and that no other test can take.
pub(crate) struct ClosedPort(Socket);

impl ClosedPort {
    pub(crate) fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let any_port: SocketAddr = ANY_PORT.parse().unwrap();
        socket.bind(&any_port.into()).unwrap();
        Self(socket)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub(crate) fn open(self, backlog: i32) -> TcpListener {
        self.0.listen(backlog).unwrap();
        self.0.into()
    }
}

/// Waits for something that has no event.
pub(crate) async fn eventually(mut holds: impl FnMut() -> bool) {
    while !holds() {
        async_io::Timer::after(Duration::from_millis(2)).await;
    }
}

/// The value at which a counter comes to rest. A slow machine makes it too low, so it suits upper
/// bounds only.
pub(crate) async fn plateau<T: PartialEq>(counter: impl Fn() -> T) -> T {
    loop {
        let before = counter();
        async_io::Timer::after(3 * SOON).await;
        if counter() == before {
            return before;
        }
    }
}
