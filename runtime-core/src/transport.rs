use std::future::poll_fn;
use std::io;
use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, pending};

use crate::driver::{self, Link};
use crate::runtime::{Runtime, Socket};
use crate::sync::until;
use crate::{Client, Config, Error, Handler, Pool, Server, tcp};

/// A runtime and a [`Config`]: the maker of clients, servers and pools. Cloning is cheap.
///
/// An adapter's `transport` function gives one. Addresses are `host:port`, with an IPv6 host in
/// brackets.
///
/// ```
/// use flintwire_tokio::{Bytes, Client, Config, Failure, Handler};
///
/// struct Echo;
///
/// impl Handler for Echo {
///     async fn rpc(&self, _peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
///         Ok(body)
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let transport = flintwire_tokio::transport(Config::default());
/// let server = transport.listen("127.0.0.1:0", Echo).await?;
/// let client = transport.connect(server.local_addr()).await?;
/// assert_eq!(client.rpc("hello").await?, "hello");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Transport {
    runtime: Arc<dyn Runtime>,
    config: Arc<Config>,
}

impl Transport {
    /// A transport on a runtime for which there is no adapter.
    pub fn new(runtime: impl Runtime, config: Config) -> Self {
        Self {
            runtime: Arc::new(runtime),
            config: Arc::new(config),
        }
    }

    /// A transport on the same runtime with other settings.
    #[must_use]
    pub fn with_config(&self, config: Config) -> Self {
        Self {
            runtime: self.runtime.clone(),
            config: Arc::new(config),
        }
    }

    /// The same transport, but its clients authenticate as this application, as block services
    /// expect. It makes no difference where there is no authentication.
    #[must_use]
    pub fn with_app_id(&self, app_id: &str) -> Self {
        let security = self.config.security.clone().with_app_id(app_id);
        self.with_config(self.config().clone().security(security))
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Connects, and authenticates if so configured. The connection refuses the peer's requests;
    /// [`dial`](Self::dial) makes one that serves them.
    pub async fn connect(&self, address: impl ToString) -> Result<Client, Error> {
        let client = self.dial(address, ());
        client.ready().await?;
        Ok(client)
    }

    /// Starts to connect, and gives a client that can be used at once: requests wait in order for
    /// the connection, and fail if it does. `handler` serves the peer's requests.
    ///
    /// ```
    /// # use flintwire_tokio::*;
    /// /// Answers with what the caller's own handler says.
    /// struct Mirror;
    ///
    /// impl Handler for Mirror {
    ///     async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
    ///         Ok(peer.rpc(body).await?)
    ///     }
    /// }
    /// # struct Echo;
    /// # impl Handler for Echo {
    /// #     async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> { Ok(body) }
    /// # }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let transport = transport(Config::default());
    /// let server = transport.listen("127.0.0.1:0", Mirror).await?;
    /// let client = transport.dial(server.local_addr(), Echo);
    /// assert_eq!(client.rpc("there and back").await?, "there and back");
    /// # Ok(()) }
    /// ```
    pub fn dial(&self, address: impl ToString, handler: impl Handler) -> Client {
        driver::spawn(
            self,
            Link::Dial(address.to_string().into()),
            Arc::new(handler),
            (),
        )
        .owning()
    }

    /// Like [`dial`](Self::dial), over a stream that the caller has connected to `address`.
    pub fn dial_over(
        &self,
        socket: impl Socket,
        address: impl ToString,
        handler: impl Handler,
    ) -> Client {
        let link = Link::Connected(Box::new(socket), address.to_string().into());
        driver::spawn(self, link, Arc::new(handler), ()).owning()
    }

    /// Listens on `address`; port 0 takes any free one.
    pub async fn listen(
        &self,
        address: impl ToString,
        handler: impl Handler,
    ) -> io::Result<Server> {
        let address = address.to_string();
        self.listen_on(tcp::bind(self, &address).await?, handler)
    }

    /// Serves on the caller's own listener, whose backlog and buffer sizes stay as they are.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let transport = flintwire_tokio::transport(Default::default());
    /// let server = transport.listen_on(std::net::TcpListener::bind("127.0.0.1:0")?, ())?;
    /// server.shutdown(std::time::Duration::from_secs(5)).await;
    /// # Ok(()) }
    /// ```
    pub fn listen_on(&self, listener: TcpListener, handler: impl Handler) -> io::Result<Server> {
        Server::start(self, listener, Arc::new(handler))
    }

    /// Serves one stream that the caller has accepted, until either end closes it. The client calls
    /// back down that stream; dropping it closes nothing.
    pub fn accept_over(&self, socket: impl Socket, handler: impl Handler) -> Client {
        driver::spawn(
            self,
            Link::Accepted(Box::new(socket), None),
            Arc::new(handler),
            (),
        )
    }

    /// A new, empty pool of connections.
    pub fn pool(&self) -> Pool {
        Pool::new(self.clone())
    }

    /// Lets the other tasks run.
    pub(crate) async fn yield_now(&self) {
        let mut has_yielded = false;
        poll_fn(|cx| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            self.runtime().requeue(cx);
            Poll::Pending
        })
        .await;
    }

    pub(crate) fn runtime(&self) -> &dyn Runtime {
        &*self.runtime
    }
}

/// # The runtime, for code that should work on any
impl Transport {
    /// Runs `task` in the background.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task.boxed());
    }

    /// Starts `job` on a thread where it may block. A panic in it resumes in whoever awaits it.
    pub fn blocking<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.runtime.spawn_blocking(Box::new(move || {
            drop(sender.send(catch_unwind(AssertUnwindSafe(job))))
        }));
        async move {
            match receiver.await {
                Ok(result) => result.unwrap_or_else(|panic| resume_unwind(panic)),
                // The runtime is shutting down, and is about to drop this task too.
                Err(oneshot::Canceled) => pending().await,
            }
        }
    }

    /// The time by the runtime's clock.
    pub fn now(&self) -> Instant {
        self.runtime.now()
    }

    /// Resolves after `duration`.
    pub fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        match self.now().checked_add(duration) {
            Some(deadline) => self.runtime.sleep_until(deadline),
            None => pending().boxed(),
        }
    }

    /// The output of `work`, or `None` if it takes longer than `duration`.
    pub async fn timeout<T>(&self, duration: Duration, work: impl Future<Output = T>) -> Option<T> {
        until(self.sleep(duration), work).await
    }
}
